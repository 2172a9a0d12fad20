use std::process::Command;

use serde_json::json;
use strongroom_test_support::api::Api;
use strongroom_test_support::{mode, present};

use crate::lab::{Lab, in_guest, undenied};

fn runs_within_the_default_limits(root: &str) {
    let Some(javac) = present("/usr/bin/javac") else { return };
    let tool = |name: &str, options: &str| {
        format!(
            "[tools.{name}]\ncommand = ['java', {options} '-cp', '/tool', 'Probe', '{name}']\nfiles = 'tool'\n\
             uses = ['api']\nlimits.time = '10m'\nwarm = 0\n{root}\n"
        )
    };
    let lab = Lab::new(Api::start(&["api.test"]), &(tool("plain", "") + &tool("sized", "'-Xmx64m',")));
    lab.project.write("Probe.java", include_str!("fixtures/Probe.java"));
    let mut compile = Command::new(javac);
    compile.args(["--release", "17", "-d", "tool", "Probe.java"]).current_dir(lab.project.folder());
    assert!(compile.status().unwrap().success());
    let _stack = lab.project.up(&mode());

    for (tool, heap) in [("plain", 128), ("sized", 64)] {
        let ran = lab.project.call(tool, &json!({}));
        assert!(ran.stderr.lines().all(|line| line.starts_with("strongroom: ")), "Java is silent: {}", ran.stderr);
        assert_eq!(undenied(ran), format!("ok 1 {heap} é"));
        lab.reached(tool);
    }
}

#[test]
fn from_this_machine() {
    if !in_guest() {
        runs_within_the_default_limits("");
    }
}

#[test]
#[ignore = "builds a Debian root with Java"]
fn from_a_debian_root() {
    runs_within_the_default_limits("root.debian = ['default-jre-headless']");
}
