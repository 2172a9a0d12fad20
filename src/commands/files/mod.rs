//! `strongroom files`: a caller's files, by way of the tools that an agent has for them.

mod place;
mod transfer;

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use strongroom_local::{files, note};
use strongroom_project::project::Project;
use strongroom_protocol::deployment::Keeping;
use strongroom_protocol::{Check, Failure};

use crate::cli::Global;
use crate::destination;
use crate::outcome::{CommandResult, Outcome};
use place::Place;
use transfer::Transfer;

const EXAMPLES: &str = "\
Examples:
  strongroom files put sales.csv work:in/sales.csv
  strongroom files get work:out/report.xlsx report.xlsx
  strongroom files list work
  strongroom files delete work:out --recursive
  strongroom files list work --connect acme.connection.json --key keys/agent.key";

/// Put, get, list and delete the files in a caller's volumes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Copy a file into a volume, all or nothing
    Put {
        /// The file to read, or - for standard input
        file: PathBuf,
        /// Where it goes. After a final / or :, the file's own name is added
        #[arg(value_name = "VOLUME:PATH")]
        to: Place,
        #[command(flatten)]
        destination: destination::Options,
    },
    /// Copy a file out of a volume, all or nothing
    Get {
        /// The file to read
        #[arg(value_name = "VOLUME:PATH")]
        from: Place,
        /// The file or folder to write to, or - for standard output
        file: PathBuf,
        #[command(flatten)]
        destination: destination::Options,
    },
    /// List all that is in a volume, or in one of its folders
    List {
        /// The volume, or a folder of it
        #[arg(value_name = "VOLUME[:PATH]")]
        place: Place,
        #[command(flatten)]
        destination: destination::Options,
    },
    /// Delete a file or a folder from a volume
    Delete {
        /// What to delete
        #[arg(value_name = "VOLUME:PATH")]
        place: Place,
        /// Delete a folder with all that is in it
        #[arg(long, short)]
        recursive: bool,
        #[command(flatten)]
        destination: destination::Options,
    },
}

pub(crate) async fn run(Args { action }: Args, global: &Global) -> CommandResult {
    let (Action::Put { to: place, destination, .. }
    | Action::Get { from: place, destination, .. }
    | Action::List { place, destination }
    | Action::Delete { place, destination, .. }) = &action;
    let writes = matches!(action, Action::Put { .. } | Action::Delete { .. });
    if !matches!(action, Action::List { .. }) {
        place.check_has_path()?;
    }
    let source = if let Action::Put { file, .. } = &action { Some(open(file)?) } else { None };
    let project = destination.project(global)?;
    let is_passing = project.as_ref().map(|project| is_passing(project, &place.volume)).transpose()?.unwrap_or(false);
    let destination = destination.reach(project.as_ref()).await?;
    let done = async {
        if is_passing && destination.is_for_this_command() {
            explain_passing(&place.volume, writes)?;
        }
        let mut transfer = Transfer::new(destination.fleet());
        let outcome = match (&action, source) {
            (Action::Put { file, to, .. }, Some(source)) => put(&mut transfer, source, file, to).await,
            (Action::Get { from, file, .. }, _) => get(&mut transfer, from, file, global.json).await,
            (Action::Delete { recursive, .. }, _) => {
                let facts = transfer.delete(place, *recursive).await;
                facts.map(|facts| Outcome::text(format!("deleted {place}")).with_json(facts))
            }
            _ => transfer.list(place).await.map(|files| listing(place, files)),
        };
        Ok::<_, Failure>((outcome, transfer))
    };
    let (done, notes) = (done.await, destination.notes());
    destination.close().await?;
    let (outcome, transfer) = done?;
    destination::note_emulation(transfer.mode(), notes);
    Ok(transfer.account_for(outcome.unwrap_or_else(Outcome::from)))
}

/// Whether the volume goes with its enclave. A misspelt name is caught before anything starts.
fn is_passing(project: &Project, name: &str) -> Result<bool, Failure> {
    let volumes = &project.manifest.volumes;
    let unknown = || Failure::usage(Check::Volume, strongroom_image::unknown_name("volume", name, volumes.keys()));
    volumes.get(name).map(|volume| volume.keeping == Keeping::Session).ok_or_else(unknown)
}

fn explain_passing(volume: &str, writes: bool) -> Result<(), Failure> {
    let cause =
        format!("volume `{volume}` lasts only as long as its enclave, and this one was started for this command");
    let remedy = "run `strongroom up` first, or give the volume lifetime = \"lasting\"";
    if writes {
        return Err(Failure::usage(Check::Volume, format!("{cause}, so the change would be lost at once; {remedy}")));
    }
    note(format_args!("strongroom: {cause}, so it holds nothing of earlier calls; {remedy}"));
    Ok(())
}

fn open(path: &Path) -> Result<Box<dyn Read>, Failure> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    if path.is_dir() {
        return Err(files::unreadable(path, "it is a folder; put each file, or seed the volume with `from`"));
    }
    Ok(Box::new(File::open(path).map_err(|error| files::unreadable(path, error))?))
}

async fn put(transfer: &mut Transfer, source: impl Read, file: &Path, to: &Place) -> CommandResult {
    let to = to.or_named_after(file)?;
    let facts = transfer.put(source, &to, |error| files::unreadable(file, error)).await?;
    Ok(Outcome::text(format!("put {} bytes in {to}", facts["size"])).with_json(facts))
}

async fn get(transfer: &mut Transfer, from: &Place, file: &Path, json: bool) -> CommandResult {
    let file = if file.is_dir() { file.join(from.name()) } else { file.into() };
    let unwritable = |error| files::unwritable(&file, error);
    let size = if file == Path::new("-") {
        if json {
            return Err(Failure::usage(Check::Usage, "--json and - both need standard output; name a file"));
        }
        transfer.get(from, &mut io::stdout(), unwritable).await?;
        return Ok(Outcome::streamed());
    } else if file.metadata().is_ok_and(|existing| !existing.is_file()) {
        // A device or a pipe is written to, and not replaced.
        transfer.get(from, &mut File::options().write(true).open(&file).map_err(unwritable)?, unwritable).await?
    } else {
        let mode = file.metadata().map_or(0o666, |existing| existing.permissions().mode() & 0o777);
        let staged =
            tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(files::folder_of(&file));
        let mut staged = staged.map_err(unwritable)?;
        let size = transfer.get(from, &mut staged, unwritable).await?;
        staged.flush().and_then(|()| staged.as_file().sync_all()).map_err(unwritable)?;
        staged.persist(&file).map_err(|error| unwritable(error.error))?;
        size
    };
    let facts = json!({ "volume": from.volume, "path": from.path(), "file": file.to_string_lossy(), "size": size });
    Ok(Outcome::text(format!("wrote {size} bytes to {}", file.display())).with_json(facts))
}

fn listing(place: &Place, files: Vec<Value>) -> Outcome {
    let line = |file: &Value| {
        let path = strongroom_local::visible_line(file["path"].as_str().unwrap_or_default().as_bytes());
        match file["type"].as_str().unwrap_or_default() {
            "file" => format!("{:>12}  {path}\n", file["size"].to_string()),
            "folder" => format!("{:>12}  {path}/\n", "folder"),
            kind => format!("{kind:>12}  {path}\n"),
        }
    };
    Outcome::text(String::from_iter(files.iter().map(line)))
        .with_json(json!({ "volume": place.volume, "files": files }))
}
