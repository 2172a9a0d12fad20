//! Passes replies in RESP2 or RESP3 to the tool, and puts the gateway's own among them.
//!
//! Not every command has one reply: think of `SUBSCRIBE`, `CLIENT REPLY OFF` and pushes. So the gateway counts none.
//! For a command that it answers itself, it sends one that no server has, and swaps the server's error for its reply.
//! Inside `MULTI`, that error also makes the server discard the transaction, as a refusal should.

use std::collections::VecDeque;
use std::io;
use std::sync::{Mutex, MutexGuard};

use super::command::{encode, end_of_line};
use crate::database_proxy::{Pipe, Reader, Refusal};

pub(super) const OK: &[u8] = b"+OK\r\n";
/// With a number, the name of a command that stands in. Some servers quote a name in capitals.
const STAND_IN: &str = "STRONGROOM-REPLY-";
/// With more under way, the tool gets the server's own error for the oldest.
const MAX_PENDING: usize = 256;
const MAX_ERROR_BYTES: usize = 512;
/// How much of a line is read at once. The error for a stand-in is shorter.
const PIECE_BYTES: usize = 1024;

/// `what` is `connection` or `command`.
pub(super) fn error(refusal: &Refusal, what: &str) -> Vec<u8> {
    let text = refusal.told_of(what).replace(['\r', '\n'], " ");
    format!("-ERR {}\r\n", &text[..text.floor_char_boundary(MAX_ERROR_BYTES)]).into()
}

/// The gateway's replies that wait for their turn.
#[derive(Default)]
pub(super) struct OwnReplies(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    issued: u64,
    /// The newest reply ends the connection.
    is_closing: bool,
    replies: VecDeque<(u64, Vec<u8>)>,
}

impl OwnReplies {
    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.0.lock().expect("no panic holds a connection's replies")
    }

    /// The command to send, so that the tool gets this reply in its turn.
    pub(super) fn stand_in_for(&self, reply: Vec<u8>) -> Vec<u8> {
        let Pending { issued, replies, .. } = &mut *self.pending();
        if replies.len() == MAX_PENDING {
            replies.pop_front();
        }
        *issued += 1;
        replies.push_back((*issued, reply));
        encode(&[format!("{STAND_IN}{issued}").as_bytes()])
    }

    pub(super) fn stand_in_for_last(&self, reply: Vec<u8>) -> Vec<u8> {
        self.pending().is_closing = true;
        self.stand_in_for(reply)
    }

    /// The reply that this error of the server's keeps the place of, and whether it is the last.
    fn take(&self, error: &[u8]) -> Option<(Vec<u8>, bool)> {
        let (_, after) = str::from_utf8(error).ok()?.split_once(STAND_IN)?;
        let number: u64 = after.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()?;
        let Pending { issued, is_closing, replies } = &mut *self.pending();
        let place = replies.iter().position(|(waiting, _)| *waiting == number)?;
        replies.remove(place).map(|(_, reply)| (reply, *is_closing && number == *issued))
    }
}

/// An aggregate is a line with a count, and then its elements, so nesting needs no state.
pub(super) async fn pass(down: &mut Pipe<'_>, own: &OwnReplies) -> io::Result<()> {
    loop {
        let [kind] = down.read_array().await?;
        let line = down.read_before(b'\r', PIECE_BYTES).await?;
        if kind == b'-'
            && line.len() < PIECE_BYTES
            && let Some((reply, is_last)) = own.take(&line)
        {
            end_of_line(down).await?;
            down.write_framing(&reply).await?;
            if is_last {
                return down.close().await;
            }
            continue;
        }
        down.write_framing(&[kind]).await?;
        match kind {
            b'+' | b'-' => pass_line(down, line, true).await?,
            b':' | b',' | b'(' | b'#' | b'_' | b'*' | b'%' | b'~' | b'>' | b'|' => pass_line(down, line, false).await?,
            b'$' | b'=' | b'!' => pass_bulk(down, line).await?,
            _ => return Err(off_protocol()),
        }
    }
}

/// Only text is scrubbed. A mask in a number would make the reply unreadable.
async fn pass_line(down: &mut Pipe<'_>, mut piece: Vec<u8>, is_text: bool) -> io::Result<()> {
    loop {
        if is_text {
            down.write_content(&piece).await?
        } else {
            down.write_framing(&piece).await?
        }
        if piece.len() < PIECE_BYTES {
            return end_element(down).await;
        }
        piece = down.read_before(b'\r', PIECE_BYTES).await?;
    }
}

async fn pass_bulk(down: &mut Pipe<'_>, line: Vec<u8>) -> io::Result<()> {
    let length: i64 = str::from_utf8(&line).ok().and_then(|digits| digits.parse().ok()).ok_or_else(off_protocol)?;
    pass_line(down, line, false).await?;
    // In RESP2 a length of -1 is null.
    let Ok(length) = u64::try_from(length) else { return Ok(()) };
    down.pass(length).await?;
    end_element(down).await
}

async fn end_element(down: &mut Pipe<'_>) -> io::Result<()> {
    end_of_line(down).await?;
    down.end_content().await?;
    down.write_framing(b"\r\n").await
}

fn off_protocol() -> io::Error {
    io::Error::other("the server does not follow Redis's protocol")
}
