//! Where this machine gets Debian's packages.

use strongroom_protocol::{Check, Failure};

use crate::downloads::Mirror;
use crate::external;

const MAIN_VARIABLE: &str = "STRONGROOM_DEBIAN_MIRROR";
const SECURITY_VARIABLE: &str = "STRONGROOM_DEBIAN_SECURITY_MIRROR";
/// In a pin's `file`, these stand for the two mirrors.
const MAIN: &str = "debian/";
const SECURITY: &str = "debian-security/";
const SUITES: &[&str] = &["bullseye", "bookworm", "trixie", "forky", "duke", "sid", "stable", "testing", "unstable"];

/// Addresses that end with a slash.
pub(super) struct Mirrors {
    pub(super) main: String,
    pub(super) security: Option<String>,
    /// The machine's own `Acquire::` settings for transport: proxies, certificates and clock checks.
    pub(super) settings: Vec<String>,
}

impl Mirrors {
    pub(super) fn of_this_machine() -> Result<Self, Failure> {
        let ask = |program, arguments: &[&str]| {
            external::output(external::command(program, |_| false).args(arguments), "find a mirror")
        };
        let variable =
            |name| std::env::var(name).ok().filter(|value| !value.is_empty()).map(|value| with_slash(&value));
        let (main, security) = match variable(MAIN_VARIABLE) {
            Some(main) => (Some(main), None),
            None => {
                let format = "$(COMPONENT) $(RELEASE) $(REPO_URI)";
                choose(&ask("apt-get", &["indextargets", "--no-release-info", "--format", format]).unwrap_or_default())
            }
        };
        let main = main.ok_or_else(|| {
            let remedy = format!("set {MAIN_VARIABLE} to one's address, and {SECURITY_VARIABLE} for security updates");
            Failure::unavailable(Check::Mirror, format!("this machine's apt sources name no Debian mirror; {remedy}"))
        })?;
        let settings = ask("apt-config", &["dump"]).unwrap_or_default();
        let is_transport = |line: &&str| line.starts_with("Acquire::http") || line.starts_with("Acquire::Check-");
        let settings = settings.lines().filter(is_transport).map(String::from).collect();
        Ok(Self { main, security: variable(SECURITY_VARIABLE).or(security), settings })
    }

    /// A pin's `file` for this address. apt may have taken credentials out of it, so only the paths are compared.
    pub(super) fn file_of(address: &str) -> Option<String> {
        let pool = &address[address.rfind("/pool/")? + 1..];
        Some(format!("{}{pool}", if pool.starts_with("pool/updates/") { SECURITY } else { MAIN }))
    }
}

impl Mirror for Mirrors {
    const HOLDS: &str = "Debian packages";
    const IF_GONE: &str = "set STRONGROOM_DEBIAN_MIRROR to a snapshot from the lock's date";

    fn proxy(&self) -> Option<&str> {
        let proxy = |line| str::strip_prefix(line, "Acquire::http::Proxy \"")?.strip_suffix("\";");
        self.settings.iter().find_map(|line| proxy(line)).filter(|proxy| proxy.starts_with("http"))
    }

    fn address_of(&self, file: &str) -> Result<String, Failure> {
        match (file.strip_prefix(MAIN), file.strip_prefix(SECURITY), &self.security) {
            (Some(path), _, _) => Ok(format!("{}{path}", self.main)),
            (_, Some(path), Some(security)) => Ok(format!("{security}{path}")),
            (_, Some(_), None) => Err(Failure::unavailable(
                Check::Mirror,
                format!("the lock pins security updates, and no mirror of them is known; set {SECURITY_VARIABLE}"),
            )),
            _ => Err(Failure::usage(Check::Lock, format!("`{file}` in the lock is not a path on a Debian mirror"))),
        }
    }
}

fn with_slash(address: &str) -> String {
    format!("{}/", address.trim_end_matches('/'))
}

/// Other vendors' repositories also call their suites `bookworm`, but they have no `bookworm-updates`.
fn choose(targets: &str) -> (Option<String>, Option<String>) {
    let sources: Vec<_> = targets.lines().filter_map(|line| line.strip_prefix("main ")?.split_once(' ')).collect();
    let with_ending = |ending: &'static str| {
        let is_debian = move |suite: &str| suite.strip_suffix(ending).is_some_and(|suite| SUITES.contains(&suite));
        sources.iter().filter(move |(suite, _)| is_debian(suite)).filter_map(|(_, address)| first_of_list(address))
    };
    let main = with_ending("-updates").chain(with_ending("").filter(|address| address.ends_with("/debian/"))).next();
    (main.or_else(|| with_ending("").next()), with_ending("-security").next())
}

/// Debian's cloud images name a file that lists mirrors.
fn first_of_list(address: &str) -> Option<String> {
    let Some(path) = address.strip_prefix("mirror+file:") else { return Some(with_slash(address)) };
    let list = std::fs::read_to_string(path.trim_end_matches('/')).ok()?;
    list.lines().filter_map(|line| line.split_whitespace().next()).find(|word| word.starts_with("http")).map(with_slash)
}

#[cfg(test)]
mod tests {
    #[test]
    fn passes_over_other_vendors_and_distributions() {
        let targets = "main bookworm https://vendor.test/apt/\nmain bookworm http://m.test/d/\n\
                       main bookworm-updates http://m.test/d/\nmain bookworm-security http://s.test/x/\n";
        assert_eq!(super::choose(targets), (Some("http://m.test/d/".into()), Some("http://s.test/x/".into())));
        assert_eq!(
            super::choose("main noble http://u.test/ubuntu/\nmain noble-updates http://u.test/ubuntu/\n"),
            (None, None)
        );
    }
}
