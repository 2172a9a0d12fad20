//! `--reference`: a caller who does not believe the owner's broker.

use serde_json::json;
use strongroom_emulator::Fault;
use strongroom_protocol::boot::{Mode, Platform, Tpm};
use strongroom_protocol::{Check, SigningKey};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::{Daemon, Project, Ran};

use crate::impostor::{Impostor, Trick};
use crate::relay::{Ends, Relay};
use crate::rig::{LAUNCHER, Site};

const PINNED: &str = "--reference reference.json";

fn inspect(impostor: &Impostor, flags: &str) -> Ran {
    impostor.project.run_json(&format!("inspect --connect connection.json --id-token me.jwt {flags}"))
}

fn refuses_every_fault(platform: Platform) {
    for fault in Fault::applicable(Mode::Process, platform, Tpm::Required) {
        let impostor = Impostor::start(platform, Trick::Fault(fault));
        // A broker knows no push of that deployment. To a pin it is one more thing that is measured differently.
        let check = if fault == Fault::OtherDeployment { Fault::OtherMeasurement } else { fault }.check(platform);
        inspect(&impostor, PINNED).failed(3, check.name());
        // Its evidence is honest. A real runtime does not start, and this one is caught showing other bytes.
        assert_eq!(impostor.greetings(), usize::from(check == Check::DeploymentDigest), "{fault}");
    }
    let honest = Impostor::start(platform, Trick::None);
    assert_eq!(inspect(&honest, PINNED).succeeded().json()["source"], "evidence");
}

#[test]
fn on_snp_no_tampered_enclave_hears_who_calls_whatever_its_broker_says() {
    refuses_every_fault(Platform::Snp);
}

#[test]
fn on_azure_no_tampered_enclave_hears_who_calls_whatever_its_broker_says() {
    refuses_every_fault(Platform::Azure);
}

#[test]
fn evidence_that_was_good_once_is_stale_on_the_next_connection() {
    for (platform, check) in [(Platform::Snp, "report_data"), (Platform::Azure, "quote_nonce")] {
        let impostor = Impostor::start(platform, Trick::Replay);
        inspect(&impostor, PINNED).succeeded();
        inspect(&impostor, PINNED).failed(3, check);
        assert_eq!(inspect(&impostor, "").succeeded().json()["source"], "broker");
    }
}

#[test]
fn the_brokers_certificates_make_up_for_a_host_that_sends_none() {
    inspect(&Impostor::start(Platform::Snp, Trick::NoCertificates), PINNED).succeeded();
}

#[test]
fn an_emulated_enclave_passes_only_under_an_emulated_reference() {
    let impostor = Impostor::start(Platform::Snp, Trick::None);
    impostor.project.replace("reference.json", "\"process\"", "\"hardware\"");
    inspect(&impostor, PINNED).failed(3, "root");
    let root = strongroom_emulator::root_certificate().unwrap();
    let message = inspect(&impostor, &format!("{PINNED} --emulated-root '{}'", root.display())).failed(2, "input");
    assert!(message.contains("for hardware"), "{message}");
    assert_eq!(impostor.greetings(), 0);
}

#[test]
fn a_reference_that_pins_too_little_is_not_used() {
    let impostor = Impostor::start(Platform::Azure, Trick::None);
    let whole: serde_json::Value = serde_json::from_str(&impostor.project.read("reference.json")).unwrap();
    for (member, value, fault) in [("pcrs", json!({}), "no PCR values"), ("launch_digest", json!(null), "paravisor")] {
        let mut reference = whole.clone();
        reference[member] = value;
        impostor.project.write("reference.json", reference.to_string());
        assert!(inspect(&impostor, PINNED).failed(2, "input").contains(fault), "{fault}");
    }
}

#[test]
fn a_token_goes_to_no_enclave_whose_broker_is_another() {
    let impostor = Impostor::start(Platform::Snp, Trick::None);
    let mut connection: serde_json::Value = serde_json::from_str(&impostor.project.read("connection.json")).unwrap();
    connection["broker_keys"] = json!([SigningKey::generate().public()]);
    impostor.project.write("connection.json", connection.to_string());
    inspect(&impostor, "").failed(3, "token_signature");
    assert_eq!(impostor.greetings(), 0);
    // Under a pin the broker's word counts for nothing, either way.
    inspect(&impostor, PINNED).succeeded();
}

#[test]
fn up_is_refused_with_a_fault_as_call_is() {
    Project::new("tools.hello.command = ['true']").run_json("up --fault debug").failed(3, "debug");
}

#[test]
fn what_the_owner_waives_the_caller_need_not() {
    let site = Site::new();
    site.extend("[policy]\nwaive = ['debug']");
    let _broker = site.serve();
    site.build_and_push();
    let _launcher = Daemon::ready(site.command(&format!("launch dist --fault debug --listen {}", site.at(LAUNCHER))));
    assert_eq!(site.call("hello").ok(), "hello\n");
    let pinned = "--connect acme.connection.json --reference dist";
    for command in ["call hello", "files list work", "inspect", "mcp", "proxy a --listen 127.0.0.1:0 --token-file t"] {
        site.run_json(&format!("{command} {pinned} --key agent.key")).failed(3, "debug");
    }
    site.write("policy.toml", "waive = ['debug']");
    let waived = site.run_json(&format!("inspect {pinned} --key agent.key --policy policy.toml"));
    assert_eq!(waived.succeeded().json()["waivers"], json!(["debug"]));
}

#[test]
fn a_real_enclave_passes_until_it_is_relayed_or_the_owner_pushes_another_build() {
    for platform in ["snp", "azure"] {
        let site = Site::new();
        site.extend(&format!("[machine]\nplatform = '{platform}'"));
        let (_broker, launcher) = site.deploy();
        site.write("pinned.json", site.read("dist/reference.json"));
        let flags = |file| format!("--connect {file} --key agent.key --reference pinned.json");
        let call = |file, more| site.run_json(&format!("call hello {} {more}", flags(file)));
        let mut agent = Agent::start(site.line(&format!("mcp {}", flags("acme.connection.json"))));
        assert_eq!(agent.text("hello", json!({})), "hello\n");
        site.write("policy.toml", "products = ['Turin']");
        call("acme.connection.json", "--policy policy.toml").failed(3, "product");

        let (stale, changed) =
            if platform == "snp" { ("report_data", "measurement") } else { ("quote_nonce", "pcr_value") };
        // With people among the callers, the enclave talks to any key.
        site.extend("[callers.staff]\noidc = { url = 'https://login.test', audience = 'a', dial = '127.0.0.1:1' }");
        drop(launcher);
        site.build_and_push();
        let _launcher = site.launch();
        site.call("hello").ok();
        call("acme.connection.json", "").failed(3, changed);
        agent.error("hello", json!({}), changed);

        site.write("pinned.json", site.read("dist/reference.json"));
        call("acme.connection.json", "").succeeded();
        let _relay = Relay::before(&site, site.at(LAUNCHER), Ends::Link);
        call("relayed.json", "").failed(3, stale);
    }
}
