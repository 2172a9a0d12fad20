//! Wildcards, the open web and plain HTTP.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};

use strongroom_protocol::receipt::MAX_LISTED;
use strongroom_test_support::Project;
use strongroom_test_support::api::Api;

use crate::lab::{Lab, activity, shell};

const KEY: &str = "key-b3e81d5a90c7f264";
const MANIFEST: &str = r#"
secrets.key.from = "env:KEY"

[upstreams]
buckets = { url = "https://*.store.test", @, auth = { type = "bearer", secret = "key" }, allow = ["* /**"] }
private = { url = "https://private.store.test", @, allow = ["GET /open"] }
literal = { url = "https://192.0.2.7", @, allow = ["GET /**"] }
web = { url = "https://*", @, allow = ["GET /**"] }
plain_web = { url = "http://*", dial = "PLAIN", allow = ["GET /**"] }
plain = { url = "http://status.test:8080", dial = "PLAIN", allow = ["GET /health"] }
"#;

/// Answers each request with its head.
fn plain_server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = Vec::from_iter(
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
            );
            let _ = write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{}", head.join("\n").to_lowercase());
        }
    });
    address
}

fn start() -> (Api, Lab) {
    let api = Api::start(&["*.store.test", "a.b.store.test", "news.test", "late.test", "192.0.2.7"]);
    let manifest = MANIFEST.replace('@', &format!("dial = '{}', ca = 'ca.pem'", api.address));
    let tools = shell("sh", "uses = ['buckets', 'private', 'literal', 'web', 'plain_web', 'plain']")
        + &shell("narrow", "uses = ['buckets']");
    let project = Project::new(&(manifest.replace("PLAIN", &plain_server().to_string()) + &tools)).env("KEY", KEY);
    project.write("ca.pem", &api.ca);
    (api, Lab::start(project))
}

#[test]
fn each_host_gets_its_own_upstreams_rules_and_credential_and_is_on_the_record() {
    let (api, lab) = start();
    let urls = "https://a.store.test/ https://A.B.store.test./ https://private.store.test/open https://news.test/ https://192.0.2.7/";
    let ran = lab.run("sh", &format!("curl -sSf {urls}; curl -sSf -d a https://b.store.test/")).succeeded();
    let sent = Vec::from_iter(
        api.seen("").iter().map(|seen| (seen.header("host"), seen.header("authorization").contains(KEY))),
    );
    let listed = Vec::from_iter(activity(&ran).requests.into_iter().map(|request| (request.host, request.upstream)));
    let expected = [
        ("a.store.test", "buckets"),
        ("a.b.store.test", "buckets"),
        ("private.store.test", "private"),
        ("news.test", "web"),
        ("192.0.2.7", "literal"),
        ("b.store.test", "buckets"),
    ];
    assert_eq!(listed, expected.map(|(host, upstream)| (host.into(), upstream.into())));
    assert_eq!(sent, expected.map(|(host, upstream)| (host.into(), upstream == "buckets")));
    assert!(lab.project.run(&["audit", "export"]).ok().contains(r#""host":"b.store.test""#));

    for (arguments, check) in [
        ("https://private.store.test/shut", "allow"),
        ("-d a https://news.test/", "allow"),
        ("-H 'Host: a.store.test' https://news.test/", "host_header"),
        ("-H 'Host: private.store.test' https://a.store.test/shut", "host_header"),
        ("https://unknown.test/", "upstream_tls"),
        ("https://intranet/", "host"),
        ("https://127.0.0.9/", "host"),
    ] {
        assert_eq!(lab.denials(&format!("curl -s {arguments}")), [check], "{arguments}");
    }
    assert_eq!(activity(&lab.run("narrow", "curl -s https://store.test/")).denials[0].check, "host");
    assert_eq!(api.seen("").len(), expected.len());
    assert_eq!(lab.project.run_json("explain sh GET https://x.y.store.test/").json()["upstream"], "buckets");
    lab.project.run_json("explain narrow GET https://news.test/").failed(3, "host");
}

#[test]
fn a_host_is_listed_however_many_requests_came_first_and_names_are_bounded() {
    let (_api, lab) = start();
    let ran = lab.run("sh", &format!("curl -sSf 'https://news.test/[0-{MAX_LISTED}]' https://late.test/ >/dev/null"));
    let recorded = activity(&ran);
    assert_eq!((recorded.unlisted_requests, recorded.other_hosts), (2, ["late.test".into()].into()));

    let look_up =
        |count| format!("python3 -c 'import socket; [socket.gethostbyname(f\"h{{n}}.test\") for n in range({count})]'");
    assert!(lab.denials(&look_up(1024)).is_empty());
    assert_eq!(lab.denials(&look_up(1025)), ["host"]);
}

#[test]
fn plain_http_passes_under_the_same_rules() {
    let (_api, lab) = start();
    assert!(lab.sh("curl -sSf http://status.test:8080/health").contains("host: status.test:8080\n"));
    let echoed = lab.sh("curl -sSf http://a.store.test/");
    assert!(echoed.contains("host: a.store.test\n") && !echoed.contains("authorization"), "{echoed}");
    assert_eq!(lab.denials("curl -s http://status.test:8080/other"), ["allow"]);
    assert_eq!(lab.project.run_json("explain sh GET http://status.test:8080/health").json()["upstream"], "plain");
    lab.project.run_json("explain sh GET https://status.test:8080/health").failed(3, "scheme");
    lab.project.run_json("explain narrow GET http://a.store.test/").failed(3, "scheme");
}

#[test]
fn a_tool_that_holds_a_secret_is_not_given_the_open_web() {
    let build = |kind: &str| {
        let tool = format!("tools.t = {{ command = ['true'], uses = ['web'], env.KEY.{kind} = 'key' }}");
        let manifest = format!("secrets.key.from = 'env:KEY'\nupstreams.web.url = 'https://*'\n{tool}");
        Project::new(&manifest).env("KEY", KEY).run_json("call t")
    };
    build("placeholder").succeeded();
    assert!(build("reveal").failed(2, "manifest").contains("open web"));
}
