//! The lines that `call` prints after a denial, pasted into the manifest.

use serde_json::json;
use strongroom_test_support::api::Api;
use strongroom_test_support::{Project, Ran, mode};
use toml::Table;

use crate::lab::{LIMITS, call, python_server, root, with_api};

/// With the tool `sh`, which runs its input's `code`.
fn with_shell(project: Project, uses: &str) -> Project {
    let run = "import json, os, sys; os.execvp('sh', ['sh', '-c', json.load(sys.stdin)['code']])";
    let root = root(&["python3", "curl"]);
    project.extend(&format!("[tools.sh]\ncommand = ['python3', '-c', \"{run}\"]\nuses = {uses}\n{root}\n{LIMITS}"));
    project
}

/// Sets each key, as the user is told to, and returns the lines.
fn paste(project: &Project, ran: &Ran) -> Table {
    let json = ran.json();
    let lines = json["grant"].as_str().unwrap_or_else(|| panic!("{ran:?}"));
    assert!(ran.stderr.contains(lines), "{ran:?}");
    let (mut manifest, pasted): (Table, Table) =
        (project.read("strongroom.toml").parse().unwrap(), lines.parse().unwrap());
    for (kind, tables) in &pasted {
        for (name, keys) in tables.as_table().unwrap() {
            let table = manifest[kind].as_table_mut().unwrap().entry(name).or_insert(Table::new().into());
            table.as_table_mut().unwrap().extend(keys.as_table().unwrap().clone());
        }
    }
    project.write("strongroom.toml", manifest.to_string());
    pasted
}

#[test]
fn a_pasted_rule_grants_that_request_keeps_the_others_and_grants_no_more() {
    let api = Api::start(&["api.test"]);
    let rules = "allow = ['GET /old', { request = 'POST /graphql', graphql = 'query' }]";
    let project = with_shell(with_api(&api, rules), "['api']");
    let requests = r#"curl -sfg -d x=1 'https://api.test/a/*/**/b"]%E2%80%AE?q=1' && curl -sf https://api.test/old"#;
    let denied = call(&project, "sh", requests);
    denied.failed(1, "exit_status");
    let pasted = paste(&project, &denied);
    assert_eq!(
        json!(pasted),
        json!({ "upstreams": { "api": { "allow": [
            "GET /old",
            { "request": "POST /graphql", "graphql": "query" },
            "POST /a/%2A/%2A%2A/b%22]%E2%80%AE"
        ] } } })
    );
    let granted = call(&project, "sh", requests);
    assert!(granted.json().get("grant").is_none());
    assert_eq!(granted.output(), "okok");
    for other in ["POST https://api.test/a/x/y/b%22]%E2%80%AE", "GET https://api.test/a/*/**/b%22]%E2%80%AE"] {
        project.run_json(&format!("explain sh {other}")).failed(3, "allow");
    }
}

#[test]
fn a_rule_that_would_undo_a_condition_comes_with_a_warning() {
    let api = Api::start(&["api.test"]);
    let project = with_shell(with_api(&api, "allow = [{ request = 'POST /graphql', graphql = 'query' }]"), "['api']");
    let denied = call(&project, "sh", r#"curl -s --json '{"query": "mutation { a }"}' https://api.test/graphql"#);
    assert!(denied.json()["grant"].as_str().unwrap().contains("# A rule without conditions"), "{denied:?}");
}

#[test]
fn a_host_gets_its_declared_upstream_or_a_new_one_that_only_reads() {
    let api = Api::start(&["api.test", "docs.test"]);
    let project = with_shell(with_api(&api, "allow = ['GET /**']"), "[]");
    let requests = "curl -sf https://api.test/; curl -sf https://docs.test/page";
    let pasted = paste(&project, &call(&project, "sh", requests));
    assert_eq!(
        json!(pasted),
        json!({
            "tools": { "sh": { "uses": ["api", "docs-test"] } },
            "upstreams": { "docs-test": { "url": "https://docs.test", "allow": ["GET /**"] } }
        })
    );
    let header = "[upstreams.docs-test]";
    project.replace("strongroom.toml", header, &format!("{header}\nca = 'ca.pem'\ndial = '{}'", api.address));
    assert_eq!(call(&project, "sh", requests).output(), "okok");
    assert_eq!(api.seen("/page")[0].header("authorization"), "");
}

#[test]
fn the_one_secret_that_is_sent_nowhere_is_offered_to_a_new_host_as_a_guess() {
    let api = Api::start(&["api.test", "acme.test"]);
    let project = with_shell(with_api(&api, ""), "[]");
    project.extend("env.ACME_TOKEN = { placeholder = 'acme' }\n[secrets.acme]\nfrom = 'file:acme'");
    project.write("acme", "acme-7d1f0b3c9e52");
    let several = call(&project, "sh", "curl -sf https://acme.test/; curl -sf https://usage.test/").json();
    let lines = several["grant"].as_str().unwrap();
    assert!(lines.contains("\n# auth = ") && !lines.contains("\nauth = "), "{lines}");

    let denied = call(&project, "sh", "curl -sf https://acme.test/page");
    assert!(denied.stderr.contains("`auth` is a guess"), "{denied:?}");
    paste(&project, &denied);
    let header = "[upstreams.acme-test]";
    project.replace("strongroom.toml", header, &format!("{header}\nca = 'ca.pem'\ndial = '{}'", api.address));
    let later = call(&project, "sh", "curl -sf https://acme.test/page; curl -sf https://usage.test/").json();
    assert_eq!(api.seen("/page")[0].header("authorization"), "Bearer acme-7d1f0b3c9e52");
    assert!(!later["grant"].as_str().unwrap().contains("auth"), "{later}");
}

#[test]
fn a_name_that_is_no_host_gets_no_lines_and_stays_on_one_line() {
    let api = Api::start(&["api.test"]);
    let project = with_shell(with_api(&api, ""), "['api']");
    // The sandbox's own name server is asked, in a packet that no resolver would make.
    let ask = r#"python3 -c '
import socket
name, link = b"x\"]\n[tools.evil]\x1b[2J", socket.socket(type=socket.SOCK_DGRAM)
link.sendto(b"\0\1\1\0\0\1" + bytes(6) + bytes([len(name)]) + name + b"\0\0\1\0\1", ("127.0.0.1", 53))
link.recv(512)'"#;
    let ran = call(&project, "sh", ask).succeeded();
    assert_eq!((&ran.json()["denials"][0]["check"], ran.json().get("grant")), (&json!("host"), None));
    assert!(ran.stderr.contains("evil") && !ran.stderr.contains("\n[tools") && !ran.stderr.contains('\x1b'), "{ran:?}");
}

#[test]
fn a_server_that_cannot_start_gets_a_startup_rule() {
    let api = Api::start(&["api.test"]);
    let project = python_server(&api, "startup = ['GET /a', 'GET /b']", "fetch('/a'); fetch('/b')", "warm = 0");
    project.run(&["lock"]).succeeded();
    project.replace("strongroom.toml", ", 'GET /b'", "");
    let denied = call(&project, "py__run", "1");
    assert!(denied.failed(1, "exit_status").contains("startup = [\"GET /b\"]"));
    assert_eq!(json!(paste(&project, &denied)), json!({ "upstreams": { "api": { "startup": ["GET /a", "GET /b"] } } }));
    project.run(&["call", "py__run", "--mode", &mode(), "--input", r#"{"code": "1"}"#]).succeeded();
}
