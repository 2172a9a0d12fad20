//! Masks a stream of gRPC messages. Each is searched by itself, so none waits for the next, and prefixes stay intact.

use std::mem::take;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use http::HeaderMap;
use strongroom_protocol::Check;

use crate::https::compressed::{self, Coding, Screened};
use crate::https::error::HttpError;
use crate::https::message::Chunks;
use crate::scrub::{Masked, Scrubber, StreamScrubber};

/// A flag for compression, and a length.
const PREFIX_BYTES: usize = 5;
/// A compressed message is held whole. So is what it unpacks to, if that must be masked.
pub(super) const MAX_PACKED_BYTES: usize = 1 << 20;
/// Small messages that arrive together leave together, up to this much.
const BATCH_BYTES: usize = 64 << 10;

pub(in crate::https) fn mask(
    chunks: Chunks,
    headers: &HeaderMap,
    scrubber: Scrubber,
    record: impl Fn(&Masked) + Send + 'static,
) -> Chunks {
    let coding = match headers.get("grpc-encoding").map(|name| name.as_bytes()) {
        Some(b"gzip") => Some(Coding::Gzip),
        Some(b"deflate") => Some(Coding::Deflate),
        _ => None,
    };
    let plain = StreamScrubber::new(scrubber.clone());
    let (rest, state) = (Bytes::new(), State::Prefix(Vec::new()));
    let messages = Messages { chunks, rest, state, coding, scrubber, plain, record: Box::new(record) };
    stream::try_unfold(messages, |mut messages| async { Ok(messages.next().await?.map(|next| (next, messages))) })
        .boxed()
}

struct Messages {
    chunks: Chunks,
    /// What is left of the last chunk.
    rest: Bytes,
    state: State,
    coding: Option<Coding>,
    scrubber: Scrubber,
    plain: StreamScrubber,
    record: Box<dyn Fn(&Masked) + Send>,
}

enum State {
    Prefix(Vec<u8>),
    Plain { left: usize },
    Packed { coding: Coding, length: usize, bytes: Vec<u8> },
}

fn unreadable(what: impl std::fmt::Display) -> HttpError {
    HttpError::withheld(Check::ResponseEncoding, format!("a gRPC message {what}, so it cannot be checked for secrets"))
}

fn prefix(is_packed: bool, length: usize) -> impl Iterator<Item = u8> {
    [u8::from(is_packed)].into_iter().chain((length as u32).to_be_bytes())
}

impl Messages {
    async fn next(&mut self) -> Result<Option<Bytes>, HttpError> {
        if self.rest.is_empty() {
            self.rest = match (self.chunks.try_next().await?, &self.state) {
                (Some(chunk), _) => chunk,
                (None, State::Prefix(begun)) if begun.is_empty() => return Ok(None),
                (None, _) => return Err(HttpError::cut_short("the response ends inside a gRPC message")),
            };
        }
        let mut passed = Vec::new();
        while !self.rest.is_empty() && passed.len() < BATCH_BYTES {
            self.step(&mut passed).await?;
        }
        Ok(Some(passed.into()))
    }

    async fn step(&mut self, passed: &mut Vec<u8>) -> Result<(), HttpError> {
        let mut up_to = |wanted: usize| self.rest.split_to(wanted.min(self.rest.len()));
        match &mut self.state {
            State::Prefix(begun) => {
                begun.extend_from_slice(&up_to(PREFIX_BYTES - begun.len()));
                if let [flag, a, b, c, d] = begun[..] {
                    self.state = self.begin(flag, u32::from_be_bytes([a, b, c, d]) as usize, passed)?;
                }
            }
            State::Plain { left } => {
                let part = up_to(*left);
                *left -= part.len();
                let pushed = self.plain.push(&part);
                for (bytes, masked) in [pushed].into_iter().chain((*left == 0).then(|| self.plain.finish())) {
                    passed.extend_from_slice(&bytes);
                    (self.record)(&masked);
                }
                if *left == 0 {
                    self.state = State::Prefix(Vec::new());
                }
            }
            State::Packed { coding, length, bytes } => {
                bytes.extend_from_slice(&up_to(*length - bytes.len()));
                if bytes.len() == *length {
                    let masked = screen(take(bytes).into(), *coding, &self.scrubber, passed).await?;
                    (self.record)(&masked);
                    self.state = State::Prefix(Vec::new());
                }
            }
        }
        Ok(())
    }

    fn begin(&self, flag: u8, length: usize, passed: &mut Vec<u8>) -> Result<State, HttpError> {
        match (flag, length, self.coding) {
            (2.., ..) => Err(unreadable("has a flag that gRPC does not define")),
            (_, 0, _) => {
                passed.extend(prefix(flag == 1, 0));
                Ok(State::Prefix(Vec::new()))
            }
            (0, ..) => {
                passed.extend(prefix(false, length));
                Ok(State::Plain { left: length })
            }
            (_, _, None) => Err(unreadable("has another compression than gzip or deflate")),
            (_, ..=MAX_PACKED_BYTES, Some(coding)) => Ok(State::Packed { coding, length, bytes: Vec::new() }),
            _ => Err(unreadable(format!("is compressed, and over {MAX_PACKED_BYTES} bytes"))),
        }
    }
}

/// Some servers compress whenever the client did, whatever they are asked. Such a message passes as it is, unless it
/// holds a secret.
async fn screen(packed: Bytes, coding: Coding, scrubber: &Scrubber, passed: &mut Vec<u8>) -> Result<Masked, HttpError> {
    let (is_packed, mut chunks) = match compressed::screen(stream::iter([Ok(packed)]).boxed(), coding, scrubber).await?
    {
        Screened::AsStored(chunks) => (true, chunks),
        Screened::Unpacked(chunks) => (false, chunks),
    };
    let mut message = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        if message.len() + chunk.len() > MAX_PACKED_BYTES {
            let message = format!("a compressed gRPC message holds a secret, in over {MAX_PACKED_BYTES} bytes");
            return Err(HttpError::withheld(Check::ResponseSecret, message));
        }
        message.extend_from_slice(&chunk);
    }
    let masked = if is_packed { Masked::default() } else { scrubber.scrub(&mut message) };
    passed.extend(prefix(is_packed, message.len()));
    passed.extend_from_slice(&message);
    Ok(masked)
}
