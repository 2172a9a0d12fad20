//! The OAuth client scenarios of MCP's conformance suite, through `call` and `login`.

use serde_json::Value;
use strongroom_test_support::{Project, Ran, binary, repository, tool};

use crate::lab::{self, fixture};

/// The manual says why.
const CANNOT: &str = "auth/cross-app-access-complete-flow";

fn conformance(project: &Project, arguments: &[&str]) -> Option<Ran> {
    let mut command = project.program(tool("node/bin/node")?, "");
    Some(Ran::of(command.arg(tool("mcp/node_modules/.bin/conformance")?).args(arguments)))
}

fn pass(scenarios: &[&str]) {
    for scenario in scenarios {
        let project = lab::project();
        let Some(node) = tool("node/bin/node") else { return };
        let user = [node, fixture("user.cjs"), binary()].map(|path| path.display().to_string()).join(" ");
        let arguments =
            ["client", "--command", &user, "--scenario", scenario, "--timeout", "600000", "--output-dir", "out"];
        let Some(ran) = conformance(&project, &arguments) else { return };
        let results = project.path("out/auth").read_dir().unwrap().next().unwrap().unwrap().path();
        let read = |name| std::fs::read_to_string(results.join(name)).unwrap();
        let checks: Vec<Value> = serde_json::from_str(&read("checks.json")).unwrap();
        let bad =
            Vec::from_iter(checks.iter().filter(|check| check["status"] != "SUCCESS" && check["status"] != "INFO"));
        assert!(ran.code == Some(0) && bad.is_empty(), "{scenario}: {bad:?}\n{}", read("stderr.txt"));
        println!("{scenario}: {} checks pass", checks.iter().filter(|check| check["status"] == "SUCCESS").count());
    }
}

#[test]
fn a_few_scenarios_pass() {
    pass(&["auth/scope-step-up", "auth/2025-03-26-oauth-endpoint-fallback", "auth/client-credentials-jwt"]);
}

#[test]
#[ignore = "starts about seventy stacks"]
fn every_scenario_passes_but_the_one_that_the_manual_names() {
    let Some(listed) = conformance(&Project::empty(), &["list"]).map(Ran::ok) else { return };
    let scenarios =
        Vec::from_iter(listed.split_whitespace().filter(|word| word.starts_with("auth/") && *word != CANNOT));
    let manual = std::fs::read_to_string(repository().join("docs/remote-servers.md")).unwrap();
    assert!(manual.contains(CANNOT) && manual.contains(&format!("{} of its", scenarios.len())));
    pass(&scenarios);
}
