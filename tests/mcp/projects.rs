//! `init`, `explain` and `build`.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use strongroom_test_support::Project;

use crate::fixture::deployment;

const KEY: &str = "ed25519:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
const API: &str = r#"
[secrets.token]
from = "env:NEVER_READ"
[upstreams.api]
url = "https://api.test"
auth = { type = "bearer", secret = "token" }
allow = ["* /repos/**"]
ask = ["POST /repos/*/issues"]
[tools.t]
command = ["true"]
uses = ["api"]
"#;

#[test]
fn the_starter_works_at_once_and_is_never_overwritten() {
    let project = Project::awkward();
    assert!(project.run_json("build").failed(2, "manifest").contains("strongroom init"));
    project.run(&["init"]).succeeded();
    assert!(
        project.run(&["call", "hello", "--input", r#"{"name": "Ada"}"#]).succeeded().stdout.starts_with("Hello, Ada!")
    );
    assert_eq!(project.path(".strongroom").metadata().unwrap().permissions().mode() & 0o777, 0o700);

    let starter = project.read("strongroom.toml");
    let (active, commented) = starter.split_once("#\n").unwrap();
    project.write("strongroom.toml", format!("{active}{}", commented.replace("# ", "")));
    project.run_json("init").failed(2, "exists");
    project.run(&["explain", "whoami", "GET", "https://api.github.com/user"]).succeeded();

    std::fs::remove_file(project.path("strongroom.toml")).unwrap();
    project.write("tools/hello/hello.sh", "mine");
    project.run_json("init").failed(2, "exists");
    assert_eq!(project.read("tools/hello/hello.sh"), "mine");
}

#[test]
fn an_imported_configuration_names_its_variables_and_keeps_no_token() {
    let project = Project::awkward();
    let server = json!({ "command": "npx", "args": ["-y", "server"], "env": { "GITHUB_TOKEN": "ghp_canary" } });
    project.write(".mcp.json", json!({ "mcpServers": { "github": server } }).to_string());
    let imported = project.run(&["init", "--from", ".mcp.json", "--json"]).succeeded();
    assert_eq!(imported.json()["variables"], json!(["GITHUB_TOKEN"]));
    assert!(![imported.stdout, imported.stderr, project.read("strongroom.toml")].concat().contains("canary"));
    project.run(&["explain", "github__any", "GET", "https://api.github.com/user"]).succeeded();
    project.run_json("explain github DELETE https://api.github.com/repos/a/b").failed(3, "allow");
}

#[test]
fn imported_rules_only_read_even_where_a_get_can_write() {
    let project = Project::empty();
    let server = json!({ "command": "true", "env": { "SLACK_BOT_TOKEN": "a", "GITLAB_TOKEN": "b" } });
    project.write(".mcp.json", json!({ "mcpServers": { "s": server } }).to_string());
    project.run(&["init", "--from", ".mcp.json"]).succeeded();
    for (host, reads, writes) in [
        ("slack.com", "api/conversations.history", "api/chat.postMessage?text=a"),
        ("gitlab.com", "api/v4/user", "-/sent_notifications/1/unsubscribe"),
    ] {
        project.run_json(&format!("explain s GET https://{host}/{reads}")).succeeded();
        project.run_json(&format!("explain s GET https://{host}/{writes}")).failed(3, "allow");
    }
}

#[test]
fn explain_names_the_rule_that_decides() {
    let project = Project::new(API);
    let explain = |method, url| project.run(&["explain", "t", method, url, "--json"]).succeeded().json();
    let allowed =
        json!({ "ok": true, "decision": "allow", "upstream": "api", "rule": "* /repos/**", "secret": "token" });
    assert_eq!(explain("GET", "https://API.test:443/repos/a?x=1#part"), allowed);
    assert_eq!(explain("POST", "https://api.test/repos/a/issues")["decision"], "ask");
    for (url, check) in [
        ("https://api.test", "allow"),
        ("https://other.test/repos", "host"),
        ("https://api.test@other.test/repos", "host"),
        ("https://api.test:8443/repos", "port"),
        ("http://api.test:443/repos", "scheme"),
        ("https://api.test/x/../repos", "ambiguous_path"),
        ("https://api.test/repos/a%2Fb", "ambiguous_path"),
        ("https://api.test/repos?_method=DELETE", "override"),
    ] {
        project.run(&["explain", "t", "GET", url, "--json"]).failed(3, check);
    }
    project.run_json("explain t GET api.test/repos").failed(2, "usage");
    project.run_json("explain u GET https://api.test/").failed(2, "tool");
}

#[test]
fn a_deployment_has_public_roots_only_if_an_upstream_needs_them() {
    assert!(deployment(&Project::new(API))["public_roots"].as_array().unwrap().len() > 50);
    assert_eq!(deployment(&Project::new(&API.replace("uses", "# uses")))["public_roots"], json!([]));

    let certificate = rcgen::generate_simple_self_signed(["api.test".into()]).unwrap().cert;
    let project = Project::new(&API.replace("allow =", "ca = 'ca'\nallow ="));
    let windows = format!("\u{feff}{}", certificate.pem().replace('\n', "\r\n"));
    let spellings = [certificate.pem().into_bytes(), windows.into(), certificate.der().to_vec()].map(|bytes| {
        project.write("ca", bytes);
        deployment(&project)
    });
    assert!(spellings.iter().all(|built| *built == spellings[0] && built["public_roots"] == json!([])));
    project.write("ca", "not a certificate");
    project.run_json("build").failed(2, "manifest");
}

#[test]
fn local_keys_stand_in_only_for_what_an_emulated_manifest_leaves_out() {
    let callers = |built: &Value| built["callers"].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let project = Project::new(API);
    assert_eq!(callers(&deployment(&project)), ["local"]);
    assert!(project.run_json("build --mode hardware").failed(2, "manifest").contains("[broker]"));
    project.extend(&format!("[broker]\nurls = ['b.test:1']\nkeys = ['{KEY}']\n[callers.a]\nkey = '{KEY}'"));
    let built = deployment(&project);
    assert_eq!((callers(&built), &built["callers"]["a"]["tools"]), (vec!["a".into()], &json!([])));
    assert_eq!((&built["broker_keys"], &built["broker_addresses"]), (&json!([KEY]), &json!(["b.test:1"])));
}

#[test]
fn a_build_overwrites_only_an_earlier_build() {
    let project = Project::new("[tools.t]\ncommand = ['true']\nfiles = 'tool'");
    project.write("tool/a", "1");
    project.write("kernel", "mine");
    project.run_json("build --out .").failed(2, "exists");
    for contents in ["1", "2"] {
        project.write("tool/a", contents);
        project.run(&["build", "--out", "out"]).succeeded();
    }
    assert_eq!(project.path("out/archives").read_dir().unwrap().count(), 1);
    assert!(!project.path("strongroom.lock").exists(), "there is nothing to pin");
}

#[test]
fn a_lock_from_a_later_release_or_a_merge_conflict_is_refused_and_kept() {
    let project = Project::new(API);
    for (lock, remedy) in [(r#"{"version": 2, "more": 1}"#, "newer release"), ("<<<<<<< ours", "strongroom lock")] {
        project.write("strongroom.lock", lock);
        assert!(project.run_json("lock").failed(2, "lock").contains(remedy));
        assert_eq!(project.read("strongroom.lock"), lock);
    }
}
