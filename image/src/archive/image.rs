//! A container image's files, and how it says that it starts (OCI image specification, "Image Configuration").

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use strongroom_protocol::{Digest, Failure};

use super::{Overlay, Tree, decompressed};
use crate::memo::Recipe;

pub(crate) const MAX_LAYERS: usize = 256;
/// The sandbox's own stand: the image's would name folders that are read-only here.
const WRITTEN_TO: &[&str] = &["HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"];
/// Likewise for variables that end so, whose roots would not know the gateway.
const TRUSTED_ROOTS: &[&str] = &["SSL_CERT_FILE", "SSL_CERT_DIR", "CA_BUNDLE", "CA_CERTS", "SSL_ROOTS_FILE_PATH"];
/// What programs find under the image's home folder, which is not the sandbox's: a variable, its value, and its sign.
const UNDER_HOME: &[(&str, &str, &str)] = &[
    ("PYTHONUSERBASE", ".local", ".local/lib"),
    ("PLAYWRIGHT_BROWSERS_PATH", ".cache/ms-playwright", ".cache/ms-playwright"),
    ("PUPPETEER_CACHE_DIR", ".cache/puppeteer", ".cache/puppeteer"),
];
const MAX_PASSWD_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
pub(crate) struct Platform {
    architecture: String,
    os: String,
}

impl Platform {
    pub(super) fn is_ours(&self) -> bool {
        (self.os.as_str(), self.architecture.as_str()) == ("linux", "amd64")
    }
}

#[derive(Deserialize)]
pub(crate) struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Settings>,
}

/// Docker writes `null` for what is unset.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    user: Option<String>,
}

/// An image's settings, as they apply in a sandbox.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Start {
    entrypoint: Vec<String>,
    cmd: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) workdir: Option<String>,
}

impl Start {
    /// What comes before `args`. As in Docker, any replace the image's `Cmd`.
    pub(crate) fn before(&self, args: &[String]) -> Vec<String> {
        [&self.entrypoint[..], if args.is_empty() { &self.cmd } else { &[] }].concat()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Unpacked {
    pub(crate) archive: Digest,
    pub(crate) start: Start,
}

impl Unpacked {
    pub(crate) fn cached(
        recipe: Recipe,
        make: impl FnOnce() -> Result<(Tree, Start), Failure>,
    ) -> Result<Self, Failure> {
        let store = || make().and_then(|(tree, start)| Ok(Self { archive: super::store(&tree)?, start }));
        recipe.remember(|unpacked: &Self| super::is_intact(&unpacked.archive), store)
    }
}

/// The layers come lowest first, and are taken only if the image is for our platform.
pub(crate) fn assemble(
    configuration: Configuration,
    layers: impl ExactSizeIterator<Item = io::Result<impl Read>>,
) -> io::Result<(Tree, Start)> {
    if !configuration.platform.is_ours() {
        let Platform { os, architecture } = configuration.platform;
        return Err(io::Error::other(format!("it is for {os}/{architecture}; use one for linux/amd64")));
    }
    if layers.len() > MAX_LAYERS {
        return Err(io::Error::other(format!("it has more layers than the limit of {MAX_LAYERS}")));
    }
    let mut tree = Tree::new()?;
    for layer in layers {
        tree.unpack(decompressed(layer?)?, Overlay::Layer)?;
    }
    tree.leave_out(crate::leaks::is_left_out);
    let start = start(configuration.config.unwrap_or_default(), &tree);
    Ok((tree, start))
}

fn start(settings: Settings, tree: &Tree) -> Start {
    let variables = settings.env.iter().flatten().filter_map(|variable| variable.split_once('='));
    let usable = variables.filter(|(name, value)| !name.is_empty() && !name.contains('\0') && !value.contains('\0'));
    let mut env: BTreeMap<String, String> = usable.map(|(name, value)| (name.into(), value.into())).collect();
    let home = env.get("HOME").cloned().or_else(|| home_of(&settings.user?, tree)).unwrap_or_else(|| "/root".into());
    env.retain(|name, _| !WRITTEN_TO.contains(&name.as_str()) && !TRUSTED_ROOTS.iter().any(|end| name.ends_with(end)));
    for (name, folder, _) in UNDER_HOME.iter().filter(|(.., sign)| tree.contains(&Path::new(&home).join(sign))) {
        env.entry(name.to_string()).or_insert_with(|| Path::new(&home).join(folder).display().to_string());
    }
    // A Dockerfile clears the entry point of its base with [""].
    let entrypoint = settings.entrypoint.filter(|words| *words != [""]).unwrap_or_default();
    let workdir = Path::new("/").join(settings.working_dir.unwrap_or_default());
    // The sandbox's own /tmp starts empty.
    let workdir = Some(workdir).filter(|path| !path.starts_with("/tmp")).map(|path| path.display().to_string());
    Start { entrypoint, cmd: settings.cmd.unwrap_or_default(), env, workdir }
}

/// `user` is a name or a number, perhaps with a group.
fn home_of(user: &str, tree: &Tree) -> Option<String> {
    let user = user.split(':').next()?;
    let passwd = crate::disk::read_all(tree.read(Path::new("etc/passwd")).ok()?, MAX_PASSWD_BYTES).ok()?;
    String::from_utf8_lossy(&passwd).lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
        [name, _, id, _, _, home, ..] if name == user || id == user => Some(home.into()),
        _ => None,
    })
}
