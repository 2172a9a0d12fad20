//! What a tool's client says before it is logged in.

use std::io;

use strongroom_protocol::Check;
use strongroom_protocol::rules::Login;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use super::messages::{AUTHENTICATION, CancelKey, message};
use crate::database_proxy::{Refusal, TLS_HANDSHAKE, put_back};
use crate::stream::Stream;

/// PostgreSQL's own limit.
const MAX_PACKET_BYTES: usize = 10_000;
/// Whole packets: a length, and a version of 1234.5679 or 1234.5680.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
const GSSAPI_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x30];
const CANCEL_VERSION: [u8; 4] = [0x04, 0xd2, 0x16, 0x2e];
const VERSION_3_0: [u8; 4] = [0, 3, 0, 0];
const NEGOTIATE_VERSION: u8 = b'v';

#[derive(Debug)]
pub(super) enum Opening {
    /// `greeting` tells the client that it is logged in.
    Login {
        login: Login,
        greeting: Vec<u8>,
    },
    Cancel(CancelKey),
}

/// Gives the client TLS if it wants it. The connection never leaves the sandbox's network, so it need not.
pub(super) async fn negotiate(mut stream: Stream, acceptor: &TlsAcceptor) -> io::Result<Stream> {
    let mut start = [0; 8];
    start[0] = stream.read_u8().await?;
    if start[0] == TLS_HANDSHAKE {
        return Ok(Box::new(acceptor.accept(put_back(&start[..1], stream)).await?));
    }
    stream.read_exact(&mut start[1..]).await?;
    if start == GSSAPI_REQUEST {
        stream.write_all(b"N").await?;
        stream.read_exact(&mut start).await?;
    }
    if start != TLS_REQUEST {
        return Ok(put_back(&start, stream));
    }
    stream.write_all(b"S").await?;
    Ok(Box::new(acceptor.accept(stream).await?))
}

/// `None` if the client went away.
pub(super) async fn read(stream: &mut Stream) -> Result<Option<Opening>, Refusal> {
    let Ok(length) = stream.read_u32().await else { return Ok(None) };
    if !(8..=MAX_PACKET_BYTES).contains(&(length as usize)) {
        return Err(malformed(&format!("this is not a PostgreSQL startup packet of at most {MAX_PACKET_BYTES} bytes")));
    }
    let mut packet = vec![0; length as usize - 4];
    match stream.read_exact(&mut packet).await {
        Ok(_) => parse(&packet).map(Some),
        Err(_) => Ok(None),
    }
}

fn malformed(message: &str) -> Refusal {
    Refusal::new(Check::Startup, message)
}

fn parse(packet: &[u8]) -> Result<Opening, Refusal> {
    let (version, body) = match packet.split_first_chunk::<4>() {
        Some((&CANCEL_VERSION, key)) => {
            return key.try_into().map(Opening::Cancel).map_err(|_| malformed("a cancel request has a key of 8 bytes"));
        }
        Some((version @ [0, 3, ..], body)) => (*version, body),
        _ => return Err(malformed("the gateway speaks version 3 of PostgreSQL's protocol")),
    };
    let words: Vec<_> =
        str::from_utf8(body).map_err(|_| malformed("the parameters are not UTF-8"))?.split('\0').collect();
    let pairs = match words.as_chunks::<2>() {
        ([pairs @ .., ["", ""]], []) => pairs,
        _ => return Err(malformed("the parameters are not pairs of names and values")),
    };
    let (mut parameters, mut extensions) = (Vec::new(), Vec::new());
    // Settings in `options` give way to the others.
    for [_, options] in pairs.iter().filter(|[name, _]| *name == "options") {
        parameters.extend(settings_in(options)?);
    }
    for [name, value] in pairs.iter().filter(|[name, _]| *name != "options") {
        match name.starts_with("_pq_.") {
            true => extensions.push(*name),
            false => parameters.push((name.to_string(), value.to_string())),
        }
    }
    // An empty name would end the list early, and the other two would not be read as settings.
    let is_setting =
        |name: &str| !name.is_empty() && !name.starts_with("_pq_.") && !name.eq_ignore_ascii_case("options");
    if !parameters.iter().all(|(name, _)| is_setting(name)) {
        return Err(malformed("a parameter's name is not that of a setting"));
    }
    let mut greeting = Vec::new();
    if version != VERSION_3_0 || !extensions.is_empty() {
        let names: String = extensions.iter().flat_map(|name| [name, "\0"]).collect();
        let count = (extensions.len() as u32).to_be_bytes();
        greeting = message(NEGOTIATE_VERSION, &[&VERSION_3_0, &count, names.as_bytes()].concat());
    }
    greeting.extend(message(AUTHENTICATION, &[0; 4]));
    Ok(Opening::Login { login: Login::from_parameters(parameters), greeting })
}

