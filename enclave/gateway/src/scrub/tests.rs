use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use proptest::prelude::*;

use super::*;

const SECRET: &str = "s3cr/et+va\"lue 0123456789";

fn scrubber(secrets: &[impl AsRef<str>]) -> Scrubber {
    Scrubber::new(secrets.iter().map(|secret| Matcher::new(secret.as_ref(), secret.as_ref().as_bytes()).into()))
}

fn scrubbed(text: &str) -> String {
    scrubber(&[SECRET]).scrub_text(text)
}

#[test]
fn masks_the_part_that_an_api_would_quote_alone() {
    let key = "0123456789abcdef";
    for secret in ["Token @", "Token token=\"@\"", "user:@", "session=@", "@=="] {
        let masked = scrubber(&[secret.replace('@', key)]).scrub_text(&format!("Token {key}. user"));
        assert!(masked.ends_with("****************. user"), "{secret}: {masked}");
    }
    assert_eq!(scrubber(&["0123456789abcdef:admin"]).scrub_text("admin"), "admin");
}

#[test]
fn masks_and_counts_secrets_that_overlap() {
    let mut text = *b"<aaabbbccc> aaabbb";
    let masked = scrubber(&["aaabbb", "bbbccc"]).scrub(&mut text);
    assert_eq!(&text, b"<*********> ******");
    assert_eq!(masked, Masked([("aaabbb".into(), 2), ("bbbccc".into(), 1)].into()));
}

#[test]
fn masks_each_common_encoding() {
    for spelling in [
        SECRET,
        "s3cr%2Fet%2Bva%22lue%200123456789",
        "s3cr%2fet%2bva%22lue%200123456789",
        "s3cr%2Fet%2Bva%22lue+0123456789",
        r#"s3cr/et+va\"lue 0123456789"#,
        r#"s3cr\/et+va\"lue 0123456789"#,
        &hex::encode(SECRET),
        &hex::encode_upper(SECRET),
        &URL_SAFE_NO_PAD.encode(SECRET),
    ] {
        assert_eq!(scrubbed(&format!("<{spelling}>")), format!("<{}>", "*".repeat(spelling.len())));
    }
}

#[test]
fn masks_base64_at_every_offset() {
    for user in ["a:", "ab:", "abc:"] {
        let masked = scrubbed(&STANDARD.encode(format!("{user}{SECRET}!")));
        assert!(masked.matches('*').count() >= SECRET.len() * 4 / 3 - 1, "{masked}");
    }
}

#[test]
fn leaves_text_that_only_looks_like_a_secret() {
    let text = "ghp_9876543210abcdefghijklmnopqrstuvwxyz AKIAIOSFODNN7EXAMPLE s3cr/et+va";
    assert_eq!(scrubbed(text), text);
}

#[test]
fn what_is_held_back_does_not_depend_on_the_secret() {
    let passed = |chunk: &str| StreamScrubber::new(scrubber(&[SECRET])).push(chunk.as_bytes()).0;
    assert_eq!(passed("data: 1\n\ns3cr"), "data: 1\n\n");
    assert_eq!(passed("data: 1\n\nzzzz"), "data: 1\n\n");
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn chunk_borders_change_nothing(
        secrets in prop::collection::vec("[ab\n]{1,5}", 1..3),
        chunks in prop::collection::vec("[abc\n]{0,9}", 0..12),
    ) {
        let scrubber = scrubber(&secrets);
        let mut stream = StreamScrubber::new(scrubber.clone());
        let mut streamed: Vec<u8> = chunks.iter().flat_map(|chunk| stream.push(chunk.as_bytes()).0).collect();
        streamed.extend(stream.finish().0);
        let streamed = String::from_utf8(streamed).unwrap();
        prop_assert_eq!(&streamed, &scrubber.scrub_text(&chunks.concat()));
        prop_assert!(secrets.iter().all(|secret| !streamed.contains(secret)));
    }
}
