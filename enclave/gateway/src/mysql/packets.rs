//! The framing of MySQL's protocol: a length of three bytes, a sequence number, and a payload.

use std::io;

use strongroom_protocol::Check;
use tokio::io::AsyncReadExt;
use zeroize::Zeroizing;

use crate::database_proxy::{self, Refusal};
use crate::stream::Stream;

/// A payload of this length goes on in the next packet.
pub(super) const FULL: u32 = 0xff_ffff;
/// Connection attributes, which are the largest part of a login, may take 64 KiB.
const MAX_LOGIN_PACKET_BYTES: u32 = 80 << 10;
/// Clients keep no more of an error's text.
const MAX_ERROR_BYTES: usize = 511;

/// The first byte of a server's payload.
pub(super) const OK: u8 = 0;
pub(super) const SWITCH_METHOD: u8 = 0xfe;
pub(super) const ERROR: u8 = 0xff;
/// `caching_sha2_password`'s two answers to a proof.
pub(super) const FAST_PATH_ACCEPTED: [u8; 2] = [1, 3];
pub(super) const PASSWORD_WANTED: [u8; 2] = [1, 4];

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) length: u32,
    pub(super) sequence: u8,
}

impl Header {
    pub(super) fn parse([a, b, c, sequence]: [u8; 4]) -> Self {
        Self { length: u32::from_le_bytes([a, b, c, 0]), sequence }
    }

    pub(super) fn bytes(self) -> [u8; 4] {
        let [a, b, c, _] = self.length.to_le_bytes();
        [a, b, c, self.sequence]
    }
}

/// For a payload shorter than [`FULL`].
pub(super) fn packet(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [&Header { length: payload.len() as u32, sequence }.bytes(), payload].concat()
}

/// The number and the SQLSTATE of the server's nearest error, by which drivers choose an exception.
fn code(check: Check) -> (u16, &'static str) {
    match check {
        Check::User | Check::UpstreamLogin | Check::NoCall => (1045, "#28000"),
        Check::Database => (1044, "#42000"),
        Check::Replication | Check::DatabaseCommand => (1227, "#42000"),
        _ => (1043, "#08S01"),
    }
}

fn error_payload(number: u16, state: &str, text: &str) -> Vec<u8> {
    let text = &text[..text.floor_char_boundary(MAX_ERROR_BYTES)];
    [&[ERROR][..], &number.to_le_bytes(), state.as_bytes(), text.as_bytes()].concat()
}

/// `what` is `connection` or `command`.
pub(super) fn error(refusal: &Refusal, what: &str) -> Vec<u8> {
    let (number, state) = code(refusal.check);
    error_payload(number, state, &refusal.told_of(what))
}

/// In place of a greeting, an error has no SQLSTATE.
pub(super) fn error_for_greeting(refusal: &Refusal) -> Vec<u8> {
    error_payload(code(refusal.check).0, "", &refusal.told_of("connection"))
}

/// A connection during its login, when packets are small and both sides number them in one series.
pub(super) struct Link {
    /// It has no buffer, so nothing that came before TLS can be read as if it came inside.
    pub(super) stream: Stream,
    /// Of the next packet.
    pub(super) sequence: u8,
}

impl Link {
    pub(super) fn new(stream: Stream) -> Self {
        Self { stream, sequence: 0 }
    }

    pub(super) async fn send(&mut self, payload: &[u8]) -> io::Result<()> {
        let packet = Zeroizing::new(packet(self.sequence, payload));
        self.sequence = self.sequence.wrapping_add(1);
        database_proxy::send(&mut self.stream, &packet).await
    }

    /// The error is of the kind `InvalidData` if the peer does not follow the protocol.
    pub(super) async fn receive(&mut self) -> io::Result<Vec<u8>> {
        let header = Header::parse(self.stream.read_u32().await?.to_be_bytes());
        let expected = self.sequence;
        self.sequence = expected.wrapping_add(1);
        if header.sequence != expected || header.length > MAX_LOGIN_PACKET_BYTES {
            let message = format!("this is not a packet of MySQL's login, of at most {MAX_LOGIN_PACKET_BYTES} bytes");
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        let mut payload = vec![0; header.length as usize];
        self.stream.read_exact(&mut payload).await?;
        Ok(payload)
    }
}
