//! Rewrites the heads on a tool's HTTP/2 connection before they are parsed. All other frames pass as they are.
//!
//! The parser resets a stream whose path has a bare `>`, and it does not tell the gateway of a head that it refuses.
//! So each head is expanded here, and its path is escaped as in HTTP/1.1. No trust is decided here: the rules see only
//! what the parser then reads.

mod decoder;
mod tables;
#[cfg(test)]
mod tests;

use std::io;

use bytes::Bytes;
use futures_util::stream;
use http::uri::PathAndQuery;
use strongroom_protocol::Check;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::message::{HeadSize, MAX_HEAD_BYTES, head_limits};
use super::request_line::escape_target;
use decoder::{Damaged, Decoder, write_plain};

/// `content-length` gets this name. curl ends a body early once it sees an error's status, and the parser would then
/// reset the stream before the rest of the error has passed. The gateway holds the body to its length instead.
pub(super) const STATED_LENGTH: &str = "strongroom-length";

const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;
/// HTTP/2's default, which the gateway's settings leave as it is.
const MAX_FRAME_BYTES: usize = 16 << 10;

const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;

const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: usize = 5;

const PSEUDO_HEADERS: [&[u8]; 6] = [b":method", b":scheme", b":authority", b":path", b":protocol", b":status"];

/// `deny` is told why a stream or the connection is about to fail.
pub(super) fn expanding(tool: impl AsyncRead + Unpin, deny: impl Fn(Check, &str)) -> impl AsyncRead {
    let reader = Reader { tool, deny, decoder: Decoder::new(), has_begun: false };
    StreamReader::new(stream::try_unfold(reader, |mut reader| async {
        match reader.next().await {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            next => next.map(|bytes| Some((Bytes::from(bytes), reader))),
        }
    }))
}

/// A whole frame, with its head (RFC 9113, 4.1).
struct Frame(Vec<u8>);

impl Frame {
    fn kind(&self) -> u8 {
        self.0[3]
    }

    fn flags(&self) -> u8 {
        self.0[4]
    }

    fn stream(&self) -> &[u8] {
        &self.0[5..FRAME_HEAD_BYTES]
    }

    fn payload(&self) -> &[u8] {
        &self.0[FRAME_HEAD_BYTES..]
    }

    /// Of a `HEADERS` frame, without the padding and the priority.
    fn fields(&self) -> Option<&[u8]> {
        let mut payload = self.payload();
        let padding = if self.flags() & PADDED == 0 { 0 } else { *payload.split_off_first()? };
        let start = if self.flags() & PRIORITY == 0 { 0 } else { PRIORITY_BYTES };
        payload.get(start..payload.len().checked_sub(padding.into())?)
    }
}

struct Reader<R, D> {
    tool: R,
    deny: D,
    decoder: Decoder,
    has_begun: bool,
}

impl<R: AsyncRead + Unpin, D: Fn(Check, &str)> Reader<R, D> {
    async fn next(&mut self) -> io::Result<Vec<u8>> {
        if !std::mem::replace(&mut self.has_begun, true) {
            let mut preface = vec![0; PREFACE_BYTES];
            return self.tool.read_exact(&mut preface).await.map(|_| preface);
        }
        let frame = self.frame().await?;
        if frame.kind() != HEADERS {
            return Ok(frame.0);
        }
        let block = self.whole_block(&frame).await?;
        let block = self.expand(&block).map_err(|Damaged| self.invalid("its headers are damaged"))?;
        // A few bytes can expand to a whole head, so other tasks get a turn.
        if block.len() > MAX_FRAME_BYTES {
            tokio::task::yield_now().await;
        }
        Ok(in_frames(&block, frame.flags() & END_STREAM, frame.stream()))
    }

    fn invalid(&self, cause: &str) -> io::Error {
        (self.deny)(Check::RequestSyntax, &format!("the request is not valid HTTP/2: {cause}"));
        io::ErrorKind::InvalidData.into()
    }

    async fn frame(&mut self) -> io::Result<Frame> {
        let mut head = [0; FRAME_HEAD_BYTES];
        self.tool.read_exact(&mut head).await?;
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(self.invalid("a frame is too long"));
        }
        let mut frame = vec![0; FRAME_HEAD_BYTES + length];
        frame[..FRAME_HEAD_BYTES].copy_from_slice(&head);
        self.tool.read_exact(&mut frame[FRAME_HEAD_BYTES..]).await?;
        Ok(Frame(frame))
    }

    async fn whole_block(&mut self, first: &Frame) -> io::Result<Vec<u8>> {
        let mut block = first.fields().ok_or_else(|| self.invalid("a frame is shorter than its padding"))?.to_vec();
        let (mut flags, mut received) = (first.flags(), first.0.len());
        while flags & END_HEADERS == 0 {
            let next = self.frame().await?;
            if next.kind() != CONTINUATION || next.stream() != first.stream() {
                return Err(self.invalid("another frame comes in the middle of a head"));
            }
            received += next.0.len();
            if received > MAX_HEAD_BYTES {
                (self.deny)(Check::RequestHead, &head_limits());
                return Err(io::ErrorKind::InvalidData.into());
            }
            block.extend_from_slice(next.payload());
            flags = next.flags();
        }
        Ok(block)
    }

    /// A head that is too large is cut off just past the limit, so that it is refused by name once it is parsed.
    fn expand(&mut self, mut block: &[u8]) -> Result<Vec<u8>, Damaged> {
        let (mut expanded, mut size, mut flaw) = (Vec::new(), HeadSize::default(), None);
        let mut pseudo_headers = 0;
        while let Some((name, value)) = self.decoder.next(&mut block)? {
            if size.is_too_large() {
                continue;
            }
            let name = if name == "content-length" { STATED_LENGTH.into() } else { name };
            let value = if name == ":path" { escape_target(&value).into() } else { value };
            flaw = flaw.or_else(|| flaw_of(&name, &value));
            // What is counted here must be counted again after parsing, or a head that was cut off could pass.
            if PSEUDO_HEADERS.contains(&&name[..]) {
                pseudo_headers += 1;
            } else {
                size.add(&name, &value);
            }
            if pseudo_headers > PSEUDO_HEADERS.len() {
                return Err(Damaged);
            }
            write_plain(&mut expanded, &name, &value);
        }
        if let Some(flaw) = flaw {
            self.invalid(flaw);
        }
        Ok(expanded)
    }
}

/// What the parser resets a stream for.
fn flaw_of(name: &[u8], value: &[u8]) -> Option<&'static str> {
    const OF_HTTP_1: &str = "it has a header of HTTP/1.1, such as `Connection` or `Upgrade`";
    match name {
        b":path" => PathAndQuery::try_from(value).is_err().then_some("its path has a character that must be encoded"),
        b"connection" | b"keep-alive" | b"proxy-connection" | b"transfer-encoding" | b"upgrade" => Some(OF_HTTP_1),
        b"te" => (value != b"trailers").then_some(OF_HTTP_1),
        _ => None,
    }
}

fn in_frames(mut block: &[u8], mut flags: u8, stream: &[u8]) -> Vec<u8> {
    let (mut frames, mut kind) = (Vec::new(), HEADERS);
    while frames.is_empty() || !block.is_empty() {
        let part;
        (part, block) = block.split_at(block.len().min(MAX_FRAME_BYTES));
        frames.extend(&(part.len() as u32).to_be_bytes()[1..]);
        frames.extend([kind, if block.is_empty() { flags | END_HEADERS } else { flags }]);
        frames.extend(stream);
        frames.extend(part);
        (kind, flags) = (CONTINUATION, 0);
    }
    frames
}
