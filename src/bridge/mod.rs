//! The MCP server that an agent talks to. It lists a verified enclave's tools and passes calls to it.

// Logging is deprecated as of revision 2026-07-28, and every earlier revision has it.
#![expect(deprecated)]

pub(crate) mod http;
mod link;
mod message;
mod news;
mod results;
mod sessions;
mod stdio;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, InitializeRequestParams, InitializeResult,
    ListToolsResult, LoggingLevel, PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig,
    SetLevelRequestParams,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;
use strongroom_image::unknown_name;
use strongroom_protocol::{Check, Failure};

pub(crate) use link::Link;
use link::Tools;
use news::Audience;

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
    own: OnceLock<Link>,
    state: Mutex<State>,
}

struct State {
    log_level: LoggingLevel,
    /// What the agent was last shown.
    listed: Option<Arc<Tools>>,
}

impl Bridge {
    fn new(shared: Arc<Link>, sessions: Sessions) -> Self {
        let state = State { log_level: LoggingLevel::Info, listed: None }.into();
        Self { shared, sessions, own: OnceLock::new(), state }
    }

    fn link(&self) -> &Link {
        self.own.get().unwrap_or(&self.shared)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds a session's state")
    }

    async fn call(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (client, tools) = match self.link().connected().await {
            Ok(connected) => connected,
            Err(failure) => return Ok(results::failed(&failure).into()),
        };
        let revision = context.protocol_version().unwrap_or_default();
        let has_session = revision.as_str() < ProtocolVersion::V_2026_07_28.as_str();
        // A new connection may have reached a newer deployment.
        let stale = self.state().listed.take_if(|listed| !Arc::ptr_eq(listed, &tools) && *listed != tools);
        if stale.is_some() && has_session {
            let _ = context.peer.notify_tool_list_changed().await;
        }
        let Some(tool) = tools.get(&*request.name) else {
            return Err(ErrorData::invalid_params(unknown_name("tool", &request.name, tools.keys()), None));
        };
        let log_level = if has_session { Some(self.state().log_level) } else { context.meta.log_level() };
        let audience = Audience { peer: &context.peer, progress: context.meta.get_progress_token(), log_level };
        let input = Value::from(request.arguments.unwrap_or_default()).to_string();
        Ok(match link::call(&client, &request.name, input, &audience).await {
            Ok(answer) => results::for_agent(answer, tool, &revision).into(),
            Err(failure) => results::failed(&failure).into(),
        })
    }
}

impl ServerHandler for Bridge {
    fn get_info(&self) -> ServerConfig {
        let capabilities =
            ServerCapabilities::builder().enable_logging().enable_tools().enable_tool_list_changed().build();
        ServerConfig::new(capabilities).with_server_info(Implementation::new("strongroom", env!("CARGO_PKG_VERSION")))
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<InitializeResult, ErrorData> {
        if self.sessions == Sessions::Many {
            self.own.get_or_init(|| self.shared.another());
        }
        context.peer.set_peer_info(request.clone());
        self.negotiate_initialize(&request)
    }

    async fn set_level(&self, request: SetLevelRequestParams, _: RequestContext<RoleServer>) -> Result<(), ErrorData> {
        self.state().log_level = request.level;
        Ok(())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let connected = self.link().connected().await;
        let (_, tools) = connected.map_err(|failure| ErrorData::internal_error(results::describe(&failure), None))?;
        self.state().listed = Some(tools.clone());
        Ok(ListToolsResult::with_all_items(tools.values().cloned().collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        // Dropping a call cancels it in the enclave.
        let called = context.ct.run_until_cancelled(self.call(request, &context)).await;
        called.unwrap_or_else(|| Err(ErrorData::internal_error("the call was cancelled", None)))
    }
}
