//! One line of a server's output, read as JSON-RPC as far as its writer can have meant it.

use serde::Deserialize;
use serde_json::value::RawValue;

const MAX_ERROR_BYTES: usize = 256 << 10;
pub(super) const METHOD_NOT_FOUND: i64 = -32601;
const INTERNAL_ERROR: i64 = -32603;

#[derive(Deserialize)]
pub(super) struct Message<'a> {
    jsonrpc: &'a str,
    #[serde(borrow)]
    pub(super) id: Option<&'a RawValue>,
    pub(super) method: Option<String>,
    #[serde(borrow)]
    pub(super) params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

pub(super) type Reply = Result<Box<RawValue>, ServerError>;

#[derive(serde::Serialize)]
pub(super) struct ServerError {
    pub(super) code: i64,
    pub(super) message: String,
}

impl<'a> Message<'a> {
    /// `json` begins with a brace. `mended` is room for a copy of it.
    pub(super) fn parse(json: &'a [u8], mended: &'a mut Vec<u8>) -> Option<Self> {
        let parse = |json| serde_json::from_slice::<Self>(json).ok().filter(|message| message.jsonrpc == "2.0");
        // Raw values let half of a surrogate pair through, and nothing after them does.
        let has_surrogates = [br"\ud", br"\uD"].iter().any(|start| memchr::memmem::find(json, *start).is_some());
        if !has_surrogates && let Some(message) = parse(json) {
            return Some(message);
        }
        *mended = mend(json);
        parse(mended)
    }

    pub(super) fn reply(&self) -> Reply {
        match (self.result, self.error) {
            (Some(result), None) => Ok(result.to_owned()),
            (_, error) => Err(error
                .and_then(ServerError::parse)
                .unwrap_or_else(|| ServerError { code: INTERNAL_ERROR, message: "its reply has no result".into() })),
        }
    }
}

/// One of our ids or progress tokens. Some servers give a number back as text.
pub(super) fn number(id: &str) -> Option<u64> {
    id.trim_matches('"').trim_end_matches(".0").parse().ok()
}

impl ServerError {
    fn parse(error: &RawValue) -> Option<Self> {
        if error.get().len() > MAX_ERROR_BYTES {
            return Some(Self { code: INTERNAL_ERROR, message: "its message is too long to show".into() });
        }
        let error: serde_json::Value = serde_json::from_str(error.get()).ok()?;
        let mut message = error["message"].as_str()?.to_owned();
        // A server that wants the user to visit a page first gives the address here.
        for elicitation in error["data"]["elicitations"].as_array().into_iter().flatten() {
            let text = |key| elicitation[key].as_str().unwrap_or_default();
            message += &format!("\n{} {}", text("message"), text("url"));
        }
        Some(Self { code: error["code"].as_i64().unwrap_or(INTERNAL_ERROR), message })
    }
}

/// Makes JSON of what JavaScript and Python write in its place: half of a surrogate pair becomes U+FFFD, a byte that is
/// not UTF-8 becomes `?`, and `NaN` and `Infinity` become `null`.
pub(super) fn mend(json: &[u8]) -> Vec<u8> {
    let (mut mended, mut rest, mut in_string) = (Vec::with_capacity(json.len()), json, false);
    while !rest.is_empty() {
        let (read, written): (usize, Option<&[u8]>) = match rest[0] {
            b'"' => {
                in_string = !in_string;
                (1, None)
            }
            b'\\' => match (code_unit(rest), rest.get(6..).and_then(code_unit)) {
                (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => (12, None),
                (Some(0xd800..=0xdfff), _) => (6, Some(br"\ufffd")),
                _ => (rest.len().min(2), None),
            },
            _ if in_string => (memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len()), None),
            _ => match [&b"NaN"[..], b"Infinity", b"-Infinity"].iter().find(|word| rest.starts_with(word)) {
                Some(word) => (word.len(), Some(b"null")),
                None => (1, None),
            },
        };
        for chunk in written.unwrap_or(&rest[..read]).utf8_chunks() {
            mended.extend_from_slice(chunk.valid().as_bytes());
            mended.extend(chunk.invalid().first().map(|_| b'?'));
        }
        rest = &rest[read..];
    }
    mended
}

fn code_unit(escape: &[u8]) -> Option<u16> {
    u16::from_str_radix(str::from_utf8(escape.strip_prefix(br"\u")?.get(..4)?).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_what_is_not_json_is_changed() {
        let given = br#"["\ud83d\ude00 \uD83D \ude00\ud83d \\ud83d NaN \"", NaN, -Infinity, -1, "?"]"#;
        let given = given.map(|byte| if byte == b'?' { 0xff } else { byte });
        let expected = r#"["\ud83d\ude00 \ufffd \ufffd\ufffd \\ud83d NaN \"", null, null, -1, "?"]"#;
        assert_eq!(str::from_utf8(&mend(&given)), Ok(expected));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_code_units_become_their_lossy_text(units in prop::collection::vec(0xd7feu16..0xe002, 0..8)) {
            let json = format!("\"{}\"", String::from_iter(units.iter().map(|unit| format!("\\u{unit:04x}"))));
            let text: String = serde_json::from_slice(&mend(json.as_bytes())).unwrap();
            prop_assert_eq!(text, String::from_utf16_lossy(&units));
        }

        #[test]
        fn any_bytes_become_text(bytes in prop::collection::vec(prop::sample::select(&b"\\\"ud8cNa\xff\xc3\xa9"[..]), 0..40)) {
            prop_assert!(String::from_utf8(mend(&bytes)).is_ok());
        }
    }
}
