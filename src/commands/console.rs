use crate::broker_options::BrokerOptions;
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

/// Serve the owner's web page on this machine
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    broker: BrokerOptions,
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    args.broker.connect(global).await.map(|_| Outcome::streamed())
}
