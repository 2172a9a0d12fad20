mod azure;
mod lifecycle;

use rustix::process::Signal;
use strongroom_protocol::token::Claims;
use strongroom_test_support::processes::marked;
use strongroom_test_support::{Daemon, Mischief, Ran, Tap, wait_for, wait_until};

use crate::rig::{ADMISSION, Site};

const UNKNOWN: &str =
    "abababababababababababababababababababababababababababababababababababababababababababababababab";

/// A project with one workload and no tools.
fn site(lease: &str) -> Site {
    let site = Site::new();
    let broker =
        format!("[broker]\nurls = [\"{}:1\", \"{}\"]\nkeys = [\"{}\"]\n", site.ip, site.at(ADMISSION), site.broker_key);
    let secrets = "[secrets.api]\nfrom = \"file:token\"\n[secrets.other]\nfrom = \"env:STRONGROOM_TEST_OTHER\"\n";
    let workload = format!("[workloads.trainer]\npolicy = {{ measurements = [\"{UNKNOWN}\"] }}\nsecrets = [\"api\"]\n");
    site.write(
        "strongroom.toml",
        format!("version = 1\nname = \"acme\"\n{broker}lease = \"{lease}\"\n{secrets}{workload}"),
    );
    site.write(
        "vm.toml",
        format!("version = 1\ndeployment = \"acme\"\nworkload = \"trainer\"\nmode = \"process\"\n{broker}"),
    );
    site
}

#[test]
fn a_program_gets_its_secrets_in_emulation_with_no_set_up() {
    let site = site("5m");
    let exec = |line: &str| {
        let mut command = site.line(&format!("exec {line}"));
        command.env("STRONGROOM_TEST_OTHER", "the owner's");
        Ran::of(&mut command)
    };
    let ran = exec("--secret TOKEN=api -- sh -c 'echo \"$TOKEN/$STRONGROOM_TEST_OTHER/$1\"; exit 7' sh --json");
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(7), "first-token//--json\n"), "{ran:?}");
    assert!(ran.stderr.contains("EMULATED"));
    assert_eq!(exec("-- sh -c 'kill -TERM $$'").code, Some(143));
    exec("--secret TOKEN=other -- touch ran").reported(3, "secret");
    for (fault, check) in [("other-measurement", "measurement"), ("debug", "debug"), ("other-pcr", "pcr_value")] {
        assert!(
            exec(&format!("--fault {fault} --secret TOKEN=api -- touch ran")).reported(3, check).contains("expected")
        );
    }
    exec("-- no-such-program").reported(2, "command");
    exec("--workload tariner -- touch ran").reported(2, "usage");
    assert!(!site.path("ran").exists());
}

/// A program that leaves a daemon behind, in another session.
fn daemonising(site: &Site) -> (String, String) {
    let marker = format!("600.{}", u32::from(site.ip));
    site.write(
        "run.sh",
        format!(
            "(setsid sleep {marker} &); trap 'exit 9' TERM; echo \"ready $TOKEN\"; while :; do sleep 1 & wait; done"
        ),
    );
    ("exec --config vm.toml --secret TOKEN=api --token-dir run -- sh run.sh".into(), marker)
}

/// Learns the measurement from the refusal, as an owner who tries this out would.
fn pin(site: &Site, exec: &str) {
    site.run("push").ok();
    site.run(exec).reported(3, "measurement");
    let refusal = site.status()["refusals"][0]["message"].take();
    site.replace(
        "strongroom.toml",
        UNKNOWN,
        &refusal.as_str().unwrap().split_once("actual ").unwrap().1[..UNKNOWN.len()],
    );
    site.run("push --overlap 0s").ok();
}

fn start(site: &Site, exec: &str, marker: &str) -> Daemon {
    let program = Daemon::start(site.line(exec));
    assert_eq!(program.line_with("ready"), "ready first-token");
    wait_for("its daemon", || marked(marker).pop());
    program
}

