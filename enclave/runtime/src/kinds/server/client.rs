//! As much of an MCP client as listing and calling tools takes, for revisions 2024-11-05 to 2026-07-28.

use std::sync::{Arc, Weak};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use strongroom_protocol::listing::{Definition, MAX_TOOLS};
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::{Ending, Limit};
use tokio::time::timeout;

use super::connection::{Broken, Connection, Reply};
use super::result::ToolResult;
use super::transport::Streams;
use crate::call::Call;
use crate::peer::Peer;

const LAST_REVISION_WITH_HANDSHAKE: &str = "2025-11-25";
const FIRST_REVISION_WITHOUT: &str = "2026-07-28";
/// How long a server that has closed its output is given to exit, so that its exit status can be told.
const EXIT_TIME: Duration = Duration::from_secs(2);
/// How long a server may take to show that it is not stuck in a request that was given up.
const RECOVERY_TIME: Duration = Duration::from_secs(3);
const MAX_LISTING_BYTES: usize = strongroom_protocol::deployment::MAX_BYTES;
/// A listing is read into a tree, where a value can take 600 bytes however short its text is.
const MAX_LISTING_VALUES: usize = 400_000;

pub(super) struct Client {
    pub(super) connection: Connection,
    /// What each request says of us. Empty where a handshake has said it.
    meta: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tools: Vec<Definition>,
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
struct Greeting {
    capabilities: Capabilities,
}

#[derive(Deserialize)]
struct Capabilities {
    logging: Option<IgnoredAny>,
}

impl Client {
    pub(super) fn new(peer: &dyn Peer, streams: Streams) -> Self {
        Self { connection: Connection::new(streams, peer.limits().output), meta: Map::new() }
    }

    /// The handshake comes first, as some older servers exit at a method that they do not know.
    pub(super) async fn greet(&mut self, peer: &dyn Peer) -> Result<(), Failure> {
        let us = json!({ "name": "strongroom", "version": env!("CARGO_PKG_VERSION") });
        let hello = json!({ "protocolVersion": LAST_REVISION_WITH_HANDSHAKE, "capabilities": {}, "clientInfo": us });
        let Reply::Result(answer) = self.request(peer, "initialize", hello).await? else {
            let members = [
                ("protocolVersion", json!(FIRST_REVISION_WITHOUT)),
                ("clientInfo", us),
                ("clientCapabilities", json!({})),
                ("logLevel", json!("debug")),
            ];
            self.meta.extend(members.map(|(key, value)| (format!("io.modelcontextprotocol/{key}"), value)));
            return Ok(());
        };
        self.connection.send(json!({ "method": "notifications/initialized" }));
        if serde_json::from_str::<Greeting>(answer.get()).is_ok_and(|answer| answer.capabilities.logging.is_some()) {
            // The bridge filters by the level that the agent asks for. No request has the number 0, so none waits.
            self.connection.send(json!({ "id": 0, "method": "logging/setLevel", "params": { "level": "debug" } }));
        }
        Ok(())
    }

    pub(super) async fn list_tools(&self, peer: &dyn Peer) -> Result<Vec<Definition>, Failure> {
        self.connection.state().listing_changed = false;
        let (mut tools, mut params, mut bytes, mut values) = (Vec::new(), json!({}), 0, 0);
        for _ in 0..MAX_TOOLS {
            let page = result_of(self.request(peer, "tools/list", params).await?)?;
            bytes += page.get().len();
            values += page.get().matches(['{', '[', ',']).count();
            if bytes > MAX_LISTING_BYTES || values > MAX_LISTING_VALUES {
                let limits = format!("{MAX_LISTING_BYTES} bytes or {MAX_LISTING_VALUES} values");
                return Err(Failure::tool(
                    Check::Server,
                    format!("the server's list of tools does not end within {limits}"),
                ));
            }
            let page: Page = serde_json::from_str(page.get()).map_err(|_| malformed("a list of tools"))?;
            tools.extend(page.tools);
            match page.next_cursor.filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(tools),
            }
        }
        Err(Failure::tool(Check::Server, "the server's list of tools does not end"))
    }

    /// `arguments` is JSON text.
    pub(super) async fn call_tool(
        &self,
        peer: &dyn Peer,
        name: &Value,
        arguments: &str,
        call: &Arc<Call>,
    ) -> Result<ToolResult, Failure> {
        let params = |id: u64| {
            let mut meta = self.meta.clone();
            meta.insert("progressToken".into(), id.into());
            // In JSON a line break can only be white space.
            let arguments = arguments.replace(['\n', '\r'], " ");
            format!(r#"{{"name":{name},"arguments":{arguments},"_meta":{}}}"#, Value::from(meta))
        };
        let reply = self.connection.request("tools/call", params, Arc::downgrade(call)).await;
        let result = result_of(self.unless_broken(peer, reply).await?)?;
        if result.get().len() as u64 > peer.limits().output {
            return Err(Limit::Output.failure(peer.limits()));
        }
        ToolResult::parse(&result)
    }

    /// False for a server that has ended, or that is stuck in a request that was given up.
    pub(super) async fn is_responsive(&self, peer: &dyn Peer) -> bool {
        let in_doubt = {
            let mut state = self.connection.state();
            if state.broken.is_some() {
                return false;
            }
            state.is_idle() && std::mem::take(&mut state.abandoned)
        };
        // An error is an answer too: the newest revision has no ping.
        !in_doubt || matches!(timeout(RECOVERY_TIME, self.request(peer, "ping", json!({}))).await, Ok(Ok(_)))
    }

    async fn request(&self, peer: &dyn Peer, method: &str, mut params: Value) -> Result<Reply, Failure> {
        if !self.meta.is_empty() {
            params["_meta"] = self.meta.clone().into();
        }
        self.unless_broken(peer, self.connection.request(method, |_| params.to_string(), Weak::new()).await).await
    }

    async fn unless_broken(&self, peer: &dyn Peer, reply: Result<Reply, Broken>) -> Result<Reply, Failure> {
        match reply {
            Ok(reply) => return Ok(reply),
            Err(Broken::LineTooLong) => peer.end(Ending::Limit(Limit::Output)),
            Err(Broken::Closed) => {}
        }
        let failure = timeout(EXIT_TIME, peer.failure()).await;
        peer.end(Ending::Killed);
        let _ = timeout(EXIT_TIME, self.connection.finish_log()).await;
        Err(failure.unwrap_or_else(|_| Failure::tool(Check::Server, "the server closed its output before it answered")))
    }
}

fn result_of(reply: Reply) -> Result<Box<RawValue>, Failure> {
    match reply {
        Reply::Result(result) => Ok(result),
        Reply::Error(message) => {
            Err(Failure::tool(Check::Server, format!("the server answered with an error: {message}")))
        }
    }
}

pub(super) fn malformed(what: &str) -> Failure {
    Failure::tool(Check::Server, format!("the server's answer is not {what} as MCP defines it"))
}
