//! Rules that look at a request's fields, and grants for wildcards.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use strongroom_protocol::deployment::{Http, Origin, Service, Upstream};
use strongroom_protocol::rules::{self, Request, is_public};

use crate::exercise;

const JSON: &str = "content-type: application/json";
const FORM: &str = "content-type: application/x-www-form-urlencoded";

fn rule(request: &str, conditions: Value) -> Value {
    json!({ "request": request, "conditions": conditions })
}

fn http(allow: Value, ask: Value) -> Http {
    serde_json::from_value(json!({ "auth": null, "allow": allow, "ask": ask })).unwrap()
}

/// `request` is a method and a target, then header lines, an empty line and a body.
fn decide(http: &Http, request: &str) -> &'static str {
    let (head, body) = request.split_once("\n\n").unwrap_or((request, ""));
    let mut lines = head.lines();
    let (method, target) = lines.next().unwrap().split_once(' ').unwrap();
    let headers =
        Vec::from_iter(lines.map(|line| line.split_once(": ").map(|(name, value)| (name, value.as_bytes())).unwrap()));
    let host = "codeartifact.eu-west-1.amazonaws.com";
    let unread = Request { host, aws_service: None, method, target, headers: &headers, body: None };
    // As the gateway does, which streams a body that no rule looks at.
    let body = (body.is_empty() || rules::reads_body(http, unread)).then_some(body.as_bytes());
    let granted = rules::decide("api", http, Request { body, ..unread });
    granted.map_or_else(|denied| denied.check().name(), |granted| if granted.needs_approval { "ask" } else { "ok" })
}

#[track_caller]
fn holds(http: &Http, cases: &[(&str, &str)]) {
    for (request, expected) in cases {
        let request = request.replace("JSON", JSON).replace("FORM", FORM);
        assert_eq!(decide(http, &request), *expected, "{request}");
    }
}

#[test]
fn a_query_value_counts_only_where_it_has_one_reading() {
    let http = http(json!([rule("* /search", json!({ "query": { "team_id": ["a b", "c"] } }))]), json!([]));
    holds(
        &http,
        &[
            ("GET /search?q=1&team_id=c", "ok"),
            ("GET /search?team%5fid=a+b", "ok"),
            ("GET /search?team_id=d", "allow"),
            ("GET /search?team_id=C", "allow"),
            ("GET /search", "allow"),
            ("GET /search?team_id=c&team_id=d", "ambiguous_fields"),
            ("GET /search?team_id=c&team_id[]=d", "ambiguous_fields"),
            ("GET /search?team_id=c&teamId=d", "ambiguous_fields"),
            ("GET /search?team_id=c&q=1;team.id=d", "ambiguous_fields"),
            ("POST /search?team_id=c\nFORM\n\nq=1", "ok"),
            ("POST /search?team_id=c\nFORM\n\nteam_id=d", "ambiguous_fields"),
            ("POST /search?team_id=c\nJSON\n\n{\"q\":1}", "ok"),
            ("POST /search?team_id=c\nJSON\n\n{\"team_id\":1}", "ambiguous_fields"),
            ("POST /search?team_id=c\n\n{\"team_id\":1}", "ambiguous_fields"),
            ("POST /search?team_id=c\ncontent-type: image/png\n\nteam_id=d", "ok"),
            ("POST /search?team_id=c\ncontent-type: multipart/form-data; boundary=b\n\n--b", "ambiguous_fields"),
        ],
    );
}

#[test]
fn a_field_cannot_hide_behind_more_than_servers_read() {
    let http = http(json!([rule("DELETE /", json!({ "query": { "list": ["drafts"] } }))]), json!([]));
    let padded = |count| decide(&http, &format!("DELETE /?{}list=drafts", "a=1&".repeat(count)));
    assert_eq!([padded(998), padded(999)], ["ok", "ambiguous_fields"]);
}

