use proptest::collection::vec;
use proptest::prelude::*;
use proptest::string::string_regex;
use strongroom_protocol::Check;
use strongroom_protocol::deployment::Http;

use super::*;
use crate::https::handshake::rules_of;
use crate::https::testing::scrubber;

const SECRET: &str = "tok-4f9a1c7e2b8d6035";
const FINAL: u8 = 0x80;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;

fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    let length = match payload.len() {
        short @ 0..126 => vec![short as u8],
        middle @ ..0x1_0000 => [&[126], &(middle as u16).to_be_bytes()[..]].concat(),
        long => [&[127], &(long as u64).to_be_bytes()[..]].concat(),
    };
    [&[first], &length[..], payload].concat()
}

/// With a ping after each fragment but the last.
fn fragments(opcode: u8, payload: &[u8], size: usize) -> Vec<u8> {
    let mut parts = Vec::from_iter(payload.chunks(size));
    let last = parts.pop().unwrap_or_default();
    let mut opcodes = [opcode].into_iter().chain(std::iter::repeat(0));
    let earlier = parts.iter().flat_map(|part| [frame(opcodes.next().unwrap(), part), frame(FINAL | PING, b"")]);
    [Vec::from_iter(earlier).concat(), frame(FINAL | opcodes.next().unwrap(), last)].concat()
}

/// The messages, as a client would join them. Control frames are left out.
fn messages(mut frames: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let (mut whole, mut open) = (Vec::new(), None);
    while let [first, second, rest @ ..] = frames {
        let (length, rest) = match second {
            126 => (u16::from_be_bytes([rest[0], rest[1]]).into(), &rest[2..]),
            short => (usize::from(*short), rest),
        };
        frames = &rest[length..];
        if first & CLOSE == 0 {
            assert_eq!(first & !FINAL == 0, open.is_some());
            open.get_or_insert((first & !FINAL, Vec::new())).1.extend(&rest[..length]);
            whole.extend(open.take_if(|_| first & FINAL != 0));
        }
    }
    whole
}

fn passed(secret: &[u8], sent: &[u8], chunk: usize) -> Result<Vec<u8>, Check> {
    let (mut frames, mut passed) = (Frames::new(scrubber(secret)), Vec::new());
    let pushed = sent.chunks(chunk).try_for_each(|chunk| frames.push(chunk, &mut passed, &|_| {}));
    pushed.map(|()| passed).map_err(|error| error.check)
}

fn hidden(text: &str) -> Vec<u8> {
    text.replace(SECRET, &"*".repeat(SECRET.len())).into()
}

#[test]
fn a_message_in_one_frame_stays_in_one() {
    for length in [0, 105, 106, 65_515, 65_516] {
        let text = ".".repeat(length) + SECRET;
        let passed = passed(SECRET.as_bytes(), &frame(FINAL | TEXT, text.as_bytes()), 1000);
        assert!(passed == Ok(frame(FINAL | TEXT, &hidden(&text))), "{length}");
    }
}

#[test]
fn a_ping_does_not_wait_for_the_message_around_it() {
    let sent = [frame(TEXT, b"tok-"), frame(FINAL | PING, SECRET.as_bytes())].concat();
    assert_eq!(passed(SECRET.as_bytes(), &sent, 3), Ok(frame(FINAL | PING, &hidden(SECRET))));
}

#[test]
fn a_mask_that_covers_a_part_of_a_character_covers_all_of_it_in_text() {
    let text = format!("{0}é-middle-€{0}", "ü".repeat(40));
    let secret = &text.as_bytes()[81..91];
    let expected = format!("{0}{1}{0}", "ü".repeat(40), "*".repeat(13));
    for size in 1..=text.len() {
        let passed = passed(secret, &fragments(TEXT, text.as_bytes(), size), 7).unwrap();
        assert_eq!(messages(&passed), [(TEXT, expected.clone().into())]);
    }
    let closing = |reason: &str| frame(FINAL | CLOSE, &[&[3, 232], reason.as_bytes()].concat());
    assert_eq!(passed(secret, &closing("é-middle-€"), 7), Ok(closing(&"*".repeat(13))));
}

#[test]
fn a_frame_that_cannot_be_searched_is_refused() {
    let passed = |sent: &[u8]| passed(SECRET.as_bytes(), sent, 100).map(drop);
    assert_eq!([passed(&frame(FINAL | TEXT, b"a")), passed(&frame(FINAL | PING, &[0; 125]))], [Ok(()); 2]);
    for (sent, flaw) in [
        (frame(FINAL | 0x40 | TEXT, b"a"), "compressed"),
        (vec![FINAL | TEXT, 0x81, 1, 2, 3, 4, b'a'], "masked"),
        (frame(FINAL | 3, b"a"), "of no known kind"),
        (frame(FINAL, b"a"), "a continuation of nothing"),
        ([frame(TEXT, b"a"), frame(FINAL | TEXT, b"a")].concat(), "a message inside another"),
        (frame(PING, b"a"), "a ping in fragments"),
        (frame(FINAL | PING, &[0; 126]), "a long ping"),
        ([&[FINAL | TEXT, 127][..], &[0xff; 8]].concat(), "too long"),
    ] {
        assert_eq!(passed(&sent), Err(Check::WebSocket), "{flaw}");
    }
}

#[test]
fn a_get_rule_opens_a_socket_only_if_it_names_the_path_or_the_tool_may_post_there() {
    let allow = |rules: &[&str]| Vec::from_iter(rules.iter().map(|rule| rule.parse().unwrap()));
    let opening = ["GET /ws", "GET /socket/*", "GET /*/ws", "GET /", "* /**", "GET /a/**", "POST /a/**"];
    let http =
        Http { allow: allow(&[&["GET /**", "GET /*", "GET /api/**"][..], &opening].concat()), ..Http::default() };
    assert_eq!(rules_of(&http).allow, allow(&opening));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn whole_messages_pass_at_once_and_masked_wherever_fragments_and_chunks_end(
        texts in vec((TEXT..=BINARY, string_regex(&format!("([a-zé€𝄞\\n]{{0,40}}({SECRET})?){{0,3}}")).unwrap(), 1..200usize), 0..4),
        chunk in 1..90usize,
    ) {
        let sent = texts.iter().flat_map(|(opcode, text, size)| fragments(*opcode, text.as_bytes(), *size));
        let passed = passed(SECRET.as_bytes(), &Vec::from_iter(sent), chunk).unwrap();
        prop_assert_eq!(messages(&passed), Vec::from_iter(texts.iter().map(|(opcode, text, _)| (*opcode, hidden(text)))));
    }

    #[test]
    fn any_bytes_are_read_alike_in_any_chunks(bytes in vec(prop_oneof![0..3u8, 0x80..0x8bu8, any::<u8>()], 0..24)) {
        let [small, large] = [1, 99].map(|chunk| passed(SECRET.as_bytes(), &bytes, chunk));
        prop_assert_eq!(small, large);
    }
}
