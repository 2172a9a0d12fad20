use rustix::process::Signal;
use strongroom_test_support::wait_for;

use crate::rig::{CONFIG, LAUNCHER, Site};

fn hire(site: &Site, name: &str, roles: &str) {
    site.run(&format!("keygen {name}")).ok();
    site.append(CONFIG, &format!("\n[owners.{name}]\nkey = '../{name}.pub'\nroles = {roles}\n"));
}

#[test]
fn a_pipeline_ships_without_a_secret_and_each_colleague_does_only_their_part() {
    let site = Site::new();
    for (name, role) in [("ci", "push"), ("holder", "secrets"), ("oncall", "approve")] {
        hire(&site, name, &format!("{{ {role} = ['acme'] }}"));
    }
    let _broker = site.serve();
    site.run("build --mode process --out dist").ok();
    let push = format!("push dist --key ci.key --address {}", site.at(LAUNCHER));
    assert!(site.run(&push).reported(3, "owner_role").contains("--keep-secrets"));
    assert!(site.run(&format!("{push} --keep-secrets")).reported(2, "secret").contains("secret set"));
    site.run("secret set api --key ci.key").reported(3, "owner_role");
    assert!(site.run("secret set api --key holder.key").ok().contains("waits for `push --keep-secrets`"));
    assert!(site.run("status --key holder.key").ok().contains("not pushed yet"));

    std::fs::remove_file(site.path("token")).unwrap();
    site.run("build --mode process --out dist").ok();
    site.run(&format!("{push} --keep-secrets --serial 7")).ok();
    let _launcher = site.launch();
    site.call("fetch").ok();
    assert_eq!(site.latest_token(), "first-token");

    let call = site.begin_call(r#"post --input '{"note": "private-words"}'"#);
    let status =
        |key: &str| site.run(&format!("status --json --key {key}")).succeeded().json()["deployments"][0].take();
    let id = wait_for("a request", || status("oncall.key")["approvals"][0]["id"].as_str().map(String::from));
    let shown = site.run("status --key ci.key").ok();
    assert!(shown.contains("the role `approve`") && !shown.contains("private-words"), "{shown}");
    site.run(&format!("approve {id} --key ci.key")).reported(3, "owner_role");
    site.run("revoke deployment acme --key oncall.key").reported(3, "owner_role");
    site.run(&format!("approve {id} --key oncall.key")).ok();
    assert_eq!(call.finish().ok(), "three items");
}

#[test]
fn a_mistake_in_roles_or_the_policy_is_named_and_a_reload_takes_a_role_away() {
    let site = Site::new();
    hire(&site, "ci", "{ push = ['*'], secrets = ['*'] }");
    let good = site.read(CONFIG);
    for (from, to, words) in [
        ("push =", "pusher =", "the roles are push, secrets"),
        ("secrets = ['*']", "secrets = ['acme-*']", "whole names"),
        ("{ push = ['*'], secrets = ['*'] }", "['push']", "gives each role its deployments"),
        ("roles =", "deployments = ['acme']\nroles =", "has only its `roles`"),
        ("[owners.ci]", "[policy]\nwaive = ['debug']\n[owners.ci]", "takes no `waive`"),
        ("[owners.ci]", "[waivers]\nforbidden = ['debugg']\n[owners.ci]", "[waivers] forbidden"),
    ] {
        site.replace(CONFIG, from, to);
        let refused = site.run("broker serve");
        assert!(refused.code == Some(2) && refused.stderr.contains(words), "{refused:?}");
        site.write(CONFIG, &good);
    }
    let broker = site.serve();
    site.run("build --mode process --out dist").ok();
    site.run("push dist --key ci.key").ok();
    site.replace(CONFIG, "push = ['*'], ", "");
    broker.signal(Signal::HUP);
    site.logged("access", |entry| entry["roles"]["ci"]["roles"]["push"].is_null());
    site.run("push dist --key ci.key").reported(3, "owner_role");
}
