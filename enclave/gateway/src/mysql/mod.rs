//! The gateway for MySQL and MariaDB: takes the tool's connection with any password, logs in itself, and passes packets.
//!
//! It reads no SQL. What the user may do is the server's to decide.
//!
//! The server speaks first, and drivers act on the version and the connection's number in its greeting. So the gateway
//! dials and listens before the tool has named a user. It sends nothing until the login is on the record.

mod handshake;
mod packets;
mod relay;
mod server;
mod tool;

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;

use crate::account::Tenant;
use crate::database_proxy::{Endpoint, Ledger, Pipe, send_last};
use crate::proxy::{Handler, Proxy};
use crate::stream::Stream;
use packets::Link;

pub(crate) struct MysqlProxy(pub(crate) Endpoint);

impl Proxy for MysqlProxy {
    fn handler(self: Arc<Self>, tenant: Arc<Tenant>) -> Handler {
        Box::new(move |stream| self.clone().serve(stream, tenant.clone()).boxed())
    }
}

impl MysqlProxy {
    async fn serve(self: Arc<Self>, stream: Stream, tenant: Arc<Tenant>) {
        let ledger = Ledger::new(&self.0, &tenant);
        match ledger.dial(server::listen(&self.0.dialer)).await {
            Ok(greeted) => drop(connect(Link::new(stream), greeted, ledger).await),
            Err(refusal) => send_last(stream, &packets::packet(0, &packets::error_for_greeting(&refusal))).await,
        }
    }
}

async fn connect(tool: Link, greeted: server::Greeted, ledger: Ledger<'_>) -> io::Result<()> {
    let greeting = ledger.until_idle(tool::greet(tool, &greeted.greeting, ledger));
    let Some((mut tool, asked)) = greeting.await.flatten() else { return Ok(()) };
    let mut accepted = Vec::new();
    let logging_in = ledger.log_in(&asked.login, |recorded| async {
        let (stream, ok) = server::log_in(&ledger.endpoint.dialer, greeted, asked.terms, recorded).await?;
        accepted = ok;
        Ok(stream)
    });
    let server = match logging_in.await {
        Ok(server) => server,
        Err(refusal) => {
            tool::refuse(tool, &refusal).await;
            return Ok(());
        }
    };
    if asked.expects_fast_path {
        tool.send(&packets::FAST_PATH_ACCEPTED).await?;
    }
    let usage = server.usage.clone();
    let (up, mut down) = Pipe::pair(tool.stream, server, ledger);
    relay::write_packet(&mut down, tool.sequence, &accepted).await?;
    ledger.while_open(&usage, || usage.is_unanswered(), relay::run(up, down)).await;
    Ok(())
}
