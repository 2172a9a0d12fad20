//! `strongroom inspect`.

use serde_json::json;
use strongroom_protocol::Digest;
use strongroom_test_support::Project;

use crate::lab;

const REST: &str = r#"
[secrets.model]
from = "env:UNSET_IN_THIS_TEST"
[secrets.calendar]
per_caller = true

[upstreams.calendar]
url = "https://calendar.test"
auth = { type = "header", name = "x-key", secret = "calendar" }
allow = ["GET /events"]
ask = ["POST /events"]
labels = ["private"]
[upstreams.web]
url = "https://*"
allow = ["GET /**"]

[volumes.work]
lifetime = "lasting"
size = "1MiB"

[tools.leaky]
command = ["true"]
env.KEY = { reveal = "model" }
mounts = { "/data" = "work" }
[tools.reader]
command = ["true"]
uses = ["calendar", "web"]
mounts = { "/data" = "work" }

[callers.staff]
oidc = { url = "https://login.test", audience = "a", claims = { groups = ["eng"] } }
agents = ["outer"]
tools = ["reader"]
"#;

#[test]
fn it_says_who_may_call_what_runs_and_where_each_secret_goes_without_reading_one() {
    let project = lab::project();
    project.extend(REST);
    let facts = project.run_json("inspect").succeeded().json();
    let staff = &facts["callers"]["staff"];
    assert_eq!(json!([staff["agents"], staff["through_agents"]]), json!([["outer"], ["diary", "hello", "inner"]]));
    assert_eq!(facts["programs"]["outer"]["calls"], json!(["diary", "hello", "inner"]));
    assert_eq!(facts["upstreams"]["web"]["labels"], json!(["untrusted", "outward"]));
    let secrets = json!({
        "calendar": { "per_caller": true, "sent_to": ["calendar"], "revealed_to": [], "readable_by": [] },
        "model": { "per_caller": false, "sent_to": [], "revealed_to": ["leaky"], "readable_by": ["reader"] },
    });
    assert_eq!((&facts["secrets"], &facts["unknown_roots"]), (&secrets, &json!([])));

    let text = project.run(&["inspect"]).ok();
    for part in [
        "EMULATED",
        "each person signed in at https://login.test",
        "`outer`: an agent, in a sandbox for each caller",
        "KEY is secret `model` itself",
        "secret `calendar`, in the header x-key",
        "on approval     POST /events",
        "ANY host of the open web",
        "1 MiB for each caller, sealed on the host under a key that the broker holds",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
}

#[test]
fn a_build_and_the_enclave_that_runs_it_say_the_same() {
    let site = crate::rig::Site::new();
    let _running = site.deploy();
    let mut built = site.run_json("inspect dist").succeeded().json();
    for (pin, source) in [("", "broker"), ("--reference dist", "evidence")] {
        built["source"] = source.into();
        let asked = site.run_json(&format!("inspect --connect acme.connection.json --key agent.key {pin}"));
        assert_eq!(asked.succeeded().json(), built);
    }
    site.append("dist/deployment.json", " ");
    site.run_json("inspect dist").failed(2, "input");
    site.run_json("inspect nowhere").failed(2, "input");
}

/// What `inspect` says of a build before and after its deployment is edited.
fn edited(from: &str, to: &str) -> [String; 2] {
    let project = Project::new("tools.mark.command = ['true', 'mark']");
    project.run(&["build", "--out", "dist"]).succeeded();
    let digest = || Digest::of(project.read("dist/deployment.json").as_bytes()).to_string();
    let (before, built) = (project.run(&["inspect", "dist"]).ok(), digest());
    project.replace("dist/deployment.json", from, to);
    project.replace("dist/reference.json", &built, &digest());
    [before, project.run(&["inspect", "dist"]).ok()]
}

#[test]
fn a_strangers_text_stays_text() {
    let [before, after] = edited("mark", r"a\u001b[2J\nSecrets: none\u202e");
    assert!(after.is_ascii() && !after.contains('\x1b') && after.lines().count() == before.lines().count(), "{after}");
}

#[test]
fn a_root_that_was_slipped_among_the_public_ones_is_shown() {
    let shown = edited(r#""public_roots": []"#, r#""public_roots": ["AAAA"]"#);
    assert_eq!(shown.map(|text| text.contains("UNKNOWN ROOT")), [false, true]);
}
