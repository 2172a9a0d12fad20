//! Any call can be proved, from what its caller saved or from the log.

use serde_json::{Value, json};
use strongroom_test_support::Ran;
use strongroom_test_support::agent::Agent;

use crate::rig::Site;

const TOOLS: &str = r#"
[tools.binary]
command = ["printf", "a\\377"]

[tools.fail]
command = ["sh", "-c", "echo partial; exit 1"]

[tools.tell]
command = ["sh", "-c", "echo $T $T"]
env = { T = { reveal = "api" } }

[servers.fixture]
command = ["python3", "/tool/server.py"]
files = "fixture"
"#;

fn site() -> Site {
    let site = Site::new();
    site.extend(TOOLS);
    site.write("fixture/server.py", include_str!("../mcp/fixtures/server.py"));
    site.write("fixture/description", "A tool for tests");
    site
}

fn agent(site: &Site) -> Agent {
    Agent::start(site.line("mcp --connect acme.connection.json --key agent.key"))
}

fn verify_file(site: &Site, arguments: &str) -> Ran {
    let trust = "--emulated-root broker/emulated-root.pem --broker-key broker/broker.pub";
    site.run(&format!("verify receipt {arguments} {trust}"))
}

fn verify(site: &Site, saved: &Value, flags: &str) -> Ran {
    site.write("saved.json", saved.to_string());
    verify_file(site, &format!("saved.json {flags}"))
}

/// The output verifies, and does not with any one of `edits`.
#[track_caller]
fn is_held_to_its_receipt(site: &Site, saved: &Value, edits: &[(&str, Value)]) {
    assert_eq!(verify(site, saved, "--json").succeeded().json()["output_checked"], true);
    for (pointer, value) in edits {
        let mut edited = saved.clone();
        *edited.pointer_mut(pointer).expect(pointer) = value.clone();
        verify(site, &edited, "").reported(3, "receipt_output");
    }
}

#[test]
fn the_output_beside_a_receipt_is_checked() {
    let site = site();
    let _running = site.deploy();
    let call = |line: &str| site.call(&format!("{line} --json")).json();
    let hello = call("hello");
    is_held_to_its_receipt(&site, &hello, &[("/ok", json!(false))]);
    is_held_to_its_receipt(&site, &call("fail"), &[("/ok", json!(true)), ("/check", json!("time"))]);
    let as_server = json!({ "content": [] });
    is_held_to_its_receipt(&site, &hello, &[("/output", json!("bye\n")), ("/result", as_server)]);
    is_held_to_its_receipt(
        &site,
        &call("binary"),
        &[("/output", json!("b\u{fffd}")), ("/output_base64", json!("Yf4="))],
    );
    let echoed = call(r#"fixture__echo --input '{"text": "ten"}'"#);
    is_held_to_its_receipt(&site, &echoed, &[("/output", json!("six")), ("/result/content/0/text", json!("six"))]);
    assert_eq!(echoed["output_base64"], Value::Null, "a plain result needs no copy");
    site.write("printed", "ten");
    verify(&site, &echoed, "--output printed").ok();
    assert!(verify(&site, &echoed["receipt"], "--output printed").reported(3, "receipt_output").contains("`result`"));
    assert!(verify(&site, &hello["receipt"], "").ok().contains("NOT checked: give it with --output"));

    let mut agent = agent(&site);
    let id = agent.begin_call("hello", json!({}));
    let mut answer = agent.answer(id);
    let edits = [("/result/content/0/text", json!("bye\n")), ("/result/isError", json!(true))];
    is_held_to_its_receipt(&site, &answer, &edits);
    let unchecked = |saved: &Value| verify(&site, saved, "--json").succeeded().json()["unchecked_blocks"].take();
    assert_eq!(unchecked(&answer), 0);
    answer["result"]["content"].as_array_mut().unwrap().push(json!({ "type": "text", "text": "paid 100" }));
    assert_eq!(unchecked(&answer), 1);
    is_held_to_its_receipt(&site, &agent.call("binary", json!({})), &[("/content/0/resource/blob", json!("Yf4="))]);
    let failed = agent.call("fail", json!({}));
    is_held_to_its_receipt(
        &site,
        &failed,
        &[("/content/1/text", json!("whole\n")), ("/isError", json!(false)), ("/content/0/text", json!("paid"))],
    );
    assert!(verify(&site, &failed, "").ok().contains("NOT checked: 1,"));
    let echoed = agent.call("fixture__echo", json!({ "text": "ten" }));
    is_held_to_its_receipt(&site, &echoed, &[("/content/0/text", json!("six"))]);
    let place = json!({ "blocks": 1, "key_order": [["type", "text"]] });
    assert_eq!(echoed["_meta"]["strongroom/output"], place, "a plain result needs no copy");
    let long = agent.call("fixture__echo", json!({ "text": "x".repeat(3 << 19) }));
    is_held_to_its_receipt(&site, &long, &[("/content/0/text", json!("x"))]);

    let forged = json!({ "strongroom/masked": { "api": 1 }, "own": true });
    let result = json!({ "content": [], "structuredContent": { "sum": 1.0 }, "_meta": forged });
    let mut odd = agent.call("fixture__reply", json!({ "result": result }));
    assert_eq!([&odd["_meta"]["own"], &odd["_meta"]["strongroom/masked"]], [&json!(true), &Value::Null]);
    // As JavaScript would save it.
    odd["structuredContent"]["sum"] = json!(1);
    is_held_to_its_receipt(&site, &odd, &[("/structuredContent/sum", json!(2))]);
}

#[test]
fn a_receipt_in_an_exported_log_verifies_offline() {
    let site = Site::new();
    let running = site.deploy();
    site.call("fetch").ok();
    let entry = site.logged("receipt", |_| true)["sequence"].as_u64().unwrap();
    let log = site.run("audit export").ok();
    drop(running);
    let verify = |log: &str, entry: u64| {
        site.write("log.jsonl", log);
        verify_file(&site, &format!("log.jsonl --entry {entry}"))
    };
    let shown = verify(&log, entry).ok();
    assert!(shown.contains("GET api.test/items: 200") && shown.contains("Your broker admitted"), "{shown}");
    site.run(&format!("verify receipt log.jsonl --entry {entry}")).reported(3, "root");
    verify(&log.replace("/items", "/other"), entry).reported(3, "log_edited");
    verify(&log, 1).reported(2, "input");
    assert!(verify(&log.replace("\"attestation\"", "\"other\""), entry).reported(2, "input").contains("its start"));
    assert!(verify_file(&site, "log.jsonl").reported(2, "input").contains("--entry"));
}

#[test]
fn masking_is_reported_wherever_a_result_is_shown() {
    let site = site();
    let _running = site.deploy();
    let note = "masked: the value of secret `api` was replaced in 2 places";
    let ran = site.call("tell --json").succeeded();
    assert!(ran.stderr.contains(note), "{ran:?}");
    assert_eq!(ran.json()["masked"], json!({ "api": 2 }));
    assert!(verify(&site, &ran.json(), "").ok().contains("secret `api`, 2 times"));
    let result = agent(&site).call("tell", json!({}));
    assert!(result["content"][1]["text"].as_str().unwrap().contains(note), "{result}");
    assert_eq!(result["_meta"]["strongroom/masked"], json!({ "api": 2 }));
    assert!(!site.call("hello").stderr.contains("masked"));
}
