use strongroom_protocol::{Check, Failure};

use crate::cli::Global;
use crate::outcome::CommandResult;

/// Add a known service's secret and upstream to the manifest
#[derive(clap::Args)]
pub(crate) struct Args {
    service: String,
}

pub(crate) fn run(Args { service }: Args, _: &Global) -> CommandResult {
    Err(Failure::usage(Check::Service, format!("no service is known yet, so write the tables for `{service}` by hand")))
}
