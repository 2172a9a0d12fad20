//! One server's failure or quirk costs only that server.

use serde_json::json;

use crate::library::{OLD, agent, project, restricted, root, table};

fn broken(name: &str, status: u8) -> String {
    format!(
        "\n[servers.{name}]\ncommand = ['sh', '-c', 'echo {name} lacks its settings >&2; exit {status}']\n{}\n",
        root()
    )
}

#[test]
fn odd_ids_text_numbers_and_schemas_are_taken() {
    let project = project(&(table("a", &["--quirky"]) + "lifetime = 'session'"));
    let warnings = project.run(&["lock"]).succeeded().stderr;
    assert!(warnings.contains("`bad_input` of server `a` is left out"), "{warnings}");
    let lock = project.read("strongroom.lock");
    project.run(&["lock"]).succeeded();
    assert_eq!(project.read("strongroom.lock"), lock, "the order of a set changes nothing");

    let mut agent = agent(&project, OLD, json!({}));
    let odd = agent.call("a__odd", json!({}));
    assert_eq!(
        (&odd["content"][0]["text"], &odd["structuredContent"]),
        (&json!("cut \u{fffd}"), &json!({ "ratio": null }))
    );
    assert_eq!(agent.text("a__bad_output", json!({})), "bad_output");
    agent.error("a__unfit", json!({}), "output_schema");
    assert_eq!(agent.text("a__defaulted", json!({ "b": 1 })), "defaulted");
    agent.error("a__defaulted", json!({ "a": 1 }), "input_schema");
    let tools = agent.request("tools/list", json!({}))["result"]["tools"].take();
    let tool = |name: &str| tools.as_array().unwrap().iter().find(|tool| tool["name"] == name);
    assert_eq!(tool("a__varying").unwrap()["inputSchema"]["properties"]["y"], json!({}));
    assert!(tool("a__bad_input").is_none() && tool("a__bad_output").unwrap().get("outputSchema").is_none());
}

#[test]
fn names_are_made_to_fit_and_mapped_back() {
    let project = project(&(table("a", &["--quirky"]) + "lifetime = 'session'\nexpose = ['cost*', 'long*']"));
    let locked = project.run(&["lock"]).ok();
    let mut agent = agent(&project, OLD, json!({}));
    let offered = agent.tools();
    assert_eq!(offered[0], "a__cost_get");
    for (offered, own) in offered.iter().zip(["cost_get", "cost.get", &"long".repeat(20)]) {
        assert!(offered.len() <= 64 && offered.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
        assert!(locked.contains(offered), "{locked}");
        assert_eq!(agent.text(offered, json!({})), own);
    }
    for name in [&offered[1], "a__cost.get"] {
        assert_eq!(project.run(&["call", name]).ok(), "cost.get");
    }
}

#[test]
fn lock_pins_the_rest_and_names_each_server_that_failed() {
    let project = project(&(table("a", &[]) + &table("b", &[])));
    project.run(&["lock"]).succeeded();
    project.replace("strongroom.toml", "/tool/library.py', 'b']", "/tool/gone.py', 'b']");
    project.extend(&(broken("c", 3) + &table("d", &[])));
    let message = project.run_json("lock").failed(1, "exit_status");
    assert!(message.contains("`b` is not pinned") && message.contains("c lacks its settings"), "{message}");
    let lock: serde_json::Value = serde_json::from_str(&project.read("strongroom.lock")).unwrap();
    assert_eq!(Vec::from_iter(lock["servers"].as_object().unwrap().keys()), ["a", "b", "d"], "b keeps its pins");
}

#[test]
fn a_local_stack_serves_the_rest_and_a_build_is_whole_or_refused() {
    let project = project(&(broken("a", 3) + &table("b", &[]) + &table("c", &["--no-tools"])));
    let called = project.run(&["call", "b__show"]).succeeded();
    assert!(called.stderr.contains("server `a` is left out") && called.stderr.contains("a lacks its settings"));
    assert!(project.run_json("call a__any").failed(1, "exit_status").contains("a lacks its settings"));
    project.run_json("build").failed(1, "exit_status");
    assert_eq!(restricted(&project, &["a__any", "b__show", "c__*"]).tools(), ["b__show"]);
}

#[test]
#[ignore = "waits a minute for a server"]
fn a_server_that_hangs_holds_up_only_one_start() {
    let project = project(&format!("{}[servers.b]\ncommand = ['sleep', '600']\n{}", table("a", &[]), root()));
    project.run_json("lock").failed(1, "time");
    let called = project.run(&["call", "a__show"]).succeeded();
    assert!(
        called.stderr.contains("at an earlier try") && !called.stderr.contains("asking server"),
        "{}",
        called.stderr
    );
}
