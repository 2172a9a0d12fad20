use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use strongroom_protocol::rules::{MAX_TARGET_BYTES, Rule, RuleError};

use crate::exercise;

fn decide(allow: &[&str], ask: &[&str], request: &str) -> &'static str {
    let [allow, ask] = [allow, ask].map(|rules| Vec::from_iter(rules.iter().map(|rule| rule.parse::<Rule>().unwrap())));
    let (method, target) = request.split_once(' ').unwrap();
    exercise::decide(&allow, &ask, method, target)
        .map_or_else(|denied| denied.check().name(), |ask| if ask { "ask" } else { "ok" })
}

#[test]
fn a_star_is_one_segment_and_two_are_any_number() {
    for (rule, request, expected) in [
        ("GET /a/*", "GET /a/b", "ok"),
        ("GET /a/*", "GET /a/b?c=/d", "ok"),
        ("GET /a/*", "GET /a/", "allow"),
        ("GET /a/*", "GET /a/b/c", "allow"),
        ("GET /a/**", "GET /a", "ok"),
        ("GET /a/**", "GET /a/b/c/", "ok"),
        ("GET /a/**", "GET /ab", "allow"),
        ("GET /a/**", "GET /A/b", "allow"),
        ("GET /a/**", "get /a/b", "allow"),
        ("GET /a/**", "POST /a/b", "allow"),
        ("GET /**/z", "GET /a/z/b/z", "ok"),
        ("GET /**/z", "GET /a/z/b", "allow"),
        ("* /é", "PATCH /%C3%a9", "ok"),
        ("GET /", "GET /", "ok"),
    ] {
        assert_eq!(decide(&[rule], &[], request), expected, "{rule}: {request}");
    }
}

#[test]
fn what_servers_read_in_different_ways_is_refused_under_any_rule() {
    let ambiguous =
        ["/a/../b", "/./b", "/%2e%2E/b", "/%252e%252e/b", "/..;x/b", "/a%2fb", "/a%252Fb", "/a\\b", "/a//b"];
    for target in ambiguous.into_iter().chain(["/a%00", "/a%zz", "/%c0%ae", "/a#b", "a", "*"]) {
        assert_eq!(decide(&["* /**"], &[], &format!("GET {target}")), "ambiguous_path", "{target}");
    }
    let longest = format!("GET /{}", "a".repeat(MAX_TARGET_BYTES - 1));
    for (request, expected) in [
        ("GET /a.b/..c/%20", "ok"),
        ("POST /a?x=1&%5fMethod=DELETE", "override"),
        ("CONNECT /", "tunnel"),
        ("TRACE /", "trace"),
        (&longest, "ok"),
        (&format!("{longest}a"), "path_length"),
    ] {
        assert_eq!(decide(&["* /**"], &[], request), expected, "{request:.40}");
    }
}

#[test]
fn no_spelling_of_an_asked_request_slips_through_a_wide_allow() {
    for request in
        ["POST /pay", "POST /pay/", "POST /PAY", "post /pay", "POST /pay;v=1", "POST /p%61y", "POST /p%2561y"]
    {
        assert_eq!(decide(&["* /**"], &["POST /pay"], request), "ask", "{request}");
    }
    assert_eq!(decide(&["* /**"], &["POST /pay"], "POST /payments"), "ok");
}

#[test]
fn a_rule_that_would_not_mean_what_it_says_is_an_error() {
    for (rule, expected) in [
        ("/a", RuleError::Shape),
        ("GET a", RuleError::Shape),
        ("get /a", RuleError::Method("get".into())),
        ("CONNECT /a", RuleError::Method("CONNECT".into())),
        ("GET /a*", RuleError::PartialWildcard("a*".into())),
        ("GET /a?b=1", RuleError::Query),
        ("GET /a/../b", RuleError::Unmatchable("a dot segment")),
    ] {
        assert_eq!(rule.parse::<Rule>(), Err(expected));
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_granted_path_has_one_reading([rule, target] in [pieces(), pieces()]) {
        exercise::http_rules(format!("GET /{rule}\n/public/{target}").as_bytes());
    }
}

fn pieces() -> impl Strategy<Value = String> {
    let pieces = ["/", "/", ".", "..", "%2e", "%2f", "%25", "2e", "%", "\\", ";", "?", "*", "**", "a", "é", " ", "\t"];
    vec(select(pieces.to_vec()), 0..7).prop_map(|pieces| pieces.concat())
}
