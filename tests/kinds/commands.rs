//! A command's progress, and its results of several blocks.

use serde_json::json;
use strongroom_test_support::Project;
use strongroom_test_support::agent::Agent;

#[test]
fn output_streams_as_progress_and_a_secret_across_two_messages_is_masked() {
    let project = Project::new(
        r#"
[secrets.key]
from = "env:KEY"

[tools.slow]
command = ["sh", "-c", 'echo first; echo warned >&2; printf "%.9s" "$KEY"; sleep 1; echo "${KEY#?????????} last"; sleep 600']
env = { KEY = { reveal = "key" } }
limits = { time = "10m" }
"#,
    )
    .env("KEY", "Xq3-0123456789-zyxwv");
    let mut agent = Agent::start(project.command(&["mcp"]));
    agent.begin_call("slow", json!({}));
    let (mut heard, mut count) = (String::new(), 0.0);
    while !heard.contains("last") || !heard.contains("warned") {
        let news = agent.wait_for(|message| message["method"] == "notifications/progress");
        assert!(news["params"]["progress"].as_f64().unwrap() > count);
        count = news["params"]["progress"].as_f64().unwrap();
        heard += news["params"]["message"].as_str().unwrap();
    }
    assert_eq!(heard.replace("warned\n", ""), format!("first\n{} last\n", "*".repeat(20)));
}

#[test]
fn a_command_may_return_several_blocks() {
    let project = Project::new("[tools.echo]\ncommand = ['cat']\nresult = 'mcp'");
    let mut agent = Agent::start(project.command(&["mcp"]));
    let content =
        json!([{ "type": "text", "text": "a chart" }, { "type": "image", "mimeType": "image/png", "data": "AAAA" }]);
    let result = agent.call("echo", json!({ "content": content }));
    assert_eq!(result["content"], content);

    assert_eq!(agent.call("echo", json!({ "content": content, "isError": true }))["isError"], true);
    assert!(agent.error("echo", json!({ "text": "a chart" }), "output_schema").contains("result = \"mcp\""));
}
