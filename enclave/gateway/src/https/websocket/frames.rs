//! Masks the frames that an upstream sends (RFC 6455, 5.2), as they arrive.
//!
//! A message is searched across its fragments, and its end is passed on at once. A message in one frame stays in one
//! frame. Other fragments are cut afresh, so that a ping between two of them never waits for bytes that are held back.

use std::mem::{replace, take};

use bytes::Bytes;
use strongroom_protocol::Check;

use crate::https::error::HttpError;
use crate::scrub::{Masked, Scrubber, StreamScrubber};

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const HAS_KEY: u8 = 0x80;

const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PONG: u8 = 10;

const MAX_CONTROL_BYTES: u64 = 125;
const CLOSE_CODE_BYTES: usize = 2;
const POLICY_VIOLATION: u16 = 1008;

pub(crate) struct Frames {
    scrubber: Scrubber,
    state: State,
    message: Option<Message>,
}

enum State {
    Head(Vec<u8>),
    Data { is_final: bool, left: u64 },
    Control { opcode: u8, left: u64, payload: Vec<u8> },
}

fn broken(cause: &str) -> HttpError {
    HttpError::withheld(Check::WebSocket, format!("the upstream sent {cause}"))
}

fn write_head(passed: &mut Vec<u8>, first: u8, length: u64) {
    passed.push(first);
    match length {
        0..126 => passed.push(length as u8),
        126..0x1_0000 => passed.extend([126].into_iter().chain((length as u16).to_be_bytes())),
        _ => passed.extend([127].into_iter().chain(length.to_be_bytes())),
    }
}

/// The frame with which the gateway ends a socket.
pub(super) fn closing(reason: &str) -> Vec<u8> {
    let reason = &reason[..reason.floor_char_boundary(MAX_CONTROL_BYTES as usize - CLOSE_CODE_BYTES)];
    let mut frame = Vec::new();
    write_head(&mut frame, FINAL | CLOSE, (CLOSE_CODE_BYTES + reason.len()) as u64);
    frame.extend(POLICY_VIOLATION.to_be_bytes().into_iter().chain(reason.bytes()));
    frame
}

/// The length of the payload, once the head is whole.
fn length_in(head: &[u8]) -> Option<u64> {
    match (head.get(1)? & !HAS_KEY, &head[2..]) {
        (126, length) => Some(u16::from_be_bytes(length.try_into().ok()?).into()),
        (127, length) => Some(u64::from_be_bytes(length.try_into().ok()?)),
        (length, _) => Some(length.into()),
    }
}

impl Frames {
    pub(crate) fn new(scrubber: Scrubber) -> Self {
        Self { scrubber, state: State::Head(Vec::new()), message: None }
    }

    /// Whether another frame could follow what has been passed on.
    pub(super) fn is_between_frames(&self) -> bool {
        !matches!(self.state, State::Data { is_final: true, .. })
    }

    /// Adds to `passed` what the tool can have now. After an error, that is whole frames.
    pub(crate) fn push(
        &mut self,
        mut chunk: &[u8],
        passed: &mut Vec<u8>,
        record: &dyn Fn(&Masked),
    ) -> Result<(), HttpError> {
        while !chunk.is_empty() {
            if let State::Head(head) = &mut self.state {
                head.extend(chunk.split_off_first());
                let Some(length) = length_in(head) else { continue };
                let (first, second) = (head[0], head[1]);
                self.state = self.begin(first, second, length, passed)?;
            }
            self.take_payload(&mut chunk, passed, record);
        }
        Ok(())
    }

