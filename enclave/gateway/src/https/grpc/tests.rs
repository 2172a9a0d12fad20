use std::io::Write;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::string::string_regex;
use strongroom_protocol::Check;

use super::messages::MAX_PACKED_BYTES;
use super::*;
use crate::https::message::Chunks;
use crate::https::testing::{finish, scrubber};

const SECRET: &str = "tok 4f9a%1c7e/2b8d";

fn message(flag: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    [&[flag], &(payload.as_ref().len() as u32).to_be_bytes()[..], payload.as_ref()].concat()
}

fn packed(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    message(1, encoder.finish().unwrap())
}

fn hidden(text: &str) -> String {
    text.replace(SECRET, &"*".repeat(SECRET.len()))
}

/// After the bytes, the stream stays open or ends.
fn masking(bytes: &[u8], chunk: usize, coding: &str, stays_open: bool) -> Chunks {
    let chunks = stream::iter(Vec::from_iter(bytes.chunks(chunk).map(|chunk| Ok(Bytes::copy_from_slice(chunk)))));
    let headers = HeaderMap::from_iter([("grpc-encoding".parse().unwrap(), coding.parse().unwrap())]);
    let chunks = chunks.chain(stream::pending().take(stays_open.into())).boxed();
    mask(chunks, &headers, scrubber(SECRET.as_bytes()), |_| {})
}

fn passed(bytes: &[u8], coding: &str) -> Result<Vec<u8>, Check> {
    let chunks = finish(masking(bytes, 1000, coding, false).try_collect::<Vec<_>>());
    chunks.map(|chunks| chunks.concat()).map_err(|error| error.check)
}

#[test]
fn a_compressed_message_passes_as_it_is_unless_it_holds_a_secret() {
    let sent = [packed("nothing here"), packed(&format!("a {SECRET} b")), message(1, "")].concat();
    let expected = [packed("nothing here"), message(0, hidden(&format!("a {SECRET} b"))), message(1, "")].concat();
    assert_eq!(passed(&sent, "gzip"), Ok(expected));
}

#[test]
fn what_cannot_be_searched_is_refused() {
    let long = ".".repeat(MAX_PACKED_BYTES);
    assert_eq!(passed(&packed(&long), "gzip"), Ok(packed(&long)));
    assert_eq!(passed(&packed(&(long.clone() + SECRET)), "gzip"), Err(Check::ResponseSecret));
    assert_eq!(passed(&packed("a"), "snappy"), Err(Check::ResponseEncoding));
    assert_eq!(passed(&message(1, "not gzip, whatever it says"), "gzip"), Err(Check::ResponseEncoding));
    assert_eq!(passed(&message(1, long + ".")[..5], "gzip"), Err(Check::ResponseEncoding));
    assert_eq!(passed(&message(2, "a"), "gzip"), Err(Check::ResponseEncoding));
    assert_eq!(passed(&message(0, "ab")[..6], "gzip"), Err(Check::UpstreamFailed));
}

#[test]
fn metadata_is_masked_inside_its_encoding() {
    let headers = |text: &str| {
        let binary = STANDARD_NO_PAD.encode(format!("x{text}y"));
        let binary = format!("AAE=,{binary}").parse().unwrap();
        HeaderMap::from_iter([(MESSAGE, encode_message(text.as_bytes())), ("a-bin".parse().unwrap(), binary)])
    };
    let text = format!("né {SECRET}");
    let mut sent = headers(&text);
    scrub_metadata(&mut sent, &scrubber(SECRET.as_bytes()), |_| {});
    assert_eq!(sent, headers(&hidden(&text)));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn whole_messages_pass_at_once_and_masked_wherever_chunks_end(
        texts in vec(string_regex(&format!("([a-z\\n]{{0,20}}({SECRET})?){{0,3}}")).unwrap(), 0..5),
        chunk in 1..90usize,
    ) {
        let sent = Vec::from_iter(texts.iter().flat_map(|text| message(0, text)));
        let mut open = masking(&sent, chunk, "identity", true);
        let passed = Vec::from_iter(std::iter::from_fn(|| open.next().now_or_never()?).flat_map(Result::unwrap));
        prop_assert_eq!(passed, Vec::from_iter(texts.iter().flat_map(|text| message(0, hidden(text)))));
    }

    #[test]
    fn any_bytes_pass_unchanged_or_are_refused(bytes in vec(prop_oneof![5 => Just(0), 2 => 0..4u8], 0..16)) {
        prop_assert!(passed(&bytes, "deflate").map_or(true, |passed| passed == bytes));
    }
}
