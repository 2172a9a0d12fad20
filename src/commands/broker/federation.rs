//! The broker as an issuer of federated tokens: its keys, and the files by which others find them.

use std::path::Path;

use serde_json::json;
use strongroom_broker::minting::IssuerKey;
use strongroom_local::files;
use strongroom_project::project::Project;
use strongroom_project::stack::minting::LocalIssuer;
use strongroom_protocol::{Check, Failure};

use super::config::Config;
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

pub(super) fn keygen(config: &Path, file: &Path) -> CommandResult {
    let key = IssuerKey::generate_pem(Config::read(config)?.is_emulated());
    let shown = file.display().to_string();
    if !files::create_private(file, key.as_bytes())? {
        return Err(Failure::usage(Check::Exists, format!("{shown} exists, and a key is never overwritten")));
    }
    let text = format!("made {shown}; list it under [federation] keys in {}", config.display());
    Ok(Outcome::text(text).with_json(json!({ "file": shown })))
}

pub(super) fn discovery(config: &Path, folder: &Path, local: bool, global: &Global) -> CommandResult {
    let none = |message: &str| Failure::usage(Check::Federation, message);
    let issuer = if local {
        let issuer = LocalIssuer::of(&Project::open(&global.manifest)?)?;
        issuer.ok_or_else(|| none("the manifest has no secret with `federate`"))?.open()?
    } else {
        Config::read(config)?.issuer()?.ok_or_else(|| none("the broker's configuration has no [federation]"))?
    };
    let mut text = format!("the issuer is {}; serve these as application/json:\n", issuer.url());
    for (name, contents) in issuer.discovery() {
        let path = folder.join(name);
        std::fs::create_dir_all(files::folder_of(&path)).map_err(|error| files::unwritable(&path, error))?;
        files::replace(&path, format!("{contents:#}\n").as_bytes(), 0o644)?;
        text += &format!("  {} at {}/{name}\n", path.display(), issuer.url());
    }
    Ok(Outcome::text(text).with_json(json!({ "issuer": issuer.url(), "folder": folder.display().to_string() })))
}
