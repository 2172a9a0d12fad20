use serde_json::json;
use strongroom_protocol::personal::Request;

use crate::cli::Global;
use crate::destination;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom forget    # as this project's local caller
  strongroom forget --connect acme.connection.json --key keys/agent.key";

/// As a caller, end your calls and delete your secrets and volumes, for good
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    destination: destination::Options,
}

pub(crate) async fn run(Args { destination }: Args, global: &Global) -> CommandResult {
    let destination = destination.reach(destination.project(global)?.as_ref()).await?;
    let forgetting = async {
        let client = destination.connect().await?;
        client.personal(Request::Forget).await.map(|_| client.appraisal().ear_verifier_claims.name)
    };
    let forgotten = forgetting.await;
    let deployment = destination.close().await.and(forgotten)?;
    let text = format!("`{deployment}` has deleted your secrets and volumes; its audit log still names you");
    Ok(Outcome::text(text).with_json(json!({ "deployment": deployment, "forgotten": true })))
}
