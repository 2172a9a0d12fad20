//! Passes a tool's commands to the server, and its answers back.
//!
//! A refused command is swapped for one that no server has, and the server's error for the gateway's. That puts the
//! refusal in its place among the answers, although the gateway does not know where a result ends.

use std::io;

use strongroom_protocol::Check;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::packets::{self, ERROR, FULL, Header};
use crate::database_proxy::{Endpoint, Pipe, Reader, Refusal};

/// Commands, named as in `my_command.h` without `COM_`. Servers answer `SLEEP` with [`UNKNOWN_COMMAND`].
const SLEEP: u8 = 0x00;
const QUIT: u8 = 0x01;
const INIT_DB: u8 = 0x02;
const QUERY: u8 = 0x03;
const FIELD_LIST: u8 = 0x04;
const STATISTICS: u8 = 0x09;
const PROCESS_KILL: u8 = 0x0c;
const PING: u8 = 0x0e;
const CHANGE_USER: u8 = 0x11;
const BINLOG_DUMP: u8 = 0x12;
const TABLE_DUMP: u8 = 0x13;
const REGISTER_SLAVE: u8 = 0x15;
const STMT_PREPARE: u8 = 0x16;
const STMT_EXECUTE: u8 = 0x17;
const STMT_SEND_LONG_DATA: u8 = 0x18;
const STMT_CLOSE: u8 = 0x19;
const STMT_RESET: u8 = 0x1a;
const SET_OPTION: u8 = 0x1b;
const STMT_FETCH: u8 = 0x1c;
const BINLOG_DUMP_GTID: u8 = 0x1e;
const RESET_CONNECTION: u8 = 0x1f;
const CLONE: u8 = 0x20;
const SUBSCRIBE_GROUP_REPLICATION_STREAM: u8 = 0x21;

/// How error 1047 begins.
const UNKNOWN_COMMAND: [u8; 3] = [ERROR, 0x17, 0x04];
/// No server takes a command of more than 1 GiB. So a sequence number never comes round to 0, which begins a command.
const MAX_CONTINUATIONS: u8 = 64;
/// A name has at most 64 characters.
const MAX_NAME_BYTES: u32 = 256;
/// With more under way, the tool gets the server's own error for the rest.
const MAX_PENDING_REFUSALS: usize = 16;

/// Runs until either side closes.
pub(super) async fn run(up: Pipe<'_>, down: Pipe<'_>) -> io::Result<()> {
    let (refused, refusals) = mpsc::channel(MAX_PENDING_REFUSALS);
    // A server that fails says why and closes, so its packets go first.
    tokio::select! {
        biased;
        ended = answers(down, refusals) => ended,
        ended = commands(up, refused) => ended,
    }
}

async fn commands(mut up: Pipe<'_>, refused: Sender<Refusal>) -> io::Result<()> {
    loop {
        let header = next_header(&mut up, 0).await?;
        // The code, and for `INIT_DB` the name.
        let mut start = vec![SLEEP; header.length.min(1) as usize];
        up.read_exact(&mut start).await?;
        if start == [INIT_DB] {
            start.resize(header.length.min(1 + MAX_NAME_BYTES) as usize, 0);
            up.read_exact(&mut start[1..]).await?;
        }
        let left = header.length - start.len() as u32;
        match judge(&start, left, up.ledger.endpoint) {
            Ok(is_statement) => {
                if is_statement {
                    up.list("QUERY").await?;
                }
                up.write_framing(&header.bytes()).await?;
                up.write_content(&start).await?;
                rest_of_command(&mut up, header, left, true).await?;
            }
            Err(refusal) => {
                let _ = refused.try_send(up.ledger.deny_command("COMMAND", refusal));
                rest_of_command(&mut up, header, left, false).await?;
                write_packet(&mut up, 0, &[SLEEP]).await?;
            }
        }
    }
}

/// Whether the command is a statement, which is charged and listed. `left` is how much of its packet follows `start`.
fn judge(start: &[u8], left: u32, endpoint: &Endpoint) -> Result<bool, Refusal> {
    let refused = |message: &str| Err(Refusal::new(Check::DatabaseCommand, message));
    match start {
        [QUERY | STMT_EXECUTE | FIELD_LIST | PROCESS_KILL] => Ok(true),
        [STMT_PREPARE | STMT_SEND_LONG_DATA | STMT_FETCH | STMT_RESET | STMT_CLOSE] => Ok(false),
        [QUIT | PING | STATISTICS | SET_OPTION | RESET_CONNECTION] => Ok(false),
        [INIT_DB, ..] if left > 0 => refused("the database's name is too long"),
        [INIT_DB, name @ ..] => endpoint.check_database(name).map(|()| false),
        [BINLOG_DUMP | BINLOG_DUMP_GTID | TABLE_DUMP | REGISTER_SLAVE | CLONE | SUBSCRIBE_GROUP_REPLICATION_STREAM] => {
            Err(Refusal::new(Check::Replication, "replication would read past the user's rights on tables"))
        }
        [CHANGE_USER] => {
            refused("COM_CHANGE_USER would begin another login; use COM_RESET_CONNECTION, or connect again")
        }
        [code, ..] => refused(&format!("the gateway does not pass command {code:#04x}; use the SQL statement for it")),
        [] => refused("the packet is empty"),
    }
}

/// A packet out of sequence ends the connection, as the server might see a command where the gateway saw none.
async fn next_header(up: &mut Pipe<'_>, expected: u8) -> io::Result<Header> {
    let header = Header::parse(up.read_array().await?);
    if header.sequence != expected || expected > MAX_CONTINUATIONS {
        let message = "a packet is out of sequence, or its command is over 1 GiB; compression is not offered";
        up.ledger.deny_command("COMMAND", Refusal::new(Check::DatabaseCommand, message));
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(header)
}

async fn rest_of_command(up: &mut Pipe<'_>, mut header: Header, mut left: u32, is_allowed: bool) -> io::Result<()> {
    loop {
        if is_allowed {
            up.pass(left.into()).await?
        } else {
            up.skip(left.into()).await?
        }
        if header.length < FULL {
            return Ok(());
        }
        header = next_header(up, header.sequence + 1).await?;
        left = header.length;
        if is_allowed {
            up.write_framing(&header.bytes()).await?;
        }
    }
}

async fn answers(mut down: Pipe<'_>, mut refusals: Receiver<Refusal>) -> io::Result<()> {
    loop {
        let mut header = Header::parse(down.read_array().await?);
        let mut start = [0; UNKNOWN_COMMAND.len()];
        let start = &mut start[..UNKNOWN_COMMAND.len().min(header.length as usize)];
        down.read_exact(start).await?;
        let left = u64::from(header.length) - start.len() as u64;
        if *start == UNKNOWN_COMMAND
            && let Ok(refusal) = refusals.try_recv()
        {
            down.skip(left).await?;
            write_packet(&mut down, header.sequence, &packets::error(&refusal, "command")).await?;
            continue;
        }
        down.write_framing(&header.bytes()).await?;
        down.write_content(start).await?;
        down.pass(left).await?;
        while header.length == FULL {
            header = Header::parse(down.read_array().await?);
            down.write_framing(&header.bytes()).await?;
            down.pass(header.length.into()).await?;
        }
        down.end_content().await?;
    }
}

pub(super) async fn write_packet(pipe: &mut Pipe<'_>, sequence: u8, payload: &[u8]) -> io::Result<()> {
    pipe.write_framing(&Header { length: payload.len() as u32, sequence }.bytes()).await?;
    pipe.write_content(payload).await?;
    pipe.end_content().await
}
