//! What a path says of the file at it.

use std::path::Path;

/// Where programs keep their user's logins. No tool needs these, so they are left out.
const LOGIN_FOLDERS: &[&str] =
    &[".aws", ".azure", ".config/gcloud", ".config/gh", ".docker", ".gnupg", ".kube", ".ssh", ".strongroom"];
const LOGIN_FILES: &[&str] = &[
    ".bundle/config",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude.json",
    ".cursor/mcp.json",
    ".dev.vars",
    ".dockercfg",
    ".envrc",
    ".gem/credentials",
    ".git-credentials",
    ".git/config",
    ".htpasswd",
    ".m2/settings.xml",
    ".mcp.json",
    ".my.cnf",
    ".mylogin.cnf",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".s3cfg",
    ".terraform.d/credentials.tfrc.json",
    ".terraformrc",
    ".vault-token",
    ".vscode/mcp.json",
    ".yarnrc",
    ".yarnrc.yml",
    "_netrc",
    "claude_desktop_config.json",
    "etc/gshadow",
    "etc/gshadow-",
    "etc/shadow",
    "etc/shadow-",
    "etc/ssl/private/ssl-cert-snakeoil.key",
];
/// The words by which a name such as `.env.example` says that the file holds no real value.
const SAMPLE_WORDS: &[&str] = &["example", "sample", "template", "tpl", "dist", "defaults", "schema"];
/// Where package managers install. Packages ship keys for their tests, and those are public already.
const PACKAGE_FOLDERS: &[&str] =
    &["node_modules", "site-packages", "dist-packages", "vendor", "gems", "pkg/mod", ".cargo/registry", "conda/pkgs"];
const SYSTEM_FOLDERS: &[&str] =
    &["lib", "usr/lib", "usr/lib64", "usr/share", "usr/local/go", "usr/local/lib", "usr/local/share"];

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn is_sample(name: &str) -> bool {
    name.split(['.', '-', '_']).any(|word| SAMPLE_WORDS.contains(&word))
}

/// Whether this file or folder stays out of every archive.
pub(crate) fn is_left_out(path: &Path, is_folder: bool) -> bool {
    if LOGIN_FOLDERS.iter().any(|folder| path.ends_with(folder)) {
        return true;
    }
    let name = name_of(path);
    let is_dotenv = name.strip_prefix(".env").is_some_and(|rest| !rest.starts_with(char::is_alphabetic));
    let is_host_key = name.starts_with("ssh_host_") && name.ends_with("_key");
    !is_folder && (is_dotenv && !is_sample(&name) || is_host_key || LOGIN_FILES.iter().any(|file| path.ends_with(file)))
}

/// A tool may well read one of these, so its absence must not come as a surprise: it is refused.
pub(super) fn is_credential_file(path: &Path) -> bool {
    let name = name_of(path);
    let is_one = matches!(name.as_str(), "credentials" | "credentials.json" | "application_default_credentials.json")
        || name.starts_with("client_secret") && name.ends_with(".json")
        || ["kubeconfig", ".tfstate", ".tfstate.backup"].iter().any(|ending| name.ends_with(ending));
    is_one && !is_sample(&name)
}

/// Whether the file is one of settings, which often has credentials among them.
pub(super) fn may_set_credentials(path: &Path) -> bool {
    let name = name_of(path);
    let (stem, extension) = name.trim_start_matches('.').rsplit_once('.').unwrap_or((&name, ""));
    let is_data = matches!(extension, "" | "json" | "yaml" | "yml" | "toml" | "ini" | "conf" | "properties");
    let is_one =
        matches!(extension, "env" | "tfvars") || is_data && matches!(stem, "secrets" | ".secrets" | "credentials");
    is_one && !is_sample(&name)
}

pub(super) fn is_of_a_package(path: &Path, in_root: bool) -> bool {
    let is_package_folder = |folder: &Path| PACKAGE_FOLDERS.iter().any(|name| folder.ends_with(name));
    path.ancestors().skip(1).any(is_package_folder)
        || in_root && SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}
