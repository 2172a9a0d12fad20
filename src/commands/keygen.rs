use std::path::PathBuf;

use serde_json::json;
use strongroom_local::files;
use strongroom_protocol::{Check, Failure, SigningKey};

use crate::outcome::{CommandResult, Outcome};

/// Make a key pair for an owner or a caller
#[derive(clap::Args)]
#[command(after_help = "Example:\n  strongroom keygen keys/owner    # writes keys/owner.key and keys/owner.pub")]
pub(crate) struct Args {
    /// Where to write the pair, without the .key and .pub endings
    path: PathBuf,
}

pub(crate) fn run(args: Args) -> CommandResult {
    let (private, public) = (args.path.with_added_extension("key"), args.path.with_added_extension("pub"));
    let key = SigningKey::generate();
    if public.exists() || !files::create_private(&private, key.expose_pem().as_bytes())? {
        let message =
            format!("{} has a key already, and keys are never overwritten; choose another name", args.path.display());
        return Err(Failure::usage(Check::Exists, message));
    }
    files::replace(&public, key.public().to_pem().as_bytes(), 0o644)?;
    let (private, public) = (private.display().to_string(), public.display().to_string());
    Ok(Outcome::text(format!("private key  {private}\npublic key   {public}\n{}", key.public()))
        .with_json(json!({ "key": key.public(), "private_file": private, "public_file": public })))
}
