//! One build takes another's place.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use strongroom_test_support::wait_until;
use tokio_util::sync::CancellationToken;

use crate::lab::{Answered, Calls, Lab, Launcher, tally};

/// Of each client, in each state of the fleet.
const COUNTED_CALLS: usize = 36;

#[test]
fn an_upgrade_a_rollback_and_a_brokers_restart_fail_no_call() {
    let (lab, broker) = Lab::start(3);
    let mut launchers = lab.launch_all::<3>();
    let Some(python) = lab.python() else { return };
    let clients: [Box<dyn Calls + Send>; 2] = [Box::new(lab.bridge()), Box::new(python)];
    let (answers, over) = (<[Mutex<Vec<Answered>>; 2]>::default(), CancellationToken::new());
    lab.build_two();

    let _broker = thread::scope(|scope| {
        let _ends_the_load = over.drop_guard_ref();
        let loads = Vec::from_iter(clients.into_iter().zip(&answers).map(|(mut client, answers)| {
            let over = &over;
            scope.spawn(move || {
                while !over.is_cancelled() {
                    let answer = client.make("pay");
                    answers.lock().unwrap().push(answer);
                    thread::sleep(Duration::from_millis(20));
                }
            })
        }));
        let await_answers = |answers: &Mutex<Vec<Answered>>, enough: &dyn Fn(&[Answered]) -> bool| {
            wait_until("more answers", || {
                assert!(loads.iter().all(|load| !load.is_finished()), "a call has failed");
                enough(&answers.lock().unwrap())
            });
        };
        let assert_even = |launchers: &[Launcher; 3], build: &str| {
            for answers in &answers {
                for launcher in launchers {
                    await_answers(answers, &|all| all.iter().any(|answer| answer.enclave == launcher.enclave));
                }
            }
            let firsts = answers.each_ref().map(|answers| answers.lock().unwrap().len());
            for (answers, first) in answers.iter().zip(firsts) {
                await_answers(answers, &|all| all.len() >= first + COUNTED_CALLS);
                let counted = answers.lock().unwrap()[first..][..COUNTED_CALLS].to_vec();
                assert!(counted.iter().all(|answer| answer.output == build), "{counted:?}");
                let shares = tally(counted);
                let is_fair = |share: &usize| (COUNTED_CALLS / 4..=COUNTED_CALLS / 2).contains(share);
                assert!(launchers.iter().all(|it| shares.get(&it.enclave).is_some_and(is_fair)), "{shares:?}");
            }
        };
        let roll = |launchers: &mut [Launcher; 3], build: &str| {
            for (host, launcher) in (0..).zip(launchers.iter_mut()) {
                assert_eq!(launcher.daemon.end(Signal::TERM), Some(0), "{}", launcher.daemon.stderr());
                *launcher = lab.launch(build, host);
            }
            assert_even(launchers, build);
        };

        assert_even(&launchers, "one");
        lab.push("two", 0..3, "");
        roll(&mut launchers, "two");
        lab.run("rollback").ok();
        roll(&mut launchers, "one");
        assert_eq!(broker.end(Signal::TERM), Some(0));
        let broker = lab.serve();
        assert_even(&launchers, "one");
        broker
    });

    let calls: usize = answers.iter().map(|answers| answers.lock().unwrap().len()).sum();
    launchers.iter().for_each(|launcher| launcher.daemon.signal(Signal::TERM));
    assert!(launchers.iter().all(|launcher| launcher.daemon.wait().success()));
    let entries = lab.entries();
    let logged = ["write", "receipt"].map(|kind| entries.iter().filter(|entry| entry["kind"] == kind).count());
    assert_eq!((lab.shop.seen("/pay").len(), logged), (calls, [calls; 2]));
    lab.run("audit verify").ok();
}

#[test]
fn a_retiring_build_keeps_the_calls_that_it_has_time_for_and_no_others() {
    let (lab, _broker) = Lab::start(2);
    let (old, mut clients) = (lab.launch("one", 0), lab.clients());
    lab.build_two();
    lab.push("two", 0..2, "--overlap 30m");
    for client in &mut clients {
        assert_eq!(client.make("long").output, "one", "there is nowhere else to go");
    }
    let new = lab.launch("two", 1);
    for client in &mut clients {
        assert_eq!(client.tally("added", 3), [(new.enclave.clone(), 3)].into());
        assert_eq!(client.tally("long", 3), [(new.enclave.clone(), 3)].into());
        client.call_until_at("version", &old);
    }
    new.daemon.signal(Signal::STOP);
    clients.iter_mut().for_each(|client| assert_eq!(client.make("long").enclave, old.enclave));
}

#[test]
fn a_long_call_leaves_a_retiring_enclave_though_its_volume_is_in_use_there() {
    let (lab, _broker) = Lab::start(2);
    let (_old, mut bridge) = (lab.launch("one", 0), lab.bridge());
    let first = bridge.begin_call("note_at_gate", json!({}));
    lab.await_gate();
    lab.build_two();
    lab.push("two", 0..2, "--overlap 9m");
    let new = lab.launch("two", 1);
    let second = bridge.begin_call("note_at_gate", json!({}));
    // The bridge has passed the second on by the time that a later call is answered.
    bridge.tally("version", 2);
    lab.open_gate();
    assert_eq!(Answered::by_bridge(&bridge.answer(first)["result"]).output, "through");
    assert_eq!(Answered::by_bridge(&bridge.answer(second)["result"]).enclave, new.enclave);
    assert_eq!(bridge.make("note").output, "ggx");
}

#[test]
fn a_bridge_leaves_before_the_overlap_ends_and_lists_the_new_builds_tools() {
    let (lab, _broker) = Lab::start(2);
    let (old, mut bridge) = (lab.launch("one", 0), lab.bridge());
    assert_eq!(bridge.make("note").output, "x");
    lab.build_two();
    lab.push("two", 0..2, "--overlap 30m");
    let new = lab.launch("two", 1);
    wait_until("the new list", || bridge.tools().contains(&"added".into()));
    bridge.wait_for(|message| message["method"] == "notifications/tools/list_changed");
    assert_eq!(bridge.make("note").enclave, old.enclave, "a session stays for as long as it can");

    lab.push("two", 0..2, "--overlap 3s");
    let moved = bridge.make("note");
    assert_eq!((&moved.enclave, moved.output.as_str()), (&new.enclave, "xxx"));
    wait_until("the overlap's end", || {
        assert_eq!(bridge.make("version").output, "two");
        old.daemon.stderr().contains("waiting [")
    });
    assert_eq!(bridge.tally("version", 3), [(new.enclave.clone(), 3)].into());
}
