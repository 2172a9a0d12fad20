//! Calls that use a session or a volume.

use rustix::process::Signal;
use serde_json::json;
use strongroom_test_support::wait_until;

use crate::lab::{Answered, Calls, Lab, REMOTE};

#[test]
fn every_client_of_a_caller_finds_its_volumes_in_one_enclave() {
    let (lab, _broker) = Lab::start(3);
    let (_launchers, mut clients) = (lab.launch_all::<3>(), lab.clients());
    let (mut calls, count) = (0, clients.len());
    for turn in 0..3 * count {
        let client = &mut clients[turn % count];
        client.make("version");
        calls += 1;
        assert_eq!([client.make("count").output, client.make("note").output], ["x".repeat(calls), "x".repeat(calls)]);
    }
    lab.run(&format!("files get work:count got {REMOTE}")).ok();
    assert_eq!(lab.read("got").len(), calls);
    assert_eq!(lab.entries().iter().filter(|entry| entry["kind"] == "volume_opened").count(), 1);
}

#[test]
fn a_session_moves_when_its_enclave_stops_and_stays_when_that_comes_back() {
    let (lab, _broker) = Lab::start(2);
    let (launchers, mut bridge, mut python) = (lab.launch_all::<2>(), lab.bridge(), lab.python());
    let first = bridge.make("count");
    let host = launchers.iter().position(|launcher| launcher.enclave == first.enclave).unwrap();
    assert_eq!(launchers[host].daemon.end(Signal::TERM), Some(0));
    let mut clients = Vec::from_iter([&mut bridge as &mut dyn Calls]);
    clients.extend(python.iter_mut().map(|python| python as &mut dyn Calls));
    let other = &launchers[1 - host].enclave;
    clients.iter_mut().for_each(|client| assert_eq!(&client.make("count").enclave, other));

    let returned = lab.launch("one", host as u16);
    for client in clients {
        client.call_until_at("version", &returned);
        assert_eq!(&client.make("count").enclave, other);
    }
}

#[test]
fn a_lasting_volume_is_not_taken_from_a_call_that_is_being_drained() {
    let (lab, _broker) = Lab::start(2);
    let (launchers, mut bridge) = (lab.launch_all::<2>(), lab.bridge());
    let first = bridge.make("note");
    let home = launchers.iter().find(|launcher| launcher.enclave == first.enclave).unwrap();
    let running = lab.begin_call("note_at_gate");
    lab.await_gate();
    home.daemon.signal(Signal::TERM);
    let declined = || {
        let is_decline = |entry: &&serde_json::Value| entry["kind"] == "calls_refused" && entry["check"] == "stopping";
        lab.entries().iter().filter(is_decline).map(|entry| entry["count"].as_u64().unwrap()).sum::<u64>()
    };
    wait_until("the drain", || bridge.make("version").output == "one" && declined() > 0);
    // The enclave logs its count of declined calls once a second.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    let before = declined();

    let next = bridge.begin_call("note", json!({}));
    wait_until("its decline", || declined() > before);
    lab.open_gate();
    assert_eq!(running.finish().ok(), "through");
    let next = Answered::by_bridge(&bridge.answer(next)["result"]);
    assert!(next.output == "xgx" && next.enclave != home.enclave, "{next:?}");
}

#[test]
fn a_subscription_follows_its_caller_to_the_next_enclave_unasked() {
    let (lab, _broker) = Lab::start(2);
    lab.write("server/server.py", include_str!("fixtures/server.py"));
    lab.extend("[servers.board]\ncommand = ['python3', '/tool/server.py']\nfiles = 'server'\nlifetime = 'session'");
    lab.run("lock").ok();
    lab.run("build --mode process --out served").ok();
    lab.push("served", 0..2, "--overlap 0s");
    let (launchers, mut bridge) = ([0, 1].map(|host| lab.launch("served", host)), lab.bridge());
    let is_update = |message: &serde_json::Value| message["method"] == "notifications/resources/updated";
    bridge.request("resources/subscribe", json!({ "uri": "board://news" }));
    let answers = [(); 3].map(|()| bridge.make("board__count"));
    assert_eq!(answers.each_ref().map(|answer| answer.output.as_str()), ["1", "2", "3"]);
    bridge.others.clear();

    let home = launchers.iter().find(|launcher| launcher.enclave == answers[0].enclave).unwrap();
    assert_eq!(home.daemon.end(Signal::TERM), Some(0));
    bridge.wait_for(is_update);
    assert_eq!(bridge.make("board__count").output, "1");
}