#[test]
fn a_broker_that_cannot_be_used_is_named() {
    let site = site("5m");
    let exec = || site.run("exec --config vm.toml -- true");
    let address = site.at(ADMISSION).to_string();
    assert!(exec().reported(4, "broker").contains(&address));
    let _broker = site.serve();
    site.replace("vm.toml", &site.broker_key.to_string(), &site.key("agent.key").public().to_string());
    assert!(exec().reported(3, "broker_key").contains(&address));
}

#[test]
fn a_revocation_ends_the_program_and_all_that_it_started() {
    let site = site("1h");
    let (_broker, (exec, marker)) = (site.serve(), daemonising(&site));
    pin(&site, &exec);
    site.run(&format!("{exec} another-argument")).reported(3, "measurement");
    assert_eq!(start(&site, &exec, &marker).end(Signal::TERM), Some(9));
    assert!(marked(&marker).is_empty());

    let program = start(&site, &exec, &marker);
    let claims = Claims::signed_by(&site.read("run/token.jwt"), &[site.broker_key]).unwrap();
    assert_eq!(claims.submods.enclave.ear_verifier_claims.name, "acme/trainer");
    assert_eq!(serde_json::json!(claims)["cnf"]["jwk"]["kid"], site.key("run/token.key").public().id());
    site.write("token", "second-token");
    site.run("push").ok();
    program.logged("was rotated");
    site.run("revoke secret api").ok();
    assert_eq!(program.wait().code(), Some(3));
    assert!(marked(&marker).is_empty() && !site.path("run/token.key").exists());
    site.run(&exec).reported(3, "revoked");
}

#[test]
fn a_revocation_that_exec_never_heard_of_ends_the_program() {
    // The lease outlasts the test, so only the revocation can end the program.
    let site = site("1h");
    let (broker, (exec, marker)) = (site.serve(), daemonising(&site));
    let link = Tap::before(site.at(ADMISSION));
    site.replace("vm.toml", &site.at(ADMISSION).to_string(), &link.address.to_string());
    pin(&site, &exec);
    let program = start(&site, &exec, &marker);
    link.set(Mischief::Cut);
    broker.end(Signal::TERM);
    let _broker = site.serve();
    site.run("revoke secret api").ok();
    site.write("token", "second-token");
    site.run("push").ok();
    link.set(Mischief::None);
    assert!(program.logged("secret `api`").contains("error [revoked]"));
    assert_eq!(program.wait().code(), Some(3));
    assert!(marked(&marker).is_empty());
}

#[test]
fn a_revocation_ends_the_program_while_the_store_waits_for_review() {
    let site = site("1h");
    let (_broker, (exec, marker)) = (site.serve(), daemonising(&site));
    pin(&site, &exec);
    let program = start(&site, &exec, &marker);
    site.run("broker hold").ok();
    site.logged("refusal", |entry| entry["check"] == "restored");
    assert!(!marked(&marker).is_empty());
    site.run("revoke secret api").ok();
    assert!(program.logged("secret `api`").contains("error [revoked]"));
    assert_eq!(program.wait().code(), Some(3));
}

#[test]
fn the_program_outlives_a_restart_of_the_broker_and_not_its_lease() {
    let site = site("10s");
    let (broker, (exec, marker)) = (site.serve(), daemonising(&site));
    pin(&site, &exec);
    let program = start(&site, &exec, &marker);
    let first = site.read("run/token.jwt");
    broker.end(Signal::KILL);
    let broker = site.serve();
    site.logged("admission", |entry| entry["renewal"] == true);
    wait_until("a new token", || site.read("run/token.jwt") != first);

    broker.signal(Signal::STOP);
    assert_eq!(program.wait().code(), Some(3));
    program.logged("error [lease]");
    assert!(marked(&marker).is_empty());
}

#[test]
fn nothing_that_the_program_started_outlives_exec() {
    let site = site("5m");
    let (_, marker) = daemonising(&site);
    let exec = start(&site, "exec --secret TOKEN=api -- sh run.sh", &marker);
    exec.signal(Signal::KILL);
    wait_until("its daemon's end", || marked(&marker).is_empty());
}
