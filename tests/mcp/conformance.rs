//! The MCP conformance suite, run against one server directly and through Strongroom.

use std::collections::BTreeMap;

use serde_json::Value;
use strongroom_test_support::{Daemon, Project};

use crate::fixture::{self, HttpBridge, Node};

const SCENARIOS: usize = 32;
/// Its checks are advice on resuming streams, which is the HTTP layer's own, and which the direct server does not take.
const ADVICE: &str = "server-sse-polling";

/// Each scenario's checks, with their statuses.
fn score(node: &Node, url: &str) -> BTreeMap<String, Vec<(String, String)>> {
    let results = tempfile::tempdir().unwrap();
    let arguments = ["server", "--url", url, "--suite", "all", "--output-dir", results.path().to_str().unwrap()];
    let output = node.command(node.modules.join(".bin/conformance"), &arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    let scenario = |folder: std::path::PathBuf| {
        let checks: Vec<Value> = serde_json::from_slice(&std::fs::read(folder.join("checks.json")).unwrap()).unwrap();
        let checks = checks.iter().filter(|check| check["status"] != "INFO");
        let checks =
            checks.map(|check| (check["id"].as_str().unwrap().into(), check["status"].as_str().unwrap().into()));
        // The folder's name is `server-`, the scenario's, and the time.
        let name = &folder.file_name().unwrap().to_str().unwrap()["server-".len()..];
        (name[..name.len() - "-2000-01-01T00-00-00-000Z".len()].to_owned(), checks.collect())
    };
    results.path().read_dir().unwrap().map(|entry| scenario(entry.unwrap().path())).collect()
}

#[test]
fn a_server_scores_the_same_through_strongroom_as_directly() {
    let Some(node) = Node::installed() else { return };
    let server = Daemon::start(node.command(fixture::script("conformant.cjs"), &["http"]));

    let (source, modules) = (include_str!("fixtures/conformant.cjs"), node.modules.display());
    let project = Project::new(&format!(
        "[servers.c]\ncommand = ['node', '--eval', '''{source}''']\nfiles = '{modules}'\nenv.NODE_PATH = '/tool'\n\
         sampling = true\nwarm = 1\nlimits.time = '10m'"
    ));
    let bridge = HttpBridge::start(&project);
    let shim = Daemon::start(node.command(fixture::script("shim.cjs"), &[&bridge.url, &bridge.token, "c__"]));

    let (mut direct, mut through) = (score(&node, &server.line_with("http")), score(&node, &shim.line_with("http")));
    assert_eq!(direct.len(), SCENARIOS);
    let (advised, also_advised) = (direct.remove(ADVICE).unwrap(), through.remove(ADVICE).unwrap());
    let warnings = |checks: &[(String, String)]| checks.iter().filter(|(_, status)| status != "SUCCESS").count();
    assert!(warnings(&also_advised) <= warnings(&advised), "{advised:?} {also_advised:?}");
    assert!(direct.values().all(|checks| !checks.is_empty() && warnings(checks) == 0), "{direct:?}");
    assert_eq!(through, direct);
    println!(
        "{} checks pass either way; {advised:?} directly, and {also_advised:?}",
        direct.values().flatten().count()
    );
}
