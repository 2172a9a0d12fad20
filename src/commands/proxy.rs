use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use strongroom_image::unknown_name;
use strongroom_project::project::Project;
use strongroom_protocol::{Check, Failure};

use crate::cli::Global;
use crate::destination;
use crate::local_server::{Port, Token};
use crate::outcome::{CommandResult, Outcome};
use crate::proxy::Proxy;

const EXAMPLES: &str = "\
Examples:
  strongroom proxy assistant &    # prints its address, and where its token is
  curl -H \"Authorization: Bearer $(cat .strongroom/proxy-token)\" http://127.0.0.1:7879/chat
  strongroom proxy assistant --connect acme.connection.json --id-token me.jwt --token-file proxy-token";

/// Verify the enclave, and serve one of its agents on loopback to any HTTP client
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The agent's name
    agent: String,
    /// An address of loopback
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7879")]
    listen: SocketAddr,
    /// The bearer token that requests must carry; made if missing [default: .strongroom/proxy-token]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    destination: destination::Options,
}

pub(crate) async fn run(
    Args { agent, listen, token_file, destination: options }: Args,
    global: &Global,
) -> CommandResult {
    if !listen.ip().is_loopback() {
        let remedy = "listen on 127.0.0.1, and run a proxy on each machine that needs one";
        return Err(Failure::usage(
            Check::Usage,
            format!("on {listen} prompts would cross a network in clear; {remedy}"),
        ));
    }
    let project = options.project(global)?;
    project.iter().try_for_each(|project| check_known(project, &agent))?;
    let (token, port) = (Token::find(token_file, project.as_ref(), "proxy-token")?, Port::bind(listen).await?);
    let destination = options.reach(project.as_ref()).await?;
    let notes = destination.notes();
    let serve = async |route: destination::Route| {
        let mode = route.mode();
        let proxy = Arc::new(Proxy::open(route, agent, token, port.address).await?);
        destination::note_emulation(mode, notes);
        proxy.token.print_ready(&format!("http://{}", port.address), mode, global.json);
        match port.serve(move |request| proxy.clone().answer(request)).await {}
    };
    destination.serve(options, serve).await.map(|()| Outcome::streamed())
}

/// Catches a misspelt name before anything starts.
fn check_known(project: &Project, agent: &str) -> Result<(), Failure> {
    let programs = &project.manifest.programs;
    let agents = programs.iter().filter(|(_, program)| program.runs.agent().is_some()).map(|(name, _)| name);
    let message = match programs.get(agent) {
        Some(program) if program.runs.agent().is_some() => return Ok(()),
        Some(_) => format!("`{agent}` is not an agent; use `strongroom call` or `strongroom mcp`"),
        None => unknown_name("agent", agent, agents),
    };
    Err(Failure::usage(Check::Tool, message))
}
