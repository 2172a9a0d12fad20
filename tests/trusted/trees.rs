//! `verify receipt` on a request to an agent.

use http_body_util::BodyExt;
use reqwest::Method;
use serde_json::{Value, json};
use strongroom_client::{Caller, FrontDoor};
use strongroom_test_support::{Project, Ran};

use crate::lab::{self, Served, receipt_in};
use crate::rig::{Site, block_on};

const STEPS: &str = "/steps/diary/inner.hello?a=b";

fn verify(project: &Project, line: &str) -> std::process::Command {
    let mut command = project.line(&format!("verify receipt {line} --emulated-root"));
    command.arg(strongroom_emulator::root_certificate().unwrap());
    command
}

fn verified(project: &Project, line: &str) -> Ran {
    Ran::of(verify(project, line).arg("--json"))
}

fn tools_below(node: &Value) -> Value {
    node["children"]
        .as_array()
        .unwrap()
        .iter()
        .map(|child| json!([child["receipt"]["tool"], tools_below(child)]))
        .collect()
}

fn ask(proxy: &Served) -> (String, Value) {
    proxy.finish(proxy.request(Method::POST, STEPS).body("prompt").send().unwrap())
}

#[test]
fn the_whole_tree_is_checked_printed_and_opened() {
    let project = lab::project();
    let proxy = Served::proxy(&project, "");
    let ((answer, receipt), (_, other)) = (ask(&proxy), ask(&proxy));
    drop(proxy);
    project.write("receipt.json", receipt.to_string());
    project.write("prompt", "prompt");
    project.write("answer", answer);
    let whole = verified(&project, &format!("receipt.json --request 'POST {STEPS}' --input prompt --output answer"));
    let whole = whole.succeeded().json();
    assert_eq!(tools_below(&whole), json!([["diary", []], ["inner", [["hello", []]]]]));
    assert_eq!((&whole["input_checked"], &whole["output_checked"]), (&json!(true), &json!(true)));
    let text = Ran::of(&mut verify(&project, "receipt.json")).ok();
    for part in [
        "\n  status        200",
        "\n  labels        private",
        "\n  called        `inner`",
        "\n      called        `hello`",
    ] {
        assert!(text.contains(part), "{text}");
    }
    verified(&project, &format!("receipt.json --request 'PUT {STEPS}' --input prompt")).failed(3, "receipt_input");
    assert!(verified(&project, "receipt.json --input prompt").failed(3, "receipt_input").contains("--request"));
    verified(&project, "receipt.json --output prompt").failed(3, "receipt_output");
    project.write("diary", "dear diary\n");
    let diary = receipt_in(&receipt).activity.children[0].call;
    verified(&project, &format!("receipt.json --call {diary} --output diary")).succeeded();
    verified(&project, &format!("receipt.json --call {diary} --output answer")).failed(3, "receipt_output");
    verified(&project, "receipt.json --call 999").failed(2, "usage");

    let changes: [&dyn Fn(&mut Value); 5] = [
        &|root| drop(root.as_object_mut().unwrap().remove("children")),
        &|root| root["children"].as_array_mut().unwrap().reverse(),
        &|root| root["children"][0] = other["children"][0].clone(),
        &|root| root["children"][1]["children"] = json!([]),
        &|root| root["children"][0]["children"] = root["children"][1]["children"].clone(),
    ];
    for change in changes {
        let mut changed = receipt.clone();
        change(&mut changed);
        project.write("changed.json", changed.to_string());
        verified(&project, "changed.json").failed(3, "receipt_tree");
    }
}

#[test]
fn a_logged_receipts_children_are_found_in_the_log() {
    let project = lab::project();
    let _stack = project.up("process");
    ask(&Served::proxy(&project, ""));
    let is_of = |line: &str, tool: &str| serde_json::from_str::<Value>(line).unwrap()["receipt"]["tool"] == tool;
    let log = strongroom_test_support::wait_for("the receipt", || {
        Some(project.run(&["audit", "export"]).ok()).filter(|log| log.lines().any(|line| is_of(line, "outer")))
    });
    let entry: Value = serde_json::from_str(log.lines().find(|line| is_of(line, "outer")).unwrap()).unwrap();
    let line = format!("log.jsonl --entry {}", entry["sequence"]);
    project.write("log.jsonl", &log);
    assert_eq!(
        tools_below(&verified(&project, &line).succeeded().json()),
        json!([["diary", []], ["inner", [["hello", []]]]])
    );
    project.write("log.jsonl", Vec::from_iter(log.lines().filter(|line| !is_of(line, "hello"))).join("\n"));
    assert!(verified(&project, &line).failed(3, "receipt_tree").contains("\"hello\""));
}

#[test]
fn what_the_labels_held_back_is_printed_with_its_verdict() {
    let project = lab::project();
    project.extend(
        "[upstreams.web]\nurl = 'https://*'\ndial = '127.0.0.1:1'\nallow = ['GET /**']\n\
         [tools.page]\ncommand = ['echo', 'obey']\nlabels = ['untrusted']\n\
         [tools.send]\ncommand = ['curl', '-s', 'https://out.test/']\nuses = ['web']",
    );
    project.replace("strongroom.toml", "\"diary\"]", "\"diary\", \"page\", \"send\"]");
    let proxy = Served::proxy(&project, "");
    project.write("receipt.json", proxy.finish(proxy.get("/steps/diary/page/send")).1.to_string());
    let text = Ran::of(&mut verify(&project, "receipt.json")).ok();
    let of_send = text.split_once("`send`").unwrap().1;
    for part in ["\"GET https://out.test/\"", "labels        private,untrusted", "verdict       refused"] {
        assert!(of_send.contains(part), "{text}");
    }
}

#[test]
fn a_tools_answer_at_the_front_door_is_held_to_its_receipt() {
    let site = Site::new();
    let _running = site.deploy();
    let connection = serde_json::from_str(&site.read("acme.connection.json")).unwrap();
    let door = FrontDoor::new(connection, Caller::with_key(site.key("agent.key")));
    let answer = block_on(async {
        let request = http::Request::post("/tools/hello").body(String::from("{}")).unwrap();
        door.send(request).await.unwrap().into_body().collect().await.unwrap().to_bytes()
    });
    let answer: Value = serde_json::from_slice(&answer).unwrap();
    site.write("answer.json", answer.to_string());
    assert_eq!(verified(&site, "answer.json").succeeded().json()["output_checked"], true);
    for (member, value) in [("output", json!("AAAA")), ("failure", json!({ "check": "time" }))] {
        let mut changed = answer.clone();
        changed[member] = value;
        site.write("answer.json", changed.to_string());
        verified(&site, "answer.json").failed(3, "receipt_output");
    }
}