#[test]
fn asking_covers_a_head_and_every_spelling_of_true() {
    let asked = json!(["GET /reset", rule("DELETE /", json!({ "query": { "force": ["true"] } }))]);
    holds(
        &http(json!(["* /**"]), asked),
        &[
            ("HEAD /reset", "ask"),
            ("HEAD /other", "ok"),
            ("DELETE /?force=1", "ask"),
            ("DELETE /?force=Yes", "ask"),
            ("DELETE /?force=0", "ok"),
            ("DELETE /", "ok"),
        ],
    );
}

#[test]
fn clearing_a_field_keeps_the_others() {
    assert_eq!(rules::without_field(b"a=1;b&key=own&filter=a;key=b&KEY", "key"), b"a=1;b&filter=a%3Bkey=b");
}

#[test]
fn names_in_brackets_are_told_apart() {
    let http = http(json!([rule("GET /", json!({ "query": { "filter[team]": ["a"] } }))]), json!([]));
    holds(
        &http,
        &[
            ("GET /?filter%5Bteam%5D=a&filter[state]=open", "ok"),
            ("GET /?filter[team]=a&filter[team][]=b", "ambiguous_fields"),
            ("GET /?filter[team]=a&filter=b", "ambiguous_fields"),
            ("GET /?filter[team]=a&filter.team=b", "ambiguous_fields"),
        ],
    );
}

