mod importing;

use std::path::{Path, PathBuf};

use serde_json::json;
use strongroom_local::files;
use strongroom_project::project::keep_out_of_repository;
use strongroom_protocol::{Check, Failure};

use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom init && strongroom call hello
  strongroom init --from .mcp.json && strongroom lock    # the servers that your agent has today";

/// Start a project in this folder
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Import the servers of an MCP client's configuration, with placeholders for their tokens
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Also put the services' usual writes under `ask`
    #[arg(long, requires = "from")]
    write: bool,
    /// Copy each token to a file in this folder, and read the secrets from there
    #[arg(long, value_name = "FOLDER", requires = "from")]
    secrets_to: Option<PathBuf>,
}

pub(crate) fn run(args: Args, global: &Global) -> CommandResult {
    let manifest = &global.manifest;
    if manifest.symlink_metadata().is_ok() {
        return Err(exists(manifest));
    }
    let variables = manifest.with_file_name(".env");
    if variables.is_file() {
        keep_out_of_repository(manifest, &variables)?;
    }
    args.from.as_ref().map_or_else(|| starter(manifest), |configuration| importing::run(manifest, configuration, &args))
}

fn starter(manifest: &Path) -> CommandResult {
    let script = manifest.with_file_name("tools/hello/hello.sh");
    let starter = include_str!("starter.toml").replace("NAME", &project_name(manifest));
    let hello = include_bytes!("hello.sh");
    if !files::create(&script, hello, 0o755)? && files::read(&script, hello.len()).ok().as_deref() != Some(hello) {
        return Err(exists(&script));
    }
    if !files::create(manifest, starter.as_bytes(), 0o644)? {
        return Err(exists(manifest));
    }
    let written = [manifest, &script].map(|path| path.display().to_string());
    Ok(Outcome::text(format!("wrote {}\nnext: strongroom call hello", written.join(" and ")))
        .with_json(json!({ "files": written })))
}

fn exists(path: &Path) -> Failure {
    Failure::usage(Check::Exists, format!("{} exists, and init never overwrites; use another folder", path.display()))
}

/// The folder's name, as far as a deployment's name can spell it.
fn project_name(manifest: &Path) -> String {
    let absolute = std::path::absolute(manifest).unwrap_or_default();
    let folder = absolute.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let words: Vec<_> = folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "project".into() } else { format!("{:.64}", words.join("-")) }
}
