//! The `websockets` package on both sides of the gateway.

use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::raw_api::{RawApi, Reply};
use strongroom_test_support::{tool, wait_for};

use crate::lab::{self, BEARER, Lab, TOKEN, denials, hidden, seen, upstream};

const CLIENT: &str = "/usr/bin/python3 /tool/websocket_client.py";
const ECHOED: &str = "[] CLOSE 1000 done\n";
/// With the key and the answer of RFC 6455, 1.3.
const HANDSHAKE: &str = "curl -s --http1.1 -H 'Connection: Upgrade' -H 'Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ=='";
const ACCEPT: &str = "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";

fn false_upgrade(target: &str, _: usize) -> Reply {
    let (headers, frames): (_, &[u8]) = match target {
        "/other" => (format!("Upgrade: h2c\r\n{ACCEPT}"), b""),
        "/unproven" => ("Upgrade: websocket\r\nSec-WebSocket-Accept: AAAA".into(), b""),
        "/extended" => (format!("Upgrade: websocket\r\n{ACCEPT}\r\nSec-WebSocket-Extensions: permessage-deflate"), b""),
        "/compressed" => (format!("Upgrade: websocket\r\n{ACCEPT}"), b"\x81\x05hello\xc1\x06packed"),
        _ => (format!("Upgrade: websocket\r\n{ACCEPT}"), b"\x81\x05hello"),
    };
    Reply::Close([format!("HTTP/1.1 101 \r\nConnection: Upgrade\r\n{headers}\r\n\r\n").as_bytes(), frames].concat())
}

fn lab(has_session: bool) -> Option<Lab> {
    let (project, raw) = (lab::project(), RawApi::start("raw.test", false_upgrade));
    project.write("raw.pem", &raw.ca);
    let (server, ports) = lab::serve(&project, &tool("streams/bin/python")?, "websocket_server.py");
    let in_query = "auth = { type = 'query', name = 'key', secret = 'token' }, allow = ['* /**']";
    let upstreams = [
        upstream(
            "https://api.test",
            &ports["secure"],
            &format!("{BEARER}, allow = ['GET /**', 'GET /ws', 'GET /socket/*'], ask = ['GET /asked']"),
        ),
        upstream("https://query.test", &ports["secure"], in_query),
        upstream("http://plain.test", &ports["plain"], "allow = ['GET /ws']"),
        upstream(
            "https://raw.test",
            &raw.address.port().into(),
            &format!("ca = 'raw.pem', {BEARER}, allow = ['* /**']"),
        ),
    ];
    let session = format!("[servers.keeper]\nlifetime = 'session'\n{}", lab::program("session.py", &upstreams));
    Some(Lab::start(project, server, &upstreams, if has_session { &session } else { "" }))
}

#[test]
fn an_echo_works_under_a_rule_that_names_it_and_is_logged_as_a_write() {
    let Some(lab) = lab(false) else { return };
    for url in ["wss://api.test/unnamed", "ws://plain.test/unnamed"] {
        let ran = lab.run(&format!("{CLIENT} echo {url}"));
        assert_eq!((seen(&ran), denials(&ran)), ("403 allow\n".into(), vec!["allow".into()]));
    }
    for url in ["wss://api.test/ws", "wss://query.test/any", "ws://plain.test/ws"] {
        assert_eq!(lab.sh(&format!("{CLIENT} echo {url}")), ECHOED);
    }
    lab.server.logged(&format!("asked /ws with Bearer {TOKEN};"));
    assert_eq!(lab.count("/unnamed", "asked /ws with None;"), 0);
    let log = lab.project.run(&["audit", "export"]).ok();
    assert!(log.lines().any(|line| line.contains("\"write\"") && line.contains("\"/ws\"")), "{log}");

    let call = lab.begin(&format!("{CLIENT} echo wss://api.test/asked"));
    let waiting = wait_for("the request", || {
        lab.project.run_json("status").json()["deployments"][0]["approvals"].get(0).cloned()
    });
    assert!(!lab.server.stderr().contains("/asked"));
    lab.project.run(&["approve", waiting["id"].as_str().unwrap()]).succeeded();
    assert_eq!(seen(&call.finish()), ECHOED);
}

#[test]
fn an_echoed_credential_is_masked_in_every_kind_of_frame_and_revoking_ends_the_socket() {
    let Some(lab) = lab(false) else { return };
    let in_query = format!("/socket/leak?key={}", "*".repeat(26));
    for (host, masked) in [("api.test", hidden(&format!("Bearer {TOKEN}"))), ("query.test", in_query)] {
        let ran = lab.run(&format!("{CLIENT} listen wss://{host}/socket/leak"));
        let expected = format!("TEXT {masked}\nBINARY {masked}\nTEXT é{masked}€\nPING {masked}\nCLOSE 4001 {masked}\n");
        assert_eq!((seen(&ran), &ran.json()["masked"]), (expected, &json!({ "token": 5 })));
    }
    let upgrade = "-H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13' -w ' %{http_code}'";
    let refused = lab.sh(&format!("{HANDSHAKE} {upgrade} https://api.test/socket/locked"));
    assert_eq!(refused, hidden(&format!("Bearer {TOKEN} 401")));
    lab.revoking_ends(&format!("{CLIENT} listen wss://api.test/socket/hold"));
}

#[test]
fn only_a_sound_handshake_opens_a_socket() {
    let Some(lab) = lab(false) else { return };
    let sound = "-H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13'";
    let answer = |options: &str, path| seen(&lab.run(&format!("{HANDSHAKE} {options} https://raw.test{path}; true")));
    assert!(answer(sound, "/").ends_with("hello"));
    let ended = answer(sound, "/compressed");
    assert!(
        ended.contains("hello") && ended.contains("Strongroom [websocket]") && !ended.contains("packed"),
        "{ended}"
    );
    for (options, path, check, sent) in [
        (&*format!("{sound} -X POST"), "/", "websocket", false),
        (&format!("{sound} -X GET -d a"), "/", "websocket", false),
        (&sound.replace("13", "8"), "/", "websocket", false),
        (&sound.replace("websocket", "websocket, h2c"), "/", "tunnel", false),
        ("", "/", "tunnel", true),
        (sound, "/other", "websocket", true),
        (sound, "/unproven", "websocket", true),
        (sound, "/extended", "websocket", true),
    ] {
        let told: Value = serde_json::from_str(&answer(options, path)).unwrap();
        assert_eq!([&told["check"], &told["sent"]], [&json!(check), &json!(sent)], "{options} {path}");
    }
}

#[test]
fn a_socket_ends_with_its_call_though_its_sandbox_stays() {
    let Some(lab) = lab(true) else { return };
    let mut agent = Agent::start(lab.project.command(&["mcp"]));
    assert_eq!(agent.text("keeper__open_socket", json!({})), "101");
    lab.server.logged("closed");
    assert_eq!(agent.text("keeper__read_socket", json!({})), "CLOSE 1008 Strongroom [no_call]: its call has ended");
}
