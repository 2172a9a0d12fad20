use rustix::process::Signal;
use serde_json::json;

use crate::lab::{Console, answered, refused};
use crate::rig::Site;

const ROUTES: [&str; 8] = ["state", "status", "grants", "calls", "counts", "call", "settle", "revoke"];

#[test]
fn it_starts_only_on_loopback_and_with_an_owners_key() {
    let site = Site::new();
    site.run("console").reported(4, "broker");
    let _broker = site.serve();
    assert!(site.run("console --listen 0.0.0.0:0").reported(2, "usage").contains("ssh -L"));
    site.run("console --key agent.key").reported(3, "owner_key");

    let console = Console::start(site.command(&format!("console --listen {}:0", site.ip)));
    let state = answered(console.ask("state", &json!({})));
    assert_eq!((&state["emulated"], &state["deployments"]), (&json!(true), &json!([])));
    site.run(&format!("console --listen {}", &console.origin["http://".len()..])).reported(4, "listen");
    assert_eq!(console.daemon.end(Signal::INT), Some(0));
}

#[test]
fn every_route_needs_this_runs_token_as_a_bearer() {
    let site = Site::new();
    let _broker = site.serve();
    site.build_and_push();
    let [console, other] = [(); 2].map(|()| Console::start(site.command("console --log trace")));
    let revocation = json!({ "deployment": "acme", "subject": { "caller": "agent" }, "undo": false });
    let token = &console.token;
    for route in ROUTES {
        refused(console.post(route, &revocation), 401, "request");
    }
    let bare = || console.post("revoke", &revocation);
    refused(bare().bearer_auth(&other.token), 401, "request");
    refused(bare().bearer_auth(&token[1..]), 401, "request");
    refused(bare().header("cookie", format!("token={token}")), 401, "request");
    refused(console.post(&format!("revoke?token={token}"), &revocation), 401, "request");
    assert_eq!(site.status()["revoked"], json!([]));

    assert_eq!(answered(bare().bearer_auth(token))["changed"], true);
    assert_eq!(site.status()["revoked"], json!([{ "caller": "agent" }]));
    assert!(!console.daemon.stderr().contains(token));
}

#[test]
fn other_hosts_and_origins_are_refused_even_with_the_token() {
    let site = Site::new();
    let _broker = site.serve();
    let console = Console::start(site.command("console"));
    let with = |name, value: &str| console.ask("state", &json!({})).header(name, value);
    answered(with("origin", &console.origin).header("sec-fetch-site", "same-origin"));
    // As through `ssh -L`.
    answered(with("host", "localhost:9").header("origin", "http://localhost:9"));

    for host in ["console.test", "localhost.console.test", "127.0.0.1.console.test", "console.test@localhost"] {
        assert!(refused(with("host", host), 403, "request").contains("Host"));
        assert!(refused(console.get("/").header("host", host), 403, "request").contains("Host"));
    }
    let (secure, by_name) = (console.origin.replace("http", "https"), console.origin.replace("127.0.0.1", "localhost"));
    for origin in ["https://console.test", "http://127.0.0.1:9", "null", &secure, &by_name] {
        assert!(refused(with("origin", origin), 403, "request").contains("another web page"));
    }
    for site in ["same-site", "cross-site"] {
        assert!(refused(with("sec-fetch-site", site), 403, "request").contains("another web page"));
        let page = |destination| console.get("/").header("sec-fetch-site", site).header("sec-fetch-dest", destination);
        refused(page("iframe"), 403, "request");
        assert_eq!(page("document").send().unwrap().status(), 200);
    }
}

#[test]
fn every_response_forbids_framing_sniffing_referrers_and_other_sources() {
    let site = Site::new();
    let _broker = site.serve();
    let console = Console::start(site.command("console"));
    let (state, stranger) = (json!({}), console.get("/").header("host", "console.test"));
    let files = ["/", "/main.mjs", "/icon.svg", "/none"].map(|path| console.get(path));
    for request in files.into_iter().chain([console.ask("state", &state), console.post("state", &state), stranger]) {
        let response = request.send().unwrap();
        let header = |name| response.headers().get(name).map_or("", |value| value.to_str().unwrap());
        let policy = header("content-security-policy");
        for part in ["default-src 'none';", "script-src 'self';", "frame-ancestors 'none';", "trusted-types 'none'"] {
            assert!(policy.contains(part), "{response:?}");
        }
        let names = ["x-content-type-options", "referrer-policy", "cache-control", "set-cookie"];
        assert_eq!(names.map(header), ["nosniff", "no-referrer", "no-store", ""]);
        assert_eq!(header("access-control-allow-origin"), "");
    }
}

#[test]
fn a_malformed_or_huge_question_gets_a_named_refusal() {
    let site = Site::new();
    let _broker = site.serve();
    site.build_and_push();
    let console = Console::start(site.command("console"));
    for route in ROUTES {
        refused(console.ask(route, &json!({ "surprise": 1 })), 422, "request");
    }
    let status = |name: &str| console.ask("status", &json!({ "deployment": name }));
    refused(status("acme").body("{"), 400, "request");
    refused(status(&"a".repeat(64 << 10)), 413, "request_size");
    refused(console.ask("settle", &json!({ "id": "00", "approve": true })), 400, "unknown");
    assert_eq!(answered(status("acme"))["name"], "acme");
}
