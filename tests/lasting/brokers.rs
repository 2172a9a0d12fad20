//! A volume's key and version, through what can happen to a broker's store.

use rustix::process::Signal;
use strongroom_test_support::postgres::Postgres;
use strongroom_test_support::{Daemon, wait_until};

use crate::lab::Lab;
use crate::rig::{ADMISSION, CONFIG, LAUNCHER, OPERATIONS, OWNER};

#[test]
fn after_a_restore_a_volume_waits_for_its_owner_and_loses_nothing() {
    let lab = Lab::new();
    let (broker, launcher) = lab.deploy();
    lab.sh("echo before >> log");
    lab.run("broker backup monday.jsonl").ok();
    lab.sh("echo after >> log");
    lab.attempt("other", "echo first used after > file").output();
    let version = lab.listed("agent")["version"].take();
    drop((launcher, broker));
    std::fs::remove_file(lab.path("broker/broker.db")).unwrap();
    lab.run("broker restore monday.jsonl").ok();
    let _broker = lab.serve();
    lab.run("resume").ok();
    assert_eq!(lab.status()["volumes_in_doubt"], 2);

    // Even a host that hides a volume altogether gets no empty one.
    let (_launcher, theirs) = (lab.launch(), lab.folder_of("other"));
    std::fs::rename(&theirs, lab.path("hidden")).unwrap();
    lab.attempt("other", "true").failed(3, "volume_rolled_back");
    std::fs::rename(lab.path("hidden"), &theirs).unwrap();
    let message = lab.attempt("agent", "true").failed(3, "volume_rolled_back");
    assert!(message.contains(&format!("accept notes --caller agent --version {version}`")), "{message}");

    assert_eq!(lab.volumes("accept --all").as_array().unwrap().len(), 2);
    assert_eq!(lab.sh("echo again >> log; cat log"), "before\nafter\nagain\n");
    assert_eq!(lab.attempt("other", "cat file").output(), "first used after\n");
    assert_eq!(
        (lab.listed("agent")["state"].as_str(), lab.status()["volumes_in_doubt"].as_u64()),
        (Some("ready"), Some(0))
    );
}

#[test]
fn a_store_that_went_back_unnoticed_does_not_cost_the_volume() {
    let lab = Lab::new();
    let broker = lab.serve();
    lab.build_and_push("");
    drop(broker);
    let snapshot =
        ["broker/broker.db", "broker/broker.witness"].map(|name| (name, std::fs::read(lab.path(name)).unwrap()));
    let (broker, launcher) = (lab.serve(), lab.launch());
    lab.sh("echo one >> log");
    lab.sh("echo two >> log");
    let version = lab.listed("agent")["version"].take();
    drop((launcher, broker));
    snapshot.iter().for_each(|(name, bytes)| lab.write(name, bytes));
    let _running = (lab.serve(), lab.launch());
    lab.attempt("agent", "true").failed(3, "volume_rolled_back");
    lab.volumes(&format!("accept notes --version {version}"));
    assert_eq!(lab.sh("cat log"), "one\ntwo\n");
}

#[test]
fn two_brokers_on_postgresql_keep_one_writer_and_either_can_take_a_commit() {
    let lab = Lab::new();
    let access = "hostssl strongroom strongroom 127.0.0.0/8 trust";
    let Some(postgres) = Postgres::start(lab.at(15432), &lab.ip.to_string(), access) else { return };
    postgres.ask("CREATE ROLE strongroom LOGIN");
    postgres.ask("CREATE DATABASE strongroom OWNER strongroom");
    std::fs::copy(postgres.certificate(), lab.path("broker/postgres.pem")).unwrap();
    let store = format!("'postgres://strongroom@{}/strongroom'\nca = 'postgres.pem'", postgres.address);
    lab.replace(CONFIG, "\"sqlite:broker.db\"", &store);
    let moved = |text: String, port: u16| text.replace(&format!(":{port}"), &format!(":{}", port + 10));
    lab.write("broker/second.toml", [ADMISSION, OWNER, OPERATIONS].into_iter().fold(lab.read(CONFIG), moved));
    lab.run("broker create-store").ok();
    let second = Daemon::ready(lab.command("broker serve --config broker/second.toml"));
    let _of_first = lab.deploy();
    let (port, mut launch) = (LAUNCHER + 1, lab.launcher(LAUNCHER + 1, "blocks"));
    launch.args([ADMISSION + 10, ADMISSION].map(|port| format!("--broker={}", lab.at(port))));
    let _of_second = Daemon::ready(launch);

    for (port, word) in [(LAUNCHER, "a"), (port, "b"), (LAUNCHER, "c"), (port, "d")] {
        lab.sh_soon(port, &format!("touch {word}"));
    }
    second.end(Signal::KILL);
    assert_eq!(lab.attempt_at(port, "agent", "touch e; echo *").output(), "a b c d e\n");
    let folder = lab.folder_of("agent");
    lab.volumes("delete notes");
    wait_until("its blocks are gone", || !folder.exists());
    assert_eq!(lab.sh_soon(LAUNCHER, "ls"), "");
}
