use serde_json::json;
use strongroom_protocol::personal::Request;
use strongroom_protocol::{Check, Failure};

use crate::broker_options::{self, BrokerOptions};
use crate::cli::Global;
use crate::destination;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom forget    # as this project's local caller
  strongroom forget --connect acme.connection.json --key keys/agent.key
  strongroom forget --caller staff/ada --broker broker.internal:7441 --key keys/owner.key    # as an owner";

/// End a caller's calls and delete its secrets and volumes, for good: your own, or as an owner another's
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    destination: destination::Options,
    #[command(flatten)]
    owner: AsOwner,
}

#[derive(clap::Args)]
#[command(next_help_heading = "As an owner, whose key is then --key or STRONGROOM_OWNER_KEY")]
struct AsOwner {
    /// A caller with a key, or one person as TABLE/SUB
    #[arg(long, value_name = "NAME", conflicts_with_all = ["connect", "id_token", "mode", "fault"])]
    caller: Option<String>,
    /// The deployment that it belongs to [default: the manifest's]
    #[arg(long, value_name = "NAME")]
    deployment: Option<String>,
    /// The broker's owner port [default: STRONGROOM_BROKER, or the stack that `up` runs]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    broker: Vec<String>,
    /// Its public key [default: STRONGROOM_BROKER_KEY, or the manifest's]
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    broker_key: Vec<String>,
}

pub(crate) async fn run(Args { destination, owner }: Args, global: &Global) -> CommandResult {
    match owner {
        AsOwner { caller: Some(caller), deployment, broker, broker_key } => {
            as_owner(&caller, deployment, BrokerOptions::from_flags(broker, destination.key, broker_key), global).await
        }
        AsOwner { deployment: None, broker, broker_key, .. } if broker.is_empty() && broker_key.is_empty() => {
            as_caller(destination, global).await
        }
        _ => Err(Failure::usage(
            Check::Usage,
            "--deployment, --broker and --broker-key are an owner's, and need --caller",
        )),
    }
}

async fn as_owner(caller: &str, deployment: Option<String>, broker: BrokerOptions, global: &Global) -> CommandResult {
    let mut client = broker.connect(global).await?;
    let deployment = broker_options::one_deployment(deployment, global, &mut client).await?;
    let done = client.forget(&deployment, caller).await?;
    let secrets = done.secrets.iter().map(|name| format!("secret `{name}`"));
    let all = Vec::from_iter(secrets.chain(done.volumes.iter().map(|name| format!("volume `{name}`")))).join(", ");
    let text = match all.is_empty() {
        true => format!("`{deployment}` held NOTHING for caller `{}`", done.caller),
        false => {
            format!("`{deployment}` has deleted {all} of caller `{}`, whom its audit log still names", done.caller)
        }
    };
    Ok(Outcome::text(text).with_json(json!({ "deployment": deployment, "forgotten": true })).with_json(done))
}

async fn as_caller(destination: destination::Options, global: &Global) -> CommandResult {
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
