use std::net::SocketAddr;
use std::path::PathBuf;

use serde_json::json;
use strongroom_project::project::Project;
use strongroom_project::stack::Stack;
use strongroom_project::{launcher, signals};
use strongroom_protocol::{Check, Failure};

use crate::bridge::http::{Listener, Token};
use crate::bridge::{self, Link};
use crate::cli::Global;
use crate::destination;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom mcp --manifest /path/strongroom.toml     # as the command in an agent's MCP settings
  strongroom mcp --connect acme.connection.json --key keys/agent.key
  strongroom mcp --http                               # prints its address, and where its token is";

/// Serve the tools to an agent over MCP, on standard input and output or over HTTP
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    destination: destination::Options,
    /// Serve streamable HTTP at this address [default: 127.0.0.1:7878]
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "127.0.0.1:7878")]
    http: Option<SocketAddr>,
    /// The bearer token that requests must carry; made if missing [default: .strongroom/mcp-token]
    #[arg(long, value_name = "FILE", requires = "http")]
    token_file: Option<PathBuf>,
    /// Accept this name as Host, beside loopback's; needed to listen elsewhere
    #[arg(long, value_name = "NAME", requires = "http")]
    allow_host: Vec<String>,
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    let project = args.destination.project(global)?;
    let http = match args.http {
        Some(address) => Some(listen(address, args.token_file, args.allow_host, project.as_ref()).await?),
        None => None,
    };
    let destination = args.destination.reach(project.as_ref()).await?;
    let notes = destination.notes();
    let (route, mut stack) = destination.into_route(args.destination);
    let serve = async {
        let mode = route.connection.mode;
        let link = Link::open(route).await?;
        destination::note_emulation(mode, notes);
        let Some((listener, token_file)) = http else { return bridge::serve_stdio(link).await };
        let url = listener.url();
        Outcome::text(format!("ready: {url} takes the bearer token in {token_file}"))
            .with_json(json!({ "status": "ready", "url": url, "token_file": token_file, "mode": mode }))
            .print(global.json);
        match listener.serve(link).await {}
    };
    let stop = signals::stop_requested()?;
    let served = tokio::select! {
        served = serve => served,
        ended = watch(stack.as_mut()) => ended,
        () = stop.cancelled() => Ok(()),
    };
    let stopped = match stack {
        Some(stack) => stack.stop().await,
        None => Ok(()),
    };
    served.and(stopped).map(|()| Outcome::streamed())
}

async fn listen(
    address: SocketAddr,
    token_file: Option<PathBuf>,
    hosts: Vec<String>,
    project: Option<&Project>,
) -> Result<(Listener, String), Failure> {
    let token_file = token_file
        .or_else(|| Some(project?.state.join("mcp-token")))
        .ok_or_else(|| Failure::usage(Check::Usage, "with --connect, say where the token is kept with --token-file"))?;
    Ok((Listener::bind(address, hosts, Token::from_file(&token_file)?).await?, token_file.display().to_string()))
}

/// Returns only if the stack that was started for this bridge has ended.
async fn watch(stack: Option<&mut Stack>) -> Result<(), Failure> {
    let Some(stack) = stack else { return std::future::pending().await };
    loop {
        launcher::log(&stack.next_event().await?);
    }
}
