//! Calls that any enclave can take.

use http::Request;
use http_body_util::BodyExt;
use rustix::process::Signal;
use serde_json::json;
use strongroom_client::{AnsweredBy, Connection, SigningKey};
use strongroom_test_support::wait_until;

use crate::lab::{Calls, Lab};
use crate::rig::{LAUNCHER, block_on};

#[test]
fn every_client_uses_all_enclaves_skips_one_that_is_frozen_or_gone_and_comes_back() {
    let (lab, _broker) = Lab::start(3);
    let ([first, frozen, killed], mut clients) = (lab.launch_all(), lab.clients());
    for client in &mut clients {
        [&first, &frozen, &killed].into_iter().for_each(|launcher| client.call_until_at("version", launcher));
    }
    frozen.daemon.signal(Signal::STOP);
    killed.daemon.end(Signal::KILL);
    for client in &mut clients {
        assert_eq!(client.tally("pay", 4), [(first.enclave.clone(), 4)].into());
    }
    frozen.daemon.signal(Signal::CONT);
    let returned = lab.launch("one", 2);
    for client in &mut clients {
        [&frozen, &returned].into_iter().for_each(|launcher| client.call_until_at("version", launcher));
    }
    assert_eq!(lab.shop.seen("/pay").len(), 4 * clients.len());
}

#[test]
fn a_call_that_may_have_run_is_not_made_at_another_enclave() {
    let (lab, _broker) = Lab::start(2);
    let ([first], mut bridge) = (lab.launch_all(), lab.bridge());
    let call = bridge.begin_call("gate", json!({}));
    lab.await_gate();
    let second = lab.launch("one", 1);
    bridge.call_until_at("version", &second);
    first.daemon.end(Signal::KILL);
    assert!(bridge.answer(call).to_string().contains("may have run"));
    assert_eq!(lab.shop.seen("/gate").len(), 1);
}

#[test]
fn a_stranger_at_one_address_is_sent_no_call() {
    let (lab, _broker) = Lab::start(2);
    let (other, _its_broker) = Lab::start(1);
    let (_own, foreign) = (lab.launch("one", 0), other.launch("one", 0));
    lab.replace("acme.connection.json", &lab.at(LAUNCHER + 1).to_string(), &other.at(LAUNCHER).to_string());
    for mut client in lab.clients() {
        assert!(!client.tally("version", 4).contains_key(&foreign.enclave));
    }
    assert!(other.entries().iter().all(|entry| entry["kind"] != "receipt"));
}

#[test]
fn running_clients_follow_a_rewritten_connection_file_and_outlast_a_broken_one() {
    let (lab, _broker) = Lab::start(1);
    let ([old, new], mut bridge, mut python) = (lab.launch_all(), lab.bridge(), lab.python());
    let mut expect = |enclave: &String| {
        assert_eq!(bridge.tally("version", 3), [(enclave.clone(), 3)].into());
        python.iter_mut().for_each(|python| assert_eq!(python.tally("version", 3), [(enclave.clone(), 3)].into()));
    };
    expect(&old.enclave);
    lab.push("one", [1], "");
    expect(&new.enclave);
    lab.write("acme.connection.json", "{ \"version\": ");
    expect(&new.enclave);
}

#[test]
fn a_brokers_key_counts_for_as_long_as_the_file_has_it() {
    let (lab, _broker) = Lab::start(1);
    let (_launcher, mut bridge, mut python) = (lab.launch("one", 0), lab.bridge(), lab.python());
    let other = SigningKey::generate().public();
    let list = |broker_keys| {
        lab.write("acme.connection.json", json!(Connection { broker_keys, ..lab.connection() }).to_string())
    };
    for keys in [vec![lab.broker_key, other], vec![lab.broker_key]] {
        list(keys);
        bridge.make("version");
        python.iter_mut().for_each(|python| drop(python.make("version")));
    }
    list(vec![other]);
    bridge.error("pay", json!({}), "token_signature");
    python.iter_mut().for_each(|python| assert!(python.ask("pay")["error"].to_string().contains("token_signature")));
    assert!(lab.shop.seen("/pay").is_empty());
}

#[test]
fn labels_follow_a_conversation_to_every_enclave() {
    let (lab, _broker) = Lab::start(2);
    let launchers = lab.launch_all::<2>();
    let python = lab.python().map(|python| Box::new(python) as Box<dyn Calls>);
    for mut client in [Box::new(lab.bridge()) as Box<dyn Calls>, Box::new(lab.door())].into_iter().chain(python) {
        assert_eq!(client.make("version").labels, "");
        let reader = client.make("diary").enclave;
        let other = launchers.iter().find(|launcher| launcher.enclave != reader).unwrap();
        wait_until("a call at the other", || {
            let answer = client.make("version");
            assert_eq!(answer.labels, "private");
            answer.enclave == other.enclave
        });
    }
}

#[test]
fn what_an_agent_reads_in_the_middle_of_a_response_reaches_the_other_enclave() {
    let (lab, _broker) = Lab::start(2);
    let (launchers, mut door) = (lab.launch_all::<2>(), lab.door());
    let request = Request::get("/agents/helper/version/diary/gate").body(String::new()).unwrap();
    let response = block_on(door.send(request)).unwrap();
    let AnsweredBy(home) = *response.extensions().get().unwrap();
    let (home, other): (Vec<_>, Vec<_>) = launchers.iter().partition(|launcher| launcher.enclave == home.id());
    lab.await_gate();
    // Only the other is left in the file, so that no call's answer can teach the labels.
    let host = launchers.iter().position(|launcher| launcher.enclave == other[0].enclave).unwrap();
    door = door.moved_to(Connection { addresses: vec![lab.connection().addresses[host].clone()], ..lab.connection() });
    assert_eq!(door.make("version").labels, "private");

    // Nobody can say what the agent had read by then, so it may have been anything.
    home[0].daemon.end(Signal::KILL);
    assert!(block_on(response.collect()).is_err());
    wait_until("all labels", || door.make("version").labels == "private,untrusted");
}
