//! The gateway's promises, with HTTP/2 on either side of it. `only.test` has no HTTP/1.1, and `both.test` has both.

use serde_json::{Value, json};
use strongroom_protocol::Digest;
use strongroom_test_support::program;

use crate::lab::{self, BEARER, Lab, TOKEN, denials, hidden, seen, upstream};

const CLIENT: &str = "/usr/bin/python3 /tool/http2_client.py";

fn lab() -> Option<Lab> {
    let (project, node) = (lab::project(), program("nghttp").and(program("node"))?);
    let (server, ports) = lab::serve(&project, &node, "http2_server.cjs");
    let with = |auth: &str| format!("{auth}, allow = ['* /**']");
    let upstreams = [
        upstream("https://only.test", &ports["only"], &with(BEARER)),
        upstream("https://both.test", &ports["both"], &with(BEARER)),
        upstream(
            "https://query.test",
            &ports["only"],
            &with("auth = { type = 'query', name = 'key', secret = 'token' }"),
        ),
        upstream(
            "https://aws.test",
            &ports["only"],
            &with("auth = { type = 'sigv4', key_id = 'id', secret = 'token' }"),
        ),
        upstream(
            "https://mutual.test",
            &ports["mutual"],
            &with("auth = { type = 'certificate', certificate = 'client.pem', secret = 'key' }"),
        ),
        upstream("http://h2c.test", &ports["h2c"], "allow = ['GET /**']"),
        upstream("http://old.test", &ports["old"], "allow = ['GET /**']"),
    ];
    Some(Lab::start(
        project,
        server,
        &upstreams,
        "[secrets.id]\nfrom = 'env:KEY_ID'\n[secrets.key]\nfrom = 'file:client.key'",
    ))
}

/// The request, as the server saw it.
#[track_caller]
fn arrived(lab: &Lab, script: &str) -> Value {
    serde_json::from_str(&lab.sh(script)).unwrap()
}

#[test]
fn each_side_has_its_own_version() {
    let Some(lab) = lab() else { return };
    for (option, url, tool, upstream) in [
        ("--http2", "https://only.test", "2", "2.0"),
        ("--http1.1", "https://only.test", "1.1", "2.0"),
        ("--http2", "https://both.test", "2", "1.1"),
        ("--http2 -T /dev/stdin", "https://both.test", "2", "2.0"),
        ("--http2-prior-knowledge", "http://h2c.test", "2", "2.0"),
        ("--http2", "http://old.test", "1.1", "1.1"),
    ] {
        let printed = lab.sh(&format!("echo a | curl -sS {option} -w '\n%{{http_version}}' '{url}/a?q=stars:>1'"));
        let (request, version) = printed.split_once('\n').unwrap();
        let request: Value = serde_json::from_str(request).unwrap();
        assert_eq!([version, request["version"].as_str().unwrap()], [tool, upstream], "{option} {url}");
        assert_eq!([&request["url"], &request["headers"]["upgrade"]], [&json!("/a?q=stars:%3E1"), &Value::Null]);
    }
    let request = arrived(&lab, "nghttp -H 'x-name: 1' https://both.test/");
    assert!(request["raw"].as_array().unwrap().contains(&json!("X-Name")), "{request}");
    let connections = [(); 2].map(|()| arrived(&lab, "nghttp https://only.test/")["connection"].take());
    assert_eq!(connections[0], connections[1]);

    let digest = Digest::of(&b"0123456789abcde\n".repeat(1 << 19)).to_string();
    for option in ["--http2", "--http1.1"] {
        let curl = format!("curl -sS {option} https://only.test");
        assert_eq!(arrived(&lab, &format!("{curl}/big | {curl}/ -T -"))["digest"], digest);
    }
}

#[test]
fn each_kind_of_credential_is_sent_and_never_comes_back() {
    let Some(lab) = lab() else { return };
    let ran =
        lab.run("nghttp -v https://only.test/echo; curl -sSi --http1.1 --raw -H 'TE: trailers' https://only.test/echo");
    let printed = seen(&ran);
    assert_eq!(
        (printed.matches(&hidden(&format!("Bearer {TOKEN}"))).count(), &ran.json()["masked"]["token"]),
        (4, &json!(4))
    );
    assert!(!printed.contains(&TOKEN[..8]) && !printed.contains("x-trailer"), "{printed}");

    assert_eq!(arrived(&lab, "curl -sS 'https://query.test/?key=mine'")["url"], format!("/?key={}", "*".repeat(26)));
    lab.server.logged("GET /?key=tok-4f9a%251c7e%2F2b8d6035;");
    assert_eq!(arrived(&lab, "curl -sS https://mutual.test/")["client"], "DNS:client.test");
    let signed = arrived(&lab, "curl -sS --aws-sigv4 aws:amz:eu-west-1:sqs -u a:b -d a=1 https://aws.test/");
    let authorization = signed["headers"]["authorization"].as_str().unwrap();
    assert!(authorization.contains("/eu-west-1/sqs/aws4_request") && !authorization.contains("=a/"), "{signed}");
    assert_eq!([&signed["headers"][":authority"], &signed["length"]], [&json!("aws.test"), &json!(3)]);

    for host in ["only.test", "both.test"] {
        let expected = format!("sid=strongroom-cookie- a=1; sid={}; b=2\n", "*".repeat(21));
        assert_eq!(lab.sh(&format!("{CLIENT} crumbs {host}")), expected);
    }
    lab.revoking_ends("curl -sSN https://only.test/endless");
}

