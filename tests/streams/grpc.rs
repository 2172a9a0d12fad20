//! grpcurl and gRPC's C core, against a grpcio server.

use serde_json::json;
use strongroom_test_support::agent::Agent;
use strongroom_test_support::{Project, tool};

use crate::lab::{self, BEARER, Lab, TOKEN, denials, hidden, seen, upstream};

const CLIENT: &str = "/usr/bin/python3 /tool/grpc_client.py";

fn lab(project: Project, has_session: bool) -> Option<Lab> {
    let (server, ports) = lab::serve(&project, &tool("streams/bin/python")?, "grpc_server.py");
    let methods =
        ["Say", "Leak", "Fail", "Packed", "Count", "Chat", "Hold"].map(|name| format!("POST /test.Echo/{name}"));
    let allow = format!("allow = ['POST /*/ServerReflectionInfo', '{}']", methods.join("', '"));
    let upstreams = [
        upstream("https://api.test", &ports["secure"], &format!("{BEARER}, {allow}")),
        upstream("https://misnamed.test", &ports["secure"], &format!("{BEARER}, {allow}")),
        upstream("http://plain.test", &ports["plain"], &allow),
    ];
    let session = format!("[servers.keeper]\nlifetime = 'session'\n{}", lab::program("session.py", &upstreams));
    Some(Lab::start(project, server, &upstreams, if has_session { &session } else { "" }))
}

#[test]
fn grpcurl_lists_calls_and_is_refused() {
    let (project, Some(grpcurl)) = (lab::project(), tool("grpcurl/bin/grpcurl")) else { return };
    std::fs::copy(grpcurl, project.path("tool/grpcurl")).unwrap();
    let Some(lab) = lab(project, false) else { return };
    assert_eq!(lab.sh("/tool/grpcurl api.test:443 list"), "test.Echo\n");
    let call = |options: &str, method: &str| format!("/tool/grpcurl -format text {options} test.Echo/{method} 2>&1");
    assert_eq!(lab.sh(&call("-d 'text: \"one\"' api.test:443", "Say")).trim(), "text: \"one\"");
    assert_eq!(lab.server.logged("said one"), format!("said one with Bearer {TOKEN}"));
    assert_eq!(lab.sh(&call("-d 'text: \"two\"' -plaintext plain.test:80", "Say")).trim(), "text: \"two\"");

    let leaked = lab.sh(&call("-v api.test:443", "Leak"));
    assert!(leaked.matches(&hidden(TOKEN)).count() == 3 && !leaked.contains(&TOKEN[..8]), "{leaked}");

    let ran = lab.run(&(call("-d 'text: \"three\"' api.test:443", "Forbidden") + "; true"));
    assert_eq!(denials(&ran), ["allow"]);
    assert!(seen(&ran).contains("Code: PermissionDenied\n  Message: [allow] Strongroom refused"), "{}", seen(&ran));
    lab.sh(&call("-d 'text: \"last\"' api.test:443", "Say"));
    assert_eq!(lab.count("three", "last"), 0);
}

#[test]
fn an_echoed_credential_is_masked_in_messages_metadata_and_the_status() {
    let Some(lab) = lab(lab::project(), false) else { return };
    let masked = hidden(&format!("Bearer {TOKEN}"));
    let ran = lab.run(&format!("{CLIENT} call Leak"));
    let expected = ["", "first ", "first-bin x", "last ", "last-bin xy"].map(|name| format!("{name}{masked}\n"));
    assert_eq!((seen(&ran), &ran.json()["masked"]), (expected.concat(), &json!({ "token": 5 })));
    assert_eq!(lab.sh(&format!("{CLIENT} call Fail")), format!("UNAUTHENTICATED None né: {masked}\n"));

    // On HTTP/1.1, with a client that offers compression.
    let headers = "-H 'content-type: application/grpc' -H 'te: trailers' -H 'grpc-accept-encoding: gzip'";
    let curl = format!("curl -sS --http1.1 --raw {headers} --data-binary @- https://api.test/test.Echo/Packed");
    let printed = lab.sh(&format!("printf '\\0\\0\\0\\0\\3\\n\\1a' | {curl}"));
    assert!(printed.contains(&masked) && printed.contains("\n0\r\ngrpc-status: 0\r\n"), "{printed}");

    let ran = lab.run(&format!("{CLIENT} call Say misnamed.test"));
    assert_eq!(denials(&ran), ["upstream_tls"]);
    assert!(seen(&ran).starts_with("UNAVAILABLE false [upstream_tls] "), "{}", seen(&ran));
}

#[test]
fn streams_run_both_ways_at_once_until_the_secret_is_revoked() {
    let Some(lab) = lab(lab::project(), false) else { return };
    assert_eq!(lab.sh(&format!("{CLIENT} chat")), "a\nb\nc\n[] OK\n");
    assert_eq!(lab.sh(&format!("{CLIENT} count 3000")), "True\n");
    lab.revoking_ends(&format!("{CLIENT} wait"));
}

#[test]
fn a_stream_ends_with_its_call_though_its_sandbox_stays() {
    let Some(lab) = lab(lab::project(), true) else { return };
    let mut agent = Agent::start(lab.project.command(&["mcp"]));
    assert_eq!(agent.text("keeper__open_stream", json!({})), "open");
    lab.server.logged("closed");
    let status = agent.text("keeper__read_stream", json!({}));
    assert!(status.starts_with("UNAVAILABLE [no_call] "), "{status}");
}
