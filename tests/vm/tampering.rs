//! One thing changed between the owner's push and the host's launch.

use std::fs;

use rustix::process::Signal;
use strongroom_test_support::Daemon;

use crate::layers;
use crate::owner::Owner;

/// Asserts that the launcher reports `check` and `names` the input, and that the broker admitted nobody.
fn refused(change: impl FnOnce(&Owner), check: &str, names: &str) {
    let Some(owner) = Owner::new() else { return };
    owner.build("vm");
    let broker = owner.push();
    change(&owner);
    let launcher = Daemon::start(owner.launch(&broker));
    let verdict = launcher.logged("]: ");
    assert!(verdict.contains(&format!("[{check}]")), "{}", launcher.stderr());
    launcher.logged(names);
    assert_eq!(launcher.stderr().matches("differs").count(), usize::from(check == "measurement"));
    assert_eq!(owner.status(&broker)["enclaves"], serde_json::json!([]));
    launcher.end(Signal::KILL);
}

#[test]
fn the_unchanged_build_gets_its_secret() {
    let Some(owner) = Owner::new() else { return };
    layers::add_tools(&owner);
    owner.build("vm");
    let broker = owner.push();
    let launcher = Daemon::start(owner.launch(&broker));
    assert_eq!(owner.call(&launcher.line_with("ready")), "has the secret\n");
    layers::check_tools(&owner);
    assert_eq!(owner.status(&broker)["enclaves"].as_array().unwrap().len(), 1);
    assert_eq!(launcher.stderr(), "");
}

#[test]
#[ignore = "one more boot"]
fn a_changed_firmware_gets_no_secret() {
    // This byte is in the unused variable store, so the firmware still boots.
    refused(
        |owner| owner.edit("dist/firmware.fd", |bytes| bytes[0x3_0000] ^= 1),
        "measurement",
        "the firmware differs",
    );
}

#[test]
#[ignore = "one more boot"]
fn a_changed_kernel_gets_no_secret() {
    refused(|owner| owner.edit("dist/kernel", |bytes| bytes[0x20] ^= 1), "measurement", "the kernel differs");
}

#[test]
fn a_changed_initrd_gets_no_secret() {
    refused(|owner| owner.edit("dist/initrd", |bytes| bytes.extend([0; 4])), "measurement", "the initrd differs");
}

#[test]
#[ignore = "one more boot"]
fn a_changed_command_line_gets_no_secret() {
    refused(|owner| owner.replace("dist/cmdline", "sysrq=0", "sysrq=1"), "measurement", "the command line differs");
}

#[test]
#[ignore = "one more boot"]
fn a_changed_vcpu_count_gets_no_secret() {
    let change = |owner: &Owner| owner.replace("dist/reference.json", r#""vcpus": 2"#, r#""vcpus": 3"#);
    refused(change, "measurement", "the vCPU count differs");
}

#[test]
#[ignore = "one more boot"]
fn a_changed_deployment_gets_no_secret() {
    refused(|owner| owner.replace("dist/deployment.json", "30000", "90000"), "deployment_digest", "a deployment with");
}

/// The enclave may have been admitted by the time that the archive has arrived. It ends before any tool has run.
#[test]
#[ignore = "one more boot"]
fn a_changed_tool_archive_ends_the_enclave() {
    let Some(owner) = Owner::new() else { return };
    owner.build("vm");
    let broker = owner.push();
    let archive = fs::read_dir(owner.path("dist/archives")).unwrap().next().unwrap().unwrap().path();
    owner.edit(archive.to_str().unwrap(), |bytes| bytes[100_000] ^= 1);
    let launcher = Daemon::start(owner.launch(&broker));
    launcher.logged("error [archive_digest]: tool archive");
    assert_eq!(launcher.wait().code(), Some(3));
}

/// With the control above, this shows that the booted PCRs are compared with the predicted ones, and equal them.
#[test]
#[ignore = "one more boot"]
fn a_wrong_pcr_prediction_is_refused() {
    let Some(owner) = Owner::new() else { return };
    let predicted = owner.build("vm")["pcrs"]["sha256"].clone();
    let booted = ["4", "9"].map(|index| predicted[index].as_str().unwrap());
    owner.replace("dist/reference.json", booted[0], &"4".repeat(64));
    owner.replace("dist/reference.json", booted[1], &"9".repeat(64));
    let broker = owner.push();
    Daemon::start(owner.launch(&broker)).logged("[pcr_value]");
    let refusals = owner.status(&broker)["refusals"].to_string();
    assert!(booted.iter().all(|value| refusals.contains(value)), "{refusals}");
}

#[test]
#[ignore = "boots once for each fault"]
fn each_fault_is_refused_by_its_check() {
    let Some(owner) = Owner::new() else { return };
    for fault in owner.ok("faults --mode vm")["faults"].as_array().unwrap() {
        let [name, check] = ["name", "check"].map(|field| fault[field].as_str().unwrap());
        owner.run_json(&format!("call probe --mode vm --fault {name}")).failed(3, check);
    }
}
