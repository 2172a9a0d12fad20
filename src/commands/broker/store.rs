//! The commands that work on the store itself.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::Path;

use serde_json::json;
use strongroom_broker::store::{self, Created};
use strongroom_local::{files, note};
use strongroom_protocol::{Check, Failure};

use super::config::Config;
use crate::outcome::{CommandResult, Outcome};

const REVIEW: &str = "Pushes and revocations made since the backup are not in it, so nothing is released yet. Start the \
    broker, and have each deployment's owner review `strongroom status`, make them again, and run `strongroom resume`.";

pub(super) fn create(config: &Path) -> CommandResult {
    let config = Config::read(config)?;
    let created = store::create(config.store_to_fill()?, config.is_emulated())?;
    warn_of_loss(created);
    let is_new = created != Created::Already;
    let text = if is_new { "made an empty store" } else { "the store exists already" };
    Ok(Outcome::text(text).with_json(json!({ "created": is_new, "restored": created == Created::AfterLoss })))
}

pub(super) fn warn_of_loss(created: Created) {
    if created == Created::AfterLoss {
        note(
            "warning: this broker had a store before, and the new one knows none of its revocations, so nothing is \
             released yet. Push every deployment, make the revocations again, and only then run `strongroom resume`.",
        );
    }
}

pub(super) fn backup(config: &Path, path: &Path) -> CommandResult {
    let config = Config::read(config)?;
    if path.exists() {
        return Err(Failure::usage(
            Check::Exists,
            format!("{} exists, and a backup is never overwritten", path.display()),
        ));
    }
    files::keep_out_of_git(path)?;
    let unwritable = |error: std::io::Error| files::unwritable(path, error);
    let mut out = BufWriter::new(files::staged(path, b"", 0o600).map_err(unwritable)?);
    let entries = store::backup(config.store()?, config.is_emulated(), &mut out)?;
    out.flush().and_then(|()| out.get_ref().as_file().sync_all()).map_err(unwritable)?;
    out.into_parts().0.persist_noclobber(path).map_err(|error| unwritable(error.into()))?;
    Ok(Outcome::text(format!("wrote {}, with {entries} log entries", path.display()))
        .with_json(json!({ "entries": entries })))
}

pub(super) fn restore(config: &Path, path: &Path) -> CommandResult {
    let config = Config::read(config)?;
    let backup = BufReader::new(File::open(path).map_err(|error| files::unreadable(path, error))?);
    let entries = store::restore(config.store_to_fill()?, config.is_emulated(), backup)?;
    note(REVIEW);
    Ok(Outcome::text(format!("restored the store, with {entries} log entries"))
        .with_json(json!({ "entries": entries })))
}

pub(super) fn hold(config: &Path) -> CommandResult {
    let config = Config::read(config)?;
    store::hold(config.store()?, config.is_emulated())?;
    note(REVIEW);
    Ok(Outcome::text("marked the store as restored"))
}
