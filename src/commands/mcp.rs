use std::net::SocketAddr;
use std::path::PathBuf;

use crate::bridge::http::Listener;
use crate::bridge::{self, Link};
use crate::cli::Global;
use crate::destination::{self, Route};
use crate::local_server::Token;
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
        Some(address) => {
            let token = Token::find(args.token_file, project.as_ref(), "mcp-token")?;
            Some(Listener::bind(address, args.allow_host, token).await?)
        }
        None => None,
    };
    let destination = args.destination.reach(project.as_ref()).await?;
    let notes = destination.notes();
    let serve = async |route: Route| {
        let mode = route.mode();
        let link = Link::open(route).await?;
        destination::note_emulation(mode, notes);
        let Some(listener) = http else { return bridge::serve_stdio(link).await };
        listener.token.print_ready(&listener.url(), mode, global.json);
        match listener.serve(link).await {}
    };
    destination.serve(args.destination, serve).await.map(|()| Outcome::streamed())
}
