use serde_json::Value;
use strongroom_test_support::wait_for;

use crate::rig::Site;

pub(crate) fn waiting(site: &Site) -> Value {
    wait_for("a request", || site.status()["approvals"].get(0).cloned())
}

#[test]
fn a_request_waits_is_shown_exactly_and_is_settled_once_by_the_owner_alone() {
    const BODY: &str = "{\"title\":\n\"a\u{202e}b\"}";
    let site = Site::new();
    let _running = site.deploy();
    let post = format!("post --input '{BODY}'");
    let call = site.begin_call(&post);
    let request = waiting(&site);
    let id = request["id"].as_str().unwrap();
    assert_eq!(
        [&request["method"], &request["url"], &request["caller"]],
        ["POST", "https://api.test/issues?draft=no", "agent"]
    );
    let shown = site.run("status").ok();
    assert!(shown.contains("    | {\"title\":\n    | \"a\\u{202e}b\"}\n"), "{shown}");
    site.run(&format!("approve {id} --key agent.key")).reported(3, "owner_key");
    assert!(site.api.seen("/issues").is_empty());
    site.run(&format!("approve {id}")).ok();
    site.run(&format!("approve {id}")).reported(3, "settled");
    assert_eq!(call.finish().ok(), "three items");
    assert_eq!(site.api.seen("/issues")[0].body, request["body"].as_str().unwrap());

    let call = site.begin_call(&post);
    site.run(&format!("deny {}", waiting(&site)["id"].as_str().unwrap())).ok();
    assert!(call.finish().stderr.contains("approval_denied"));

    site.replace("strongroom.toml", "[broker]", "[broker]\napproval_timeout = \"1s\"");
    site.run("push dist").ok();
    assert!(site.call(&post).stderr.contains("approval_timeout"));
    assert_eq!(site.api.seen("/issues").len(), 1);
    let settled = site.entries().into_iter().filter(|entry| entry["kind"] == "approval_settled");
    assert_eq!(
        Vec::from_iter(settled.map(|mut entry| entry["settlement"].take())),
        ["approved", "denied", "timed_out"]
    );
}

#[test]
fn a_tool_under_ask_runs_only_once_its_input_is_approved() {
    let site = Site::new();
    site.extend("[tools.wary]\ncommand = ['cat']\nask = true");
    let _running = site.deploy();
    let wary = r#"wary --input '{"pay": 5}'"#;
    let call = site.begin_call(wary);
    let request = waiting(&site);
    assert_eq!([&request["method"], &request["tool"], &request["body"]], ["CALL", "wary", r#"{"pay": 5}"#]);
    site.run(&format!("approve {}", request["id"].as_str().unwrap())).ok();
    assert_eq!(call.finish().ok(), r#"{"pay": 5}"#);

    let call = site.begin_call(wary);
    site.run(&format!("deny {}", waiting(&site)["id"].as_str().unwrap())).ok();
    let denied = call.finish();
    assert_eq!(denied.stdout, "");
    denied.reported(3, "approval_denied");
}

#[test]
fn the_approver_sees_every_character() {
    let site = Site::new();
    let tool = "curl -sS -H 'x-to: p\u{430}y\u{200b}' --data-binary @/tool/body https://api.test/issues";
    site.extend(&format!("[tools.sly]\ncommand = ['sh', '-c', \"{tool}\"]\nfiles = 'sly'\nuses = ['api']"));
    let text = "日本\u{e0041}\u{fe0f}\u{a0}\u{3164} \\u{200b}\r\n  strongroom deny 00\t \n";
    site.write("sly/body", [text.as_bytes(), b"\xff\n"].concat());
    let _running = site.deploy();
    let _call = site.begin_call("sly");
    let request = waiting(&site);
    let body = [r"日本\u{e0041}\u{fe0f}\u{a0}\u{3164} \\u{200b}\r", r"  strongroom deny 00\t\x20", r"\xff", ""];
    let shown = site.run("status").ok();
    assert!(shown.contains(&String::from_iter(body.map(|line| format!("    | {line}\n")))), "{shown}");
    assert!(shown.contains(r"| x-to: p\u{430}y\u{200b}"), "{shown}");
    assert!(request["shown"].as_str().unwrap().ends_with(&body.join("\n")));
    let json = site.run("status --json").ok();
    assert!(json.contains(r#"y\u200b""#) && !json.contains(['\u{200b}', '\u{e0041}']), "{json}");
}
