//! What must hold for any input. The property tests and the fuzz targets both call these.

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use strongroom_protocol::deployment::Http;
use strongroom_protocol::receipt::{self, VerifiedReceipt};
use strongroom_protocol::rules::{self, Denied, Request, Rule};
use strongroom_protocol::token::Claims;
use strongroom_protocol::{Blob, Check, Digest, Failure, PublicKey, Secret, admission, call, evidence, relay, wire};

/// Sound messages of each conversation, to be damaged.
pub(crate) fn messages() -> Vec<Vec<u8>> {
    use admission::{ApprovalRequest, Attestation, Event, EventKind, FromBroker, FromEnclave, Lease, Subject, Verdict};
    use call::{FromCaller, Notice, ToCaller, ToolStatus};

    let (text, blob) = (|| String::from("text"), || Blob(vec![7; 8]));
    let failure = Failure::refused(Check::Host, "message");
    let quote =
        evidence::Quote { attestation_key: blob(), attest: blob(), signature: blob(), pcrs: blob(), event_log: blob() };
    let attestation = Attestation {
        name: text(),
        deployment: Digest::ZERO,
        evidence: evidence::Evidence {
            platform: strongroom_protocol::boot::Platform::Snp,
            report: evidence::Report { bytes: blob(), certificates: blob() },
            quote: Some(quote),
        },
        receipts: receipt::ChainHead::EMPTY,
    };
    let request = ApprovalRequest {
        id: 1,
        caller: text(),
        tool: text(),
        upstream: text(),
        rule: text(),
        method: text(),
        url: text(),
        headers: vec![(text(), text())],
        body: blob(),
    };
    let lease = Lease {
        per_caller: Default::default(),
        token: text(),
        now_ms: 1,
        duration_ms: 1,
        max_calls: 1,
        max_requests: 1,
        approval_timeout_ms: 1,
        secrets: [(text(), Secret::new(vec![7; 8]))].into(),
        minted: [(text(), 1)].into(),
        revoked: [Subject::Tool(text())].into(),
        revocation_marks: [(text(), 1)].into(),
        certificates: blob(),
    };
    let denied = EventKind::Denied(receipt::Denial { check: text(), subject: text(), message: text() });
    let progress = Notice::Progress { progress: 0.5, total: Some(1.0), message: Some(text()) };
    vec![
        wire::encode(&FromCaller::Call { id: 1, tool: text(), input: text() }),
        wire::encode(&ToCaller::Finished { id: 1, result: Box::new(failure.clone().into()) }),
        wire::encode(&ToCaller::Notice { id: 1, notice: progress }),
        wire::encode(&FromEnclave::Attest(attestation.into())),
        wire::encode(&FromEnclave::Ask(request.into())),
        wire::encode(&FromEnclave::Events(vec![Event { call: Some(1), caller: text(), tool: text(), what: denied }])),
        wire::encode(&FromEnclave::Tools([(text(), ToolStatus::Ready)].into())),
        wire::encode(&FromBroker::Challenge { nonce: [7; 32] }),
        wire::encode(&FromBroker::Lease(lease.into())),
        wire::encode(&FromBroker::Answer { id: 1, request: Digest::ZERO, verdict: Verdict::Approved }),
        wire::encode(&relay::GuestRequest::Archive(Digest::ZERO)),
        wire::encode(&relay::GuestStatus::Waiting(failure)),
    ]
}

/// A frame is refused, or else it is a message that can be sent on and read again.
pub(crate) fn frames(input: &[u8]) {
    fn read<T: Serialize + DeserializeOwned>(input: &[u8]) {
        let framed = wire::receive::<T>(&mut &*input, 1 << 16).now_or_never().expect("a slice never waits");
        for message in [framed, wire::decode(input)].into_iter().flatten() {
            let again = wire::encode(&message);
            assert_eq!(wire::encode(&wire::decode::<T>(&again).unwrap()), again);
        }
    }

    read::<call::FromCaller>(input);
    read::<call::ToCaller>(input);
    read::<admission::FromEnclave>(input);
    read::<admission::FromBroker>(input);
    read::<relay::GuestRequest>(input);
    read::<relay::GuestStatus>(input);
    read::<relay::HostReply>(input);
    let stranger = PublicKey([9; 32]);
    assert!(VerifiedReceipt::check(input, &stranger).is_err());
    assert!(Claims::signed_by(&String::from_utf8_lossy(input), &[stranger]).is_err());
}

