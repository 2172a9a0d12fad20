use serde_json::json;
use strongroom_broker::as_logged;
use strongroom_protocol::admission::Subject;

use crate::broker_options::{self, BrokerOptions};
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom revoke secret github             # its value, for good; push a new one
  strongroom revoke caller staff/ada          # one person, by their `sub`; `staff` is all of them
  strongroom revoke enclave 5f2b9c1d0a7e4c33  # by the id that `status` shows
  strongroom revoke tool list_issues --undo";

/// Withdraw a secret, caller, tool, enclave or deployment at once, and end the calls that use it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    kind: Kind,
    name: String,
    /// Lift the revocation
    #[arg(long)]
    undo: bool,
    /// The deployment that it belongs to [default: the manifest's]
    #[arg(long, value_name = "NAME")]
    deployment: Option<String>,
    #[command(flatten)]
    broker: BrokerOptions,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    Secret,
    Caller,
    Tool,
    Enclave,
    Deployment,
}

pub(crate) async fn run(Args { kind, name, undo, deployment, broker }: Args, global: &Global) -> CommandResult {
    let mut client = broker.connect(global).await?;
    let named = deployment.or((kind == Kind::Deployment).then(|| name.clone()));
    let deployment = broker_options::one_deployment(named, global, &mut client).await?;
    let subject = match kind {
        Kind::Secret => Subject::Secret(name),
        Kind::Caller => Subject::Caller(as_logged(&name)),
        Kind::Tool => Subject::Tool(name),
        Kind::Enclave => Subject::Enclave(name.to_ascii_lowercase()),
        Kind::Deployment => Subject::Deployment(name),
    };
    let changed = client.revoke(&deployment, subject.clone(), undo).await?;
    let state = match (undo, changed) {
        (false, true) => "is revoked",
        (false, false) => "was revoked already",
        (true, true) => "is no longer revoked",
        (true, false) => "was not revoked",
    };
    let of = if kind == Kind::Deployment { String::new() } else { format!(" of `{deployment}`") };
    let json = json!({ "deployment": deployment, "subject": subject, "revoked": !undo, "changed": changed });
    Ok(Outcome::text(format!("{subject}{of} {state}")).with_json(json))
}
