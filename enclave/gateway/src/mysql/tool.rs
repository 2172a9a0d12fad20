//! The gateway as the tool's server, up to the point where the tool has said who it wants to be.

use std::io;

use strongroom_protocol::Check;

use super::handshake::{self, Greeting, Response};
use super::packets::{self, Link};
use crate::database_proxy::{Ledger, Refusal, send_last};

/// Gives the client TLS if it wants it. `None` if it went away, or has been refused.
pub(super) async fn greet(mut tool: Link, greeting: &Greeting, ledger: Ledger<'_>) -> Option<(Link, Response)> {
    tool.send(&greeting.for_tool()).await.ok()?;
    let mut received = tool.receive().await;
    if received.as_deref().is_ok_and(handshake::is_tls_request) {
        let secured = ledger.endpoint.acceptor.accept(tool.stream).await;
        tool.stream =
            Box::new(secured.inspect_err(|error| ledger.note_failed_handshake(error, "$SSL_CERT_FILE")).ok()?);
        received = tool.receive().await;
    }
    let fault = match received.map(|payload| Response::parse(&payload, greeting)) {
        Ok(Some(response)) => return Some((tool, response)),
        Ok(None) => "this is not a login in version 4.1 of MySQL's protocol, with its names in UTF-8".into(),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => error.to_string(),
        Err(_) => return None,
    };
    refuse(tool, &ledger.deny_connection(Refusal::new(Check::Startup, fault))).await;
    None
}

pub(super) async fn refuse(tool: Link, refusal: &Refusal) {
    send_last(tool.stream, &packets::packet(tool.sequence, &packets::error(refusal, "connection"))).await;
}
