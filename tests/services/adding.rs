//! What the command does to the manifest's file, and what it refuses.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;
use strongroom_image::services;
use strongroom_test_support::{Pending, Project, Ran};

use crate::{MANIFEST, manifest};

const PUSHOVER: &str = r#"
[secrets.pushover]
from = "env:PUSHOVER_TOKEN"

[upstreams.pushover]
url = "https://api.pushover.net"
auth = { type = "form", name = "token", secret = "pushover" }
allow = ["POST /1/users/validate.json"]
"#;

/// Returns the message, having seen that the file is as it was.
#[track_caller]
fn refused(project: &Project, line: &str, check: &str) -> String {
    let before = project.read(MANIFEST);
    let message = project.run_json(line).failed(2, check);
    assert_eq!(project.read(MANIFEST), before);
    message
}

#[test]
fn the_rest_of_the_file_stays_byte_for_byte() {
    let crlf = PUSHOVER.replace('\n', "\r\n");
    for (before, added) in [
        ("version=1\nname  = 'a' # é\n\n\n", PUSHOVER.to_owned()),
        ("version = 1\nname = 'a'\n# no final line break", format!("\n{PUSHOVER}")),
        ("\u{feff}version = 1\r\nname = 'a'\r\n", crlf.clone()),
        ("version = 1\r\nname = 'a'\nsecrets.a.from = 'env:A'\n[tools.t]\ncommand = ['x']", format!("\r\n{crlf}")),
    ] {
        let project = Project::awkward();
        project.write(MANIFEST, before);
        project.run(&["add", "pushover"]).succeeded();
        assert_eq!(project.read(MANIFEST), format!("{before}{added}"));
    }
}

#[test]
fn a_link_stays_a_link_and_the_file_keeps_its_permissions() {
    let project = Project::empty();
    project.write("real/manifest", "version = 1\nname = 'a'\n");
    symlink("real/manifest", project.path(MANIFEST)).unwrap();
    set_permissions(project.path("real/manifest"), Permissions::from_mode(0o664)).unwrap();
    project.run(&["add", "pushover"]).succeeded();
    assert!(project.path(MANIFEST).is_symlink() && project.read("real/manifest").ends_with(PUSHOVER));
    assert_eq!(project.path("real/manifest").metadata().unwrap().permissions().mode() & 0o777, 0o664);
    assert_eq!(project.path("real").read_dir().unwrap().count(), 1);

    set_permissions(project.path("real/manifest"), Permissions::from_mode(0o444)).unwrap();
    assert!(project.run_json("add exa").failed(4, "output").contains("read-only"));
    assert!(project.read(MANIFEST).ends_with(PUSHOVER));
}

#[test]
fn commands_at_once_lose_none_of_each_others_tables() {
    let (project, names) = (Project::new(""), ["exa", "figma", "groq", "neon", "notion", "resend", "slack", "stripe"]);
    let started = names.map(|name| Pending::start(&mut project.command(&["add", name])));
    started.into_iter().for_each(|command| drop(command.finish().succeeded()));
    assert!(manifest(&project).upstreams.keys().eq(names));
}

