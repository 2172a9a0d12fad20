//! Where `push` finds secrets.

use std::process::Command;

use strongroom_test_support::{Daemon, Ran, installed};

use crate::guest::Image;
use crate::rig::{Site, block_on};

const VAULT: u16 = 18200;

#[test]
fn secrets_come_from_a_real_vault_over_tls() {
    if !installed("vault") {
        return;
    }
    let site = Site::new();
    std::fs::create_dir(site.path("tls")).unwrap();
    let with_vault = |mut command: Command| {
        command.env("HOME", site.path("")).env("VAULT_ADDR", format!("https://{}", site.at(VAULT)));
        command.env("VAULT_TOKEN", "root-token").env("VAULT_CACERT", "tls/vault-ca.pem");
        command
    };
    let vault = |line: &str| with_vault(site.program("vault", line));
    let tls = format!("-dev-tls -dev-tls-cert-dir=tls -dev-tls-san={}", site.ip);
    let mut serve = vault(&format!(
        "server {tls} -dev-listen-address={} -dev-root-token-id=root-token -dev-no-store-token",
        site.at(VAULT)
    ));
    serve.env_remove("VAULT_CACERT");
    let server = Daemon::start(serve);
    server.line_with("Root Token");
    for line in [
        "kv put secret/team/api token=from-version-2",
        "secrets enable -path=old -version=1 kv",
        "kv put old/api token=from-version-1",
    ] {
        Ran::of(&mut vault(line)).ok();
    }

    let _running = site.deploy();
    let manifest = site.read("strongroom.toml");
    let push = |source: &str| {
        site.write("strongroom.toml", manifest.replace("file:token", source));
        with_vault(site.command("push dist"))
    };
    for (source, expected) in [
        ("vault:secret/team/api#token", "from-version-2"),
        ("vault:old/api#token", "from-version-1"),
        ("vault:secret/data/team/api#token", "from-version-2"),
    ] {
        Ran::of(&mut push(source)).ok();
        site.call("fetch").ok();
        assert_eq!(site.latest_token(), expected);
    }
    let message = Ran::of(&mut push("vault:secret/team/api#tokne")).reported(2, "secret");
    assert!(message.contains("the keys there are: token") && !message.contains("from-version"), "{message}");
    assert!(Ran::of(&mut push("vault:secret/nothing#token")).reported(2, "secret").contains("has nothing there"));
    for (variable, value, code, cause) in
        [("VAULT_TOKEN", "wrong", 2, "denies"), ("VAULT_CACERT", "api.pem", 4, "certificate")]
    {
        let mut command = push("vault:secret/team/api#token");
        command.env(variable, value);
        assert!(Ran::of(&mut command).reported(code, "secret").contains(cause));
    }
}

#[test]
fn push_refuses_a_build_that_holds_a_value_which_was_not_set_when_it_was_made() {
    let site = Site::new();
    let _broker = site.serve();
    site.replace("strongroom.toml", "file:token", "env:STRONGROOM_TEST_TOKEN");
    site.extend("[tools.notes]\ncommand = ['true']\nfiles = 'tool'");
    site.write("tool/notes", "try it with Pasted-4711-token");
    site.run("build").ok();
    let push = |value| Ran::of(site.command("push").env("STRONGROOM_TEST_TOKEN", value));
    let message = push("Pasted-4711-token").reported(2, "manifest");
    assert!(message.contains("tool/notes holds the value of secret `api`"), "{message}");
    assert!(block_on(block_on(site.client()).unwrap().list()).unwrap().is_empty());
    push("Another-4711-token").ok();
}

#[test]
fn a_secret_that_cannot_be_used_is_named_and_nothing_is_pushed() {
    let site = Site::new();
    let _broker = site.serve();
    assert!(site.run("push").reported(2, "input").contains("strongroom build"));
    site.run("build").ok();
    let oversized = vec![b'x'; 70_000];
    for (saved, cause) in [(&b"\n"[..], "it is empty"), (b"\xff\xfea\0b\0", "UTF-16"), (&oversized, "limit")] {
        std::fs::write(site.path("token"), saved).unwrap();
        let message = site.run("push").reported(2, "secret");
        assert!(message.contains("secret `api`") && message.contains(cause), "{message}");
    }
    site.replace("strongroom.toml", "file:token", "env:STRONGROOM_TEST_TOKEN");
    assert!(site.run("push").reported(2, "secret").contains("export STRONGROOM_TEST_TOKEN="));
    let mut client = block_on(site.client()).unwrap();
    assert!(block_on(client.list()).unwrap().is_empty());

    let mut push = site.command("push");
    push.env("STRONGROOM_TEST_TOKEN", "from-a-variable");
    Ran::of(&mut push).ok();
    block_on(client.push(Image::new("other", 1).push(1, "of other"))).unwrap();
    let everywhere = "--manifest none.toml --broker-key broker/broker.pub";
    assert_eq!(site.run(&format!("status --json {everywhere}")).succeeded().json()["deployments"][1]["name"], "other");
    assert!(site.run(&format!("revoke secret api {everywhere}")).reported(2, "usage").contains("acme, other"));
    site.run(&format!("revoke secret api --deployment other {everywhere}")).ok();
    assert_eq!(site.status()["revoked"].as_array().unwrap().len(), 0);
}
