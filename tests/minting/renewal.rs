//! Client credentials from end to end, and what a renewal, an outage and a revocation do to calls.

use rustix::process::Signal;
use serde_json::json;
use strongroom_test_support::agent::Agent;
use strongroom_test_support::processes::member;
use strongroom_test_support::{Daemon, Pending, Tap, contains, mode, wait_until};

use crate::mock::{self, CLIENT, CLIENT_SECRET, RSA_KEY, call, nth_token, once_minted, project, tool_with, using};
use crate::provider::Provider;
use crate::rig::{ADMISSION, LAUNCHER};

#[test]
fn a_real_provider_takes_each_proof_of_the_client_and_the_tool_sees_no_token() {
    let Some(provider) = Provider::start(3600) else { return };
    let clients = [
        ("basic", "agent:1", CLIENT),
        ("post", "post", "client_id = 'post', client_secret = 'file:client-secret', client_auth = 'post'"),
        ("key", "key", "client_id = 'key', key = 'file:key.pem', client_auth = 'key'"),
    ];
    // In hex, so that it is the gateway's masking that shows, and not the result's.
    let script = "(curl -sS https://api.test/; cat /proc/[0-9]*/environ) | basenc --base16 -w0";
    let tool = |name, keys: &str| tool_with(name, &provider.oauth(keys), provider.address, script);
    let manifest = String::from_iter(clients.map(|(name, _, keys)| tool(name, &format!("{keys}, scopes = ['read']"))));
    let project = project(&provider.ca, &(manifest + &tool("wrong", &CLIENT.replace("client-secret", "wrong"))));
    project.write("wrong", "another-client-secret");
    let stack = project.up(&mode());

    let mut shown = Vec::new();
    for (name, id, _) in clients {
        let seen = String::from_utf8(hex::decode(call(&project, name).output()).unwrap()).unwrap();
        assert!(seen.starts_with(&format!("{id} has ****")), "{seen}");
        shown.push(seen);
    }
    assert!(call(&project, "wrong").failed(4, "mint").contains("`invalid_client`"));
    shown.extend([project.run(&["audit", "export"]).ok(), project.run(&["status"]).ok(), stack.stderr()]);
    let tokens = provider.seen().access;
    assert_eq!(tokens.len(), 3);
    for canary in tokens.iter().map(String::as_str).chain([CLIENT_SECRET, RSA_KEY.lines().nth(9).unwrap()]) {
        assert!(shown.iter().all(|text| !text.contains(canary)), "{canary}");
    }
    assert!(!project.path("state").exists(), "only a refresh token is kept on disk");
}

