//! `approve` and `deny`.

use serde_json::json;

use super::status::{approval_json, request_line};
use crate::broker_options::BrokerOptions;
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom status    # shows each request that waits, in full
  strongroom approve 3fa4c1d27b0e95a6c8d14e72
  strongroom deny 3fa4c1d27b0e95a6c8d14e72";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The request's id, which `status` shows
    id: String,
    #[command(flatten)]
    broker: BrokerOptions,
}

pub(crate) async fn run(Args { id, broker }: Args, approve: bool, global: &Global) -> CommandResult {
    let approval = broker.connect(global).await?.settle(&id, approve).await?;
    let (verdict, request) = (if approve { "approved" } else { "denied" }, &approval.request);
    let text = format!("{verdict}: {} for caller `{}`", request_line(request), request.caller);
    Ok(Outcome::text(text).with_json(approval_json(&approval)).with_json(json!({ "verdict": verdict })))
}