#[test]
fn a_json_field_counts_only_where_it_has_one_reading() {
    let conditions = json!({ "json": { "/channel": ["C1", 7], "/to/0/a~1b": [true] } });
    let http = http(json!([rule("POST /post", conditions)]), json!([]));
    let post =
        |head: &str, members: &str| decide(&http, &format!("POST {head}\n\n{{\"to\":[{{\"a/b\":true}}],{members}}}"));
    let head = format!("/post\n{JSON}");
    for (members, expected) in [
        (r#""channel":"C1""#, "ok"),
        (r#""ch\u0061nnel":"\u00431""#, "ok"),
        (r#""channel":7"#, "ok"),
        (r#""channel":"7""#, "allow"),
        (r#""channel":["C1"]"#, "allow"),
        (r#""text":"C1""#, "allow"),
        (r#""channel":"C1","channel":"C2""#, "ambiguous_fields"),
        (r#""channel":"C1","Channel":"C2""#, "ambiguous_fields"),
        (r#""channel":"C1","x":{"a":1,"\u0061":2}"#, "ambiguous_fields"),
        (r#""channel":"C1"}{"channel":"C2""#, "ambiguous_fields"),
        (r#""channel":"C1","channel\ud800":"C2""#, "ambiguous_fields"),
        (&format!(r#""channel":"C1","x":{}{}"#, "[".repeat(200), "]".repeat(200)), "ambiguous_fields"),
    ] {
        assert_eq!(post(&head, members), expected, "{members}");
    }
    for (head, expected) in [
        (format!("{head}; charset=UTF-8"), "ok"),
        (format!("{head}; charset=utf-16"), "ambiguous_fields"),
        (format!("{head}\n{FORM}"), "ambiguous_fields"),
        (format!("{head}\ncontent-encoding: gzip"), "ambiguous_fields"),
        (format!("/post\n{FORM}"), "ambiguous_fields"),
        (format!("/post?channel=C2\n{JSON}"), "ambiguous_fields"),
    ] {
        assert_eq!(post(&head, r#""channel":"C1""#), expected, "{head}");
    }
}

#[test]
fn no_spelling_of_an_asked_field_slips_through_a_wide_allow() {
    let http = http(json!(["* /**"]), json!([rule("POST /post", json!({ "json": { "/channel": ["all", 7] } }))]));
    holds(
        &http,
        &[
            ("POST /post\nJSON\n\n{\"channel\":\"team\"}", "ok"),
            ("POST /other\nFORM\n\nchannel=all", "ok"),
            ("POST /post\nJSON\n\n{\"channel\":\"all\"}", "ask"),
            ("POST /POST/\nJSON\n\n{\"channel\":\" All\"}", "ask"),
            ("POST /post\nJSON\n\n{\"channel\":\"7.0\"}", "ask"),
            ("POST /post\nJSON\n\n{\"channel\":[\"all\"]}", "ask"),
            ("POST /post\nJSON\n\n[{\"channel\":\"all\"}]", "ambiguous_fields"),
            ("POST /post\nJSON\n\n{\"CHANNEL\":\"all\"}", "ambiguous_fields"),
            ("POST /post\nFORM\n\nchannel=all", "ambiguous_fields"),
            ("POST /post\ncontent-type: text/plain\n\n{\"channel\":\"all\"}", "ambiguous_fields"),
            ("POST /post?channel=all", "ambiguous_fields"),
        ],
    );
}

#[test]
fn a_graphql_request_has_the_types_of_all_its_operations() {
    let typed = |operation| json!([rule("* /graphql", json!({ "graphql": operation }))]);
    let http = http(typed("query"), typed("subscription"));
    let post = |body: Value| decide(&http, &format!("POST /graphql\n{JSON}\n\n{body}"));
    for (document, expected) in [
        ("{ viewer { mutation } }", "ok"),
        ("# mutation {\r\nquery Q($a: In = { b: [\"} mutation {\\\"\"] }) @live { ...F } fragment F on T { a }", "ok"),
        ("{ a(text: \"\"\"} mutation {\n\"\"\") }", "ok"),
        ("mutation { drop }", "allow"),
        ("query A { a } mutation B { drop }", "allow"),
        ("\u{feff},mutation{drop}", "allow"),
        ("subscription { a }", "ask"),
        ("query A { a } subscription B { b }", "allow"),
        ("{ a } # \rmutation { drop }", "ambiguous_fields"),
        ("{ a } # \u{2028}mutation { drop }", "ambiguous_fields"),
        ("{ a(b: \"\"\"\\\"\"\") } mutation { drop(c: \"\"\") }", "ambiguous_fields"),
        ("{ a ) mutation { drop }", "ambiguous_fields"),
        ("MUTATION { drop }", "ambiguous_fields"),
        ("fragment F on T { a }", "ambiguous_fields"),
        ("{ a", "ambiguous_fields"),
    ] {
        assert_eq!(post(json!({ "query": document, "operationName": "A" })), expected, "{document}");
    }
    assert_eq!(post(json!([{ "query": "{ a }" }, { "query": "{ b }" }])), "ok");
    assert_eq!(post(json!([{ "query": "{ a }" }, { "query": "mutation { b }" }])), "allow");
    assert_eq!(post(json!({ "query": "{ a }", "documentId": "1" })), "ambiguous_fields");
    assert_eq!(post(json!({ "query": "{ a }", "extensions": { "persistedQuery": {} } })), "ambiguous_fields");
    holds(
        &http,
        &[
            ("GET /graphql?query=%7Ba%7D", "ok"),
            ("GET /graphql?query=mutation%7Ba%7D", "allow"),
            ("POST /graphql\ncontent-type: application/graphql\n\n{ a }", "ok"),
            ("POST /graphql\ncontent-type: application/graphql\n\n{ \"query\":\"mutation{a}\"}", "ambiguous_fields"),
            ("POST /graphql\ncontent-type: application/graphql\n\n{a}#&query=mutation{a}", "ambiguous_fields"),
            ("POST /graphql?query=mutation%7Ba%7D\nJSON\n\n{\"query\":\"{a}\"}", "ambiguous_fields"),
            ("POST /graphql\nJSON\n\n{\"query\":\"{a}\",\"query\":\"mutation{a}\"}", "ambiguous_fields"),
        ],
    );
}

fn aws(allow: Value) -> Http {
    let auth = json!({ "secret": "aws", "scheme": { "sigv4": { "key_id": null } } });
    Http { auth: vec![serde_json::from_value(auth).unwrap()], ..http(allow, json!([])) }
}

#[test]
fn an_action_is_read_from_the_one_place_that_names_it() {
    let http = aws(json!([rule("* /**", json!({ "action": ["Dynamo_1.GetItem", "Describe*"] }))]));
    holds(
        &http,
        &[
            ("POST /\nx-amz-target: Dynamo_1.GetItem\nJSON\n\n{}", "ok"),
            ("POST /\nx-amz-target: Dynamo_1.DescribeTable\nJSON\n\n{}", "ok"),
            ("POST /\nx-amz-target: Other.GetItem\nJSON\n\n{}", "allow"),
            ("POST /\nx-amz-target: Describe.DeleteItem\nJSON\n\n{}", "allow"),
            ("POST /\nFORM\n\nAction=DescribeInstances&Version=1", "ok"),
            ("POST /\nFORM\n\nAction=TerminateInstances", "allow"),
            ("GET /?Action=DescribeInstances", "ok"),
            ("POST /service/S/operation/DescribeAlarms\nsmithy-protocol: rpc-v2-cbor", "ok"),
            ("GET /", "allow"),
            ("POST /service/S/%6Fperation/DeleteAlarms?Action=DescribeAlarms", "ambiguous_fields"),
            ("POST /service/S/operation/DeleteAlarms\nx-amz-target: DescribeAlarms", "ambiguous_fields"),
            ("GET /?Action=DescribeAlarms&Operation=A&Operation=B", "ambiguous_fields"),
            ("POST /?Action=DescribeInstances\nFORM\n\nAction=TerminateInstances", "ambiguous_fields"),
            ("POST /\nx-amz-target: Dynamo_1.GetItem\nFORM\n\nAction=TerminateInstances", "ambiguous_fields"),
            ("POST /\nFORM\n\nAction=DescribeInstances&Operation=TerminateInstances", "ambiguous_fields"),
            ("POST /?Action=DescribeInstances\nFORM\ncontent-encoding: gzip\n\nzzz", "ambiguous_fields"),
            ("POST /\nx-amz-target: Dynamo_1.GetItem\nx-amz-target: Dynamo_1.PutItem", "ambiguous_fields"),
        ],
    );
}

#[test]
fn a_call_that_hands_out_credentials_needs_a_rule_that_names_it() {
    let calls = [
        "POST /\nFORM\n\nAction=AssumeRole",
        "GET /?Action=GetSessionToken",
        "POST /\nx-amz-target: secretsmanager.GetSecretValue\nJSON\n\n{}",
        "POST /v1/authorization-token?domain=a",
    ];
    let with_actions = |actions: Value| aws(json!(["* /**", rule("* /**", json!({ "action": actions }))]));
    let named = with_actions(json!([
        "AssumeRole",
        "GetSessionToken",
        "secretsmanager.GetSecretValue",
        "GetAuthorizationToken"
    ]));
    holds(&named, &calls.map(|call| (call, "ok")));
    holds(&with_actions(json!(["*", "Assume*"])), &calls.map(|call| (call, "credential_action")));
    holds(&aws(json!(["* /**"])), &[("POST /?Action=GetCallerIdentity\n\nx=1;action=assumerole", "credential_action")]);
    holds(
        &aws(json!(["* /**"])),
        &[
            ("POST /invoke\n\n{\"url\":\"/w?title=X&action=raw\"}", "ok"),
            ("POST /\nFORM\n\nAction=GetCallerIdentity", "ok"),
            ("GET /v1/packages", "ok"),
        ],
    );
}

#[test]
fn an_encoded_slash_passes_only_where_the_upstream_opts_in() {
    let strict = http(json!(["GET /projects/*/issues", "* /open/**"]), json!(["POST /open/admin/**"]));
    holds(&strict, &[("GET /projects/a%2Fb/issues", "ambiguous_path")]);
    holds(
        &Http { encoded_slashes: true, ..strict },
        &[
            ("GET /projects/a%2Fb/issues", "ok"),
            ("GET /projects%2Fa/issues", "allow"),
            ("GET /projects/a%2F..%2F..%2Fadmin/issues", "ambiguous_path"),
            ("GET /projects/a%5Cb/issues", "ambiguous_path"),
            ("POST /open/admin%2Fusers", "ask"),
        ],
    );
}

#[test]
fn a_host_gets_its_own_upstream_before_any_wildcard() {
    let upstream = |host: &str| Upstream {
        labels: Default::default(),
        origin: Origin { host: host.into(), port: 443 },
        dial: None,
        roots: None,
        service: Service::Https(Http::default()),
        record: Default::default(),
    };
    let all = ["*", "*.s3.test", "a.s3.test", "db.*.cloud.test"].map(|host| (host, upstream(host)));
    let found = |among: &[(&'static str, Upstream)], host: &str| {
        let origin = Origin { host: host.into(), port: 443 };
        rules::upstream_for(among.iter().map(|(name, upstream)| (*name, upstream)), &origin)
            .ok()
            .map(|(name, _)| name.to_owned())
    };
    for (host, expected) in [
        ("a.s3.test", "a.s3.test"),
        ("b.s3.test", "*.s3.test"),
        ("a.b.s3.test", "*.s3.test"),
        ("s3.test", "*"),
        ("as3.test", "*"),
        ("db.eu.cloud.test", "db.*.cloud.test"),
        ("db.a.eu.cloud.test", "*"),
        ("a.db.eu.cloud.test", "*"),
    ] {
        assert_eq!(found(&all, host).unwrap(), expected, "{host}");
        assert_eq!(found(&all[1..], host).is_some(), expected != "*", "{host}");
    }
    for host in ["localhost", "127.0.0.1", "127.1", "a.0x7f", "*.s3.test", "a/b.s3.test", "a:1.s3.test", ".s3.test", ""]
    {
        assert_eq!(found(&all, host), None, "{host}");
    }
}

#[test]
fn only_the_internets_own_addresses_are_public() {
    for address in ["1.1.1.1", "172.32.0.1", "100.128.0.1", "223.255.255.1", "2606:4700::1", "64:ff9b::101:101"] {
        assert!(is_public(address.parse().unwrap()), "{address}");
    }
    let private = "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.1 168.63.129.16 169.254.169.254 172.31.0.1 192.168.1.1 224.0.0.1 \
                   255.255.255.255 :: ::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1 fd00:ec2::254 fe80::1 ff02::1";
    for address in private.split(' ') {
        assert!(!is_public(address.parse().unwrap()), "{address}");
    }
}

#[test]
fn a_stored_upstream_keeps_its_bytes() {
    for auth in ["null", r#"{"secret":"a","scheme":"bearer"}"#, r#"{"secret":"a","scheme":{"header":{"name":"x"}}}"#] {
        let stored = format!(r#"{{"https":{{"auth":{auth},"allow":["GET /"],"ask":[]}}}}"#);
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Service>(&stored).unwrap()).unwrap(), stored);
    }
}

fn text_of(pieces: &[&'static str]) -> impl Strategy<Value = String> + use<> {
    vec(select(pieces.to_vec()), 0..12).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_granted_field_is_the_one_that_other_parsers_see(
        query in text_of(&["k=a", "k=a", "k=b", "&", "&", ";", "K", "%6b", "=", "x", "Action=GetA", "["]),
        members in vec(select(vec![r#""k":"a""#, r#""k":"b""#, r#""K":1"#, r#""x":{"k":"b"}"#, r#""\u006b":"b""#, "1"]), 0..3),
    ) {
        exercise::fields(format!("{query}\n{{{}}}", members.join(",")).as_bytes());
        exercise::fields(format!("\n{{{}}}", members.join(",")).as_bytes());
    }

    #[test]
    fn a_mutation_after_any_text_is_never_a_query(
        before in text_of(&["{a}", "{a}", "query", " ", "{", "}", "(", ")", "\"", "\"\"\"", "\\", "#", "\n", "\r", "é"]),
    ) {
        exercise::fields(format!("\n{before}").as_bytes());
    }
}
