//! The framing of PostgreSQL's protocol, version 3.0: a tag, a length that counts itself, and a body.

use std::io;

use strongroom_protocol::Check;

use crate::database_proxy::Refusal;

/// A backend's process number and secret.
pub(super) type CancelKey = [u8; 8];

pub(super) const AUTHENTICATION: u8 = b'R';
pub(super) const ERROR: u8 = b'E';
pub(super) const HEADER_BYTES: usize = 5;

/// SQLSTATE codes.
const NOT_AUTHORISED: &str = "28000";
const CONNECTION_FAILURE: &str = "08006";
const PROTOCOL_VIOLATION: &str = "08P01";

/// The tag, and the length of the body.
pub(super) fn parse_header([tag, length @ ..]: [u8; HEADER_BYTES]) -> io::Result<(u8, u32)> {
    let length = u32::from_be_bytes(length);
    Ok((tag, length.checked_sub(4).ok_or_else(|| io::Error::other("a message is shorter than its own length"))?))
}

pub(super) fn header(tag: u8, body_length: u32) -> [u8; HEADER_BYTES] {
    let [a, b, c, d] = (body_length + 4).to_be_bytes();
    [tag, a, b, c, d]
}

pub(super) fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&header(tag, body.len() as u32), body].concat()
}

pub(super) fn fatal(refusal: &Refusal) -> Vec<u8> {
    let code = match refusal.check {
        Check::Startup => PROTOCOL_VIOLATION,
        Check::User | Check::Database | Check::Replication | Check::NoCall | Check::UpstreamLogin => NOT_AUTHORISED,
        _ => CONNECTION_FAILURE,
    };
    let text = refusal.told_of("connection");
    message(ERROR, format!("SFATAL\0VFATAL\0C{code}\0M{}\0\0", text.replace('\0', " ")).as_bytes())
}

/// The primary message in the body of an error.
pub(super) fn error_text(body: &[u8]) -> String {
    let text = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(b"M"));
    String::from_utf8_lossy(text.unwrap_or_default()).into()
}
