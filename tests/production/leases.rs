use rustix::process::Signal;
use strongroom_protocol::call::{FromCaller, MAX_TO_CALLER_BYTES, ToCaller};
use strongroom_protocol::tls::{self, Peer, Purpose};
use strongroom_protocol::wire;
use strongroom_test_support::processes::marked;
use strongroom_test_support::{Daemon, installed, wait_until};
use tokio::net::TcpStream;

use crate::rig::{LAUNCHER, Site, block_on};

#[test]
fn each_kind_of_revocation_ends_a_call_in_flight_and_can_be_lifted() {
    let site = Site::new();
    // The lease outlasts the test, so only a revocation that is sent at once can end a call.
    site.replace("strongroom.toml", "[broker]", "[broker]\nlease = \"1h\"");
    let _running = site.deploy();
    let enclave = format!("enclave {}", site.status()["enclaves"][0]["id"].as_str().unwrap());
    for (round, subject) in ["secret api", "tool hang", "caller agent", &enclave, "deployment acme"].iter().enumerate()
    {
        let call = site.hanging_call();
        site.run(&format!("revoke {subject}")).ok();
        call.finish().reported(3, "revoked");
        site.call("hang").reported(3, "revoked");
        assert_eq!(site.call("hello").code, Some(if round < 2 { 0 } else { 3 }), "{subject}");
        site.run(&format!("revoke {subject} --undo")).ok();
        site.call_works_again("fetch");
    }
    let receipts = site.entries().into_iter().filter(|entry| entry["receipt"]["failure"] == "revoked");
    assert_eq!(receipts.filter(|entry| entry["receipt"]["activity"]["requests"][0]["path"] == "/hang").count(), 5);
}

#[test]
fn the_next_call_uses_a_rotated_secret() {
    let site = Site::new();
    let _running = site.deploy();
    for token in ["second-token", "third-token", "fourth-token"] {
        site.write("token", token);
        assert_eq!(site.run("push dist --json").succeeded().json()["changed_secrets"][0], "api");
        site.call("fetch").ok();
        assert_eq!(site.latest_token(), token);
    }
    assert_eq!(site.status()["enclaves"].as_array().unwrap().len(), 1, "the enclave was not restarted");
}

#[test]
fn a_retired_build_loses_its_lease_and_its_last_receipt_is_kept() {
    let site = Site::new();
    let _running = site.deploy();
    site.replace("strongroom.toml", "\"hello\"]", "\"hullo\"]");
    site.run("build --mode process --out next").ok();
    site.run("push next").ok();
    assert_eq!(site.call("hello").ok(), "hello\n");
    let call = site.hanging_call();
    site.run("push next --overlap 0s").ok();
    call.finish().reported(3, "deployment");
    site.logged("receipt", |entry| entry["receipt"]["failure"] == "deployment");
    assert!(site.run("status").ok().contains("launch the build that was pushed"));
}

#[test]
fn an_enclave_without_its_broker_stops_at_the_leases_end_and_recovers() {
    let site = Site::new();
    site.replace("strongroom.toml", "[broker]", "[broker]\nlease = \"6s\"");
    let (broker, _launcher) = site.deploy();
    site.logged("admission", |entry| entry["renewal"] == true);
    let call = site.hanging_call();
    broker.end(Signal::KILL);
    call.finish().reported(3, "lease");
    assert!(matches!(site.call("hello").code, Some(3 | 4)));
    let _broker = site.serve();
    site.call_works_again("fetch");
    site.logged("receipt", |entry| entry["receipt"]["failure"] == "lease");
}

#[test]
fn a_lease_also_ends_after_its_calls() {
    let site = Site::new();
    site.replace("strongroom.toml", "[broker]", "[broker]\nlease = \"1h\"\nlease_calls = 3");
    let (broker, _launcher) = site.deploy();
    broker.end(Signal::KILL);
    for _ in 0..3 {
        site.call("hello").ok();
    }
    site.call("hello").reported(4, "lease_spent");
    let _broker = site.serve();
    site.call_works_again("hello");
}

/// Gives the number of receipts, and the check of the first call that left none.
async fn call_until_stopped(site: &Site) -> (u64, String) {
    let stream = TcpStream::connect(site.at(LAUNCHER)).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let client = tls::Client::new(Purpose::Call, &site.key("agent.key"), Peer::JudgedLater);
    let mut stream = client.connect(stream).await.unwrap().stream;
    wire::send(&mut stream, &FromCaller::Hello { id_token: None, labels: Default::default() }).await.unwrap();
    for id in 0..10_000 {
        // A call of no tool is the cheapest that leaves a receipt.
        wire::send(&mut stream, &FromCaller::Call { id, tool: "none".into(), input: "{}".into() }).await.unwrap();
        let result = loop {
            if let ToCaller::Finished { result, .. } = wire::receive(&mut stream, MAX_TO_CALLER_BYTES).await.unwrap() {
                break result;
            }
        };
        if result.receipt.is_none() {
            return (id, result.failure.unwrap().check.to_string());
        }
    }
    panic!("calls never stopped")
}

#[test]
fn calls_stop_while_too_many_receipts_are_unacknowledged() {
    let site = Site::new();
    site.replace("strongroom.toml", "[broker]", "[broker]\nlease = \"1h\"");
    let (broker, _launcher) = site.deploy();
    broker.end(Signal::KILL);
    let (receipts, stopped_by) = block_on(call_until_stopped(&site));
    assert_eq!(stopped_by, "receipts_pending");
    site.call("hello").reported(4, "receipts_pending");
    let _broker = site.serve();
    site.call_works_again("hello");
    wait_until("every receipt", || site.status()["enclaves"][0]["receipts"] == receipts + 1);
}

#[test]
fn a_sandbox_that_gains_a_process_is_ended_and_reported() {
    if !installed("nsenter") {
        return;
    }
    let site = Site::new();
    let _running = site.deploy();
    let call = site.hanging_call();
    let tool = marked(&format!("hang-{}", site.ip))[0].pid;
    let enter = format!("--target {tool} --user --pid --preserve-credentials sleep 120");
    let _added = Daemon::start(site.program("nsenter", &enter));
    call.finish().reported(3, "drift");
    assert_eq!(site.logged("drift", |_| true)["tool"], "hang");
    site.call("fetch").ok();
}
