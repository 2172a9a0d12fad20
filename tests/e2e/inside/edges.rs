//! Upstreams and tools at the edges of HTTP. What curl manages directly, it manages through the gateway.

use serde_json::Value;
use strongroom_test_support::raw_api::Reply;
use strongroom_test_support::wait_until;

use super::{LAB, denials, run, sh};

fn response(status: &str, headers: &str, body: &str) -> Vec<u8> {
    format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len()).into()
}

pub(super) fn reply(target: &str, earlier: usize) -> Reply {
    let headers = |count| String::from_iter((0..count).map(|number| format!("X-{number}: v\r\n")));
    match target.split('/').nth(1).unwrap_or_default() {
        "idle" if earlier > 0 => Reply::Close(Vec::new()),
        "order" => Reply::Close(Vec::new()),
        "early" => Reply::Close(response("413 Too Large", "Connection: close\r\n", "too large")),
        "headers" => Reply::KeepOpen(response("200 OK", &headers(4000), "hello")),
        "too-many-headers" => Reply::Close(response("200 OK", &headers(6000), "hello")),
        "sloppy" => Reply::KeepOpen(response("200 OK", "Spaced : a\r\nFolded: b\r\n c\r\nno colon\r\n", "hello")),
        "twice" => Reply::KeepOpen(b"HTTP/1.1 200 OK\r\nContent-Length: 5, 5\r\n\r\nhello".into()),
        "closing" => Reply::Close(b"HTTP/1.0 200 OK\r\n\r\nall of it".into()),
        "short" => Reply::Close(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nsome of it".into()),
        "brotli" => Reply::Close(response("201 Created", "Content-Encoding: br\r\n", "unreadable")),
        _ => Reply::KeepOpen(response("200 OK", "", "hello")),
    }
}

/// The script's output, which is the same whether curl speaks HTTP/2 or HTTP/1.1.
#[track_caller]
fn on_both(script: &str) -> String {
    let [new, old] = ["--http2", "--http1.1"].map(|option| sh(&script.replace("curl ", &format!("curl {option} "))));
    assert_eq!(new, old);
    new
}

#[test]
fn a_read_is_sent_again_when_a_kept_alive_connection_closes() {
    assert_eq!(sh("curl -sS 'https://raw.test/idle/[1-6]'"), "hello".repeat(6));
    assert!((1..=6).any(|number| LAB.raw.count(&format!("/idle/{number}")) == 2));
}

#[test]
fn a_write_that_may_have_arrived_is_neither_repeated_nor_called_refused() {
    for (path, check) in [("/order", "upstream_failed"), ("/brotli", "response_encoding")] {
        let ran = run("sh", &format!("curl -s -o /dev/null https://raw.test/; curl -s -X POST https://raw.test{path}"));
        assert_eq!((denials(&ran).len(), LAB.raw.count(path)), (0, 1));
        let told: Value = serde_json::from_str(&ran.output()).unwrap();
        assert_eq!([&told["check"], &told["sent"]], [&Value::from(check), &true.into()]);
        assert!(told["message"].as_str().unwrap().starts_with("Strongroom sent this request"), "{told}");
    }
}

#[test]
fn an_answer_that_comes_before_the_body_has_gone_reaches_the_tool() {
    let upload = "curl -s -w ' %{http_code}\n' -H Expect: -T big https://raw.test/early";
    let answers = on_both(&format!("head -c 8000000 /dev/zero >big; for _ in 1 2 3; do {upload}; done; true"));
    assert_eq!(answers, "too large 413\n".repeat(3));
}

#[test]
fn many_headers_sloppy_headers_and_a_body_ended_by_closing_pass() {
    assert_eq!(on_both("curl -sSi https://raw.test/headers | grep -ic '^x-'"), "4000\n");
    assert_eq!(on_both("curl -sS -w ' %header{spaced} %header{folded}' https://raw.test/sloppy"), "hello a b c");
    assert_eq!(on_both("curl -sS https://raw.test/closing"), "all of it");
    assert_eq!(on_both("curl -sS https://raw.test/twice; curl -sS --http1.0 https://raw.test/"), "hellohello");
    assert_eq!(on_both("seq -f 'X-%g: v' 300 >many; curl -sS -H @many https://raw.test/"), "hello");
}

#[test]
fn a_body_that_is_cut_short_is_an_error_for_the_tool() {
    assert_eq!(on_both("curl -s -o /dev/null https://raw.test/short || echo failed"), "failed\n");
}

#[test]
fn heads_past_the_limit_are_refused_by_name() {
    assert_eq!(denials(&run("sh", "curl -s https://raw.test/too-many-headers")), ["response_head"]);
    // The answer leaves just before the denial is recorded, so now and then the call is over first.
    wait_until("the denial", || {
        let ran = run(
            "sh",
            "seq -f 'X-%g: v' 5001 >many; curl -s --http1.1 -w '%{http_code}' -H @many https://raw.test/unsent",
        );
        assert_eq!(ran.json()["output"], "431");
        denials(&ran) == ["request_head"]
    });
}

#[test]
fn characters_that_curl_leaves_bare_in_a_url_are_encoded_and_in_a_body_are_not() {
    assert_eq!(on_both(r#"curl -sS 'https://api.test/bare/[1-3]?q=stars:>100+"a"'"#), "okokok");
    assert_eq!(LAB.api.seen("/bare/3")[0].target, "/bare/3?q=stars:%3E100+%22a%22");
    let upload = "curl -sS -H 'Expect: 100-continue' -T transcript https://api.test/body";
    let echoed = on_both(&format!("printf 'GET /<a> HTTP/1.1\\r\\n' >transcript; {upload}"));
    assert_eq!(echoed, "GET /<a> HTTP/1.1\r\n");
}

#[test]
fn a_request_that_is_not_http_is_refused_by_name() {
    for option in ["--http2", "--http1.1"] {
        let script = format!("curl -s {option} -H 'bad name: x' https://raw.test/");
        wait_until("the denial", || {
            denials(&run("sh", &script)).first().is_some_and(|check| check == "request_syntax")
        });
    }
}

#[test]
fn a_connection_past_the_limit_is_closed_at_once_and_named() {
    let hold = |count| {
        let script = format!(
            "import socket\nheld = [socket.create_connection(('api.test', 443)) for _ in range({count})]\n\
             import os\nprint(os.system('curl -s https://api.test/') == 0)"
        );
        run("roomy", &format!("python3 -Sc \"{script}\""))
    };
    assert_eq!(hold(255).output(), "okTrue\n");
    let ran = hold(256);
    assert_eq!((denials(&ran), ran.output()), (vec!["connections".into()], "False\n".into()));
}
