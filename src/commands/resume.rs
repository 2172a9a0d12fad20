use serde_json::json;

use crate::broker_options::{self, BrokerOptions};
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom status                # what the backup held
  strongroom revoke secret github  # each revocation and push that came after it
  strongroom resume";

/// Let a deployment release secrets again, once you have reviewed it after a restore of the broker's store
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Which one [default: the manifest's]
    #[arg(long, value_name = "NAME")]
    deployment: Option<String>,
    #[command(flatten)]
    broker: BrokerOptions,
}

pub(crate) async fn run(Args { deployment, broker }: Args, global: &Global) -> CommandResult {
    let mut client = broker.connect(global).await?;
    let deployment = broker_options::one_deployment(deployment, global, &mut client).await?;
    let changed = client.resume(&deployment).await?;
    let state = if changed { "releases secrets again" } else { "was not waiting for a review" };
    Ok(Outcome::text(format!("`{deployment}` {state}"))
        .with_json(json!({ "deployment": deployment, "changed": changed })))
}
