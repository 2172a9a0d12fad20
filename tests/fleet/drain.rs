//! A launcher that is told to stop.

use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use http::Request;
use http_body_util::BodyExt;
use rustix::process::Signal;
use strongroom_test_support::{WAIT_TIMEOUT, wait_until};
use tokio::net::{TcpListener, TcpStream};

use crate::lab::{Calls, Lab, Launcher};
use crate::rig::{LAUNCHER, block_on};

fn await_drain(lab: &Lab) -> String {
    wait_until("a declined call", || lab.call("version").code != Some(0));
    lab.call("version").reported(4, "stopping")
}

#[test]
fn calls_in_flight_finish_and_new_ones_are_told_that_they_did_not_run() {
    let (lab, _broker) = Lab::start(1);
    let systemd = UnixDatagram::bind(lab.path("notify")).unwrap();
    systemd.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let next_notice = || {
        let mut notice = [0; 256];
        let length = systemd.recv(&mut notice).unwrap();
        String::from_utf8_lossy(&notice[..length]).into_owned()
    };
    let mut command = lab.launch_command("one", 0, "--ready-file ready --drain 10m");
    command.env("NOTIFY_SOCKET", "notify");
    let Launcher { daemon, .. } = Launcher::start(command);
    assert_eq!((next_notice().as_str(), lab.path("ready").exists()), ("READY=1", true));
    let call = lab.begin_call("gate");
    lab.await_gate();

    daemon.signal(Signal::TERM);
    assert_eq!(next_notice(), "STOPPING=1\nEXTEND_TIMEOUT_USEC=640000000");
    assert!(!lab.path("ready").exists());
    assert!(await_drain(&lab).contains("did not run"));
    let declined = block_on(lab.door().send(Request::post("/tools/pay").body("x".repeat(4 << 20)).unwrap())).unwrap();
    assert_eq!(
        (declined.status().as_u16(), &declined.headers()["strongroom-declined"]),
        (503, &"stopping".parse().unwrap())
    );
    drop(declined);

    lab.open_gate();
    assert_eq!(call.finish().ok(), "through");
    assert!(daemon.wait().success(), "{}", daemon.stderr());
    assert!(lab.shop.seen("/pay").is_empty());
    lab.logged("receipt", |entry| entry["receipt"]["tool"] == "gate");
    lab.run("audit verify").ok();
}

#[test]
fn an_agents_request_goes_on_making_calls_and_its_receipt_can_be_fetched() {
    let (lab, _broker) = Lab::start(1);
    let ([launcher], door) = (lab.launch_all(), lab.door());
    let get = |path: &str| block_on(door.send(Request::get(path).body(String::new()).unwrap())).unwrap();
    let response = get("/agents/helper/gate/version");
    let receipt = response.headers()["strongroom-receipt"].to_str().unwrap().to_owned();
    lab.await_gate();
    launcher.daemon.signal(Signal::TERM);
    await_drain(&lab);
    assert_eq!(get("/agents/helper/version").headers()["strongroom-declined"], "stopping");

    let status = std::thread::scope(|scope| {
        let fetching = scope.spawn(|| get(&receipt).status());
        assert!(get("/caller").status().is_success());
        lab.open_gate();
        assert_eq!(block_on(response.collect()).unwrap().to_bytes(), "gate worked\nversion worked\n");
        fetching.join().unwrap()
    });
    assert!(status.is_success() && launcher.daemon.wait().success());
}

#[test]
fn a_call_that_outlasts_the_drain_is_ended_and_what_it_wrote_is_kept() {
    let (lab, _broker) = Lab::start(1);
    let launcher = Launcher::start(lab.launch_command("one", 0, "--drain 100ms"));
    let call = lab.begin_call("note_at_gate");
    lab.await_gate();
    assert_eq!(launcher.daemon.end(Signal::TERM), Some(0));
    assert!(!call.finish().reported(4, "stopping").contains("did not run"));
    let _next = lab.launch("one", 0);
    assert_eq!((&lab).make("note").output, "gx");
}

#[test]
fn a_second_signal_ends_the_calls() {
    let (lab, _broker) = Lab::start(1);
    assert!(lab.run("launch one --drain 25h").stderr.contains("from 0s to 24h"));
    let launcher = Launcher::start(lab.launch_command("one", 0, "--drain 24h"));
    let call = lab.begin_call("gate");
    lab.await_gate();
    launcher.daemon.signal(Signal::TERM);
    launcher.daemon.logged("draining");
    assert_eq!(launcher.daemon.end(Signal::INT), Some(0));
    call.finish().reported(4, "stopping");
    lab.logged("receipt", |entry| entry["receipt"]["tool"] == "gate");
}

/// As a Service of Kubernetes does: new connections go to the new enclave, and old ones stay.
#[test]
fn behind_one_address_a_declined_client_connects_again_and_reaches_the_next_enclave() {
    let (lab, _broker) = Lab::start(1);
    let ([old, new], port) = ([1, 2].map(|host| lab.launch("one", host)), Arc::new(AtomicU16::new(LAUNCHER + 1)));
    let (ip, target) = (lab.ip, port.clone());
    let balancer = block_on(async move {
        let listener = TcpListener::bind((ip, LAUNCHER)).await.unwrap();
        Some(tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut far = TcpStream::connect((ip, target.load(Ordering::SeqCst))).await.unwrap();
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
            }
        }))
    });
    let mut clients = lab.clients();
    clients.iter_mut().for_each(|client| assert_eq!(client.make("version").enclave, old.enclave));
    let call = lab.begin_call("gate");
    lab.await_gate();

    port.store(LAUNCHER + 2, Ordering::SeqCst);
    old.daemon.signal(Signal::TERM);
    clients.iter_mut().for_each(|client| client.call_until_at("version", &new));
    lab.open_gate();
    assert_eq!(call.finish().ok(), "through");
    balancer.inspect(|balancer| balancer.abort());
}