    fn begin(&mut self, first: u8, second: u8, length: u64, passed: &mut Vec<u8>) -> Result<State, HttpError> {
        if first & RESERVED != 0 || second & HAS_KEY != 0 {
            return Err(broken("a frame that is compressed or masked, which cannot be checked for secrets"));
        }
        if length > i64::MAX as u64 {
            return Err(broken("a frame with an impossible length"));
        }
        let (is_final, opcode) = (first & FINAL != 0, first & !FINAL);
        let message = match (opcode, &mut self.message) {
            (CLOSE..=PONG, _) if is_final && length <= MAX_CONTROL_BYTES => {
                return Ok(State::Control { opcode, left: length, payload: Vec::new() });
            }
            (TEXT | BINARY, message @ None) => message.insert(Message::new(opcode, &self.scrubber)),
            (CONTINUATION, Some(message)) => message,
            _ => return Err(broken("a frame that WebSocket does not allow at this point")),
        };
        if is_final {
            write_head(passed, FINAL | message.opcode, message.held as u64 + length);
        }
        Ok(State::Data { is_final, left: length })
    }

    fn take_payload(&mut self, chunk: &mut &[u8], passed: &mut Vec<u8>, record: &dyn Fn(&Masked)) {
        let (State::Data { left, .. } | State::Control { left, .. }) = &mut self.state else { return };
        let part;
        (part, *chunk) = chunk.split_at((*left).min(chunk.len() as u64) as usize);
        *left -= part.len() as u64;
        let has_ended = *left == 0;
        match (&mut self.state, &mut self.message) {
            (State::Data { is_final: true, .. }, Some(message)) => {
                passed.extend(message.push(part, has_ended, record));
                self.message.take_if(|_| has_ended);
            }
            (State::Data { .. }, Some(message)) => {
                let fragment = message.push(part, false, record);
                if !fragment.is_empty() {
                    write_head(passed, replace(&mut message.opcode, CONTINUATION), fragment.len() as u64);
                    passed.extend(fragment);
                }
            }
            (State::Control { opcode, payload, .. }, _) => {
                payload.extend_from_slice(part);
                if has_ended {
                    record(&write_control(passed, *opcode, take(payload), &self.scrubber));
                }
            }
            _ => {}
        }
        if has_ended {
            self.state = State::Head(Vec::new());
        }
    }
}

fn write_control(passed: &mut Vec<u8>, opcode: u8, mut payload: Vec<u8>, scrubber: &Scrubber) -> Masked {
    let masked = scrubber.scrub(&mut payload);
    if let Some(reason) = payload.get_mut(CLOSE_CODE_BYTES..).filter(|_| opcode == CLOSE && !masked.is_empty()) {
        mend(reason);
    }
    write_head(passed, FINAL | opcode, payload.len() as u64);
    passed.extend(payload);
    masked
}

/// A match may cover a part of a character. The rest is masked too, as a client fails on text that is not UTF-8.
fn mend(mut text: &mut [u8]) {
    while let Err(error) = str::from_utf8(text) {
        text = &mut text[error.valid_up_to()..];
        text[0] = b'*';
    }
}

struct Message {
    /// For the next frame that is passed on.
    opcode: u8,
    is_text: bool,
    scrubber: StreamScrubber,
    has_mask: bool,
    /// The last character of a text, which the next bytes may belong to.
    last: Vec<u8>,
    /// How many bytes have come and not been passed on.
    held: usize,
}

impl Message {
    fn new(opcode: u8, scrubber: &Scrubber) -> Self {
        let scrubber = StreamScrubber::new(scrubber.clone());
        Self { opcode, is_text: opcode == TEXT, scrubber, has_mask: false, last: Vec::new(), held: 0 }
    }

    /// What can be passed on now.
    fn push(&mut self, part: &[u8], is_end: bool, record: &dyn Fn(&Masked)) -> Vec<u8> {
        let mut ready = take(&mut self.last);
        let mut add = |(bytes, masked): (Bytes, Masked)| {
            ready.extend_from_slice(&bytes);
            self.has_mask |= !masked.is_empty();
            record(&masked);
        };
        add(self.scrubber.push(part));
        if is_end {
            add(self.scrubber.finish());
        } else if self.is_text {
            let tail = ready.len().saturating_sub(3);
            let start = ready[tail..].iter().rposition(|byte| *byte >= 0xc0);
            self.last = start.map(|start| ready.split_off(tail + start)).unwrap_or_default();
        }
        if self.is_text && self.has_mask {
            mend(&mut ready);
        }
        self.held = self.held + part.len() - ready.len();
        ready
    }
}
