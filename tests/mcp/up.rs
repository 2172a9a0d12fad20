//! `up` follows edits to the project.

use rustix::process::Signal;
use serde_json::json;
use strongroom_test_support::{Pending, Project, Ran, processes, wait_for};

use crate::fixture::{agent, marker};

const MANIFEST: &str = "[tools.t]\ncommand = ['sh', '/tool/main.sh']\nfiles = 'tool'\nlimits.time = '1h'";

fn project() -> Project {
    let project = Project::awkward().with_manifest(MANIFEST);
    project.write("tool/main.sh", "printf 0");
    project
}

fn call(project: &Project, tool: &str) -> Ran {
    project.call(tool, &json!({}))
}

#[test]
fn a_call_straight_after_an_edit_runs_the_new_code_or_gets_the_edits_error() {
    let project = project();
    let up = project.up("process");
    let mut agent = agent(&project);
    assert_eq!(agent.text("t", json!({})), "0");
    project.write("tool/main.sh", "printf 1");
    assert_eq!(call(&project, "t").output(), "1");
    project.write("tool/main.sh", "printf 2");
    assert_eq!(agent.text("t", json!({})), "2");
    project.write("tool/main.sh", "printf 3");
    let connected = "call t --connect .strongroom/local.connection.json --key .strongroom/caller.key";
    assert_eq!(project.run_json(connected).output(), "3");
    project.extend("[tools.new]\ncommand = ['printf', 'new']");
    assert_eq!(agent.text("new", json!({})), "new");

    for (from, to, cause) in
        [("files = 'tool'", "files = 'gone'", "gone"), ("name = \"test\"", "name = \"b\"", "start it again")]
    {
        project.replace("strongroom.toml", from, to);
        assert!(call(&project, "t").failed(2, "manifest").contains(cause));
        project.replace("strongroom.toml", to, from);
    }
    project.write("strongroom.lock", "<<<<<<< ours");
    call(&project, "t").failed(2, "lock");
    let refused = agent.call("t", json!({}));
    assert!(refused["isError"] == true && refused.to_string().contains("strongroom.lock"), "{refused}");
    std::fs::remove_file(project.path("strongroom.lock")).unwrap();
    assert_eq!(agent.text("t", json!({})), "3");

    project.write("other.toml", project.read("strongroom.toml").replace("'new'", "'other'"));
    assert_eq!(project.run_json("call new --manifest other.toml").output(), "other");
    assert_eq!(up.end(Signal::TERM), Some(0));
}

#[test]
fn revocations_rotations_and_the_log_outlast_an_edit() {
    let project = project().env("TOKEN", "first-value");
    project.extend("env.TOKEN = { reveal = 's' }\n[secrets.s]\nfrom = 'env:TOKEN'\n[tools.bad]\ncommand = ['true']");
    let _up = project.up("process");
    call(&project, "bad").succeeded();
    project.run(&["revoke", "tool", "bad"]).ok();
    project.extend("# An edit that `push` must take in.");
    Ran::of(project.line("push").env("TOKEN", "second-value")).ok();

    project.write("tool/main.sh", "printf %.3s $TOKEN");
    assert_eq!(call(&project, "t").output(), "sec");
    call(&project, "bad").failed(3, "revoked");
    let log = project.run(&["audit", "export"]).ok();
    assert!(log.contains("revoke"), "{log}");
    project.write("log.jsonl", log);
    project.run(&["audit", "verify", "log.jsonl"]).ok();
}

#[test]
fn a_call_under_way_ends_in_the_enclave_where_it_began() {
    let (project, marker) = (project(), marker());
    project.write("tool/main.sh", format!("python3 -c 'import time; time.sleep(600)' {marker}; printf old"));
    let _up = project.up("process");
    let begun = Pending::start(&mut project.line("call t"));
    let waiting = wait_for("the tool", || processes::marked(&marker).pop());
    project.write("tool/main.sh", "printf new");
    assert_eq!(call(&project, "t").output(), "new");
    waiting.signal(Signal::KILL);
    assert_eq!(begun.finish().ok(), "old");
}
