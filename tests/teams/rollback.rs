use rustix::process::Signal;
use serde_json::Value;
use strongroom_client::owner::{Build, Push};
use strongroom_image::Manifest;
use strongroom_project::owner::push;
use strongroom_test_support::{Project, Ran};

use crate::rig::{LAUNCHER, OWNER, Site, block_on};

const MANIFEST: &str = "strongroom.toml";
const CONNECTION: &str = "acme.connection.json";

#[test]
fn a_rollback_needs_only_a_key_outlasts_a_restart_and_moves_the_pin() {
    let site = Site::new();
    site.run("keygen intern").ok();
    let intern = "[callers.intern]\nkey = 'intern.pub'\ntools = ['hello']";
    site.extend(intern);
    let broker = site.serve();
    site.run("build --mode process --out dist").ok();
    site.run(&format!("push dist --pin --address {}", site.at(LAUNCHER))).ok();
    let pinned = site.read(CONNECTION);
    site.replace(MANIFEST, intern, "");
    site.replace(MANIFEST, r#"["echo", "hello"]"#, r#"["echo", "broken"]"#);
    site.write("token", "second-token");
    site.run("build --mode process --out next").ok();
    site.run("push next --overlap 0s").ok();
    broker.end(Signal::KILL);
    let _broker = site.serve();

    let elsewhere = Project::empty();
    elsewhere.write(CONNECTION, site.read(CONNECTION));
    let rollback = |flags: &str| {
        let mut command = elsewhere.line(&format!("rollback {flags} --broker {}", site.at(OWNER)));
        Ran::of(command.args(["--broker-key", &site.broker_key.to_string(), "--key"]).arg(site.path("owner.key")))
    };
    assert!(rollback("--dry-run").ok().contains("+ runs echo hello"));
    assert_ne!(elsewhere.read(CONNECTION), pinned);
    let done = rollback("").succeeded();
    assert!(done.stderr.contains("caller `intern` was removed since") && !done.stdout.contains("intern"), "{done:?}");
    assert_eq!(elsewhere.read(CONNECTION), pinned);
    let listed: Value = rollback("--list --json").succeeded().json();
    assert_eq!([&listed["pushes"][0]["is_current"], &listed["pushes"][1]["is_current"]], [false, true]);

    site.write(CONNECTION, pinned);
    let _launcher = site.launch();
    assert_eq!(site.call("hello").ok(), "hello\n");
    site.call("fetch").ok();
    assert_eq!(site.latest_token(), "second-token");
    Ran::of(&mut site.line(&format!("call hello --connect {CONNECTION} --key intern.key"))).reported(3, "revoked");
    assert!(site.run("status").ok().contains("ROLLED BACK to the build of push 1"));
}

#[test]
fn a_push_shows_what_it_changes_and_a_rollback_gives_no_rule_back_unasked() {
    let site = Site::new();
    let _broker = site.serve();
    site.build_and_push();
    assert!(site.run("push dist").ok().contains("what is granted stays as it is"));
    let first = site.read(MANIFEST);
    let cases = [
        (
            r#"allow = ["GET /**"]"#,
            r#"allow = ["GET /items"]"#,
            "      - allowed GET /**\n",
            "host `api`: allowed GET /**",
        ),
        ("[tools.hello]", "[tools.greet]", "  - program `hello`: a tool", "tool `hello`"),
        ("[tools.hello]", "[tools.hello]\nask = true", "+ on approval `hello`", "without: on approval `hello`"),
    ];
    for (from, to, change, given_back) in cases {
        site.write(MANIFEST, first.replace(from, to));
        site.run("build --mode process --out next").ok();
        let pushed = site.run("push next --give-back").ok();
        assert!(pushed.contains(change), "{pushed}");
        let refused = site.run("rollback").reported(3, "stale_push");
        assert!(refused.contains(given_back), "{refused}");
        assert!(site.run("rollback --give-back").ok().contains(given_back));
    }

    site.write(MANIFEST, first);
    site.run("keygen intern").ok();
    site.extend("[callers.intern]\nkey = 'intern.pub'\ntools = ['hello']\n[policy]\nwaive = ['debug']");
    site.run("build --mode process --out next").ok();
    let pushed = site.run("push next --give-back").ok();
    assert!(pushed.contains("  + caller `intern`: whoever holds") && pushed.contains("+ WAIVES debug"), "{pushed}");
}

#[test]
fn a_build_without_a_description_is_not_compared_and_hides_no_removed_rule() {
    let site = Site::new();
    let _broker = site.serve();
    site.run("build --mode process --out dist").ok();
    // As release 0.1 pushed it.
    let manifest = Manifest::read(&site.path(MANIFEST)).unwrap();
    let build = Build { deployment: None, ..push::read_build(&manifest, &site.path("dist")).unwrap().0 };
    block_on(async {
        let prepared = push::prepare(&manifest, Some(build), [].into()).await.unwrap();
        site.client().await.unwrap().push(Push { serial: 1, ..prepared }).await.unwrap();
    });
    for (from, to, words) in
        [("GET /**", "GET /items/**", "CANNOT COMPARE"), ("GET /items/**", "GET /items", "changes in")]
    {
        site.replace(MANIFEST, from, to);
        site.run("build --mode process --out next").ok();
        assert!(site.run("push next").ok().contains(words));
    }
    assert!(site.run("rollback --to 1").reported(3, "stale_push").contains("cannot compare"));
    site.run("rollback --to 1 --give-back").ok();
    assert!(site.run("rollback --to 2").reported(3, "stale_push").contains("allowed GET /items/**"));
}
