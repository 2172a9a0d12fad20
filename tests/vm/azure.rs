//! Platform `azure`: the disk under QEMU and Debian's OVMF, with swtpm prepared as the paravisor would.

use std::fs;

use serde_json::json;
use strongroom_measurements::paravisor;
use strongroom_test_support::{Daemon, Ran, installed};

use crate::layers;
use crate::owner::Owner;

fn owner() -> Option<Owner> {
    let owner = Owner::new()?;
    owner.extend("platform = 'azure'");
    owner.ok("lock");
    Some(owner)
}

/// Changes the first `from` on the disk to `to`, after the push.
fn refused_after_editing(from: &[u8], to: &[u8], check: &str) -> String {
    let Some(owner) = owner() else { return String::new() };
    owner.build("vm");
    let broker = owner.push();
    owner.edit("dist/disk.vhd", |disk| {
        let at = disk.windows(from.len()).position(|window| window == from).unwrap();
        disk[at..][..to.len()].copy_from_slice(to);
    });
    let verdict = Daemon::start(owner.launch(&broker)).logged("]: ");
    assert!(verdict.contains(&format!("[{check}]")), "{verdict}");
    let status = owner.status(&broker);
    assert_eq!(status["enclaves"], json!([]));
    status["refusals"].to_string()
}

/// The broker admits only the predicted PCRs, and the refusals below show that it compares them.
#[test]
fn the_disk_boots_with_the_predicted_pcrs_and_gets_its_secret() {
    let Some(owner) = owner() else { return };
    layers::add_tools(&owner);
    let predicted = owner.build("vm")["pcrs"]["sha256"].take();
    assert!(["2", "4", "9", "11", "12"].iter().all(|index| predicted[index].is_string()), "{predicted}");
    let broker = owner.push();
    let mut launch = owner.launch(&broker);
    launch.args(["--log", "info"]);
    let launcher = Daemon::start(launch);
    assert_eq!(owner.call(&launcher.line_with("ready")), "has the secret\n");
    layers::check_tools(&owner);
    launcher.logged("reported itself ready to the platform");
    assert_eq!(launcher.end(rustix::process::Signal::TERM), Some(0));
}

#[test]
fn a_changed_command_line_gets_no_secret() {
    refused_after_editing(b"sysrq=0 ", b"sysrq=1 ", "pcr_value");
}

#[test]
#[ignore = "one more boot"]
fn a_changed_image_gets_no_secret() {
    // The stub's own description, which it measures and does not act on.
    refused_after_editing(b"SBAT Version", b"SBAT Vershun", "pcr_value");
}

#[test]
#[ignore = "one more boot"]
fn a_changed_deployment_gets_no_secret() {
    refused_after_editing(b"\"broker_keys\"", b"\"Broker_keys\"", "deployment_digest");
}

#[test]
#[ignore = "two more boots"]
fn a_foreign_attestation_key_and_an_unpinned_paravisor_are_refused() {
    let Some(owner) = owner() else { return };
    owner.run_json("call probe --mode vm --fault other-attestation-key").failed(3, "attestation_key");
    owner.run_json("call probe --mode vm --fault other-paravisor").failed(3, "measurement");
}

fn each_fault_is_refused(mode: &str) {
    let Some(owner) = owner() else { return };
    for fault in owner.ok(&format!("faults --mode {mode}"))["faults"].as_array().unwrap() {
        let [name, check] = ["name", "check"].map(|field| fault[field].as_str().unwrap());
        owner.run_json(&format!("call probe --mode {mode} --fault {name}")).failed(3, check);
    }
    assert_eq!(owner.run_json(&format!("call probe --mode {mode}")).output(), "has the secret\n");
}

#[test]
fn each_fault_is_refused_in_process_mode() {
    each_fault_is_refused("process");
}

#[test]
#[ignore = "boots once for each fault"]
fn each_fault_is_refused_in_vm_mode() {
    each_fault_is_refused("vm");
}

#[test]
fn the_policys_pin_holds_in_emulation_too() {
    let Some(owner) = owner() else { return };
    let (microsofts, emulators) = ("ab".repeat(48), hex::encode(paravisor::id_key_digest()));
    assert!(include_str!("../../docs/azure.md").contains(&emulators));
    owner.extend(&format!("[policy]\nid_keys = ['{microsofts}']"));
    owner.run_json("call probe").failed(3, "id_key");
    owner.replace("strongroom.toml", "id_keys = [", &format!("id_keys = ['{emulators}', "));
    owner.ok("call probe");
}

#[test]
fn the_disk_for_hardware_is_a_reproducible_fixed_vhd() {
    let Some(owner) = owner().filter(|_| installed("sfdisk") && installed("fsck.fat")) else { return };
    assert!(owner.build("hardware")["launch_digest"].is_null());
    owner.ok("build --mode hardware --out again --locked");
    let disk = fs::read(owner.path("dist/disk.vhd")).unwrap();
    assert!(disk == fs::read(owner.path("again/disk.vhd")).unwrap());

    let (sectors, footer) = disk.split_at(disk.len() - 512);
    assert_eq!((sectors.len() % (1 << 20), &footer[..8]), (0, &b"conectix"[..]));
    owner.write("raw", sectors);
    let table = Ran::of(&mut owner.program("sfdisk", "--json raw")).succeeded();
    assert_eq!(
        (table.json()["partitiontable"]["partitions"][1]["name"].take(), &*table.stderr),
        (json!("strongroom"), "")
    );
    owner.write("system", &sectors[1 << 20..]);
    assert_eq!(Ran::of(&mut owner.program("fsck.fat", "-n system")).ok().lines().count(), 2);
    assert!(owner.read("dist/cmdline").contains("console=null"));
    owner.run_json("launch dist").failed(2, "platform");
}

#[test]
fn an_emulated_guest_has_a_restricted_network_and_none_of_azures_addresses() {
    let Some(owner) = owner() else { return };
    owner.build("vm");
    let launched = owner.ok("launch dist --dry-run")["commands"].to_string() + &owner.read("dist/cmdline");
    assert!(launched.contains("restrict=on") && !launched.contains("169.254.") && !launched.contains("168.63."));
}
