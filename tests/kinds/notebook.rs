//! `builtin = "python"` with a session.

use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::{Project, mode, present};

fn project(keys: &str) -> Option<Project> {
    present("/usr/bin/python3").map(|_| Project::new(&format!("[tools.python]\nbuiltin = 'python'\n{keys}")))
}

fn agent(project: &Project) -> Agent {
    Agent::start(project.command(&["mcp", "--mode", &mode()]))
}

fn code(code: &str) -> Value {
    json!({ "code": code })
}

fn failure(agent: &mut Agent, source: &str) -> String {
    let result = agent.call("python", code(source));
    assert_eq!(result["isError"], true, "{result}");
    result["content"].as_array().unwrap().iter().filter_map(|block| block["text"].as_str()).collect()
}

#[test]
fn variables_last_for_one_connection_and_the_last_expression_is_shown() {
    let Some(project) = project("lifetime = 'session'\ndeny_imports = ['sqlite3']") else { return };
    let _stack = project.up(&mode());
    let (mut first, mut second) = (agent(&project), agent(&project));
    let mut run = |source| first.text("python", code(source));
    assert_eq!(run("x = 20\ndef half(n):\n    return x / n"), "");
    assert_eq!(run("print('é'); x + 1"), "é\n21\n");
    assert_eq!(run("_ * 2"), "42\n");
    assert_eq!(run("x;"), "");
    assert_eq!(run("import os; os.system('echo child; cat');"), "child\n");
    assert_eq!(run("print(1); os.system('echo 2 > /dev/stdout'); print(3)"), "1\n2\n3\n");
    assert_eq!(run("if os.fork(): os.wait()\nelse: print('forked')"), "forked\n");
    assert_eq!(run("print('\\ud83d'.encode(errors='replace').decode()); exit()"), "?\n");

    let traceback = failure(&mut first, "print('before')\nhalf(0)");
    assert!(traceback.starts_with("before\n") && traceback.contains("    return x / n\n"), "{traceback}");
    assert_eq!(traceback.matches("File ").count(), 2, "{traceback}");
    assert!(failure(&mut first, "import sqlite3").contains("deny_imports"));
    assert!(failure(&mut first, "x = (").contains("SyntaxError"));
    assert_eq!(first.text("python", code("x")), "20\n");
    assert!(failure(&mut second, "x").contains("NameError"));
}

#[test]
fn a_cell_that_is_cancelled_or_floods_leaves_the_variables() {
    let Some(project) = project("lifetime = 'session'\nlimits = { output = '64KiB' }") else { return };
    let mut agent = agent(&project);
    let id = agent.begin_call("python", code("import time\nx = 7\nprint('begun')\ntime.sleep(600)"));
    agent.wait_for(|message| message["params"]["message"] == "begun\n");
    agent.send(json!({ "method": "notifications/cancelled", "params": { "requestId": id } }));
    assert_eq!(agent.text("python", code("x")), "7\n");
    assert!(failure(&mut agent, "while True: print('y' * 999); time.sleep(0.001)").contains("limits.output"));
    assert_eq!(agent.text("python", code("print('é' * 30000)")).len(), 60001);
    assert!(failure(&mut agent, "print('\\1' * 30000)").contains("Variables are kept"));
    assert_eq!(agent.text("python", code("x")), "7\n");
}

#[test]
fn a_notebook_takes_no_output_schema() {
    let Some(project) = project("lifetime = 'session'\noutput_schema = {}") else { return };
    assert!(project.run_json("call python").failed(2, "manifest").contains("fit no schema"));
}
