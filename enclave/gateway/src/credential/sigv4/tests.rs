use std::fs;
use std::path::Path;

use proptest::prelude::*;
use serde_json::Value;

use super::*;

/// The request line's method and target, the headers and the body.
fn request_in(file: &Path) -> (String, String, HeaderMap, String) {
    let text = fs::read_to_string(file).unwrap();
    let (head, body) = text.split_once("\n\n").unwrap_or((&text, ""));
    let head = head.replace("\n ", " ");
    let mut lines = head.lines();
    let (method, target) = lines.next().unwrap().strip_suffix(" HTTP/1.1").unwrap().split_once(' ').unwrap();
    let headers = lines.map(|line| line.split_once(':').unwrap());
    let headers = headers.map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()));
    (method.into(), target.into(), headers.collect(), body.into())
}

#[test]
fn every_vector_of_aws_gives_its_signature() {
    let Some(folder) = strongroom_test_support::tool("sigv4-vectors") else { return };
    let mut count = 0;
    for case in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let (method, target, mut headers, body) = request_in(&case.join("request.txt"));
        let expected = fs::read_to_string(case.join("header-canonical-request.txt")).unwrap();
        let payload = sha256(body.as_bytes());
        count += 1;
        // Two vectors are only about the path.
        let Ok(context) = fs::read(case.join("context.json")) else {
            let made = Canonical::new(&method, &target, false, &headers, |_| true, &payload);
            assert_eq!(str::from_utf8(&made.text).unwrap().lines().nth(1), expected.lines().nth(1), "{case:?}");
            continue;
        };
        let context: Value = serde_json::from_slice(&context).unwrap();
        let text = |pointer| context.pointer(pointer).and_then(Value::as_str);
        let [id, secret, token] =
            ["/credentials/access_key_id", "/credentials/secret_access_key", "/credentials/token"]
                .map(|pointer| text(pointer).map(str::as_bytes));
        let scope = Scope { region: text("/region").unwrap().into(), service: text("/service").unwrap().into() };
        let now = text("/timestamp").unwrap().parse::<jiff::Timestamp>().unwrap().as_second() as u64;
        let mut signer = Keys::new(id.unwrap(), secret.unwrap(), token).unwrap().begin(&mut headers, &scope, now);
        if context["sign_body"] == true {
            headers.insert("x-amz-content-sha256", payload.parse().unwrap());
        }
        // The others take the path as what is sent, though this copy of them has its spaces encoded.
        let target = target.replace("%20space", " space");
        let is_signed = |name: &HeaderName| name != SESSION_TOKEN || context["omit_session_token"] != true;
        let made = Canonical::new(&method, &target, context["normalize"] == false, &headers, is_signed, &payload);
        assert_eq!(String::from_utf8_lossy(&made.text), expected, "{case:?}");
        signer.authorize(&mut headers, &made);
        let (.., signed, _) = request_in(&case.join("header-signed-request.txt"));
        assert_eq!(headers[header::AUTHORIZATION].as_bytes(), signed[header::AUTHORIZATION].as_bytes(), "{case:?}");
    }
    assert_eq!(count, 41);
}

#[test]
fn a_token_for_rds_is_botocores() {
    let Some(python) = strongroom_test_support::tool("boto3/bin/python") else { return };
    let code = "import boto3; print(boto3.client('rds', 'eu-west-1', aws_access_key_id='ID', aws_secret_access_key='key', \
                aws_session_token='a/b+c=').generate_db_auth_token('db.test', 5432, 'agent ro'), end='')";
    let printed =
        std::process::Command::new(python).args(["-c", code]).env("AWS_EC2_METADATA_DISABLED", "true").output();
    let theirs = String::from_utf8(printed.unwrap().stdout).unwrap();
    let time = jiff::civil::DateTime::strptime("%Y%m%dT%H%M%SZ", &theirs.split_once("X-Amz-Date=").unwrap().1[..16]);
    let now = jiff::tz::Offset::UTC.to_timestamp(time.unwrap()).unwrap().as_second() as u64;
    let origin = strongroom_protocol::deployment::Origin { host: "db.test".into(), port: 5432 };
    let login = RdsLogin::new(Keys::federated(b"ID\tkey\ta/b+c=").unwrap(), "eu-west-1", &origin, "agent ro");
    assert_eq!(login.token(now), theirs);
}

fn chunk_signer() -> ChunkSigner {
    let scope = Scope { region: "us-east-1".into(), service: "s3".into() };
    ChunkSigner::new(Keys::new(b"id", b"secret", None).unwrap().begin(&mut HeaderMap::new(), &scope, 0))
}

fn chunked(chunks: &[Vec<u8>], trailers: &str) -> Vec<u8> {
    let line = |size: usize| format!("{size:x};chunk-signature={}\r\n", "_".repeat(64)).into_bytes();
    let chunks = chunks.iter().flat_map(|data| [&line(data.len())[..], data, b"\r\n"].concat());
    chunks.chain(line(0)).chain(trailers.bytes()).chain(*b"\r\n").collect()
}

fn signed(body: &[u8], step: usize) -> Result<Vec<u8>, &'static str> {
    let mut signer = chunk_signer();
    let mut sent = Vec::new();
    for piece in body.chunks(step) {
        sent.extend(signer.push(piece)?);
    }
    sent.extend(signer.finish()?);
    Ok(sent)
}

#[test]
fn a_body_that_is_not_signed_chunks_is_refused() {
    let sound = chunked(&[b"data".into()], "");
    assert!(signed(&sound, 7).is_ok());
    assert_eq!(signed(&sound[..90], 7), Err("it ends before its last signed chunk"));
    assert!(signed(&[&b"5"[..], &sound[1..]].concat(), 7).unwrap_err().contains("malformed"));
    assert!(signed(&[b'a'; 200], 7).unwrap_err().contains("malformed"));
    assert!(signed(&chunked(&[vec![0; MAX_CHUNK_BYTES]], ""), 1 << 16).is_ok());
    assert!(signed(&chunked(&[vec![0; MAX_CHUNK_BYTES + 1]], ""), 1 << 16).unwrap_err().contains("1 MiB"));
    assert!(signed(&chunked(&[], &"a".repeat(5000)), 7).unwrap_err().contains("4 KiB"));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn only_the_signatures_change_wherever_the_body_is_cut(
        chunks in prop::collection::vec("[a-f0;=\r\n]{1,200}", 0..4),
        has_trailer: bool,
        step in 1..300usize,
    ) {
        let trailer = format!("x-amz-checksum-crc32:AAAAAA==\r\nx-amz-trailer-signature:{}\r\n", "_".repeat(64));
        let body = chunked(&Vec::from_iter(chunks.into_iter().map(Vec::from)), if has_trailer { &trailer } else { "" });
        let sent = signed(&body, step).unwrap();
        prop_assert_eq!(&sent, &signed(&body, body.len()).unwrap());
        prop_assert_eq!(sent.len(), body.len());
        let is_right = |(old, new): (u8, u8)| if old == b'_' { new.is_ascii_hexdigit() } else { old == new };
        prop_assert!(body.into_iter().zip(sent).all(is_right));
    }

    #[test]
    fn a_damaged_body_is_refused_or_keeps_its_length(place in 0..300usize, byte: u8, cut in 0..300usize) {
        let mut body = chunked(&[b"data".into()], &format!("a:b\r\nx-amz-trailer-signature:{}\r\n", "_".repeat(64)));
        let place = place % body.len();
        body[place] = byte;
        body.truncate(cut + place);
        prop_assert!(signed(&body, 5).ok().is_none_or(|sent| sent.len() == body.len()));
    }
}