/// Whether the request needs approval.
pub(crate) fn decide(allow: &[Rule], ask: &[Rule], method: &str, target: &str) -> Result<bool, Denied> {
    let http = Http { allow: allow.into(), ask: ask.into(), ..Http::default() };
    let request = Request { host: "api.test", aws_service: None, method, target, headers: &[], body: Some(b"") };
    rules::decide("api", &http, request).map(|granted| granted.needs_approval)
}

/// The first line is a rule, and the rest a request's target.
pub(crate) fn http_rules(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let (rule, target) = input.split_once('\n').unwrap_or(("", &input));
    if let Ok(rule) = rule.parse::<Rule>() {
        assert_eq!(rule.to_string().parse().as_ref(), Ok(&rule));
        let rule = [rule];
        assert_ne!(decide(&rule, &rule, "GET", target), Ok(false), "`ask` beats `allow`");
    }
    assert!(decide(&[], &[], "GET", target).is_err());
    // What is granted under a folder stays under it when a server decodes and normalises it, even twice.
    if decide(&["GET /public/**".parse().unwrap()], &[], "GET", target).is_ok() {
        let mut path = target.split('?').next().unwrap().to_owned();
        for _ in 0..2 {
            path = percent_encoding::percent_decode_str(&path).decode_utf8_lossy().replace(['?', '#'], "_");
            let mut normalised = url::Url::parse("https://api.test").unwrap();
            normalised.set_path(&path.replace('%', "_"));
            assert_eq!(normalised.path().split('/').nth(1), Some("public"), "{target}");
            assert_eq!(normalised.path().matches('/').count(), target.split('?').next().unwrap().matches('/').count());
        }
    }
}

/// The first line is a query, and the rest a body.
pub(crate) fn fields(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let (query, body) = input.split_once('\n').unwrap_or(("", &input));
    let grants = |conditions: &str, kind: &str, body: &str| {
        let rule = "POST /".parse::<Rule>().unwrap().with(serde_json::from_str(conditions).unwrap());
        let (target, headers) = (format!("/?{query}"), [("content-type", kind.as_bytes())]);
        let request = Request {
            host: "api.test",
            aws_service: None,
            method: "POST",
            target: &target,
            headers: &headers,
            body: Some(body.as_bytes()),
        };
        rules::decide("api", &Http { allow: vec![rule], ..Http::default() }, request).is_ok()
    };
    let values = |text: &str, name: &str| {
        let pairs = text.split(['&', ';']).flat_map(|pair| url::form_urlencoded::parse(pair.as_bytes()));
        Vec::from_iter(pairs.filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.into_owned()))
    };
    let (form, json) = ("application/x-www-form-urlencoded", "application/json");
    if grants(r#"{"query":{"k":["a"]}}"#, form, body) {
        assert_eq!([values(query, "k"), values(body, "k")].concat(), ["a"]);
    }
    if grants(r#"{"action":["GetA"]}"#, form, body) {
        assert!(
            [values(query, "action"), values(body, "action")].concat().iter().all(|action| action.ends_with("GetA"))
        );
    }
    if grants(r#"{"json":{"/k":["a"]}}"#, json, body) {
        assert_eq!(serde_json::from_str::<serde_json::Value>(body).unwrap()["k"], "a");
        assert!(values(query, "k").is_empty());
    }
    assert!(
        !grants(r#"{"graphql":"query"}"#, "application/graphql", &format!("{body}\nmutation {{ a }}"))
            || !grants(r#"{"graphql":"query"}"#, "application/graphql", body)
    );
    let cleared = String::from_utf8(rules::without_field(query.as_bytes(), "k")).unwrap();
    assert!(values(&cleared, "k").is_empty());
}