#[test]
fn it_says_what_it_added_and_the_lines_that_it_prints_work() {
    let project = Project::new("");
    let added = project.run_json("add Datadog --name dd").succeeded().json();
    let expected = json!({
        "ok": true, "service": "datadog", "files": [MANIFEST], "secrets": ["dd", "dd-app"], "upstreams": ["dd"],
        "variables": ["DD_API_KEY", "DD_APP_KEY"], "notes": [],
    });
    assert_eq!(added, expected);

    let text = project.run(&["add", "jira", "--url", "https://a.test/wiki", "--user", r#"a"\'b@a.test"#]).ok();
    let lines = Vec::from_iter(text.lines().filter(|line| line.contains(" = ")));
    project.extend(&format!("[tools.t]\ncommand = ['x']\n{}", lines.join("\n")));
    assert!(manifest(&project).programs["t"].env.contains_key("JIRA_API_TOKEN"));
    project.run_json("explain t GET https://a.test/rest/api/3/myself").succeeded();
    assert!(project.run(&["add", "openai"]).ok().contains("`add --write` allows it"));
}

#[test]
fn an_oauth_grant_is_asked_to_write_only_with_that_option() {
    for (option, scope) in [("", "gmail.readonly\"]"), ("--write", "gmail.modify\"]")] {
        let project = Project::new("");
        let said = Ran::of(&mut project.line(&format!("add gmail --client-id 'a\"b' {option}"))).ok();
        assert!(said.contains("`strongroom login gmail`") && project.read(MANIFEST).contains(scope), "{said}");
    }
}

#[test]
fn without_a_service_it_lists_them_and_needs_no_manifest() {
    let project = Project::empty();
    let text = project.run(&["add"]).ok();
    assert!(text.lines().map(|line| line.split(' ').next().unwrap()).eq(services::all().iter().map(|s| &s.name)));
    let listed = project.run_json("add").succeeded().json();
    let atlassian = listed["services"].as_array().unwrap().iter().find(|service| service["name"] == "atlassian");
    assert_eq!(atlassian.unwrap()["needs"], json!(["--url", "--user"]));
    assert_eq!(Ran::of(&mut project.line("add --write")).code, Some(2));
    assert!(project.run_json("add github").failed(2, "manifest").contains("strongroom init"));
    assert_eq!(project.folder().read_dir().unwrap().count(), 0);
}

#[test]
fn an_unknown_service_is_refused_with_those_that_are_near() {
    let project = Project::new("");
    for (name, near) in
        [("githbu", "`github`"), ("maps", "`google-maps`"), ("aws", "`aws-s3`"), ("slack-bot", "`slack`")]
    {
        let message = refused(&project, &format!("add {name}"), "service");
        assert!(message.contains("did you mean") && message.contains(near), "{message}");
    }
    for name in ["zzzz".into(), "''".into(), "é".repeat(50_000)] {
        let message = refused(&project, &format!("add {name}"), "service");
        assert!(!message.contains("did you mean") && message.len() < 400, "{message}");
    }
}

#[test]
fn a_name_that_exists_is_refused() {
    for (present, service) in [
        ("secrets.github.from = 'env:A'", "github"),
        ("upstreams.github.url = 'https://a.test'", "github"),
        ("secrets.datadog-app.from = 'env:A'", "datadog"),
        ("upstreams.sentry-us.url = 'https://a.test'", "sentry"),
    ] {
        let project = Project::new(present);
        assert!(refused(&project, &format!("add {service}"), "exists").contains("--name"));
        project.run(&["add", service, "--name", "second"]).succeeded();
    }
}

#[test]
fn a_missing_or_unsound_option_is_refused_without_quoting_it() {
    let project = Project::new("");
    for (options, cause) in [
        ("atlassian --user a", "add --url, such as https://acme.atlassian.net"),
        ("atlassian --url https://a.test", "needs --user: the account's email"),
        ("atlassian --url https://*.atlassian.net --user a", "wildcard"),
        ("atlassian --url https://%2A.atlassian.net --user a", "wildcard"),
        ("atlassian --url https://a.test --user 'canary\n'", "one line"),
        ("aws-s3", "add --url"),
        ("aws-logs", "needs --region"),
        ("aws-logs --region canary.test/", "ASCII letters"),
        ("github --region canary", "no use for --region"),
        ("github --name 'canary]\n[b'", "--name takes"),
        ("github --name a.canary", "--name takes"),
        ("github --url canary.test", "such as https://api.github.com"),
        ("github --url http://canary.test", "begin with https://"),
        ("github --url https://a:canary@a.test", "leave out the password"),
        ("github --url https://canary@a.test", "leave out the user"),
        ("github --url https://a.test?token=canary", "the query"),
        ("github --url https://a.test/**", "wildcard"),
        (&format!("github --url https://a.test/{}", "canary".repeat(100)), "512 bytes"),
        ("postgres --url https://a.test", "begin with postgres://"),
        ("postgres --url postgres://a:canary@a.test/b", "leave out the password"),
    ] {
        let message = refused(&project, &format!("add {options}"), "usage");
        assert!(message.contains(cause) && !message.contains("canary"), "{options}: {message}");
    }
    project.run_json("add atlassian --url https://a.test --user a").succeeded();
}

#[test]
fn a_manifest_that_is_or_would_be_broken_is_left_alone() {
    let nearly_full = format!("#{}", " ".repeat((4 << 20) - 100));
    for (present, line, cause) in [
        ("[tools", "add exa", "strongroom.toml:3"),
        ("secrets = { a.from = 'env:A' }", "add exa", "as headings"),
        (&nearly_full, "add exa", "limit of 4194304 bytes"),
        ("", "add twilio --user a:b", "no colon"),
        ("", "add postgres --url postgres://a.test", "USER@HOST/DATABASE"),
        ("", &format!("add exa --name {}", "a".repeat(65)), "up to 64"),
    ] {
        let message = refused(&Project::new(present), line, "manifest");
        assert!(message.contains(cause), "{message}");
    }
}
