//! Refresh tokens, against a provider that ends a login when it sees one twice.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use strongroom_test_support::postgres::Postgres;
use strongroom_test_support::processes::member;
use strongroom_test_support::{Daemon, Pending, contains, wait_for, wait_until};

use crate::mock::{CLIENT, CLIENT_SECRET, call, once_minted, project, tool_with};
use crate::provider::Provider;
use crate::rig::{ADMISSION, CONFIG, LAUNCHER, OPERATIONS, OWNER, Site};

const CUT_SHORT: &str = "between the provider's answer and its storing";

fn seeded(provider: &Provider) -> Site {
    let site = provider.site(&format!("{CLIENT}, refresh_token = 'file:token'"));
    site.write("token", provider.seed());
    site
}

fn failure(site: &Site) -> Value {
    site.status()["minted"]["api"]["failure"].take()
}

fn await_loss(site: &Site) -> String {
    let lost = wait_for("the loss", || Some(failure(site)).filter(|failure| failure["check"] == "login_lost"));
    lost["message"].as_str().unwrap().into()
}

#[test]
fn local_stacks_share_one_login_across_runs_and_checkouts() {
    let Some(provider) = Provider::start(4) else { return };
    let secret = provider.oauth(&format!("{CLIENT}, refresh_token = 'env:REFRESH', scopes = ['read']"));
    let (manifest, seed) =
        (tool_with("crm", &secret, provider.address, "curl -sSf https://api.test/"), provider.seed());
    let first = project(&provider.ca, &manifest).env("REFRESH", &seed);
    let second = project(&provider.ca, &manifest.replace("crm", "renamed")).env("REFRESH", &seed);
    let second = second.env("XDG_STATE_HOME", first.path("state"));
    while provider.seen().access.len() < 3 {
        let beside = Pending::start(&mut second.line("call renamed"));
        assert!(call(&first, "crm").output().starts_with("ada has ****"));
        beside.finish();
    }
    call(&second, "renamed").succeeded();
    let seen = provider.seen();
    assert!(seen.refusals.is_empty(), "{seen:?}");
    for file in std::fs::read_dir(first.path("state/strongroom/logins")).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        assert!(seen.refresh.iter().chain(&seen.access).all(|token| !contains(&bytes, token)));
    }
}

#[test]
fn no_push_rename_or_restore_sends_a_spent_token() {
    let Some(provider) = Provider::start(4) else { return };
    let site = seeded(&provider);
    let (broker, launcher) = site.deploy();
    site.call_works_again("fetch");
    site.run("broker backup backup.jsonl").ok();
    site.run("push dist").ok();
    provider.await_more_tokens(1);
    let memory = member(launcher.pid(), " enclave ").memory();
    let seen = provider.seen();
    assert!(seen.access.iter().any(|token| contains(&memory, token)), "the search finds what is there");
    assert!(seen.refresh.iter().map(String::as_str).chain([CLIENT_SECRET]).all(|lasting| !contains(&memory, lasting)));

    // Not even its owner can have it sent elsewhere.
    let (here, elsewhere) = (format!("'{}'", provider.address), format!("'{}'", site.api.address));
    site.replace("strongroom.toml", &here, &elsewhere);
    site.run("push dist").ok();
    once_minted(|| site.call("fetch")).reported(3, "login");
    site.replace("strongroom.toml", &elsewhere, &here);

    launcher.end(Signal::TERM);
    let manifest = site.read("strongroom.toml");
    site.write(
        "strongroom.toml",
        manifest.replace("secrets.api", "secrets.crm").replace("secret = \"api\"", "secret = \"crm\""),
    );
    site.build_and_push();
    let launcher = site.launch();
    provider.await_more_tokens(1);
    site.call_works_again("fetch");
    launcher.end(Signal::TERM);
    broker.end(Signal::TERM);

    site.write("strongroom.toml", manifest);
    site.replace(CONFIG, "sqlite:broker.db", "sqlite:restored.db");
    site.run("broker restore backup.jsonl").ok();
    let _broker = site.serve();
    // A token that is pushed again during the review may be one that the lost part of the store has spent.
    let first_seed = site.read("token");
    for seed in [provider.seed(), first_seed] {
        site.write("token", seed);
        site.build_and_push();
        assert!(await_loss(&site).contains("restored"));
    }
    site.run("resume").ok();
    let _launcher = site.launch();
    once_minted(|| site.call("fetch")).reported(3, "login_lost");
    site.write("token", provider.seed());
    site.run("push dist").ok();
    site.call_works_again("fetch");
    assert_eq!(provider.seen().refusals, [""; 0]);
}

