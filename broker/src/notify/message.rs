//! What a webhook is told of a request: a message in Slack's format, and the same facts as fields.
//!
//! A tool chooses much of a request. Its text goes only into Slack's `plain_text` objects, in which nothing becomes a
//! link or a mention, and there with Slack's three control characters escaped.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};
use strongroom_local::visible_line;
use strongroom_protocol::owner::Approval;

use crate::clock::rfc3339;

/// Slack refuses a message with more than 3,000 characters in one text.
const SECTION_BYTES: usize = 2900;
const NAME_BYTES: usize = 300;
const URL_BYTES: usize = 1500;
/// Of the URL, the headers and the body, each, under `data`.
const FIELD_BYTES: usize = 16 << 10;

/// The parts of a request that a notice leaves out unless it is told otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Query,
    Headers,
    Body,
}

/// A request, less what its webhook may not see.
pub(super) struct Notice<'a> {
    approval: &'a Approval,
    url: &'a str,
    headers: Option<&'a [(String, String)]>,
    body: Option<&'a [u8]>,
}

impl<'a> Notice<'a> {
    pub(super) fn of(approval: &'a Approval, include: &BTreeSet<Part>) -> Self {
        let request = &approval.request;
        let without_query = request.url.split(['?', '#']).next().unwrap_or_default();
        Self {
            approval,
            url: if include.contains(&Part::Query) { &request.url } else { without_query },
            headers: include.contains(&Part::Headers).then_some(&request.headers[..]),
            body: include.contains(&Part::Body).then_some(&request.body[..]),
        }
    }

    /// Only the fields that Slack documents.
    pub(super) fn for_slack(&self) -> Value {
        let (id, request) = (self.approval.id(), &self.approval.request);
        // Slack reads markup in these two, so they have only our own words, an id and the owner's name for the deployment.
        let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
        let deployment = self.approval.deployment.replace(|character| !is_plain(character), "?");
        let heading = format!("A request waits for approval in `{deployment}`.");
        let answer = format!(
            "Read all of it with `strongroom status --deployment {deployment}`. \
             Then run `strongroom approve {id}` or `strongroom deny {id}`."
        );
        let name = |text: &str| fitted([text.as_bytes()], NAME_BYTES);
        let summary = format!(
            "{} {}\nCaller: {}\nTool: {}\nRule: {}\nTimes out: {}",
            name(&request.method),
            fitted([self.url.as_bytes()], URL_BYTES),
            name(&request.caller),
            name(&request.tool),
            name(&request.rule),
            rfc3339(self.approval.deadline_ms),
        );
        let mut blocks = vec![section("mrkdwn", &heading), section("plain_text", &summary)];
        if let Some(headers) = self.headers.filter(|headers| !headers.is_empty()) {
            let lines = headers.iter().map(|(name, value)| format!("{name}: {value}"));
            blocks.push(section("plain_text", &quoted("Headers", lines)));
        }
        if let Some(body) = self.body.filter(|body| !body.is_empty()) {
            blocks.push(section("plain_text", &quoted("Body", body.split(|byte| *byte == b'\n'))));
        }
        blocks.push(section("mrkdwn", &answer));
        json!({ "text": format!("{heading} {answer}"), "blocks": blocks, "unfurl_links": false, "unfurl_media": false })
    }

    pub(super) fn for_anyone(&self) -> Value {
        let Approval { deployment, enclave, request, deadline_ms, .. } = self.approval;
        let mut is_cut = false;
        let mut field = |bytes: &[u8]| {
            is_cut |= bytes.len() > FIELD_BYTES;
            String::from_utf8_lossy(&bytes[..bytes.len().min(FIELD_BYTES)]).into_owned()
        };
        let mut data = json!({
            "id": self.approval.id(),
            "deployment": deployment,
            "enclave": enclave.id(),
            "caller": field(request.caller.as_bytes()),
            "tool": field(request.tool.as_bytes()),
            "upstream": field(request.upstream.as_bytes()),
            "rule": field(request.rule.as_bytes()),
            "method": field(request.method.as_bytes()),
            "url": field(self.url.as_bytes()),
            "body_bytes": request.body.len(),
            "deadline": rfc3339(*deadline_ms),
        });
        if let Some(body) = self.body {
            data["body"] = field(body).into();
        }
        if let Some(headers) = self.headers {
            let mut bytes = 0;
            let fitting = Vec::from_iter(headers.iter().take_while(|(name, value)| {
                bytes += name.len() + value.len() + 1;
                bytes <= FIELD_BYTES
            }));
            is_cut |= fitting.len() < headers.len();
            data["headers"] = json!(fitting);
        }
        data["truncated"] = is_cut.into();
        let mut message = self.for_slack();
        message["type"] = "approval.requested".into();
        message["data"] = data;
        message
    }
}

