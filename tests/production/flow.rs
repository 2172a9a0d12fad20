use rustix::process::Signal;
use serde_json::json;
use strongroom_test_support::agent::Agent;
use strongroom_test_support::{Daemon, Pending, Ran, wait_for};

use crate::rig::{CONFIG, LAUNCHER, OWNER, Site};

#[test]
fn broker_owner_launcher_and_bridge_run_the_production_flow() {
    let site = Site::new();
    let (broker, launcher) = site.deploy();
    let mut agent = Agent::start(site.line("mcp --connect acme.connection.json --key agent.key"));
    assert_eq!(agent.text("fetch", json!({})), "three items");
    assert_eq!(site.latest_token(), "first-token");

    let request = site.logged("receipt", |_| true)["receipt"]["activity"]["requests"][0].take();
    assert_eq!([&request["method"], &request["host"], &request["path"]], ["GET", "api.test", "/items"]);
    let enclave = site.status()["enclaves"][0].take();
    assert_eq!((&enclave["state"], &enclave["receipts"]), (&json!("connected"), &json!(1)));
    assert!(site.run("status").ok().contains(enclave["id"].as_str().unwrap()));
    site.run("audit verify").ok();
    assert_eq!(launcher.end(Signal::TERM), Some(0));
    assert_eq!(broker.end(Signal::TERM), Some(0));
}

#[test]
fn every_owner_command_refuses_a_callers_key_and_none() {
    let site = Site::new();
    let _broker = site.serve();
    site.build_and_push();
    let commands = [
        "push dist",
        "status",
        "revoke secret api",
        "resume",
        "approve 00",
        "deny 00",
        "audit export",
        "audit verify",
        "audit checkpoint",
    ];
    for line in commands {
        site.run(&format!("{line} --key agent.key")).reported(3, "owner_key");
        Ran::of(&mut site.line(&format!("{line} --broker {}", site.at(OWNER)))).reported(2, "usage");
    }
    site.run("status --broker-key agent.pub").reported(3, "broker_key");
    site.replace("strongroom.toml", &site.broker_key.to_string(), "agent.pub");
    site.run("build --mode process --out misled").ok();
    site.replace("strongroom.toml", "[\"agent.pub\"]", &format!("[\"{}\"]", site.broker_key));
    site.run("push misled").reported(3, "broker_key");
    site.run("push dist --serial 1").reported(3, "serial");
    let status = site.status();
    assert_eq!((&status["serial"], &status["revoked"]), (&json!(1), &json!([])));
}

#[test]
fn a_production_broker_refuses_an_emulated_push_and_launch() {
    let site = Site::new();
    site.replace(CONFIG, "kind = \"emulated\"\nemulated_root = \"emulated-root.pem\"", "kind = \"production\"");
    site.append(CONFIG, "[key_service]\noffline = true\n");
    site.run("broker serve").reported(3, "broker_kind");
    site.replace(CONFIG, "broker.db", "production.db");
    site.run("broker serve").reported(2, "store");
    site.run("broker create-store").ok();
    let _broker = site.serve();
    site.run("build --mode process --out dist").ok();
    site.run("push dist").reported(3, "broker_kind");
    let _launcher = Daemon::start(site.command(&format!("launch dist --listen {}", site.at(LAUNCHER))));
    assert_eq!(site.logged("refusal", |_| true)["check"], "root");
}

#[test]
fn the_owners_commands_need_no_flags_beside_up() {
    let site = Site::new();
    let run = |line: &str| Ran::of(&mut site.line(line));
    run("status").reported(4, "broker");
    let _up = Daemon::ready(site.line("up"));
    site.write("token", "second-token");
    run("push").ok();
    run("call fetch").ok();
    assert_eq!(site.latest_token(), "second-token");

    let call = Pending::start(&mut site.line("call post"));
    let waiting = || run("status --json").json()["deployments"][0]["approvals"][0]["id"].as_str().map(String::from);
    run(&format!("approve {}", wait_for("a request", waiting))).ok();
    assert_eq!(call.finish().ok(), "three items");
    let call = Pending::start(&mut site.line("call hang"));
    site.api_has_seen("/hang", 1);
    run("revoke tool hang").ok();
    call.finish().reported(3, "revoked");
    site.write("log.jsonl", run("audit export").ok());
    run("audit verify log.jsonl").ok();
}
