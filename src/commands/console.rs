use std::net::SocketAddr;

use serde_json::json;
use strongroom_project::signals;
use strongroom_protocol::{Check, Digest, Failure, random};
use zeroize::Zeroizing;

use crate::broker_options::BrokerOptions;
use crate::cli::Global;
use crate::console::{self, Broker};
use crate::local_server::Port;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom console    # of the stack that `up` runs; open the URL that it prints
  strongroom console --broker broker.internal:7441 --key keys/owner.key";

/// Serve a web page on this machine with the waiting requests, enclaves, grants, calls and revocations
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// An address of loopback; port 0 is any free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    #[command(flatten)]
    broker: BrokerOptions,
}

pub(crate) async fn run(Args { listen, broker }: Args, global: &Global) -> CommandResult {
    if !listen.ip().is_loopback() {
        let remedy = "listen on 127.0.0.1, and reach it from elsewhere with `ssh -L`";
        let message = format!("on {listen} the console's token would cross a network in clear; {remedy}");
        return Err(Failure::usage(Check::Usage, message));
    }
    let (broker, owner) = Broker::open(broker, global.clone()).await?;
    let (port, stop) = (Port::bind(listen).await?, signals::stop_requested()?);
    let token = Zeroizing::new(hex::encode(random::<32>()));
    // A browser sends a fragment to no server, and puts none in a Referer.
    let url = format!("http://{}/#token={}", port.address, *token);
    let kind = if owner.emulated { "an EMULATED" } else { "a production" };
    Outcome::text(format!("ready: {url}\nWhoever has this URL acts as `{}` on {kind} broker.", owner.name))
        .with_json(json!({ "status": "ready", "url": url, "owner": owner.name, "emulated": owner.emulated }))
        .print(global.json);
    stop.run_until_cancelled(console::serve(port, Digest::of(token.as_bytes()), broker)).await;
    Ok(Outcome::streamed())
}