#[test]
fn a_database_that_is_put_back_in_whole_or_in_part_sends_no_spent_token() {
    let Some(provider) = Provider::start(4) else { return };
    let site = seeded(&provider);
    let (broker, _launcher) = site.deploy();
    site.call_works_again("fetch");
    broker.end(Signal::TERM);
    std::fs::copy(site.path("broker/broker.db"), site.path("earlier.db")).unwrap();
    let broker = site.serve();
    provider.await_more_tokens(1);
    broker.end(Signal::TERM);

    let script = "import sqlite3; sqlite3.connect('broker/broker.db').executescript(\
        \"ATTACH 'earlier.db' AS old; REPLACE INTO logins SELECT * FROM old.logins\")";
    assert!(site.program("python3", "-c").arg(script).status().unwrap().success());
    site.run("broker serve").reported(4, "store_altered");
    for leftover in ["broker/broker.db-wal", "broker/broker.db-shm"] {
        let _ = std::fs::remove_file(site.path(leftover));
    }
    std::fs::copy(site.path("earlier.db"), site.path("broker/broker.db")).unwrap();
    let _broker = site.serve();
    site.run("resume").ok();
    assert!(await_loss(&site).contains("restored"));
    assert_eq!(provider.seen().refusals, [""; 0]);
}

#[test]
fn a_kill_loses_the_login_only_between_the_answer_and_its_storing() {
    let Some(provider) = Provider::start(4) else { return };
    let site = seeded(&provider);
    let (mut broker, _launcher) = site.deploy();
    site.call_works_again("fetch");
    let mut kill = |when: &str, count| {
        provider.order(&format!("hold/{when}"));
        wait_until("a refresh under way", || provider.seen().held == count);
        broker.end(Signal::KILL);
        broker = site.serve();
    };
    kill("before", 1);
    provider.await_more_tokens(1);
    site.call_works_again("fetch");
    assert_eq!(provider.seen().refusals, [""; 0]);

    kill("after", 2);
    assert!(await_loss(&site).contains(CUT_SHORT));
    assert!(site.run("status").ok().contains("the login is lost"));
    site.logged("login_lost", |entry| entry["cause"] == "interrupted");
    wait_until("calls to say so", || site.call("fetch").stderr.contains("[login_lost]"));
    assert_eq!(provider.seen().refusals.len(), 1);
}

#[test]
fn a_login_that_the_provider_withdraws_is_reported_and_not_tried_again() {
    let Some(provider) = Provider::start(3600) else { return };
    let site = seeded(&provider);
    provider.order(&format!("withdraw/{}", site.read("token")));
    let _running = site.deploy();
    assert!(once_minted(|| site.call("fetch")).reported(3, "login_lost").contains("no longer takes"));
    site.run("push dist").ok();
    site.call("fetch").reported(3, "login_lost");
    assert_eq!(provider.seen().refusals.len(), 1);
}

#[test]
fn a_slip_in_the_table_does_not_cost_a_token_that_was_never_taken() {
    let Some(provider) = Provider::start(3600) else { return };
    let secret = provider.oauth(&format!("{CLIENT}, refresh_token = 'env:REFRESH'"));
    let manifest = tool_with("crm", &secret, provider.address, "curl -sSf https://api.test/");
    let project = project(&provider.ca, &manifest).env("REFRESH", provider.seed());
    project.replace("strongroom.toml", "login.test/token", "login.test/tokn");
    assert!(call(&project, "crm").failed(4, "mint").contains("HTTP 404"));
    project.replace("strongroom.toml", "login.test/tokn", "login.test/token");

    // The provider refuses another client's token just as it refuses a dead one.
    let other_client = "client_id = 'public'";
    project.replace("strongroom.toml", CLIENT, other_client);
    call(&project, "crm").failed(3, "login_lost");
    let refusals = provider.seen().refusals;
    call(&project, "crm").failed(3, "login_lost");
    project.replace("strongroom.toml", other_client, CLIENT);
    assert!(call(&project, "crm").output().starts_with("ada has ****"));
    assert_eq!(provider.seen().refusals, refusals);
}

/// Two brokers on one PostgreSQL, and three enclaves that can reach both.
struct Fleet {
    site: Site,
    brokers: [Daemon; 2],
    _launchers: [Daemon; 3],
    _postgres: Postgres,
}

