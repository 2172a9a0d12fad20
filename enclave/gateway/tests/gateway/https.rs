use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use strongroom_protocol::deployment::AuthScheme;

use crate::rig::{Rig, SECRET, holds_for_any_bytes, https};

const READ: &[u8] = b"GET /open/a?b HTTP/1.1\r\nHost: api.test\r\nAuthorization: own\r\n\r\n";
const PAYMENT: &[u8] = b"POST /pay HTTP/1.1\r\nHost: api.test\r\nContent-Length: 2\r\n\r\n{}";
const ASKED: &str = "asked https://api.test/pay {}";

#[test]
fn a_request_is_approved_then_recorded_then_sent_and_its_echo_is_masked() {
    let (answer, steps) = Rig::default().exchange(PAYMENT);
    let sent = format!("sent POST /pay Bearer {SECRET}");
    assert_eq!(steps, [ASKED, "recorded write POST /pay", "dialled", &sent, "masked"]);
    assert!(answer.starts_with("HTTP/1.1 200") && answer.ends_with(&"*".repeat(SECRET.len())), "{answer}");
}

#[test]
fn each_kind_of_credential_goes_in_its_own_place() {
    for (scheme, expected) in [
        (AuthScheme::Bearer, format!("Bearer {SECRET}")),
        (AuthScheme::Header { name: "x-key".into(), prefix: String::new() }, format!("own,{SECRET}")),
        (AuthScheme::Basic { user: "me".into() }, "Basic bWU6Y29ycmVjdC1ob3JzZS1iYXR0ZXJ5LXN0YXBsZQ==".into()),
    ] {
        let (_, steps) = Rig { service: https(scheme), ..Rig::default() }.exchange(READ);
        assert_eq!(steps[..3], ["recorded read GET /open/a", "dialled", &format!("sent GET /open/a?b {expected}")]);
    }
}

#[test]
fn a_step_that_fails_is_the_last() {
    let steps = |rig: Rig, request| rig.exchange(request).1;
    assert_eq!(steps(Rig { serves_a_call: false, ..Rig::default() }, PAYMENT), ["denied no_call"]);
    assert_eq!(steps(Rig::default(), b"GET /pay HTTP/1.1\r\nHost: api.test\r\n\r\n"), ["denied allow"]);
    assert_eq!(steps(Rig { owner_approves: false, ..Rig::default() }, PAYMENT), [ASKED, "denied approval_denied"]);
    assert_eq!(steps(Rig { broker_logs: false, ..Rig::default() }, PAYMENT), [ASKED, "denied record"]);
    let unsendable = Rig { secret: "two\nlines of a secret", ..Rig::default() };
    assert_eq!(steps(unsendable, READ), ["fatal injection", "denied injection"]);
}

#[test]
fn the_refusal_of_a_body_says_that_the_connection_ends() {
    let ends = |request| Rig::default().exchange(request).0.contains("connection: close");
    assert!(ends(b"POST /shut HTTP/1.1\r\nHost: api.test\r\nContent-Length: 9\r\n\r\na"));
    assert!(!ends(b"GET /shut HTTP/1.1\r\nHost: api.test\r\n\r\n") && !ends(PAYMENT));
}

#[test]
fn compressed_messages_do_not_pass_for_ordinary_http() {
    let get = |path| {
        let headers = "Host: api.test\r\nContent-Type: application/grpc-web\r\nGrpc-Accept-Encoding: gzip";
        Rig::default().exchange(format!("GET {path} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())
    };
    assert!(get("/open/a").0.contains("grpc-encoding: identity"));
    assert_eq!(get("/open/packed").1.last().unwrap(), "denied response_encoding");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn nothing_leaves_unrecorded_or_against_the_rules(
        requests in prop::collection::vec((
            "GET|GET|POST|DELETE",
            "(/open|/open|/pay|https://api.test/open)(/a|/[.][.]|/%2e%2e|/pay|[?]x=/|;a|/<){0,3}",
            "(|Content-Length: [029]\r\n|Transfer-Encoding: chunked\r\n|Connection: host\r\n|X-Host: b\r\n){2}",
            "||\\{\\}|0\r\n\r\n",
        ), 1..4),
    ) {
        let write = |(method, target, headers, body)| format!("{method} {target} HTTP/1.1\r\nHost: api.test\r\n{headers}\r\n{body}");
        holds_for_any_bytes(String::from_iter(requests.into_iter().map(write)).as_bytes());
    }
}
