//! The MCP server that an agent talks to. It lists what a verified enclave offers, and passes calls to it.

// Logging, roots and sampling are deprecated as of revision 2026-07-28, and every earlier revision has them.
#![expect(deprecated)]

mod catalog;
mod directory;
mod exchange;
mod handler;
pub(crate) mod http;
mod link;
mod message;
mod news;
mod prompts;
mod questions;
mod resources;
mod results;
mod sessions;
mod stdio;
mod subscriptions;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rmcp::model::{LoggingLevel, ProtocolVersion};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{RoleServer, ServiceExt};
use strongroom_protocol::{Check, Failure};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use link::Link;
use subscriptions::Subscription;

type Context = RequestContext<RoleServer>;

/// Serves until the agent closes our standard input.
pub(crate) async fn serve_stdio(link: Link) -> Result<(), Failure> {
    let (input, output) = rmcp::transport::io::stdio_pipes();
    let transport = stdio::Lines::new(input, output);
    match Bridge::new(link.into(), Sessions::One).serve(transport).await {
        Ok(service) => service.waiting().await.map(drop).map_err(|error| Failure::unavailable(Check::Mcp, error)),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(Failure::usage(Check::Mcp, format!("the client did not begin as MCP says: {error}"))),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sessions {
    One,
    /// Each gets its own connection, so that agents do not share a `session` server's state.
    Many,
}

/// One MCP session, or over HTTP one request of a revision that has no sessions.
struct Bridge {
    shared: Arc<Link>,
    sessions: Sessions,
    own: OnceLock<Arc<Link>>,
    /// Passes on what belongs to no request.
    telling: OnceLock<AbortOnDropHandle<()>>,
    state: Arc<Mutex<State>>,
}

struct State {
    log_level: LoggingLevel,
    /// By the URI that the agent gave.
    subscriptions: BTreeMap<String, Subscription>,
    /// The agent's last answer to `roots/list`, until it says that they have changed.
    roots: Option<Result<String, String>>,
    /// How often it has said so.
    roots_changes: u64,
}

impl Bridge {
    fn new(shared: Arc<Link>, sessions: Sessions) -> Self {
        let state =
            State { log_level: LoggingLevel::Info, subscriptions: BTreeMap::new(), roots: None, roots_changes: 0 };
        Self { shared, sessions, own: OnceLock::new(), telling: OnceLock::new(), state: Arc::new(state.into()) }
    }

    fn link(&self) -> &Arc<Link> {
        self.own.get().unwrap_or(&self.shared)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }
}

fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("no panic holds the bridge's state")
}

fn revision_of(context: &Context) -> ProtocolVersion {
    context.protocol_version().unwrap_or_default()
}

fn has_session(context: &Context) -> bool {
    revision_of(context).as_str() < ProtocolVersion::V_2026_07_28.as_str()
}