impl Fleet {
    fn start(provider: &Provider) -> Option<Self> {
        let site = seeded(provider);
        let postgres = Postgres::start(site.at(15432), &site.ip.to_string(), "hostssl all all 127.0.0.0/8 trust")?;
        postgres.ask("CREATE ROLE strongroom LOGIN");
        postgres.ask("CREATE DATABASE strongroom OWNER strongroom");
        std::fs::copy(postgres.certificate(), site.path("broker/postgres.pem")).unwrap();
        let store = format!("\"postgres://strongroom@{}/strongroom\"\nca = \"postgres.pem\"", postgres.address);
        site.replace(CONFIG, "\"sqlite:broker.db\"", &store);
        let moved = |text: String, port: u16| text.replace(&format!(":{port}"), &format!(":{}", port + 10));
        site.write("broker/second.toml", [ADMISSION, OWNER, OPERATIONS].into_iter().fold(site.read(CONFIG), moved));
        site.run("broker create-store").ok();
        let brokers = [0, 1].map(|which| Self::serve(&site, which));
        site.build_and_push();
        let _launchers = [0, 1, 2].map(|which| {
            let [first, second] = [which % 2, (which + 1) % 2].map(|broker| site.at(ADMISSION + 10 * broker));
            let (listen, brokers) = (site.at(LAUNCHER + which), format!("--broker {first} --broker {second}"));
            let connection =
                site.read("acme.connection.json").replace(&site.at(LAUNCHER).to_string(), &listen.to_string());
            site.write(&format!("{which}.json"), connection);
            Daemon::ready(site.command(&format!("launch dist --listen {listen} {brokers}")))
        });
        Some(Self { site, brokers, _launchers, _postgres: postgres })
    }

    fn serve(site: &Site, which: usize) -> Daemon {
        Daemon::ready(site.command(&format!("broker serve --config {}", [CONFIG, "broker/second.toml"][which])))
    }

    fn restart(site: &Site, brokers: &mut [Daemon; 2], which: usize, signal: Signal) {
        brokers[which].end(signal);
        brokers[which] = Self::serve(site, which);
    }
}

fn fetch(site: &Site, enclave: usize) -> strongroom_test_support::Ran {
    site.run_json(&format!("call fetch --connect {enclave}.json --key agent.key"))
}

#[test]
fn two_brokers_refresh_as_one() {
    let Some(provider) = Provider::start(4) else { return };
    let Some(mut fleet) = Fleet::start(&provider) else { return };
    for which in [0, 1] {
        provider.await_more_tokens(2);
        for enclave in 0..3 {
            assert!(once_minted(|| fetch(&fleet.site, enclave)).output().starts_with("ada has ****"));
        }
        // A stop waits for the answer to be stored, so unlike a kill it can lose nothing.
        Fleet::restart(&fleet.site, &mut fleet.brokers, which, Signal::TERM);
    }
    provider.await_more_tokens(1);
    assert_eq!((provider.seen().refusals, failure(&fleet.site)), (Vec::new(), json!(null)));
}

#[test]
#[ignore = "takes six minutes"]
fn two_brokers_and_three_enclaves_run_through_100_expiries_and_20_kills() {
    let Some(provider) = Provider::with_slack(6, 0) else { return };
    let Some(Fleet { site, mut brokers, _launchers, _postgres }) = Fleet::start(&provider) else { return };
    let (is_over, calls, without_login, mut losses) =
        (AtomicBool::new(false), AtomicUsize::new(0), AtomicUsize::new(0), 0);
    std::thread::scope(|scope| {
        for enclave in 0..3 {
            let (site, is_over, calls, without_login) = (&site, &is_over, &calls, &without_login);
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    let ran = fetch(site, enclave);
                    match ran.json()["check"].as_str() {
                        Some("login_lost") => without_login.fetch_add(1, Ordering::Relaxed),
                        _ => {
                            assert!(ran.output().starts_with("ada has ****"));
                            calls.fetch_add(1, Ordering::Relaxed)
                        }
                    };
                    std::thread::sleep(Duration::from_millis(300));
                }
            });
        }
        // The callers must stop even if this thread fails.
        let killing = scope.spawn(|| {
            for kill in 0..20 {
                while provider.seen().access.len() < 5 * kill + 8 {
                    let before = provider.seen().access.len();
                    wait_until("a refresh or a loss", || {
                        provider.seen().access.len() > before || provider.seen().refusals.len() > losses
                    });
                    if provider.seen().refusals.len() > losses {
                        assert!(await_loss(&site).contains(CUT_SHORT));
                        losses += 1;
                        site.write("token", provider.seed());
                        site.run("push dist").ok();
                    }
                }
                // Spread over the three seconds from one refresh to the next.
                std::thread::sleep(Duration::from_millis(kill as u64 * 157));
                Fleet::restart(&site, &mut brokers, kill % 2, Signal::KILL);
            }
        });
        let killed = killing.join();
        is_over.store(true, Ordering::Relaxed);
        killed.unwrap();
    });
    let (seen, without_login) = (provider.seen(), without_login.into_inner());
    eprintln!(
        "{} refreshes, {calls:?} calls, {losses} logins lost, {without_login} calls without one",
        seen.access.len()
    );
    assert!(seen.stale == 0 && seen.access.len() > 100 && (losses > 0 || without_login == 0), "{}", seen.stale);
}
