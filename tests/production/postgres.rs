//! Brokers that share a real PostgreSQL, over TLS and with a password.

use rustix::process::Signal;
use serde_json::{Value, json};
use strongroom_test_support::postgres::Postgres;
use strongroom_test_support::{Daemon, wait_until};

use crate::approvals::waiting;
use crate::durability::survives_kills;
use crate::rig::{ADMISSION, CONFIG, LAUNCHER, OPERATIONS, OWNER, Site};

const PORT: u16 = 15432;
/// The second broker's ports are the first's plus this.
const SECOND: u16 = 10;

/// Starts a server, and points the site's broker at it.
fn postgres_for(site: &Site) -> Option<Postgres> {
    let access = "hostssl strongroom strongroom 127.0.0.0/8 scram-sha-256";
    let postgres = Postgres::start(site.at(PORT), &site.ip.to_string(), access)?;
    postgres.ask("CREATE ROLE strongroom LOGIN PASSWORD 'open sesame'");
    postgres.ask("CREATE DATABASE strongroom OWNER strongroom");
    std::fs::copy(postgres.certificate(), site.path("broker/postgres.pem")).unwrap();
    site.write("broker/password", "open sesame\r\n");
    let url = format!("postgres://strongroom@{}/strongroom", postgres.address);
    let store = format!("\"{url}\"\nca = \"postgres.pem\"\npassword_file = \"password\"");
    site.replace(CONFIG, "\"sqlite:broker.db\"", &store);
    Some(postgres)
}

fn brokers_of(status: &Value) -> Vec<&Value> {
    status["enclaves"].as_array().unwrap().iter().map(|enclave| &enclave["broker"]).collect()
}

#[test]
fn two_brokers_serve_the_same_enclaves_and_killing_one_fails_no_call() {
    let site = Site::new();
    let Some(_postgres) = postgres_for(&site) else { return };
    site.replace("strongroom.toml", "[broker]", "[broker]\nlease = \"1h\"");
    let moved = |text: String, port: u16| text.replace(&format!(":{port}"), &format!(":{}", port + SECOND));
    site.write("broker/second.toml", [ADMISSION, OWNER, OPERATIONS].into_iter().fold(site.read(CONFIG), moved));
    site.run("broker serve").reported(2, "store");
    site.run("broker create-store").ok();
    let second = Daemon::start(site.command("broker serve --config broker/second.toml"));
    let _first = site.serve();
    second.line_with("ready");
    site.build_and_push();
    let (at_first, at_second) = (site.at(ADMISSION), site.at(ADMISSION + SECOND));
    let launch = format!("launch dist --listen {} --broker {at_second} --broker {at_first}", site.at(LAUNCHER));
    let _of_second = Daemon::ready(site.command(&launch));
    let _of_first = Daemon::ready(site.command("launch dist --listen 127.0.0.1:0"));
    let status = site.status();
    assert_ne!(brokers_of(&status)[0], brokers_of(&status)[1]);

    // The owner talks to the first broker, and the caller to the second one's enclave.
    let call = site.hanging_call();
    site.run("revoke tool hang").ok();
    call.finish().reported(3, "revoked");
    let call = site.begin_call("post");
    site.run(&format!("approve {}", waiting(&site)["id"].as_str().unwrap())).ok();
    assert_eq!(call.finish().ok(), "three items");
    site.write("token", "second-token");
    site.run("push dist").ok();
    site.call("fetch").ok();
    assert_eq!(site.latest_token(), "second-token");

    let moving = || {
        site.api_has_seen("/items", 3);
        second.end(Signal::KILL);
        wait_until("the move", || matches!(brokers_of(&site.status())[..], [one, other] if one == other));
    };
    std::thread::scope(|scope| {
        let moving = scope.spawn(moving);
        while !moving.is_finished() {
            site.call("fetch").ok();
        }
    });
    wait_until("every receipt", || site.status()["enclaves"][0]["receipts"] == site.api.seen("").len());
    site.run(&format!("audit verify --broker {},{}", site.at(OWNER + SECOND), site.at(OWNER))).ok();
}

#[test]
fn a_store_moves_to_postgres_by_a_backup_and_rides_out_its_crash() {
    let site = Site::new();
    let (broker, _launcher) = site.deploy();
    broker.end(Signal::TERM);
    site.run("broker backup backup.jsonl").ok();
    let Some(mut postgres) = postgres_for(&site) else { return };
    site.replace(CONFIG, "postgres.pem", "../api.pem");
    assert!(site.run("broker serve").reported(4, "store").contains("certificate"));
    site.replace(CONFIG, "../api.pem", "postgres.pem");
    site.run("broker restore backup.jsonl").ok();
    let _broker = site.serve();
    site.run("resume").ok();

    postgres.halt();
    wait_until("the loss of readiness", || site.get("/readyz").0 == 503);
    assert_eq!(site.get("/healthz").0, 200);
    site.run("revoke tool fetch").reported(4, "store");
    site.call("fetch").ok();
    postgres.resume();
    wait_until("readiness", || site.get("/readyz").0 == 200);
    site.logged("receipt", |_| true);
    site.run("audit verify").ok();
    site.run("broker backup again.jsonl").ok();
}

#[test]
fn a_database_that_went_back_while_the_brokers_were_stopped_waits_for_review() {
    let site = Site::new();
    let Some(postgres) = postgres_for(&site) else { return };
    site.run("broker create-store").ok();
    let broker = site.serve();
    site.build_and_push();
    broker.end(Signal::TERM);
    postgres.ask("CREATE DATABASE earlier TEMPLATE strongroom OWNER strongroom");
    let broker = site.serve();
    assert_eq!(site.status()["restored"], false);
    site.run("revoke secret api").ok();
    broker.end(Signal::KILL);
    postgres.ask("DROP DATABASE strongroom WITH (FORCE)");
    postgres.ask("ALTER DATABASE earlier RENAME TO strongroom");
    let _broker = site.serve();
    let status = site.status();
    assert_eq!([&status["restored"], &status["revoked"]], [&json!(true), &json!([])]);
}

fn survives_kills_on_postgres(kills: usize) {
    let site = Site::new();
    let Some(_postgres) = postgres_for(&site) else { return };
    site.run("broker create-store").ok();
    survives_kills(&site, kills);
}

#[test]
fn nothing_acknowledged_is_lost_across_three_kills() {
    survives_kills_on_postgres(3);
}

#[test]
#[ignore = "a soak, for scripts/test --full"]
fn nothing_acknowledged_is_lost_across_a_hundred_kills() {
    survives_kills_on_postgres(100);
}
