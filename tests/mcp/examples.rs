//! The projects in `examples/`, with real servers from the registries, and mocks of the sites that they reach.

use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::api::{Api, Response, Seen, respond};
use strongroom_test_support::processes::marked;
use strongroom_test_support::{Project, installed};

use crate::fixture::marker;

const TOKEN: &str = "ghp_canary0123456789abcdef";

/// A copy of the example, whose upstream at `host` is served by `answer`.
fn example(name: &str, host: &str, answer: fn(&Seen) -> Response) -> (Project, Api) {
    let (project, api) = (Project::example(name).env("GITHUB_TOKEN", TOKEN), Api::with_routes(&[host], answer));
    let url = format!("url = \"https://{host}\"");
    project.write("ca.pem", &api.ca);
    project.replace("strongroom.toml", &url, &format!("{url}\nca = 'ca.pem'\ndial = '{}'", api.address));
    (project, api)
}

/// The issue's title repeats the credential, as a careless API might.
fn with_github(name: &str) -> (Project, Api) {
    example(name, "api.github.com", |request| {
        let title = request.header("authorization");
        let issues = json!([{ "number": 7, "title": title, "html_url": "https://site.test/7" }]);
        let body = if request.path() == "/user" { json!({ "login": "ada" }) } else { issues };
        respond(200, &[("content-type", "application/json")], body.to_string())
    })
}

fn credentials(api: &Api) -> Vec<String> {
    api.seen("").iter().map(|request| request.header("authorization")).collect()
}

fn agent(project: &Project, mode: &str) -> Agent {
    Agent::start(project.command(&["mcp", "--mode", mode]))
}

#[test]
fn the_github_project_needs_only_a_token() {
    let (project, api) = with_github("github");
    let mut agent = agent(&project, "process");
    assert_eq!(agent.text("whoami", json!({})), r#"{"login":"ada"}"#);
    let listed = agent.call("list_issues", json!({ "repo": "acme/site" }));
    assert_eq!(listed["structuredContent"]["issues"][0]["number"], 7, "{listed}");
    assert!(!listed.to_string().contains(TOKEN));
    assert_eq!(credentials(&api), [format!("Bearer {TOKEN}"), format!("Bearer {TOKEN}")]);
}

#[test]
fn server_githubs_api_sees_the_token_and_the_server_never_does() {
    if !installed("npm") {
        return;
    }
    let ((project, api), marker) = (with_github("github-server"), marker());
    project.extend(&format!("args = ['{marker}']\nlifetime = 'session'\nlimits.time = '10m'"));
    let mut agent = agent(&project, "process");
    let listed = agent.text("github__list_issues", json!({ "owner": "acme", "repo": "site" }));
    assert_eq!(
        serde_json::from_str::<Value>(&listed).unwrap()[0]["title"],
        format!("Bearer {}", "*".repeat(TOKEN.len()))
    );
    assert_eq!(credentials(&api), [format!("Bearer {TOKEN}")]);
    let environment = |pid| std::fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
    let environments = String::from_iter(marked(&marker).iter().map(|server| environment(server.pid)));
    assert!(
        environments.contains("GITHUB_PERSONAL_ACCESS_TOKEN=ghp_strongroom-placeholder-github")
            && !environments.contains(TOKEN)
    );
    assert!(!agent.tools().contains(&"github__create_pull_request".into()), "the example does not expose it");
}

fn reference_servers_work(mode: &str) {
    if !installed("npm") {
        return;
    }
    let (project, _site) = example("servers", "example.com", |request| match request.path() {
        "/page" => respond(200, &[("content-type", "text/plain")], "on the granted site"),
        _ => respond(404, &[], ""),
    });
    let patient = ["time", "fetch", "everything"].iter().fold(project.read("strongroom.toml"), |manifest, name| {
        manifest.replace(&format!("[servers.{name}]"), &format!("[servers.{name}]\nlimits.time = '9m'\nwarm = 0"))
    });
    project.write("strongroom.toml", patient);
    let mut agent = agent(&project, mode);

    let converted = agent.text(
        "time__convert_time",
        json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo" }),
    );
    assert!(converted.contains("T21:00:00+09:00"), "{converted}");

    assert!(agent.text("fetch__fetch", json!({ "url": "https://example.com/page" })).contains("on the granted site"));
    let refused = agent.call("fetch__fetch", json!({ "url": "https://elsewhere.test/" }));
    assert!(refused["isError"] == true && refused.to_string().contains("denied ["), "{refused}");

    assert_eq!(agent.text("everything__echo", json!({ "message": "日本語" })), "Echo: 日本語");
    assert!(
        agent.call("everything__get-tiny-image", json!({}))["content"]
            .as_array()
            .unwrap()
            .iter()
            .any(|block| block["type"] == "image")
    );
    assert!(
        agent.call("everything__get-structured-content", json!({ "location": "Chicago" }))["structuredContent"]
            .is_object()
    );
    agent.others.clear();
    agent.text("everything__trigger-long-running-operation", json!({ "duration": 0.3, "steps": 3 }));
    assert_eq!(agent.others.iter().filter(|message| message["method"] == "notifications/progress").count(), 3);
}

#[test]
fn the_time_fetch_and_everything_servers_work() {
    reference_servers_work("process");
}

#[test]
#[ignore = "boots a VM, with Debian roots for Python and Node"]
fn the_time_fetch_and_everything_servers_work_in_a_vm() {
    reference_servers_work("vm");
}
