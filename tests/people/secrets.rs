//! `per_caller` secrets, with a broker and launchers of their own.

use strongroom_test_support::postgres::Postgres;
use strongroom_test_support::{Daemon, contains, wait_until};

use crate::lab::{Lab, value_of};
use crate::rig::{CONFIG, LAUNCHER, OWNER};

/// A server that says what it was started with, backwards so that it is not masked.
const SERVER: &str = r#"
import json, os, sys
for line in sys.stdin:
    message = json.loads(line)
    answers = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "show", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": os.environ["TOKEN"][::-1]}]},
    }
    answer = {"result": answers[message["method"]]} if message["method"] in answers else {"error": {"code": -32601, "message": ""}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"#;

fn backwards(text: &str) -> String {
    text.chars().rev().collect()
}

#[test]
fn each_caller_is_served_with_its_own_value_until_it_changes_or_deletes_that() {
    let lab = Lab::new("");
    let (broker, launcher) = lab.deploy();
    assert!(lab.by("agent", "call fetch").reported(3, "caller_secret").contains("strongroom login api"));
    lab.by("agent", "call hello").ok();
    for who in ["agent", "other"] {
        lab.give(who, &value_of(who));
    }
    for who in ["agent", "other", "agent"] {
        assert_eq!(lab.sent_for(who), value_of(who));
    }
    lab.with_input("agent", "login nothing", "value").reported(2, "caller_secret");
    lab.with_input("agent", "login api", " \n").reported(2, "caller_secret");

    let calls = ["agent", "other"].map(|who| lab.begin(who, "call hang"));
    lab.api_has_seen("/hang", 2);
    lab.give("agent", &value_of("later"));
    assert_eq!(lab.sent_for("agent"), value_of("later"));
    lab.by("agent", "login api --remove").ok();
    let [agents, others] = calls;
    assert!(agents.finish().reported(3, "caller_secret").contains("has deleted"));
    lab.by("agent", "call fetch").reported(3, "caller_secret");
    assert_eq!(lab.sent_for("other"), value_of("other"));
    assert!(lab.run("status").ok().contains("api  per caller, given by 1"));

    lab.run("revoke secret api").ok();
    others.finish().reported(3, "revoked");
    lab.by("other", "call fetch").reported(3, "revoked");
    lab.run("revoke secret api --undo").ok();
    wait_until("a call that works", || lab.by("other", "call fetch").code == Some(0));
    lab.logged("caller_secret_deleted", |entry| entry["caller"] == "agent" && entry["secret"] == "api");
    let stored = ["broker/broker.db", "broker/broker.db-wal"].map(|file| std::fs::read(lab.path(file)).unwrap());
    let said = [lab.run("audit export").ok(), broker.stderr(), launcher.stderr()].map(String::into_bytes);
    assert!(stored.iter().chain(&said).all(|bytes| !contains(bytes, "canary-7c1e9b04")));
}

#[test]
fn a_revealed_value_starts_no_sandbox_of_another_caller_and_is_masked_for_its_own_alone() {
    let lab = Lab::new(&format!(
        "[volumes.work]\nlifetime = 'session'\nsize = '1MiB'\n\
         [servers.own]\ncommand = ['python3', '-c', '''{SERVER}''']\nenv.TOKEN.reveal = 'api'\nwarm = 2\n\
         [tools.leak]\ncommand = ['sh', '-c', 'echo $TOKEN {} | tee /data/file']\nenv.TOKEN.reveal = 'api'\n\
         mounts = {{ '/data' = 'work' }}\n",
        value_of("other")
    ));
    lab.run("lock").ok();
    let _running = lab.deploy();
    lab.by("agent", "call own__show").reported(3, "caller_secret");
    lab.by("agent", "files list work").ok();
    for who in ["agent", "other"] {
        lab.give(who, &value_of(who));
    }
    for who in ["agent", "other", "agent"] {
        assert!(lab.by(who, "call own__show").ok().contains(&backwards(&value_of(who))));
    }
    let masked = format!("{} {}\n", "*".repeat(value_of("agent").len()), value_of("other"));
    assert_eq!(lab.by("agent", "call leak").ok(), masked);
    lab.by("agent", "files get work:file got").ok();
    assert_eq!(lab.read("got"), masked);
}

#[test]
fn a_change_reaches_an_enclave_of_another_broker_on_the_same_database() {
    let lab = Lab::new(
        "[volumes.notes]\nlifetime = 'lasting'\nsize = '1MiB'\n[tools.read]\ncommand = ['cat', '/data/note']\nmounts = { '/data' = 'notes', '/work' = 'work' }\n\
         [volumes.work]\nlifetime = 'session'\nsize = '1MiB'\n",
    );
    let Some(_database) = Postgres::start(lab.at(15432), "localhost", "host all all 127.0.0.0/8 trust") else {
        return;
    };
    lab.replace(CONFIG, "sqlite:broker.db", &format!("postgres://admin@{}:15432/postgres?sslmode=disable", lab.ip));
    lab.run("broker create-store").ok();
    lab.write("broker/second.toml", lab.read(CONFIG).replace(":1744", ":1745"));
    let _first = lab.deploy();
    let _second = Daemon::ready(lab.command("broker serve --config broker/second.toml"));
    let (broker, listen) = (lab.at(OWNER + 9), lab.at(LAUNCHER + 1));
    let _launcher =
        Daemon::ready(lab.line(&format!("launch dist --listen {listen} --broker {broker} --volumes blocks")));
    lab.write(
        "second.json",
        lab.read("acme.connection.json").replace(&lab.at(LAUNCHER).to_string(), &listen.to_string()),
    );
    let fetch = || lab.by("agent", "call fetch --connect second.json");

    for value in ["agent", "later"].map(value_of) {
        lab.give("agent", &value);
        wait_until("the new value", || fetch().code == Some(0) && lab.latest_token() == value);
    }
    lab.write("note", "a note");
    for volume in ["notes", "work"] {
        lab.by("agent", &format!("files put note {volume}:kept --connect second.json")).ok();
    }
    let call = lab.begin("agent", "call hang --connect second.json");
    lab.api_has_seen("/hang", 1);
    lab.by("agent", "forget").ok();
    assert_ne!(call.finish().code, Some(0));
    fetch().reported(3, "caller_secret");
    for volume in ["notes", "work"] {
        let list = || lab.by("agent", &format!("files list {volume} --connect second.json"));
        wait_until("an empty volume", || {
            Some(list()).filter(|ran| ran.code == Some(0)).is_some_and(|ran| !ran.ok().contains("kept"))
        });
    }
}
