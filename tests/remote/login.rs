//! `strongroom login` for a resource, with a real provider, and curl as the browser.

use std::process::Command;

use serde_json::json;
use strongroom_test_support::{Daemon, Project, Ran, tool, wait_until};

use crate::lab::{self, add_server};
use crate::rig::Site;

/// Starts the provider, and gives the project its server `s`.
fn protect(project: &Project, keys: &str) -> Option<(Daemon, String)> {
    let (provider, address) = lab::serve(project, "provider.mjs", &[tool("oauth")?, tool("mcp")?])?;
    add_server(project, "s", "/mcp", &address, "auth = { type = 'bearer', secret = 's' }");
    project.extend(&format!("[secrets.s.oauth]\nresource = 'https://mcp.test/mcp'\n{}\n{keys}", lab::here(&address)));
    Some((provider, address))
}

fn log_in(project: &Project, address: &str, mut command: Command) {
    command.arg("--no-browser");
    let login = Daemon::start(command);
    let browser = format!("-sSL --noproxy '*' -b '' --cacert server.pem --connect-to login.test:443:{address}");
    Ran::of(project.program("curl", &browser).arg(login.logged("https://login.test/auth?"))).succeeded();
    assert_eq!(login.wait().code(), Some(0), "{}", login.stderr());
}

fn lasting(provider: &Daemon) -> Vec<String> {
    provider.stderr().lines().filter_map(|line| line.strip_prefix("lasting ")).map(String::from).collect()
}

#[test]
fn a_login_is_asked_for_renewed_and_widened() {
    let project = lab::project();
    let Some((provider, address)) = protect(&project, "optional = true") else { return };
    assert!(project.run_json("call s__read").failed(3, "login").contains("run `strongroom login s`"));
    log_in(&project, &address, project.line("login s"));
    let (_stack, mut agent) = lab::start(&project);
    assert_eq!(agent.text("s__read", json!({})), "ada may read");
    let renewals = provider.stderr().matches("grant refresh_token").count();
    provider.nth_logged(renewals + 1, "grant refresh_token");
    assert_eq!(agent.text("s__read", json!({})), "ada may read");

    for scope in ["write", "admin"] {
        let (tool, line) = (format!("s__{scope}"), format!("login s --scope {scope}"));
        assert!(agent.error(&tool, json!({}), "login").contains(&format!("run `strongroom {line}`")));
        log_in(&project, &address, project.line(&line));
        wait_until("the wider token", || agent.call(&tool, json!({}))["isError"] != true);
    }
    assert_eq!(agent.text("s__write", json!({})), "ada may write");
    project.extend("scopes = ['read']");
    assert!(project.run_json("login s --scope write").failed(2, "login").contains("add `write` to its `scopes`"));
}

#[test]
fn a_broker_keeps_its_own_login_and_registration_across_a_restart() {
    let site = Site::new();
    lab::certify(&site);
    let Some((provider, address)) = protect(&site, "") else { return };
    // `lock` asks the server with this machine's login, which the broker never sees.
    let locally = |line: &str| {
        let mut command = site.line(line);
        command.env("XDG_STATE_HOME", site.path("state"));
        command
    };
    log_in(&site, &address, locally("login s"));
    Ran::of(&mut locally("call s__read")).succeeded();
    let (broker, _launcher) = site.deploy();
    wait_until("the broker's word", || site.call("s__read").stderr.contains("strongroom login s"));

    log_in(&site, &address, site.command("login s --scope write"));
    log_in(&site, &address, site.command("login s --scope admin"));
    site.call_works_again("s__admin");
    let said = broker.stderr();
    drop(broker);
    let renewals = provider.stderr().matches("grant refresh_token").count();
    let _broker = site.serve();
    provider.nth_logged(renewals, "grant refresh_token");
    site.call_works_again("s__write");
    site.logged("mint", |entry| entry["url"] == "https://login.test/token");
    for text in [site.run("audit export").ok(), site.run("status --json").ok(), said] {
        assert!(lasting(&provider).iter().all(|value| !text.contains(value)));
    }
}
