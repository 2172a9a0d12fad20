//! Passes a tool's commands to the server, and its replies back.

use std::io;

use futures_util::future::pending;
use strongroom_protocol::Check;

use super::command::{self, Command};
use super::replies::{self, OwnReplies};
use super::rules::{self, Verdict};
use crate::database_proxy::{Ledger, Pipe, Reader, Refusal};

/// Runs until the server closes, which it does once the tool has.
pub(super) async fn run(mut up: Pipe<'_>, mut down: Pipe<'_>, first: (Command, Verdict)) -> io::Result<()> {
    let first = match first {
        // No other reply can be due yet.
        (_, Verdict::Acknowledge) => down.write_framing(replies::OK).await.map(|()| None)?,
        (command, Verdict::Pass) => Some(command),
    };
    let own = OwnReplies::default();
    let commands = async {
        if let Err(error) = commands(&mut up, first, &own).await {
            deny_if_malformed(error, up.ledger);
        }
        // The tool may have closed only its own half, so it still gets what the server sends.
        let _ = up.close().await;
        pending().await
    };
    tokio::select! {
        ended = replies::pass(&mut down, &own) => ended,
        ended = commands => ended,
    }
}

async fn commands(up: &mut Pipe<'_>, first: Option<Command>, own: &OwnReplies) -> io::Result<()> {
    if let Some(command) = first {
        pass(up, command).await?;
    }
    loop {
        let mut command = match Command::read(up, rules::looks_into).await {
            Ok(command) => command,
            Err(error) => {
                let Some(refusal) = deny_if_malformed(error, up.ledger) else { return Ok(()) };
                up.write_framing(&own.stand_in_for_last(replies::error(&refusal, "connection"))).await?;
                // Redis drops its unsent replies when a client closes, so the gateway stays as long as the tool does.
                return up.skip(u64::MAX).await;
            }
        };
        let reply = match rules::judge(&mut command, up.ledger.endpoint) {
            Ok(Verdict::Pass) => {
                pass(up, command).await?;
                continue;
            }
            Ok(Verdict::Acknowledge) => replies::OK.into(),
            Err(refusal) => replies::error(&up.ledger.deny_command(&command.name, refusal), "command"),
        };
        command.skip_rest(up).await?;
        up.write_framing(&own.stand_in_for(reply)).await?;
    }
}

async fn pass(up: &mut Pipe<'_>, mut command: Command) -> io::Result<()> {
    up.list(&command.name).await?;
    command.pass(up).await
}

fn deny_if_malformed(error: io::Error, ledger: Ledger<'_>) -> Option<Refusal> {
    command::is_malformed(&error).then(|| ledger.deny_connection(Refusal::new(Check::DatabaseCommand, error)))
}
