//! `strongroom proxy`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::wait_until;

use crate::lab::{self, Served, header, outcome, receipt_in};
use crate::relay::{Ends, Relay};
use crate::rig::{LAUNCHER, Site};

const REMOTE: &str = "--connect acme.connection.json --key agent.key";

fn site() -> Site {
    let site = Site::new();
    site.extend("agents = ['outer']");
    lab::add_agents(&site);
    site.replace("strongroom.toml", "\"hello\", \"diary\"", "\"hello\", \"fetch\"");
    site
}

#[test]
fn only_a_local_request_with_the_token_reaches_the_agent_and_without_that_token() {
    let project = lab::project();
    let proxy = Served::proxy(&project, "");
    let with = |name, value| outcome(&proxy.request(Method::GET, "/echo").header(name, value).send().unwrap());
    assert_eq!(with("origin", "http://localhost:3000"), "200");
    assert_eq!(with("origin", "https://site.test"), "403 request");
    assert_eq!(with("host", "site.test"), "403 request");
    assert_eq!(with("strongroom-labels", "none"), "400 request");
    assert_eq!(outcome(&proxy.without_token(Method::GET, "/echo").send().unwrap()), "401 bearer");
    assert_eq!(
        outcome(&proxy.without_token(Method::GET, "/echo").bearer_auth(&proxy.token[1..]).send().unwrap()),
        "401 bearer"
    );
    assert_eq!(outcome(&proxy.get("/.strongroom/caller")), "400 request");

    let seen: Value = proxy.request(Method::POST, "/echo?a=%2F").body("prompt").send().unwrap().json().unwrap();
    assert_eq!((&seen["target"], &seen["body"]), (&json!("/echo?a=%2F"), &json!("prompt")));
    assert!(seen["headers"]["authorization"].is_null() && !seen.to_string().contains(&proxy.token), "{seen}");
    assert_eq!(header(&proxy.get("/moved"), "location"), "/echo?from=moved");
    let list = proxy.request(Method::POST, "/.strongroom/mcp").header("accept", "application/json, text/event-stream");
    let tools =
        list.json(&json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" })).send().unwrap().text().unwrap();
    assert!(tools.contains("\"diary\""), "{tools}");
    assert_eq!(outcome(&proxy.request(Method::DELETE, "/.strongroom/sandbox").send().unwrap()), "204");
}

#[test]
fn a_stream_and_a_websocket_pass_as_they_come() {
    let project = lab::project();
    let proxy = Served::proxy(&project, "");
    let mut lines = BufReader::new(proxy.get("/held")).lines().map(Result::unwrap);
    // The agent writes no more until it is released.
    assert_eq!(lines.next().unwrap(), "first");
    proxy.get("/release");
    assert_eq!(Vec::from_iter(lines), ["last"]);

    let mut socket = BufReader::new(TcpStream::connect(proxy.url.trim_start_matches("http://")).unwrap());
    let head = format!(
        "GET /socket HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\nConnection: keep-alive, Upgrade\r\n\
         Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n",
        proxy.token
    );
    socket.get_mut().write_all(head.as_bytes()).unwrap();
    let head =
        Vec::from_iter(socket.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty())).join("\n");
    assert!(head.starts_with("HTTP/1.1 101") && head.contains("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="), "{head}");
    for _ in 0..2 {
        socket.get_mut().write_all(b"\x81\x82\0\0\0\0hi").unwrap();
        let mut frame = [0; 4];
        socket.read_exact(&mut frame).unwrap();
        assert_eq!(&frame, b"\x81\x02HI");
    }
}

#[test]
fn an_edit_brings_a_new_enclave_and_clears_no_label() {
    let project = lab::project();
    let _stack = project.up("process");
    let proxy = Served::proxy(&project, "");
    // The agent reads the diary after its response's head has left.
    let response = proxy.get("/steps/diary");
    let old_receipt = header(&response, "strongroom-receipt");
    assert_eq!(response.text().unwrap(), "steps\ndear diary\n");

    project.replace("strongroom.toml", "VERSION = \"1\"", "VERSION = \"2\"");
    let (seen, receipt) = proxy.finish(proxy.get("/echo"));
    assert!(seen.contains(r#""version": "2""#), "{seen}");
    assert_eq!(receipt_in(&receipt).activity.labels.to_string(), "private");
    assert_eq!(outcome(&proxy.get(&old_receipt)), "404 no_receipt");
}

#[test]
fn a_request_that_a_restart_cuts_is_not_repeated_and_the_next_finds_the_new_enclave() {
    let site = site();
    let (_broker, launcher) = site.deploy();
    let proxies = [REMOTE.into(), format!("{REMOTE} --reference dist")].map(|flags| Served::proxy(&site, &flags));
    assert_eq!(outcome(&proxies[1].get("/echo")), "200");
    let cut = std::thread::scope(|scope| {
        let request = scope.spawn(|| proxies[0].get("/silent/fetch"));
        site.api_has_seen("/items", 1);
        launcher.end(Signal::KILL);
        request.join().unwrap()
    });
    assert_eq!((outcome(&cut), header(&cut, "x-should-retry")), ("503 connection".into(), "false".into()));
    assert!(cut.text().unwrap().contains("may have run"));

    let _launcher = site.launch();
    for proxy in &proxies {
        wait_until("an answer", || outcome(&proxy.get("/echo")) == "200");
    }
    assert_eq!(site.api.seen("/items").len(), 1);
}

#[test]
fn nothing_is_served_or_sent_unless_the_enclave_verifies() {
    let site = site();
    let _running = site.deploy();
    let start =
        |agent: &str, flags: &str| site.run_json(&format!("proxy {agent} --listen 127.0.0.1:0 --token-file t {flags}"));
    assert!(start("inner", REMOTE).failed(3, "tool").contains("[callers]"));
    assert!(site.call("outer --json").failed(2, "tool").contains("proxy"));
    assert!(!Agent::start(site.line(&format!("mcp {REMOTE}"))).tools().contains(&"outer".into()));
    let relay = Relay::before(&site, site.at(LAUNCHER), Ends::Https);
    for pin in ["", "--reference dist"] {
        start("outer", &format!("--connect relayed.json --key agent.key {pin}")).failed(3, "token_key");
    }
    assert_eq!(
        *relay.heard.lock().unwrap(),
        "GET /.well-known/strongroom HTTP/1.1\r\nhost: strongroom.invalid\r\n\r\n".repeat(2)
    );

    let proxy = Served::proxy(&site, REMOTE);
    site.replace("acme.connection.json", "\"acme\"", "\"other\"");
    assert_eq!(outcome(&proxy.get("/echo")), "200", "a file for another deployment is not followed");
    start("outer", REMOTE).failed(3, "token_deployment");
}

#[test]
fn a_slip_about_an_agent_is_named_before_anything_starts() {
    let project = lab::project();
    assert!(project.run_json("proxy outer --listen 0.0.0.0:0").failed(2, "usage").contains("in clear"));
    assert!(project.run_json("proxy outre").failed(2, "tool").contains("`outer`"));
    assert!(project.run_json("proxy hello").failed(2, "tool").contains("strongroom call"));
    assert!(project.run_json("call outer").failed(2, "tool").contains("strongroom proxy outer"));
    let explained = project.run_json("explain outer GET https://api.test/");
    explained.failed(3, "host");
    assert!(explained.stderr.contains("is an agent"), "{explained:?}");
}
