//! The owner's login to a registry, from where `docker login` has put it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use zeroize::Zeroizing;

use super::reference::{DOCKER_HUB, canonical};
use crate::{disk, progress};

const MAX_BYTES: u64 = 4 << 20;
/// What Docker files Docker Hub's login under.
const HUB_KEY: &str = "https://index.docker.io/v1/";
/// The user's name by which a helper says that the secret is a refresh token.
const TOKEN_USER: &str = "<token>";

pub(super) enum Login {
    Password { user: String, password: Zeroizing<String> },
    RefreshToken(Zeroizing<String>),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    auths: BTreeMap<String, Stored>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
    identitytoken: String,
}

/// A login that cannot be had is passed over with a warning, as most images need none.
pub(super) fn login_to(registry: &str) -> Option<Login> {
    let folder = std::env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let path = folder.or_else(|| Some(std::env::home_dir()?.join(".docker")))?.join("config.json");
    let bytes = Zeroizing::new(disk::read(&path, MAX_BYTES).ok()?);
    // The parser's own message could quote a password.
    let Ok(Settings { auths, cred_helpers, creds_store }) = serde_json::from_slice(disk::without_bom(&bytes)) else {
        progress::warn(&format!("{} is not Docker's settings, so no login is taken from it", path.display()));
        return None;
    };
    let is_ours = |key: &str| {
        let address = key.split_once("://").map_or(key, |(_, rest)| rest);
        canonical(address.split('/').next().unwrap_or_default()) == registry
    };
    let helper = cred_helpers.into_iter().find(|(key, _)| is_ours(key)).map_or(creds_store, |(_, helper)| helper);
    let helped = Some(helper).filter(|helper| !helper.is_empty()).and_then(|helper| {
        let program = format!("docker-credential-{helper}");
        let answer = ask(&program, if registry == DOCKER_HUB { HUB_KEY } else { registry });
        answer.inspect_err(|error| progress::warn(&format!("cannot run `{program}`: {error}"))).ok()?
    });
    helped
        .into_iter()
        .chain(auths.into_iter().filter(|(key, _)| is_ours(key)).map(|(_, stored)| stored))
        .find_map(login)
}

/// The helper is the owner's own program, and may need any variable to reach a keyring or a cloud.
fn ask(program: &str, registry: &str) -> io::Result<Option<Stored>> {
    let mut helper =
        Command::new(program).arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    // One that has no use for the name may have ended already.
    let _ = helper.stdin.take().expect("its input is a pipe").write_all(registry.as_bytes());
    Ok(serde_json::from_slice(&Zeroizing::new(helper.wait_with_output()?.stdout)).ok())
}

fn login(stored: Stored) -> Option<Login> {
    let [auth, password, token] = [stored.auth, stored.password, stored.identitytoken].map(Zeroizing::new);
    if !token.is_empty() {
        return Some(Login::RefreshToken(token));
    }
    if stored.username == TOKEN_USER {
        return Some(Login::RefreshToken(password));
    }
    if !password.is_empty() {
        return Some(Login::Password { user: stored.username, password });
    }
    let pair = Zeroizing::new(STANDARD.decode(auth.trim()).ok()?);
    let (user, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
    Some(Login::Password { user: user.into(), password: Zeroizing::new(password.into()) })
}
