//! Splits an inline command, which is one line as a person would type it, into words.

/// `None` if a quote is not closed, or is not followed by a space.
pub(super) fn split(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            return Some(words);
        }
        let is_plain = |byte: &&u8| !byte.is_ascii_whitespace() && !b"\"'".contains(byte);
        let mut word = line.split_off(..line.iter().take_while(is_plain).count())?.to_vec();
        if let [quote @ (b'"' | b'\''), rest @ ..] = line {
            line = unquote(*quote, rest, &mut word)?;
        }
        if line.first().is_some_and(|byte| !byte.is_ascii_whitespace()) {
            return None;
        }
        words.push(word);
    }
}

/// Returns what follows the closing quote.
fn unquote<'a>(quote: u8, mut text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let byte;
        (byte, text) = match (quote, text) {
            (_, [first, rest @ ..]) if *first == quote => return Some(rest),
            (b'"', [b'\\', b'x', a, b, rest @ ..]) if let Ok(decoded) = hex::decode([*a, *b]) => (decoded[0], rest),
            (b'"', [b'\\', letter, rest @ ..]) => (escaped(*letter), rest),
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [first, rest @ ..]) => (*first, rest),
            (_, []) => return None,
        };
        word.push(byte);
    }
}

fn escaped(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn splits_as_redis_does() {
        let words = split(br#" SET k"e y" 'it\'s\n' "\x41\xZ\n" "" "#).unwrap();
        assert_eq!(words, ["SET", "ke y", "it's\\n", "AxZ\n", ""].map(str::as_bytes));
        assert_eq!([&br#"GET "a"b"#[..], b"GET 'a", br#"GET "a\""#].map(split), [None, None, None]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn quoted_words_come_back(words: Vec<Vec<u8>>, noise in "[\"'\\\\xa4 ]{0,12}") {
            let line: String = words.iter().map(|word| format!("\"{}\" ", word.escape_ascii())).collect();
            prop_assert_eq!(split(line.as_bytes()), Some(words));
            let _ = split(noise.as_bytes());
        }
    }
}
