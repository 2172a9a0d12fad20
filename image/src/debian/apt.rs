//! Resolves packages with apt, in a state of its own that knows nothing of what this machine has installed.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use strongroom_protocol::{Check, Digest, Failure};

use super::mirrors::Mirrors;
use super::{Request, Take};
use crate::lock::Pin;
use crate::{disk, external, progress};

const KEYRING_VARIABLE: &str = "STRONGROOM_DEBIAN_KEYRING";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const INDEX_LIFETIME: Duration = Duration::from_hours(6);

pub(super) fn resolve(request: &Request, refresh: bool) -> Result<Vec<Pin>, Failure> {
    let mirrors = Mirrors::of_this_machine()?;
    let sources = sources(&mirrors, &request.suite)?;
    let state = disk::cache("apt")?.join(format!("{:.16}", Digest::of(sources.as_bytes())));
    let _exclusive = prepare(&state, &sources, &mirrors).map_err(|error| disk::unwritable(&state, error))?;
    let apt = || {
        let mut command = external::command("apt-get", |_| false);
        command
            .env("APT_CONFIG", state.join("apt.conf"))
            .env("LC_ALL", "C")
            .current_dir(state.join("empty"))
            .arg("-qq");
        command
    };

    let stamp = state.join("updated");
    let age = stamp.metadata().and_then(|stamp| stamp.modified()).ok().and_then(|time| time.elapsed().ok());
    let lists = state.join("lists");
    let is_intact =
        lists_digest(&lists).is_ok_and(|digest| disk::read(&stamp, 32).is_ok_and(|noted| noted == digest.0));
    if refresh || !is_intact || age.is_none_or(|age| age > INDEX_LIFETIME) {
        let _progress = progress::begin(format!("reading Debian's index of {}", request.suite), 0);
        // apt checks an index only as it fetches it, and fetches only what the mirror has changed.
        if !is_intact {
            for name in ["lists", "updated", "pkgcache.bin", "srcpkgcache.bin"] {
                disk::discard(&state.join(name));
            }
            std::fs::create_dir_all(lists.join("partial")).map_err(|error| disk::unwritable(&lists, error))?;
        }
        external::output(apt().args(["update", "--error-on=any"]), "read Debian's index")?;
        disk::replace(&stamp, &lists_digest(&lists).map_err(|error| disk::unreadable(&lists, error))?.0)?;
    }

    let verb: &[&str] = if matches!(request.take, Take::Named) { &["download"] } else { &["install", "--yes"] };
    let mut command = apt();
    if request.suite.contains('-') {
        command.args(["--target-release", &request.suite]);
    }
    command.args(verb).args(["--print-uris", "--"]).args(&request.packages);
    let listing = external::output(&mut command, &format!("resolve packages of {}", request.suite))
        .map_err(|failure| Failure::usage(Check::Package, failure))?;
    let unexpected =
        |line| Failure::unavailable(Check::PackageManager, format!("apt printed an unexpected line: {line}"));
    let pins =
        listing.lines().filter(|line| line.starts_with('\'')).map(|line| pin(line).ok_or_else(|| unexpected(line)));
    let mut pins = pins.collect::<Result<Vec<_>, _>>()?;
    if let Take::StartingWith(prefix) = request.take {
        pins.retain(|pin| pin.name.starts_with(prefix));
    }
    Ok(pins)
}

fn lists_digest(lists: &Path) -> io::Result<Digest> {
    let mut digests = Vec::new();
    for entry in lists.read_dir()? {
        let path = entry?.path();
        if path.is_file() {
            digests.push(Digest::of_reader(File::open(path)?)?);
        }
    }
    digests.sort();
    Ok(Digest::of_parts(digests.iter().map(|digest| &digest.0[..])))
}

/// Reads `'ADDRESS' NAME_VERSION_ARCHITECTURE.deb SIZE SHA256:DIGEST`.
fn pin(line: &str) -> Option<Pin> {
    let [address, file, _, digest] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
    let [name, version, _] = file.split('_').collect::<Vec<_>>()[..] else { return None };
    let decoded = |text| percent_decode_str(text).decode_utf8().ok();
    Some(Pin {
        name: name.into(),
        version: decoded(version)?.into(),
        file: Mirrors::file_of(&decoded(address.trim_matches('\''))?)?,
        sha256: digest.strip_prefix("SHA256:")?.parse().ok()?,
    })
}

fn sources(mirrors: &Mirrors, suite: &str) -> Result<String, Failure> {
    let keyring = std::env::var_os(KEYRING_VARIABLE).map_or(KEYRING.into(), PathBuf::from);
    let keyring = keyring.canonicalize().map_err(|error| {
        let remedy = format!("install the package debian-archive-keyring, or set {KEYRING_VARIABLE}");
        Failure::unavailable(Check::Mirror, format!("{}; {remedy}", disk::unreadable(&keyring, error)))
    })?;
    let release = suite.split('-').next().unwrap_or(suite);
    let mut suites = vec![(&mirrors.main, release.to_owned())];
    suites.extend((suite != release).then(|| (&mirrors.main, suite.to_owned())));
    let security = mirrors.security.as_ref().filter(|_| !matches!(release, "sid" | "unstable"));
    suites.extend(security.map(|address| (address, format!("{release}-security"))));
    let stanzas = suites.iter().map(|(address, suite)| {
        format!("Types: deb\nURIs: {address}\nSuites: {suite}\nComponents: main\nSigned-By: {}\n\n", keyring.display())
    });
    Ok(stanzas.collect())
}

/// Returns a lock on the state, which builds that run side by side wait for.
fn prepare(state: &Path, sources: &str, mirrors: &Mirrors) -> io::Result<File> {
    for folder in
        ["etc/sources.list.d", "etc/apt.conf.d", "etc/preferences.d", "lists/partial", "archives/partial", "empty"]
    {
        std::fs::create_dir_all(state.join(folder))?;
    }
    let exclusive = File::create(state.join("in-use"))?;
    exclusive.lock()?;
    let (folder, transport) = (state.display(), mirrors.settings.join("\n"));
    // With its own `Dir::Etc`, apt runs none of the machine's hooks and follows none of its preferences.
    let settings = format!(
        r#"Dir {{ Etc "{folder}/etc"; State "{folder}"; State::status "/dev/null"; Cache "{folder}"; }};
        Dir::Etc {{ netrc "/etc/apt/auth.conf"; netrcparts "/etc/apt/auth.conf.d"; }};
        APT {{ Architecture "amd64"; Architectures "amd64"; Install-Recommends "false"; Sandbox::User "root"; }};
        APT::Cmd::Pattern-Only "true";
        Acquire {{ ForceHash "SHA256"; Languages "none"; Retries "3"; }};
        Debug::NoLocking "true";
        {transport}
        "#
    );
    std::fs::write(state.join("apt.conf"), settings)?;
    std::fs::write(state.join("etc/sources.list.d/debian.sources"), sources)?;
    Ok(exclusive)
}
