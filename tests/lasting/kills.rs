//! Every answered write is there, whichever part is killed and whenever.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use rustix::process::Signal;
use strongroom_client::{Client, Connection};
use strongroom_protocol::Digest;
use strongroom_test_support::processes::member;
use strongroom_test_support::{mode, wait_until};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::lab::{Lab, files_in, input};
use crate::rig::{LAUNCHER, block_on};

/// Each write changes three files, so that half of one would show.
fn write(number: u64) -> String {
    format!("echo {number} >> log; yes {number} | head -c 100000 > large; echo {number} > last")
}

const READ: &str = "test $(cat last) = $(head -n 1 large); test $(cat last) = $(tail -n 1 log); cat log";

fn survives(kills: u8) {
    let lab = Lab::new();
    let (mut broker, mut launcher) = lab.deploy();
    let connection: Connection = serde_json::from_str(&lab.read("acme.connection.json")).unwrap();
    let (mut answered, mut number) = (BTreeSet::new(), 0);
    for seed in 0..kills {
        let enclave = member(launcher.pid(), if mode() == "vm" { "qemu-system" } else { "strongroom enclave" });
        let (is_killed, has_answer, call_time) = (Cell::new(false), Notify::new(), Cell::new(Duration::ZERO));
        let writing = async {
            let client = Client::connect(&connection, &lab.key("agent.key")).await.unwrap();
            while !is_killed.get() {
                number += 1;
                let started = Instant::now();
                match client
                    .call("sh", input(&write(number)).to_string(), None)
                    .await
                    .map(|answer| answer.result.failure)
                {
                    Ok(None) => drop(answered.insert(number)),
                    failed => assert!(is_killed.get(), "{failed:?}"),
                }
                call_time.set(started.elapsed());
                has_answer.notify_one();
            }
        };
        let killing = async {
            has_answer.notified().await;
            // Anywhere in the next two calls, however fast this machine is.
            tokio::time::sleep(call_time.get() * u32::from(Digest::of(&[seed]).0[0]) / 128).await;
            is_killed.set(true);
            match seed % 3 {
                0 => enclave.signal(Signal::KILL),
                1 => launcher.signal(Signal::KILL),
                _ => {
                    broker.end(Signal::KILL);
                    broker = lab.serve();
                }
            }
        };
        block_on(async { tokio::join!(writing, killing) });
        // A launcher would wait ever longer before it started its guest again.
        if seed % 3 != 2 {
            launcher.end(Signal::KILL);
            launcher = lab.launch();
        }
        let kept = BTreeSet::from_iter(lab.sh_soon(LAUNCHER, READ).lines().map(|line| line.parse().unwrap()));
        assert!(answered.is_subset(&kept), "kill {seed} lost {:?}", answered.difference(&kept));
    }

    // One write's worth, with the index and the root. A block that a kill had left would be over this.
    lab.sh(&format!("rm log large last; {}", write(0)));
    let folder = lab.folder_of("agent");
    wait_until("what nothing needs is removed", || files_in(&folder).values().map(Vec::len).sum::<usize>() < 150_000);
}

#[test]
fn every_answered_write_survives_six_kills() {
    survives(6);
}

#[test]
#[ignore = "it takes minutes"]
fn every_answered_write_survives_a_hundred_kills() {
    survives(100);
}

#[test]
fn what_a_kill_has_left_is_removed_and_a_later_writers_block_is_not() {
    let lab = Lab::new();
    let (_broker, launcher) = lab.deploy();
    lab.sh("echo kept > file");
    drop(launcher);
    let folder = lab.folder_of("agent");
    let epoch = files_in(&folder).into_keys().next().unwrap().split('-').next().unwrap().to_owned();
    let left = [0, 2].map(|version| folder.join(format!("{epoch}-{version}-0000000000000001")));
    let later = folder.join("ffffffffffff-0-0000000000000001");
    left.iter().chain([&later]).for_each(|path| std::fs::write(path, "half").unwrap());
    let _launcher = lab.launch();
    assert_eq!(lab.sh("cat file"), "kept\n");
    wait_until("they are removed", || left.iter().all(|path| !path.exists()));
    assert!(later.exists());
}
