//! Runs the owner's own package managers, which know the owner's mirrors and credentials.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::process::{Command, Stdio};

use strongroom_protocol::{Check, Failure};

const QUOTED_LINES: usize = 12;
/// What a package manager needs to start, and to find its settings and its way to a registry.
const KEPT_VARIABLES: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LANG",
    "TMPDIR",
    "LD_LIBRARY_PATH",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "NETRC",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "PYTHONHOME",
    "PYTHONPATH",
    "PYTHONUSERBASE",
    "VIRTUAL_ENV",
    "APT_CONFIG",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "NODENV_ROOT",
    "NODENV_VERSION",
    "ASDF_DIR",
    "ASDF_DATA_DIR",
    "MISE_DATA_DIR",
    "VOLTA_HOME",
];
const KEPT_PREFIXES: &[&str] = &["LC_", "XDG_"];

/// A program that gets only those of our variables that it needs: the common ones, and those that are its `own`.
pub(crate) fn command(program: &str, own: impl Fn(&str) -> bool) -> Command {
    let is_kept = |name: &OsStr| {
        let name = name.to_string_lossy();
        let is_common = KEPT_VARIABLES.iter().any(|kept| name.eq_ignore_ascii_case(kept));
        is_common || KEPT_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) || own(&name)
    };
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_kept(name)));
    command
}

/// The program's standard output. `purpose` completes "needed to …" and "failed to …".
pub(crate) fn output(command: &mut Command, purpose: &str) -> Result<String, Failure> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).output().map_err(|error| {
        let cause = if error.kind() == ErrorKind::NotFound {
            "is not installed".into()
        } else {
            format!("cannot start ({error})")
        };
        Failure::unavailable(Check::PackageManager, format!("`{program}` {cause}, and is needed to {purpose}"))
    })?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let said = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
    let lines: Vec<_> = said.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n  ");
    Err(Failure::unavailable(Check::PackageManager, format!("`{program}` failed to {purpose}:\n  {last:.4000}")))
}
