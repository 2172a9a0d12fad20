//! No input, however shaped, exhausts the enclave or holds up other calls.

use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::processes::{family, member};
use strongroom_test_support::{Daemon, Pending, Project, Ran, wait_until};

/// The schema of a filter in which every level is tried three times.
fn project() -> Project {
    let node = json!({ "$ref": "#/$defs/node" });
    let operator =
        |name| json!({ "type": "object", "properties": { "args": { "items": node }, "op": { "const": name } } });
    let forms = json!([operator("and"), operator("or"), operator("not"), { "type": "string" }]);
    let project = Project::new(
        "tools.count = { command = ['wc', '-c'], limits.time = '10m' }\n\
         tools.find = { command = ['wc', '-c'], input_schema = 'schema.json', limits.time = '10m' }\n\
         tools.hasty = { command = ['wc', '-c'], input_schema = 'schema.json', limits.time = '1s' }\n\
         tools.sleep = { command = ['sleep', '1000'], limits.time = '20m' }",
    );
    let schema = json!({ "type": "object", "properties": { "filter": node }, "$defs": { "node": { "oneOf": forms } } });
    project.write("schema.json", schema.to_string());
    project
}

fn filter(depth: usize, leaf: Value) -> Value {
    json!({ "filter": (0..depth).fold(leaf, |inner, _| json!({ "op": "not", "args": [inner] })) })
}

fn call_with_text(project: &Project, tool: &str, input: &str) -> Ran {
    project.run_with_input(&["call", tool, "--input", "-", "--json"], input.as_bytes())
}

fn peak_mebibytes(up: &Daemon) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", member(up.pid(), " enclave ").pid)).unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
}

#[test]
fn a_small_input_that_would_take_years_to_check_is_refused_while_other_calls_pass() {
    let project = project();
    let up = project.up("process");
    let hostile = filter(40, 5.into()).to_string();
    let slow = Pending::start(&mut project.command(&["call", "find", "--input", &hostile, "--json"]));
    wait_until("a worker that has been busy for a while", || {
        family(up.pid()).iter().any(|process| process.arguments.contains("__validator 268435456"))
    });
    project.call("find", &filter(3, "x".into())).succeeded();
    assert!(project.call("find", &filter(3, 5.into())).failed(2, "input_schema").contains("at /filter"));
    assert!(slow.finish().failed(2, "input_schema").contains("too complex"));
}

#[test]
fn validation_counts_against_the_calls_time() {
    project().call("hasty", &filter(40, 5.into())).failed(1, "time");
}

#[test]
fn an_input_of_many_small_values_takes_no_more_memory_than_its_text() {
    let project = project();
    let up = project.up("process");
    let rows = format!("{{\"a\":[{}0]}}", "{\"a\":0},".repeat(1 << 19));
    assert_eq!(call_with_text(&project, "count", &rows).output().trim(), rows.len().to_string());
    assert!(call_with_text(&project, "find", &rows).failed(2, "input_schema").contains("256 MiB"));
    assert!(peak_mebibytes(&up) < 128, "{} MiB", peak_mebibytes(&up));
}

#[test]
fn large_inputs_past_the_budget_are_refused_and_small_ones_pass() {
    let project = project();
    let mut agent = Agent::start(project.command(&["mcp"]));
    let text = "x".repeat(14 << 20);
    for id in 100..107 {
        let params = format!("{{\"name\":\"sleep\",\"arguments\":{{\"text\":\"{text}\"}}}}");
        agent.write_line(&format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"tools/call\",\"params\":{params}}}"));
    }
    let refusal = agent.wait_for(|message| message["id"].as_u64() >= Some(100));
    assert!(refusal["result"]["content"][0]["text"].as_str().unwrap().starts_with("error [input_budget]"), "{refusal}");
    assert_eq!(agent.text("count", json!({})).trim(), "2");
}

#[test]
fn a_repeated_key_cannot_carry_a_value_past_the_schema() {
    let ran = call_with_text(&project(), "find", r#"{"filter":5,"filter":"x"}"#);
    assert!(ran.failed(2, "input").contains("a key is repeated"));
}
