//! What the owner's and the broker's commands do so that nothing distrusted comes back.

use std::io::{Read, Write};
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::Value;
use strongroom_test_support::{Pending, Ran, installed, wait_until};

use crate::rig::{CONFIG, Site};

#[test]
fn push_refuses_a_build_that_is_older_than_its_manifest() {
    let site = Site::new();
    site.write("one/file", "one");
    site.write("other/file", "other");
    site.replace("strongroom.toml", "[tools.hello]", "[tools.hello]\nfiles = \"one\"");
    let _broker = site.serve();
    site.build_and_push();
    let manifest = site.read("strongroom.toml");
    let edits = [
        ("GET /**", "GET /items", "[upstreams.api]"),
        ("tools = [\"*\"]", "tools = [\"hello\"]", "[callers.agent]"),
        ("[callers.agent]", "[callers.renamed]", "[callers.renamed]"),
        ("/items\"]\nuses = [\"api\"]", "/items\"]", "[tools.fetch]"),
        ("[tools.post]", "[tools.send]", "[tools.send]"),
        ("files = \"one\"", "files = \"other\"", "[tools.hello]"),
        ("keys = [", &format!("keys = [\"{}\", ", site.key("agent.key").public()), "[broker]"),
        ("[tools.hello]", "[machine]\ntpm = \"none\"\n[tools.hello]", "[machine]"),
    ];
    for (from, to, table) in edits {
        site.replace("strongroom.toml", from, to);
        assert!(site.run("push dist").reported(2, "stale_build").contains(table), "{table}");
        site.write("strongroom.toml", &manifest);
    }
    // A push takes these from the manifest itself.
    site.replace(
        "strongroom.toml",
        "[broker]",
        "# A remark.\n[policy]\nproducts = [\"Genoa\"]\n[broker]\nlease = \"1m\"",
    );
    site.run("push dist").ok();
    site.run("keygen other").ok();
    site.write("agent.pub", site.read("other.pub"));
    site.run("push dist").reported(2, "stale_build");
}

#[test]
fn a_pin_stays_and_follows_the_build_until_it_is_taken_out() {
    let site = Site::new();
    let _broker = site.serve();
    site.build_and_push();
    let pin_after = |line: &str| {
        let pushed = site.run(&format!("{line} --json")).succeeded().json()["digest"].take();
        let pin = serde_json::from_str::<Value>(&site.read("acme.connection.json")).unwrap()["digest"].take();
        (!pin.is_null()).then(|| pin == pushed)
    };
    assert_eq!(["push dist", "push dist --pin", "push dist"].map(pin_after), [None, Some(true), Some(true)]);
    site.replace("strongroom.toml", "\"hello\"]", "\"hullo\"]");
    site.run("build --mode process --out dist").ok();
    assert_eq!(["push dist", "push dist --no-pin", "push dist"].map(pin_after), [Some(true), None, None]);
}

#[test]
fn a_slow_push_does_not_put_its_old_value_over_one_that_overtook_it() {
    let site = Site::new();
    let _broker = site.serve();
    site.build_and_push();
    site.write("slow.toml", site.read("strongroom.toml").replace("file:token", "file:pipe"));
    Ran::of(&mut site.program("mkfifo", "pipe")).ok();
    let slow = Pending::start(&mut site.command("push dist --manifest slow.toml"));
    // This opens once the slow push has begun to read.
    let mut pipe = std::fs::File::options().write(true).open(site.path("pipe")).unwrap();
    site.write("token", "second-token");
    site.run("push dist").ok();
    pipe.write_all(b"first-token").unwrap();
    drop(pipe);
    slow.finish().reported(3, "serial");
}

#[test]
fn an_enclave_in_its_overlap_keeps_its_value_and_loses_what_its_caller_lost() {
    let site = Site::new();
    let _running = site.deploy();
    let release = || {
        site.run("build --mode process --out next").ok();
        site.run("push next").ok();
    };
    site.write("token", "second-token");
    site.replace("strongroom.toml", "tools = [\"*\"]", "tools = [\"fetch\"]");
    let call = site.hanging_call();
    release();
    call.finish().reported(3, "revoked");
    site.call("hello").reported(3, "revoked");
    site.call("fetch").ok();
    assert_eq!(site.latest_token(), "first-token");

    site.run("keygen successor").ok();
    site.replace("strongroom.toml", "agent.pub", "successor.pub");
    release();
    site.call("fetch").reported(3, "revoked");
}

