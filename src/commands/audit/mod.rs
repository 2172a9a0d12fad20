//! `audit`.

mod archive;
mod excerpt;
mod export;
mod files;
mod joint;
mod live;
mod time;
mod verify;

pub(super) use self::files::{each_line, expand};
pub(super) use self::verify::describe_unfinished;
use crate::broker_options::BrokerOptions;
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom audit export --follow | vector          # JSON lines, as they happen
  strongroom audit export --on tuesday --secret github
  strongroom audit checkpoint > monday.json          # keep it away from the broker
  strongroom audit verify --checkpoint monday.json
  strongroom audit verify log.jsonl --broker-key broker.pub    # offline
  strongroom audit archive --before 90d --to archives
  strongroom audit verify --archives archives";

/// Export, search, check and archive the broker's audit log
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the log, or the entries that answer a question, as JSON lines, and the broker's signature after them
    #[command(after_help = EXAMPLES)]
    Export(Box<export::Args>),
    /// Check that no entry was edited, removed or reordered, and name the calls that have no receipt
    #[command(after_help = EXAMPLES)]
    Verify(verify::Args),
    /// Print a signed checkpoint of the log's newest entry
    #[command(after_help = EXAMPLES)]
    Checkpoint {
        #[command(flatten)]
        broker: BrokerOptions,
    },
    /// Move old entries from the broker's store to a compressed file
    #[command(after_help = EXAMPLES)]
    Archive(archive::Args),
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    match args.action {
        Action::Export(args) => export::run(*args, global).await,
        Action::Verify(args) => verify::run(args, global).await,
        Action::Checkpoint { broker } => {
            let checkpoint = broker.connect(global).await?.log(u64::MAX, false).await?.checkpoint;
            Ok(Outcome::text(checkpoint.to_line()).with_json(checkpoint))
        }
        Action::Archive(args) => archive::run(args, global).await,
    }
}