fn section(kind: &str, text: &str) -> Value {
    let (option, value) = if kind == "mrkdwn" { ("verbatim", true) } else { ("emoji", false) };
    json!({ "type": "section", "text": { "type": kind, "text": text, option: value } })
}

/// Each of the tool's lines stands after a bar, so that none can pass for one of ours.
fn quoted(title: &str, lines: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    format!("{title}:\n| {}", fitted(lines, SECTION_BYTES))
}

/// Every byte visible and escaped for Slack. Past `most` bytes it ends in an ellipsis, and never inside an entity.
fn fitted(lines: impl IntoIterator<Item = impl AsRef<[u8]>>, most: usize) -> String {
    let mut text = String::new();
    for (number, line) in lines.into_iter().enumerate() {
        let (line, start) = (line.as_ref(), if number == 0 { "" } else { "\n| " });
        let visible = visible_line(&line[..line.len().min(most + 1)]);
        for character in start.chars().chain(visible.chars()) {
            if text.len() >= most {
                return text + "…";
            }
            match character {
                '&' => text += "&amp;",
                '<' => text += "&lt;",
                '>' => text += "&gt;",
                other => text.push(other),
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use strongroom_protocol::PublicKey;
    use strongroom_protocol::admission::ApprovalRequest;

    use super::*;

    /// With `text` wherever a tool or a caller chooses it.
    fn approval(text: &str) -> Approval {
        let request = ApprovalRequest {
            id: 1,
            caller: text.into(),
            tool: text.into(),
            upstream: text.into(),
            rule: text.into(),
            method: text.into(),
            url: text.into(),
            headers: vec![(text.into(), text.into()); 3],
            body: text.as_bytes().into(),
        };
        let deployment = "acme <!here> @here https://".into();
        Approval { deployment, enclave: PublicKey([1; 32]), request, deadline_ms: 0, settlement: None }
    }

    proptest! {
        #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_text_becomes_markup_or_makes_slack_refuse_the_message(
            piece in "(<!channel>|@here|<https://a\\.example\\|b>|www\\.a\\.example|&lt;|`|\n|\u{202e}|日| |\\PC){1,8}",
            times in prop_oneof![Just(1), 1..2000usize],
        ) {
            let approval = approval(&piece.repeat(times));
            let message = Notice::of(&approval, &[Part::Query, Part::Headers, Part::Body].into()).for_slack();
            let top = json!({ "type": "mrkdwn", "text": message["text"] });
            for object in message["blocks"].as_array().unwrap().iter().map(|block| &block["text"]).chain([&top]) {
                let text = object["text"].as_str().unwrap();
                prop_assert!((1..=3000).contains(&text.encode_utf16().count()));
                let without_entities = text.replace("&lt;", "").replace("&gt;", "").replace("&amp;", "");
                prop_assert!(!without_entities.contains(['<', '>', '&', '\u{202e}']), "{text}");
                if object["type"] == "mrkdwn" {
                    prop_assert!(!text.contains(['@', ':', '\n']) && !text.contains(".example"), "{text}");
                }
            }
            prop_assert_eq!(message["blocks"][1]["text"]["text"].as_str().unwrap().lines().count(), 5);
        }
    }

    #[test]
    fn a_huge_request_makes_a_small_notice_that_says_so() {
        let notice = |text: &str| Notice::of(&approval(text), &[Part::Headers, Part::Body].into()).for_anyone();
        let huge = notice(&"x".repeat(1 << 20));
        assert!(huge.to_string().len() < 160 << 10);
        assert!(huge["blocks"][3]["text"]["text"].as_str().unwrap().ends_with("x…"));
        assert_eq!([&huge["data"]["truncated"], &notice("x")["data"]["truncated"]], [true, false]);
    }
}