#[test]
fn a_stale_checkout_gives_back_a_waiver_only_when_told_to() {
    let site = Site::new();
    let strict = site.read("strongroom.toml");
    let lax = format!("{strict}\n[policy]\nwaive = [\"debug\"]\n");
    site.write("stale.toml", &lax);
    site.write("strongroom.toml", &lax);
    let _broker = site.serve();
    site.build_and_push();
    let push = |manifest: &str| {
        site.write("strongroom.toml", manifest);
        site.run("push dist").ok()
    };
    let waiver = "`debug` in `waive` of [policy]";
    assert!(!push(&strict).contains(waiver));
    assert!(site.run("push dist --manifest stale.toml").reported(3, "stale_push").contains(waiver));
    assert!(site.run("push dist --manifest stale.toml --give-back").ok().contains(waiver));
    push(&strict);
    assert!(push(&lax).contains(waiver));
    site.logged("push", |entry| entry["given_back"][0] == waiver);
}

#[test]
fn revocations_reach_a_running_enclave_while_its_store_waits_for_review() {
    let site = Site::new();
    let _running = site.deploy();
    let call = site.hanging_call();
    site.run("broker hold").ok();
    site.logged("refusal", |entry| entry["check"] == "restored");
    site.call("fetch").ok();
    site.run("revoke secret api").ok();
    call.finish().reported(3, "revoked");
    site.call("hello").ok();
    site.run("revoke deployment acme").ok();
    site.logged("refusal", |entry| entry["check"] == "revoked");
    wait_until("the lease's end", || site.call("hello").code == Some(3));
}

#[test]
fn broker_db_alone_holds_a_stopped_store_and_serve_makes_no_other() {
    let site = Site::new();
    let broker = site.serve();
    site.build_and_push();
    site.run("revoke secret api").ok();
    assert_eq!(broker.end(Signal::TERM), Some(0));
    site.replace(CONFIG, "sqlite:broker.db", "sqlite:moved.db");
    assert!(site.run("broker serve").reported(2, "store").contains("create-store"));
    assert!(!site.path("broker/moved.db").exists());
    std::fs::rename(site.path("broker/broker.db"), site.path("broker/moved.db")).unwrap();
    let _broker = site.serve();
    assert_eq!(site.status()["revoked"][0]["secret"], "api");

    site.run("broker hold").ok();
    assert!(site.run("status").ok().contains("RESTORED"));
    assert!(site.get("/metrics").1.contains("restored_deployments 1"));
    site.run("resume").ok();
    assert_eq!(site.logged("resumed", |_| true)["owner"], "owner");
    assert_eq!(site.status()["restored"], false);
}

/// All that a server gets from the broker when it offers no TLS and asks for the password in the clear.
fn heard_by_a_server_without_tls(site: &Site, query: &str) -> String {
    const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
    const PASSWORD_REQUEST: [u8; 9] = [b'R', 0, 0, 0, 8, 0, 0, 0, 3];
    let listener = TcpListener::bind((site.ip, 0)).unwrap();
    let url = format!("postgres://broker:hunter2@{}/broker{query}", listener.local_addr().unwrap());
    site.write("broker/other.toml", site.read(CONFIG).replace("sqlite:broker.db", &url));
    let broker = Pending::start(&mut site.command("broker serve --config broker/other.toml"));
    let (mut client, mut heard, mut buffer) = (listener.accept().unwrap().0, Vec::new(), [0; 1024]);
    while let Ok(read @ 1..) = client.read(&mut buffer) {
        heard.extend(&buffer[..read]);
        match &buffer[..read] {
            message if message == TLS_REQUEST => client.write_all(b"N").unwrap(),
            [b'p', ..] => break,
            _ => client.write_all(&PASSWORD_REQUEST).unwrap(),
        }
    }
    drop(client);
    broker.finish().reported(4, "store") + &String::from_utf8_lossy(&heard)
}

#[test]
fn the_stores_password_travels_in_the_clear_only_if_its_url_says_so() {
    let site = Site::new();
    for query in ["", "?application_name=sslmode", "?sslmode=require"] {
        let heard = heard_by_a_server_without_tls(&site, query);
        assert!(!heard.contains("hunter2") && heard.contains("sslmode=disable"), "{heard}");
    }
    for query in ["?sslmode=disable", "?sslmode=prefer"] {
        assert!(heard_by_a_server_without_tls(&site, query).contains("hunter2"));
    }
}

#[test]
fn git_takes_none_of_a_brokers_keys_store_or_backups() {
    if !installed("git") {
        return;
    }
    let site = Site::new();
    let _broker = site.serve();
    site.run("broker backup broker/saved/monday.jsonl").ok();
    let git = |line| Ran::of(site.program("git", line).env("GIT_CONFIG_GLOBAL", "/dev/null")).ok();
    git("init");
    git("add -A");
    let staged = git("ls-files broker");
    let staged = Vec::from_iter(staged.lines().filter(|name| !name.ends_with(".gitignore")));
    assert_eq!(staged, ["broker/broker.pub", "broker/emulated-root.pem"]);
}
