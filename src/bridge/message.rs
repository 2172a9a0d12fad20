//! Reading one message from an agent. A request that cannot be served is still answered, by its id if it has one.

use std::collections::BTreeMap;

use rmcp::ErrorData;
use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use serde_json::Value;
use serde_json::value::RawValue;
use strongroom_local::files::without_bom;
use strongroom_protocol::call::MAX_INPUT_BYTES;

/// The enclave's limit on a call's input, and room for the request around it.
pub(super) const MAX_MESSAGE_BYTES: usize = MAX_INPUT_BYTES + (1 << 20);
const MAX_OUTLINE_BYTES: usize = 256 << 10;

/// A message that is arriving in pieces.
#[derive(Default)]
pub(super) struct Arriving {
    bytes: Vec<u8>,
    /// Takes the place of `bytes` once they pass the limit.
    too_long: Option<Outline>,
}

pub(super) struct Rejected {
    /// One for each request. A notification gets none.
    pub(super) answers: Vec<ServerJsonRpcMessage>,
    pub(super) is_batch: bool,
    pub(super) is_too_long: bool,
}

/// rmcp would give the two requests one answer between them.
pub(super) fn id_in_use(id: RequestId) -> ServerJsonRpcMessage {
    ServerJsonRpcMessage::error(ErrorData::invalid_request("a request with this id is still running", None), Some(id))
}

impl Arriving {
    pub(super) fn extend(&mut self, piece: &[u8]) {
        if self.too_long.is_none() && self.bytes.len() + piece.len() > MAX_MESSAGE_BYTES {
            self.too_long = Some(Outline::of(&std::mem::take(&mut self.bytes)));
        }
        match &mut self.too_long {
            Some(outline) => outline.extend(piece),
            None => self.bytes.extend_from_slice(piece),
        }
    }

    pub(super) fn is_blank(&self) -> bool {
        self.too_long.is_none() && self.bytes().trim_ascii().is_empty()
    }

    pub(super) fn bytes(&self) -> &[u8] {
        without_bom(&self.bytes)
    }

    pub(super) fn parse(&self) -> Result<ClientJsonRpcMessage, Rejected> {
        if let Some(outline) = &self.too_long {
            let message = format!("the message is larger than the limit of {MAX_MESSAGE_BYTES} bytes");
            return Err(Rejected { is_too_long: true, ..outline.reject(&ErrorData::invalid_request(message, None)) });
        }
        serde_json::from_slice(self.bytes()).map_err(|cause| {
            let outline = Outline::of(self.bytes());
            outline.reject(&match cause.is_data() {
                _ if outline.is_batch() => {
                    ErrorData::invalid_request("batches are not served; send each request by itself", None)
                }
                true => ErrorData::invalid_request(format!("the message is not as MCP defines it: {cause}"), None),
                false => ErrorData::parse_error(format!("the message cannot be read as JSON: {cause}"), None),
            })
        })
    }
}

/// A message with `[]` in place of each object or array inside it. This much can be read however long, deep or
/// malformed the parameters are, and wherever the id stands.
#[derive(Default)]
struct Outline {
    kept: Vec<u8>,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

type Members = BTreeMap<String, Box<RawValue>>;

impl Outline {
    fn of(bytes: &[u8]) -> Self {
        let mut outline = Self::default();
        outline.extend(without_bom(bytes).trim_ascii_start());
        outline
    }

    fn is_batch(&self) -> bool {
        self.kept.first() == Some(&b'[')
    }

    fn extend(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let before = self.depth;
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = self.in_string,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            let kept_depth = if self.is_batch() { 2 } else { 1 };
            if before <= kept_depth && self.kept.len() < MAX_OUTLINE_BYTES {
                match self.depth > kept_depth {
                    true => self.kept.extend(b"[]"),
                    false => self.kept.push(byte),
                }
            }
        }
    }

    /// The members of each message, or `None` for one that cannot be read.
    fn messages(&self) -> Vec<Option<Members>> {
        let text = String::from_utf8_lossy(&self.kept);
        if self.is_batch() {
            let items: Vec<&RawValue> = serde_json::from_str(&text).unwrap_or_default();
            return items.iter().map(|item| serde_json::from_str(item.get()).ok()).collect();
        }
        // A message that was cut short lacks its last brace.
        vec![serde_json::from_str(&text).or_else(|_| serde_json::from_str(&format!("{text}}}"))).ok()]
    }

    fn reject(&self, error: &ErrorData) -> Rejected {
        let mut messages = self.messages();
        let is_batch = self.is_batch() && !messages.is_empty();
        if messages.is_empty() {
            messages.push(None);
        }
        let answer = |members: Option<Members>| {
            let members = members.unwrap_or_default();
            let has = |name| members.contains_key(name);
            let is_notification = has("method") && !has("id");
            let is_response = !has("method") && (has("result") || has("error"));
            let id = members.get("id").and_then(|id| serde_json::from_str::<Value>(id.get()).ok());
            let id = id.and_then(|id| serde_json::from_value::<RequestId>(id).ok());
            (!is_notification && !is_response).then(|| ServerJsonRpcMessage::error(error.clone(), id))
        };
        Rejected { answers: messages.into_iter().filter_map(answer).collect(), is_batch, is_too_long: false }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_id_is_found_behind_any_text_however_it_is_cut(text in r#"[\\"{}\[\],: a-z]{0,40}"#, size in 1..9usize) {
            let line = format!(r#"{{"method":"m","params":{{"id":1,"a":[{},NaN]}},"id":{}}}"#, json!(text), json!(text));
            let mut outline = Outline::default();
            line.as_bytes().chunks(size).for_each(|piece| outline.extend(piece));
            let answers = outline.reject(&ErrorData::parse_error("", None)).answers;
            prop_assert_eq!(&json!(answers)[0]["id"], &json!(text));
        }

        #[test]
        fn no_bytes_cause_a_panic(bytes in prop::collection::vec(prop::sample::select(&b"\\\"{}[],:1id\xff"[..]), 0..60)) {
            let mut message = Arriving::default();
            message.extend(&bytes);
            prop_assert!(message.parse().is_err());
        }
    }
}
