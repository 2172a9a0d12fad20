//! Lets a fuzzer reach the parsers that only an upstream, or a tool past its handshake, can.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use tokio::io::AsyncReadExt;

use super::testing::{finish, scrubber};
use super::{grpc, hpack, websocket};
use crate::credential::sigv4::{ChunkSigner, Keys, Scope};

const SECRET: &[u8] = b"SECRETKEY";

/// The first byte says how the rest is cut. No parser panics, and none passes on a secret that is inside one message.
pub fn parsers(input: &[u8]) {
    let Some((&step, input)) = input.split_first() else { return };
    let pieces = |bytes: &[u8]| Vec::from_iter(bytes.chunks(usize::from(step) + 1).map(Bytes::copy_from_slice));
    let has_secret = |bytes: &[u8]| memchr::memmem::find(bytes, SECRET).is_some();
    let text = [&input[..input.len().min(50)], SECRET].concat();

    let frames = |bytes: &[u8]| {
        let (mut frames, mut passed) = (websocket::Frames::new(scrubber(SECRET)), Vec::new());
        let _ = pieces(bytes).iter().try_for_each(|piece| frames.push(piece, &mut passed, &|_| {}));
        passed
    };
    frames(input);
    let passed = frames(&[&[0x82, text.len() as u8], &text[..]].concat());
    assert!(passed.len() >= text.len() && !has_secret(&passed));

    let messages = |bytes: &[u8]| {
        let headers = HeaderMap::from_iter([("grpc-encoding".parse().unwrap(), "gzip".parse().unwrap())]);
        let masked = grpc::mask(stream::iter(pieces(bytes)).map(Ok).boxed(), &headers, scrubber(SECRET), |_| {});
        finish(masked.take_while(|piece| std::future::ready(piece.is_ok())).map(Result::unwrap).collect::<Vec<_>>())
            .concat()
    };
    messages(input);
    let passed = messages(&[&[0, 0, 0, 0, text.len() as u8], &text[..]].concat());
    assert!(passed.len() == text.len() + 5 && !has_secret(&passed));

    let connection = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", input].concat();
    let _ = finish(Box::pin(hpack::expanding(&connection[..], |_, _| {})).read_to_end(&mut Vec::new()));

    let scope = Scope { region: "a".into(), service: "s3".into() };
    let mut signer = ChunkSigner::new(Keys::new(b"id", SECRET, None).unwrap().begin(&mut HeaderMap::new(), &scope, 0));
    let signed = pieces(input).iter().map(|piece| signer.push(piece).map(|sent| sent.len())).sum::<Result<usize, _>>();
    if let (Ok(length), Ok(rest)) = (signed, signer.finish()) {
        assert_eq!(length + rest.len(), input.len());
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_bytes_are_parsed_without_a_panic(input in proptest::collection::vec(proptest::num::u8::ANY, 0..80)) {
        parsers(&input);
    }
}
