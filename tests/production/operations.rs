use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use strongroom_test_support::{Ran, present};

use crate::rig::{CONFIG, OPERATIONS, Site};

const PYJWT: &str = "
import json, sys, jwt
token = sys.argv[2]
key = jwt.PyJWKClient(sys.argv[1]).get_signing_key_from_jwt(token)
print(json.dumps(jwt.decode(token, key.key, algorithms=['EdDSA'], options={'require': ['exp', 'iat']})))";

#[test]
fn pyjwt_verifies_a_token_with_the_published_keys() {
    let Some(python) = present("/usr/bin/python3") else { return };
    let site = Site::new();
    let _running = site.deploy();
    let verify = |token: &str| {
        let mut command = Command::new(&python);
        command
            .args(["-c", PYJWT, &format!("http://{}/.well-known/jwks.json", site.at(OPERATIONS)), token])
            .env_clear();
        Ran::of(&mut command)
    };
    let token = site.call("hello --json").succeeded().json()["receipt"]["token"].as_str().unwrap().to_owned();
    let appraisal = verify(&token).succeeded().json()["submods"]["enclave"].take();
    let admitted = &appraisal["ear_verifier_claims"];
    assert_eq!([&appraisal["ear_status"], &admitted["name"], &admitted["mode"]], ["affirming", "acme", "process"]);

    let [header, _, signature] = token.split('.').collect::<Vec<_>>()[..] else { panic!("not a JWT") };
    assert!(verify(&format!("{header}.e30.{signature}")).stderr.contains("InvalidSignatureError"));
}

#[test]
fn probes_metrics_and_logs_are_as_their_readers_expect() {
    let site = Site::new();
    let (broker, _launcher) = site.deploy();
    site.call("hello").ok();
    site.logged("receipt", |_| true);
    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/secrets", 404)] {
        assert_eq!(site.get(path).0, status);
    }
    let metrics = site.get("/metrics").1;
    for sample in [
        "leases_total{kind=\"admission\"} 1",
        "enclaves 1",
        "receipts_total 1",
        "admission_seconds_count 1",
        "store_up 1",
    ] {
        assert!(
            metrics.lines().any(|line| line.strip_prefix("strongroom_broker_") == Some(sample)),
            "{sample} in {metrics}"
        );
    }
    assert!(site.run("broker serve").reported(4, "listen").contains("[listen]"));

    assert_eq!(broker.end(Signal::TERM), Some(0));
    site.call("hello").ok();
    broker.logged("stopped");
    let lines = Vec::from_iter(broker.stderr().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(lines.last().unwrap()["message"], "stopped");
    site.write("saved.json", lines.iter().find_map(|line| line["checkpoint"].as_str()).unwrap());
    let _broker = site.serve();
    site.run("audit verify --checkpoint saved.json").ok();
}

#[test]
fn broker_and_owner_keys_rotate_without_a_restart() {
    let site = Site::new();
    let next = site.run("keygen broker/next --json").succeeded().json()["key"].to_string();
    site.replace("strongroom.toml", "keys = [", &format!("keys = [{next}, "));
    site.replace(CONFIG, "other_keys = []", "other_keys = [\"next.pub\"]");
    let (broker, _launcher) = site.deploy();
    site.write("saved.json", site.run("audit checkpoint").ok());
    assert_eq!(
        serde_json::from_str::<Value>(&site.get("/.well-known/jwks.json").1).unwrap()["keys"].as_array().unwrap().len(),
        2
    );

    site.append(CONFIG, "a slip");
    broker.signal(Signal::HUP);
    broker.logged("stay as they were");
    site.run("status").ok();
    assert_eq!((site.get("/readyz").0, site.get("/healthz").0), (503, 200));

    site.run("keygen successor").ok();
    site.replace(CONFIG, "a slip", "");
    site.replace(CONFIG, "\"broker.key\"", "\"next.key\"");
    site.replace(CONFIG, &site.key("owner.key").public().to_string(), "../successor.pub");
    broker.signal(Signal::HUP);
    broker.logged("read the keys and owners again");
    assert_eq!(site.get("/readyz").0, 200);
    site.run("status").reported(3, "owner_key");
    site.run("audit verify --key successor.key --checkpoint saved.json").ok();

    site.replace("strongroom.toml", &format!(", \"{}\"", site.broker_key), "");
    let warned = site.run("push dist --key successor.key").succeeded().stderr;
    assert!(warned.contains(&format!("still believe the broker key {}", site.broker_key)), "{warned}");
    assert!(!site.read("acme.connection.json").contains(&site.broker_key.to_string()));
    site.call("fetch").ok();
}

#[test]
fn a_configuration_is_read_as_people_save_it_and_a_slip_in_it_is_named() {
    let site = Site::new();
    site.run("broker init --owner owner.pub").reported(2, "exists");
    site.run("broker init --owner owner.key --config other/broker.toml").reported(2, "input");
    site.run("broker init --owner owner.pub --store mysql://db --config other/broker.toml").reported(2, "store");
    assert!(!site.path("other").exists());
    let config = site.read(CONFIG);
    for (from, to, check, cause) in [
        ("version = 1", "version = 2", "input", "`version = 1`"),
        ("other_keys", "other_key", "input", "line 5"),
        ("\"emulated\"", "\"production\"", "config", "trusts only AMD"),
        ("\"storage.key\"", "\"broker.key\"", "input", "64 hex digits"),
        ("\"sqlite:broker.db\"", "\"postgres://u:hunter2@h:port/d\"", "config", "URL"),
        ("\"sqlite:broker.db\"", "postgres://u:hunter2@h/d", "input", "line 13"),
        ("[listen]", "[limits]\nattestation_time = \"30\"\n[listen]", "config", "with its unit"),
    ] {
        site.write(CONFIG, config.replace(from, to));
        let message = site.run("broker serve").reported(2, check);
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
    site.write(CONFIG, format!("\u{feff}{}", config.replace('\n', "\r\n")));
    site.serve();
}