#[test]
fn a_request_has_one_reading() {
    let Some(lab) = lab() else { return };
    let ran = lab.run(&format!("{CLIENT} named"));
    assert_eq!(seen(&ran), "200\n403 host_header\n403 host_header\n");
    let ran = lab.run("curl -sI -w '%{exitcode}' https://only.test/named/..%2f");
    assert_eq!(denials(&ran), ["ambiguous_path"]);
    assert!(seen(&ran).starts_with("HTTP/2 403") && seen(&ran).ends_with('0'));
    assert_eq!(denials(&lab.run("curl -s --http1.1 -H 'Upgrade: h2c' https://only.test/named")), ["tunnel"]);

    let statuses = seen(&lab.run(&format!("{CLIENT} lengths")));
    assert_eq!(statuses, ["200\n", "403 request_body\n", "400 request_syntax\n"].map(|line| line.repeat(2)).concat());

    let form = "(printf a=; seq -s x 99999; printf '&_method=DELETE') >form";
    let told = arrived(&lab, &format!("{form}; curl -s --data-binary @form https://only.test/form"));
    assert_eq!([&told["check"], &told["sent"]], [&json!("override"), &json!(true)]);

    for host in ["only.test", "both.test"] {
        let request = arrived(&lab, &format!("{CLIENT} trailing {host}"));
        assert_eq!([&request["length"], &request["trailers"]], [&json!(5), &json!({})]);
        assert_eq!(lab.sh(&format!("{CLIENT} cut {host}")), "200\n");
    }
    lab.sh("curl -sS https://only.test/last");
    assert_eq!(["/named", "whole /form", "whole /cut", "whole /mis"].map(|mark| lab.count(mark, "/last")), [0; 4]);
}

#[test]
fn a_broken_connection_repeats_only_reads_and_never_passes_for_whole() {
    let Some(lab) = lab() else { return };
    lab.sh("curl -fsS 'https://only.test/idle/[1-3]'");
    assert_eq!(lab.count("GET /idle/2;", "/idle/3"), 2);
    let told = arrived(&lab, "curl -so /dev/null https://only.test/; curl -s -X POST https://only.test/dropped");
    assert_eq!([&told["check"], &told["sent"]], [&json!("upstream_failed"), &json!(true)]);
    for option in ["--http2", "--http1.1"] {
        let curl = format!("curl -s {option} -w ' %{{http_code}}' -H Expect: https://only.test");
        // The gateway answers with 502 if the break overtakes the head.
        assert_ne!(lab.sh(&format!("{curl}/short -fo /dev/null >/dev/null; echo $?")), "0\n");
        assert_eq!(lab.sh(&format!("head -c 8000000 /dev/zero >big; {curl}/early -T big; true")), "too large 413");
    }
    for upload in ["-T big", "-T - <big"] {
        let refused =
            format!("head -c 8000000 /dev/zero >big; curl -s -w '%{{http_code}}' {upload} https://only.test/..%2f/a");
        assert!(seen(&lab.run(&refused)).ends_with("}\n403"));
    }
    assert_eq!(lab.count("/dropped", "/early"), 1);
}

#[test]
fn one_sandbox_has_limits_and_one_stream_stalls_no_other() {
    let Some(lab) = lab() else { return };
    assert_eq!(lab.sh(&format!("{CLIENT} stalled")), "16384\n");
    let run = |script: &str| {
        let ran = lab.run(script);
        (seen(&ran), denials(&ran).join(" "))
    };
    let (printed, denied) = run(&format!("{CLIENT} heads"));
    assert_eq!(printed, "431 request_head\n431 request_head\n200\n");
    assert!(denied.starts_with("request_head") && denied.ends_with("request_syntax"), "{denied}");
    let crowded = |count| run(&format!("curl -so /dev/null -w '%{{http_code}}' https://only.test/crowded/{count}"));
    assert_eq!([crowded(4000), crowded(5001)], [("200".into(), "".into()), ("502".into(), "response_head".into())]);
    assert_eq!(run(&format!("{CLIENT} connections")), ("1.1\nclosed\n".into(), "connections".into()));
    assert_eq!(run(&format!("{CLIENT} crowd")), ("{'200'} 100\n403 connections\n".into(), "connections".into()));
    lab.server.nth_logged(255, "closed");
}
