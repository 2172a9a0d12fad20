use std::cell::RefCell;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::https::message::MAX_HEADERS;

const STREAM: [u8; 4] = [0, 0, 0, 1];

fn fields(decoder: &mut Decoder, mut block: &[u8]) -> Result<Vec<String>, Damaged> {
    let text = |(name, value): (Bytes, Bytes)| format!("{}={}", name.escape_ascii(), value.escape_ascii());
    std::iter::from_fn(|| decoder.next(&mut block).transpose()).map(|field| field.map(text)).collect()
}

fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &STREAM, payload].concat()
}

fn plain(name: &str, value: &str) -> Vec<u8> {
    let mut block = Vec::new();
    write_plain(&mut block, name.as_bytes(), value.as_bytes());
    block
}

/// What the parser gets after the preface, and the checks that are reported.
fn rewritten(frames: &[u8]) -> (Vec<u8>, Vec<Check>) {
    let (sent, checks, mut passed) = ([&[0; PREFACE_BYTES], frames].concat(), RefCell::new(Vec::new()), Vec::new());
    let reader = expanding(&sent[..], |check, _| checks.borrow_mut().push(check));
    let _ = crate::https::testing::finish(Box::pin(reader).read_to_end(&mut passed));
    (passed.split_off(PREFACE_BYTES), checks.take())
}

/// RFC 7541, C.4.
#[test]
fn the_specifications_requests_are_expanded() {
    let mut decoder = Decoder::new();
    let mut next = |block| fields(&mut decoder, &hex::decode(block).unwrap()).unwrap().join(" ");
    let first = ":method=GET :scheme=http :path=/ :authority=www.example.com";
    assert_eq!(next("828684418cf1e3c2e5f23a6ba0ab90f4ff"), first);
    assert_eq!(next("828684be5886a8eb10649cbf"), format!("{first} cache-control=no-cache"));
    assert_eq!(
        next("828785bf408825a849e95ba97d7f8925a849e95bb8e8b4bf"),
        ":method=GET :scheme=https :path=/index.html :authority=www.example.com custom-key=custom-value"
    );
}

#[test]
fn the_oldest_entry_makes_room_and_a_damaged_block_is_refused() {
    // A table of 68 bytes holds `a=1` and `b=2`, until `c=3` comes.
    let filled = "3f25 4001610131 4001620132";
    let read = |rest| fields(&mut Decoder::new(), &hex::decode(format!("{filled}{rest}").replace(' ', "")).unwrap());
    assert_eq!(read("bf").unwrap(), ["a=1", "b=2", "a=1"]);
    assert_eq!(read("4001630133 bf").unwrap()[3], "b=2");
    assert_eq!(read("3fe11f 01811f").unwrap()[2], ":authority=a");
    for (rest, flaw) in [
        ("4001630133 c0", "an evicted entry"),
        ("80", "index 0"),
        ("3fe21f", "a larger table"),
        ("018118", "padding of zeros"),
        ("01821fff", "a byte of padding"),
        ("0184ffffffff", "the forbidden code"),
        ("010561", "a short string"),
        ("ffffffffffff01", "a long integer"),
    ] {
        assert_eq!(read(rest), Err(Damaged), "{flaw}");
    }
}

#[test]
fn a_head_is_joined_and_its_path_is_escaped_and_other_frames_pass() {
    let (block, data) = (plain(":path", "/a?b=>1"), frame(0, END_STREAM, b"/a?b=>1"));
    let first = [&[2], &[0; PRIORITY_BYTES][..], &block[..4], &[0, 0]].concat();
    let sent = [frame(HEADERS, PADDED | PRIORITY, &first), frame(CONTINUATION, END_HEADERS, &block[4..]), data.clone()];
    let expected = [frame(HEADERS, END_HEADERS, &plain(":path", "/a?b=%3E1")), data].concat();
    assert_eq!(rewritten(&sent.concat()), (expected, Vec::new()));
}

#[test]
fn a_head_that_the_parser_would_refuse_in_silence_is_reported() {
    let checks = |name, value| rewritten(&frame(HEADERS, END_HEADERS, &plain(name, value))).1;
    assert_eq!([checks("te", "trailers"), checks(":path", "/a")], [[], []]);
    for (name, value) in [("te", "gzip"), (":path", "/a b"), ("upgrade", "websocket")] {
        assert_eq!(checks(name, value), [Check::RequestSyntax], "{name}");
    }
}

#[test]
fn a_head_cannot_grow_or_go_on_without_end() {
    let accept_encoding = [0x90];
    let (passed, _) = rewritten(&frame(HEADERS, END_HEADERS, &accept_encoding.repeat(16_000)));
    let kept = plain("accept-encoding", "gzip, deflate").repeat(MAX_HEADERS + 1);
    assert!(passed == in_frames(&kept, 0, &STREAM));
    let method = [0x82];
    assert_eq!(rewritten(&frame(HEADERS, END_HEADERS, &method.repeat(7))), (Vec::new(), vec![Check::RequestSyntax]));
    let endless = [frame(HEADERS, 0, &[]), frame(CONTINUATION, 0, &[]).repeat(MAX_HEAD_BYTES / FRAME_HEAD_BYTES)];
    assert_eq!(rewritten(&endless.concat()), (Vec::new(), vec![Check::RequestHead]));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn what_is_written_is_read_back(name in "[a-z]{1,200}", value in "[a-z]{0,400}") {
        prop_assert_eq!(fields(&mut Decoder::new(), &plain(&name, &value)), Ok(vec![format!("{name}={value}")]));
    }

    #[test]
    fn any_head_is_refused_by_name_or_comes_out_plain(flags: u8, block in vec(any::<u8>(), 0..8), coded in vec(any::<u8>(), 0..12)) {
        let literal = [&[0x41, 0x80 | coded.len() as u8], &coded[..]].concat();
        for (flags, block) in [(flags, block), (0, literal)] {
            let (passed, checks) = rewritten(&frame(HEADERS, flags | END_HEADERS, &block));
            prop_assert!(!passed.is_empty() || checks == [Check::RequestSyntax]);
            prop_assert_eq!(rewritten(&passed).0, passed);
        }
    }
}