/// Hosted services pick a tenant by `options`, so it is never passed on. The settings in it are, one by one.
fn settings_in(options: &str) -> Result<Vec<(String, String)>, Refusal> {
    let (mut words, mut characters) = (vec![String::new()], options.chars());
    while let Some(character) = characters.next() {
        let last = words.len() - 1;
        match character {
            '\\' => words[last].extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(String::new()),
            _ => words[last].push(character),
        }
    }
    let mut words = words.iter().map(String::as_str).filter(|word| !word.is_empty());
    let mut settings = Vec::new();
    while let Some(word) = words.next() {
        let setting = if word == "-c" { words.next() } else { word.strip_prefix("-c").or(word.strip_prefix("--")) };
        let setting = setting.and_then(|setting| setting.split_once('='));
        let (name, value) = setting.ok_or_else(|| malformed("`options` may hold only settings, as `-c name=value`"))?;
        settings.push((name.replace('-', "_"), value.into()));
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn opened(version: [u8; 4], body: &str) -> Result<(Login, Vec<u8>), String> {
        match parse(&[&version, body.as_bytes()].concat()) {
            Ok(Opening::Login { login, greeting }) => Ok((login, greeting)),
            Ok(Opening::Cancel(_)) => panic!("not a cancel request"),
            Err(error) => Err(error.check.to_string()),
        }
    }

    #[test]
    fn options_become_settings_and_meet_the_same_rules() {
        let body = "user\0a\0options\0-c search_path=x,\\ y --work-mem=1MB -cReplication=database\0\0";
        let (login, _) = opened(VERSION_3_0, body).unwrap();
        let settings = [("search_path", "x, y"), ("work_mem", "1MB")].map(|(a, b)| (a.into(), b.into())).into();
        assert_eq!(login, Login { user: "a".into(), database: "a".into(), replication: true, settings });
    }

    #[test]
    fn refuses_what_a_server_could_read_otherwise() {
        for body in [
            "user\0a\0",
            "user\0a\0\0x\0user\0b\0\0",
            "user\0a\0options\0endpoint=other\0\0",
            "user\0a\0options\0-c options=endpoint=other\0\0",
            "user\0a\0options\0-c =x\0\0",
        ] {
            assert_eq!(opened(VERSION_3_0, body).unwrap_err(), "startup", "{body:?}");
        }
    }

    #[test]
    fn a_newer_client_is_told_the_version_and_the_extensions_that_it_goes_without() {
        let (login, greeting) = opened([0, 3, 0, 2], "user\0a\0_pq_.x\0on\0\0").unwrap();
        assert!(login.settings.is_empty());
        assert_eq!(greeting, b"v\0\0\0\x13\0\x03\0\0\0\0\0\x01_pq_.x\0R\0\0\0\x08\0\0\0\0");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_setting_is_one_that_the_gateway_decides(
            pairs in prop::collection::vec(("user|USER|database|options|replication|x|", "(-c|--|user=|options=|x=| |\\\\|é){0,5}"), 0..4),
            noise in prop::collection::vec(any::<u8>(), 0..16),
        ) {
            let _ = (parse(&noise), parse(&[&VERSION_3_0, &noise[..]].concat()));
            let body: String = pairs.iter().map(|(name, value)| format!("{name}\0{value}\0")).collect();
            for (name, _) in opened(VERSION_3_0, &format!("{body}\0")).map(|(login, _)| login.settings).unwrap_or_default() {
                prop_assert!(!["", "user", "database", "options", "replication"].contains(&&*name.to_lowercase()));
            }
        }
    }
}
