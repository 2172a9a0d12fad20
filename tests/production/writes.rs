//! A request that may write is in the log before it leaves, and a stop waits for receipts.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::processes::member;
use strongroom_test_support::{Mischief, Tap};

use crate::approvals::waiting;
use crate::rig::{ADMISSION, Site};

const TOOLS: &str = r#"
[tools.pay]
command = ["curl", "-sS", "-d", "x", "https://api.test/pay"]
uses = ["api"]
limits = { time = "10m" }

[tools.pay_and_hang]
command = ["curl", "-sS", "-d", "x", "https://api.test/hang"]
uses = ["api"]
limits = { time = "10m" }

[tools.read_then_pay]
command = ["sh", "-c", "curl -s 'https://api.test/page/[1-260]' >/dev/null; curl -sS -d x https://api.test/pay"]
uses = ["api"]
limits = { time = "10m" }

[tools.nagging]
command = ["sh", "-c", "while :; do curl -s -m 1 -d x https://api.test/issues; sleep 0.1; done"]
uses = ["api"]
limits = { time = "4s" }

[tools.hasty]
command = ["curl", "-sS", "-d", "x", "https://api.test/issues"]
uses = ["api"]
limits = { time = "4s" }
"#;

/// With a tap between the enclave and the broker.
fn site(upstream_settings: &str) -> (Site, Tap) {
    let site = Site::new();
    let link = Tap::before(site.at(ADMISSION));
    site.replace("strongroom.toml", &site.at(ADMISSION).to_string(), &link.address.to_string());
    let rules = format!("\"GET /**\", \"POST /pay\", \"POST /hang\"]\n{upstream_settings}");
    site.replace("strongroom.toml", "\"GET /**\"]", &rules);
    site.extend(TOOLS);
    (site, link)
}

fn entries(site: &Site, kind: &str) -> Vec<Value> {
    site.entries().into_iter().filter(|entry| entry["kind"] == kind).collect()
}

#[test]
fn without_a_broker_a_write_waits_and_is_refused_while_a_read_passes() {
    let (site, link) = site("");
    let _running = site.deploy();
    link.set(Mischief::Cut);
    let refused = site.begin_call("pay");
    assert_eq!(site.call("fetch").ok(), "three items");
    assert!(refused.finish().stderr.contains("denied [record]"));
    assert!(site.api.seen("/pay").is_empty());

    link.set(Mischief::None);
    assert_eq!(site.call("pay").ok(), "three items");
    assert_eq!(entries(&site, "write").last().unwrap()["path"], "/pay");
}

#[test]
fn record_after_does_not_wait_and_is_logged_later() {
    let (site, link) = site("record = 'after'");
    let _running = site.deploy();
    link.set(Mischief::Cut);
    assert_eq!(site.call("pay").ok(), "three items");
    assert!(entries(&site, "write").is_empty());
    link.set(Mischief::None);
    site.logged("write", |write| write["path"] == "/pay");
}

#[test]
fn no_number_of_reads_hides_a_write() {
    let (site, _link) = site("");
    let _running = site.deploy();
    site.write("result.json", site.call("read_then_pay --json").succeeded().stdout);
    let verify = format!("verify receipt result.json --json --emulated-root {}", root().display());
    let activity = site.run(&verify).succeeded().json()["receipt"]["activity"].take();
    assert_eq!([&activity["requests"][256]["path"], &activity["unlisted_requests"]], [&json!("/pay"), &json!(4)]);
    assert_eq!(entries(&site, "write").len(), 1);
}

fn root() -> std::path::PathBuf {
    strongroom_emulator::root_certificate().unwrap()
}

#[test]
fn a_stop_stores_the_receipts_of_the_calls_that_it_ends() {
    const CALLS: usize = 24;
    let (site, _link) = site("");
    let (_broker, launcher) = site.deploy();
    let mut agent = Agent::start(site.line("mcp --connect acme.connection.json --key agent.key"));
    let calls = Vec::from_iter((0..CALLS).map(|_| agent.begin_call("pay_and_hang", json!({}))));
    site.api_has_seen("/hang", CALLS);
    assert_eq!(launcher.end(Signal::TERM), Some(0));
    assert_eq!(entries(&site, "receipt").len(), CALLS);
    let told = agent.answer(calls[0]).to_string();
    assert!(told.contains("1 of its requests may already have changed something"), "{told}");
}

#[test]
fn a_stop_that_loses_receipts_fails() {
    let (site, link) = site("");
    let (_broker, launcher) = site.deploy();
    link.set(Mischief::Cut);
    site.call("fetch").ok();
    assert_eq!(launcher.end(Signal::TERM), Some(4));
    assert!(launcher.logged("receipts_lost").contains("receipts of 1 of its calls"));
}

#[test]
fn a_stop_during_which_the_enclave_is_killed_fails() {
    let (site, link) = site("");
    let (_broker, launcher) = site.deploy();
    let enclave = member(launcher.pid(), " enclave ");
    let call = site.hanging_call();
    link.set(Mischief::Cut);
    launcher.signal(Signal::TERM);
    call.finish().reported(4, "stopping");
    enclave.signal(Signal::KILL);
    assert_eq!(launcher.wait().code(), Some(4));
    launcher.logged("receipts_lost");
}

#[test]
fn waiting_for_approval_does_not_use_up_the_tools_time() {
    let (site, _link) = site("");
    let _running = site.deploy();
    let call = site.begin_call("hasty");
    let request = waiting(&site);
    std::thread::sleep(std::time::Duration::from_secs(5));
    site.run(&format!("approve {}", request["id"].as_str().unwrap())).ok();
    assert_eq!(call.finish().ok(), "three items");
}

#[test]
fn no_wait_for_approval_goes_on_for_ever() {
    let (site, link) = site("");
    site.replace("strongroom.toml", "[broker]", "[broker]\napproval_timeout = '2s'");
    let _running = site.deploy();
    site.call("nagging --json").failed(1, "time");
    link.set(Mischief::Cut);
    assert!(site.call("post").stderr.contains("denied [approval_timeout]"));
}

#[test]
fn a_shutdown_that_signals_every_process_loses_no_receipt() {
    let (site, _link) = site("");
    let (_broker, launcher) = site.deploy();
    let _call = site.hanging_call();
    for process in
        [member(launcher.pid(), " enclave "), member(launcher.pid(), "__spawner"), member(launcher.pid(), "")]
    {
        let _ = kill_process(Pid::from_raw(process.pid as i32).unwrap(), Signal::TERM);
    }
    assert_eq!(launcher.wait().code(), Some(0), "{}", launcher.stderr());
    assert_eq!(entries(&site, "receipt").len(), 1);
}
