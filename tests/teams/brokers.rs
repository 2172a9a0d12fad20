//! Changes that take no serial, where the store is shared or has been restored.

use strongroom_test_support::Daemon;
use strongroom_test_support::postgres::Postgres;

use crate::rig::{ADMISSION, CONFIG, LAUNCHER, Site};

const MANIFEST: &str = "strongroom.toml";

/// Pushes a second build, and retires the one in `dist`.
fn push_next(site: &Site) {
    site.replace(MANIFEST, r#"["echo", "hello"]"#, r#"["echo", "broken"]"#);
    site.run("build --mode process --out next").ok();
    site.run("push next --keep-secrets --overlap 0s").ok();
}

#[test]
fn a_value_and_a_rollback_reach_the_enclave_of_another_broker_and_its_volume_lasts() {
    let site = Site::new();
    let Some(_database) = Postgres::start(site.at(15432), "localhost", "host all all 127.0.0.0/8 trust") else {
        return;
    };
    site.replace(CONFIG, "sqlite:broker.db", &format!("postgres://admin@{}:15432/postgres?sslmode=disable", site.ip));
    site.run("broker create-store").ok();
    site.write("broker/second.toml", site.read(CONFIG).replace(":1744", ":1745"));
    site.replace(MANIFEST, "[broker]", "[broker]\nlease = '24h'");
    site.extend("[volumes.notes]\nlifetime = 'lasting'\nsize = '1MiB'");
    site.extend("[tools.read]\ncommand = ['cat', '/data/note']\nmounts.'/data' = 'notes'");
    let _brokers = [site.serve(), Daemon::ready(site.command("broker serve --config broker/second.toml"))];
    site.build_and_push();
    let launch = |build: &str| {
        let (listen, second) = (site.at(LAUNCHER), site.at(ADMISSION + 10));
        Daemon::ready(site.line(&format!("launch {build} --listen {listen} --broker {second} --volumes blocks")))
    };

    push_next(&site);
    let newer = launch("next");
    site.write("note", "written under the newer build");
    site.run("files put note notes:note --connect acme.connection.json --key agent.key").ok();
    site.write("token", "second-token");
    assert_eq!(site.run("secret set api --json").succeeded().json()["behind"].as_array().unwrap().len(), 0);
    site.call("fetch").ok();
    assert_eq!(site.latest_token(), "second-token");
    assert_eq!(site.run("push next --dry-run --json").succeeded().json()["forecast"]["admitted"], 1);

    let call = site.hanging_call();
    site.run("rollback --overlap 0s").ok();
    assert_eq!(call.finish().code, Some(3));
    drop(newer);
    let _earlier = launch("dist");
    assert_eq!(site.call("hello").ok(), "hello\n");
    assert_eq!(site.call("read").ok(), "written under the newer build");
}

#[test]
fn a_restored_store_keeps_its_builds_and_releases_nothing_for_a_rollback_or_a_value() {
    let site = Site::new();
    let broker = site.serve();
    site.build_and_push();
    push_next(&site);
    site.run("broker backup monday.jsonl").ok();
    drop(broker);
    site.replace(CONFIG, "sqlite:broker.db", "sqlite:restored.db");
    site.run("broker restore monday.jsonl").ok();
    let _broker = site.serve();

    site.write("token", "second-token");
    for line in ["secret set api", "rollback"] {
        assert!(site.run(line).succeeded().stderr.contains("`strongroom resume`"), "{line}");
    }
    let launcher = Daemon::start(site.line(&format!("launch dist --listen {}", site.at(LAUNCHER))));
    site.logged("refusal", |entry| entry["check"] == "restored");
    site.run("resume").ok();
    launcher.line_with("ready");
    site.call("fetch").ok();
    assert_eq!(site.latest_token(), "second-token");
}
