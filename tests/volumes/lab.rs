//! A project whose tools run the Python that they are sent, with volume `work` at `/data`.

use serde_json::json;
use strongroom_test_support::agent::Agent;
use strongroom_test_support::{Project, Ran, mode};

pub(crate) const AT_DATA: &str = "mounts = { '/data' = 'work' }";

/// The table of a tool, or of a server whose one tool is `run`.
pub(crate) fn program(table: &str, keys: &str) -> String {
    let root = if mode() == "vm" { "root.debian = ['python3']" } else { "" };
    let argument = if table.starts_with("servers") { ", 'serve'" } else { "" };
    let limits = if keys.contains("limits") { "" } else { "limits.time = '10m'" };
    format!(
        "[{table}]\ncommand = ['/usr/bin/python3', '/tool/run.py'{argument}]\nfiles = 'tool'\n{root}\n{limits}\n{keys}\n"
    )
}

/// With the tool `py`. `volume` is the keys of `[volumes.work]`.
pub(crate) fn project(volume: &str, more: &str) -> Project {
    let project = Project::new(&format!("[volumes.work]\n{volume}\n{}\n{more}", program("tools.py", AT_DATA)));
    project.write("tool/run.py", include_str!("fixtures/run.py"));
    project
}

pub(crate) fn call(project: &Project, tool: &str, code: &str) -> Ran {
    project.call(tool, &json!({ "code": code }))
}

/// What `py` prints.
#[track_caller]
pub(crate) fn py(project: &Project, code: &str) -> String {
    call(project, "py", code).output()
}

#[track_caller]
pub(crate) fn ask(agent: &mut Agent, tool: &str, code: &str) -> String {
    agent.text(tool, json!({ "code": format!("{code}\nprint(end='.')") })).trim_end_matches('.').trim_end().into()
}

pub(crate) fn agent(project: &Project, options: &str) -> Agent {
    Agent::start(project.line(&format!("mcp {options}")))
}

/// `strongroom files LINE --json`.
pub(crate) fn files(project: &Project, line: &str) -> Ran {
    project.run_json(&format!("files {line}"))
}

#[track_caller]
pub(crate) fn listed(project: &Project, place: &str) -> Vec<String> {
    let listing = files(project, &format!("list {place}")).succeeded().json();
    listing["files"].as_array().unwrap().iter().map(|file| file["path"].as_str().unwrap().into()).collect()
}