#[test]
fn a_running_call_and_a_session_go_on_with_each_new_token_and_earlier_ones_stay_masked() {
    let service = mock::service();
    let script = r#"ask() { curl -sS https://api.test/issued | tr a-z A-Z; }
        first=$(ask); echo "$first"
        until now=$(ask) && [ "${now##*=}" -gt $((${first##*=} + 1)) ]; do sleep 0.1; done; echo "$now""#;
    let server = format!(
        "[servers.kept]\ncommand = ['sh', '/tool/server.sh']\nfiles = 'server'\nlifetime = 'session'\n{}",
        using("long")
    );
    let project = project(
        &service.ca,
        &(tool_with("long", &mock::oauth(&service, "/token/4"), service.address, script) + &server),
    );
    project.write("server/server.sh", include_str!("fixtures/server.sh"));
    let _stack = project.up(&mode());
    let mut agent = Agent::start(project.command(&["mcp"]));

    assert_eq!(agent.text("kept__ask", json!({})), "1 ok");
    let output = call(&project, "long").output();
    assert!(output.lines().count() == 2 && !output.contains("CANARY"), "{output}");
    assert_eq!(agent.text("kept__ask", json!({})), "2 ok");
    let [before, after] = &service.seen("/items")[..] else { panic!("two requests") };
    assert!(before.header("authorization") < after.header("authorization"));
}

#[test]
fn a_revealed_token_is_the_newest_in_each_new_sandbox() {
    let service = mock::service();
    let tool = tool_with("shown", &mock::oauth(&service, "/token/4"), service.address, "echo $T | tr a-z A-Z");
    let project = project(&service.ca, &format!("{tool}\nenv.T = {{ reveal = 'shown' }}"));
    let _stack = project.up(&mode());
    let first = call(&project, "shown").output();
    assert!(first.starts_with("MINTED-CANARY-"), "{first}");
    wait_until("a newer token", || call(&project, "shown").output() > first);
}

#[test]
fn a_service_that_is_down_or_slow_costs_only_the_tools_that_need_it() {
    let service = mock::service();
    let tool =
        |name, path| tool_with(name, &mock::oauth(&service, path), service.address, "curl -sS https://api.test/");
    let tools = [tool("down", "/down"), tool("slow", "/hang"), tool("mirror", "/mirror"), tool("well", "/token/3600")];
    let project = project(&service.ca, &tools.concat());
    let _stack = project.up(&mode());

    let waiting = Pending::start(&mut project.line("call slow --json"));
    assert_eq!(call(&project, "well").output(), "ok");
    let message = call(&project, "down").failed(4, "mint");
    assert!(message.contains("HTTP 503, `temporarily_unavailable`") && !message.contains("canary"), "{message}");
    assert!(call(&project, "mirror").failed(4, "mint").contains("repeats a lasting credential"));
    let minted = project.run_json("status").json()["deployments"][0]["minted"].take();
    assert_eq!((&minted["down"]["failure"]["check"], &minted["well"]["failure"]), (&json!("mint"), &json!(null)));
    project.run_json("revoke secret slow").succeeded();
    let ended = waiting.finish();
    assert!(["revoked", "mint"].map(Some).contains(&ended.json()["check"].as_str()), "{ended:?}");
}

#[test]
fn minting_begins_with_attestation_and_ends_with_revocation() {
    let service = mock::service();
    let site = mock::site(&service.ca, &mock::oauth(&service, "/token/3600"));
    let broker = site.serve();
    site.build_and_push();
    let tampered = Daemon::start(site.command("launch dist --listen 127.0.0.1:0 --fault debug"));
    site.logged("refusal", |entry| entry["check"] == "debug");
    tampered.end(Signal::TERM);
    assert!(service.seen("").is_empty());

    let tap = Tap::before(site.at(ADMISSION));
    let launcher =
        Daemon::ready(site.command(&format!("launch dist --listen {} --broker {}", site.at(LAUNCHER), tap.address)));
    once_minted(|| site.call("fetch")).ok();
    assert_eq!(site.latest_token(), nth_token(1));
    let (mint, release) = (site.logged("mint", |_| true), site.logged("token_release", |_| true));
    assert_eq!((&mint["secret"], &mint["url"]), (&json!("api"), &json!("https://login.test/token/3600")));
    assert_eq!((&release["token"], &release["enclave"]), (&mint["token"], &site.status()["enclaves"][0]["id"]));
    let memory = member(launcher.pid(), " enclave ").memory();
    assert!(contains(&memory, &nth_token(1)) && !contains(&memory, CLIENT_SECRET));
    for seen in [
        tap.seen(),
        broker.stderr().into(),
        site.run("audit export").ok().into(),
        std::fs::read(site.path("broker/broker.db-wal")).unwrap(),
    ] {
        assert!(!contains(&seen, "canary"));
    }

    // A push that changes nothing costs no token, and one that narrows the scopes takes the old one away at once.
    site.run("push dist").ok();
    site.call("fetch").ok();
    assert_eq!(site.latest_token(), nth_token(1));
    site.replace("strongroom.toml", CLIENT, &format!("{CLIENT}, scopes = ['read']"));
    site.run("push dist").ok();
    once_minted(|| site.call("fetch")).ok();
    assert_eq!(site.latest_token(), nth_token(2));

    let call = site.hanging_call();
    site.run("revoke secret api").ok();
    call.finish().reported(3, "revoked");
    site.replace("strongroom.toml", "['read']", "['other']");
    site.run("push dist").ok();
    site.call("fetch").reported(3, "revoked");
    assert_eq!(service.seen("").len(), 2);
    site.write("client-secret", "another-client-secret");
    site.run("push dist").ok();
    site.call_works_again("fetch");
    assert_eq!(site.latest_token(), nth_token(3));
    site.write("client-secret", CLIENT_SECRET);
    site.run("push dist").reported(3, "revoked");
}
