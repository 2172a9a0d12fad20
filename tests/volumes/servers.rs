//! MCP's own memory and file system servers, from npm.

use rustix::process::Signal;
use serde_json::json;
use strongroom_test_support::{Project, mode};

use crate::lab::{agent, files};

const MANIFEST: &str = "
[volumes.memory]
lifetime = 'lasting'

[volumes.work]

[servers.memory]
npm = '@modelcontextprotocol/server-memory@2026.8.31'
mounts = { '/data' = 'memory' }
env.MEMORY_FILE_PATH = '/data/memory.jsonl'
limits.time = '5m'

[servers.fs]
npm = '@modelcontextprotocol/server-filesystem@2026.8.31'
args = ['/home/user/work']
mounts = { '/home/user/work' = 'work' }
lifetime = 'session'
limits.time = '5m'
";

#[test]
#[ignore = "downloads packages"]
fn the_memory_server_remembers_across_a_reboot_and_a_new_build_and_the_file_system_server_works() {
    let project = Project::new(MANIFEST);
    project.run(&["lock"]).succeeded();
    let remember = |name: &str| {
        let entities = json!({ "entities": [{ "name": name, "entityType": "person", "observations": [] }] });
        project.call("memory__create_entities", &entities).succeeded();
    };
    let up = project.up(&mode());
    remember("Ada");
    up.end(Signal::KILL);
    let up = project.up(&mode());
    remember("Grace");
    let deployment =
        || project.read(".strongroom/local.connection.json").parse::<serde_json::Value>().unwrap()["digest"].clone();
    let before = deployment();
    up.end(Signal::TERM);

    project.replace("strongroom.toml", "limits.time = '5m'", "limits.time = '6m'");
    let _up = project.up(&mode());
    assert_ne!(deployment(), before);
    let mut agent = agent(&project, "");
    let graph = agent.text("memory__read_graph", json!({}));
    assert!(graph.contains("Ada") && graph.contains("Grace"), "{graph}");

    assert!(!agent.text("fs__list_directory", json!({ "path": "/home/user/work" })).contains("notes"));
    project.write("notes.txt", "buy milk");
    files(&project, "put notes.txt work:").succeeded();
    let edit = json!({ "path": "/home/user/work/notes.txt", "edits": [{ "oldText": "milk", "newText": "tea" }] });
    agent.text("fs__edit_file", edit);
    assert_eq!(project.run(&["files", "get", "work:notes.txt", "-"]).ok(), "buy tea");
}
