//! Python with pandas and matplotlib: files in, figures and files out.

use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::{Project, Ran, binary, mode, repository, tool};

const MANIFEST: &str = r#"
[machine]
memory = "3GiB"

[volumes.work]

[tools.python]
builtin = "python"
lifetime = "session"
packages = ["pandas==2.3.3", "matplotlib==3.10.7", "openpyxl==3.1.5"]
mounts = { "/data" = "work" }
limits = { time = "10m" }

[tools.once]
builtin = "python"
root.debian = []
packages = ["pandas==2.3.3", "matplotlib==3.10.7", "openpyxl==3.1.5"]
limits = { time = "10m" }
"#;

fn kinds(result: &Value) -> Vec<&str> {
    assert_ne!(result["isError"], true, "{result}");
    result["content"].as_array().unwrap().iter().map(|block| block["type"].as_str().unwrap()).collect()
}

#[test]
fn an_sdk_puts_a_csv_and_gets_a_chart_and_a_workbook() {
    let Some(python) = tool("python/bin/python") else { return };
    let project = Project::new(MANIFEST);
    project.run(&["lock"]).ok();
    let _stack = project.up(&mode());
    let mut client = project.program(python, "");
    client.arg(repository().join("tests/kinds/fixtures/analyst.py")).arg(binary()).args(["mcp", "--mode", &mode()]);
    let seen: Value = serde_json::from_str(&Ran::of(&mut client).ok()).unwrap();
    assert_eq!(seen["texts"], json!(["3\n", "{'Köln': 4, 'Oslo': 8}\n", "drawn\n"]));
    assert_eq!(seen["charts"], json!(["PNG"]));
    assert!(seen["sheet"].as_str().unwrap().contains("<v>8</v>"), "{seen}");

    let mut agent = Agent::start(project.command(&["mcp", "--mode", &mode()]));
    let mut once =
        |code: &str| agent.call("once", json!({ "code": format!("import matplotlib.pyplot as plt\n{code}") }));
    let shown =
        once("plt.plot([1]); plt.show(); plt.savefig('a.png'); plt.plot([2]); print(plt.imread('a.png').min() < 1)");
    assert_eq!(kinds(&shown), ["text", "image", "image"]);
    assert_eq!(shown["content"][0]["text"], "True\n", "a figure that was shown can still be saved");
    assert_eq!(kinds(&once("plt.plot([1]); plt.savefig('a.png'); print('saved')")), ["text"]);
}
