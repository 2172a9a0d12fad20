//! The gateway for Redis: takes the tool's connection with any password or none, logs in itself, and passes commands.
//!
//! It refuses the commands that could show or change a login. What else the user may do is the server's to decide.

mod command;
mod inline;
mod relay;
mod replies;
mod rules;
mod server;

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use strongroom_protocol::Check;
use strongroom_protocol::rules::Login;
use tokio::io::{AsyncReadExt, BufReader};

use crate::account::Tenant;
use crate::database_proxy::{Endpoint, Ledger, Pipe, Refusal, TLS_HANDSHAKE, put_back, send, send_last};
use crate::proxy::{Handler, Proxy};
use crate::stream::Stream;
use command::Command;
use rules::Verdict;

pub(crate) struct RedisProxy(pub(crate) Endpoint);

impl Proxy for RedisProxy {
    fn handler(self: Arc<Self>, tenant: Arc<Tenant>) -> Handler {
        Box::new(move |stream| self.clone().serve(stream, tenant.clone()).boxed())
    }
}

impl RedisProxy {
    async fn serve(self: Arc<Self>, stream: Stream, tenant: Arc<Tenant>) {
        let ledger = Ledger::new(&self.0, &tenant);
        match self.negotiate(stream).await {
            Ok(tool) => drop(connect(BufReader::new(tool), ledger).await),
            Err(error) => ledger.note_failed_handshake(&error, "$SSL_CERT_FILE"),
        }
    }

    /// Gives the client TLS if it wants it. The connection never leaves the sandbox's network, so it need not.
    async fn negotiate(&self, mut stream: Stream) -> io::Result<Stream> {
        let first = stream.read_u8().await?;
        let stream = put_back(&[first], stream);
        Ok(if first == TLS_HANDSHAKE { Box::new(self.0.acceptor.accept(stream).await?) } else { stream })
    }
}

/// The gateway logs in when the tool sends its first command that is not refused.
async fn connect(mut tool: BufReader<Stream>, ledger: Ledger<'_>) -> io::Result<()> {
    let granted = &ledger.endpoint.granted;
    let login = Login { user: granted.user.clone(), database: granted.database.clone(), ..Login::default() };
    let logged_in = match first_allowed(&mut tool, ledger).await {
        Ok(first) => {
            let server = ledger.log_in(&login, |recorded| server::log_in(&ledger.endpoint.dialer, recorded)).await;
            server.map(|server| (server, first))
        }
        Err(error) if command::is_malformed(&error) => Err(ledger.deny_connection(Refusal::new(Check::Startup, error))),
        Err(error) => return Err(error),
    };
    match logged_in {
        Ok((server, first)) => {
            let (unread, usage) = (tool.buffer().to_vec(), server.usage.clone());
            let (up, down) = Pipe::pair(put_back(&unread, tool.into_inner()), server, ledger);
            ledger.while_open(&usage, || usage.is_unanswered(), relay::run(up, down, first)).await;
        }
        Err(refusal) => send_last(tool.into_inner(), &replies::error(&refusal, "connection")).await,
    }
    Ok(())
}

async fn first_allowed(tool: &mut BufReader<Stream>, ledger: Ledger<'_>) -> io::Result<(Command, Verdict)> {
    loop {
        let mut command = Command::read(tool, rules::looks_into).await?;
        match rules::judge(&mut command, ledger.endpoint) {
            Ok(verdict) => return Ok((command, verdict)),
            Err(refusal) => {
                let refusal = ledger.deny_command(&command.name, refusal);
                command.skip_rest(tool).await?;
                send(tool.get_mut(), &replies::error(&refusal, "command")).await?;
            }
        }
    }
}
