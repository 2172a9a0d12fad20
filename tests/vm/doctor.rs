//! `doctor --boot`. Its steps are the same in every mode, so most of this needs no VM.

use std::net::TcpListener;

use serde_json::Value;
use strongroom_test_support::{Project, Ran};

use crate::owner::Owner;

const LINKS: usize = 9;

/// The name and the state of the first link that is not `ok`. Every link after it must be untried.
fn broken_link(ran: &Ran) -> Option<String> {
    let links = ran.json()["links"].as_array().unwrap().clone();
    assert_eq!(links.len(), LINKS, "{ran:?}");
    let mut rest = links.iter().skip_while(|link| link["status"] == "ok");
    let broken = rest.next()?;
    assert!(broken["status"] == "failed" && rest.all(|link| link["status"] == "skipped"), "{ran:?}");
    broken["name"].as_str().map(String::from)
}

fn with_own_scratch(project: Project) -> Project {
    std::fs::create_dir(project.path("tmp")).unwrap();
    let scratch = project.path("tmp");
    project.env("TMPDIR", scratch)
}

#[test]
fn every_link_holds_in_process_mode_and_nothing_is_left() {
    let project = with_own_scratch(Project::awkward());
    assert_eq!(broken_link(&project.run_json("doctor --mode process --boot").succeeded()), None);
    assert_eq!((project.path("tmp").read_dir().unwrap().count(), project.folder().read_dir().unwrap().count()), (0, 1));
}

#[test]
fn a_refused_launch_breaks_the_admission_link_with_the_brokers_words() {
    let ran = Project::empty().run_json("doctor --mode process --boot --fault other-measurement");
    assert!(ran.failed(3, "measurement").contains("expected"));
    assert_eq!(broken_link(&ran).unwrap(), "admission");
}

#[test]
fn an_old_host_gets_through_the_call_and_is_then_judged_by_the_projects_policy() {
    let line = "doctor --mode process --boot --fault old-tcb";
    let ran = Project::empty().run_json(line);
    assert!(ran.failed(3, "tcb_floor").contains("update the host's firmware"));
    assert_eq!(broken_link(&ran).unwrap(), "policy");

    let waiving = Project::new("[policy]\nwaive = ['tcb_floor']").run_json(line).succeeded().json();
    assert!(waiving["links"][LINKS - 1]["detail"].as_str().unwrap().contains("waiving tcb_floor"));
}

#[test]
fn the_broker_asks_the_given_key_service() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("doctor --mode process --boot --kds-url http://{}", listener.local_addr().unwrap());
    let asked = std::thread::spawn(move || listener.accept().is_ok());
    Project::empty().run_json(&line).succeeded();
    assert!(asked.is_finished());
}

#[test]
fn a_machine_that_lacks_a_part_boots_nothing() {
    let ran = Ran::of(Project::empty().line("doctor --mode vm --boot --json").env("PATH", "/nowhere"));
    assert!(ran.code == Some(4) && ran.json()["check"] == "qemu" && ran.json()["links"] == Value::Null, "{ran:?}");
}

#[test]
#[ignore = "builds and boots another image"]
fn every_link_holds_in_vm_mode() {
    let Some(owner) = Owner::new() else { return };
    assert_eq!(broken_link(&owner.run_json("doctor --mode vm --boot").succeeded()), None);
    assert_eq!(owner.path("tmp").read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "builds another image"]
fn a_qemu_that_cannot_start_breaks_the_boot_link_with_its_words() {
    let Some(owner) = Owner::new() else { return };
    let ran = Ran::of(&mut owner.with_qemu(owner.line("doctor --mode vm --boot --json"), ":", "-cpu EPYC-Nowhere"));
    assert!(ran.failed(4, "guest").contains("EPYC-Nowhere"));
    assert_eq!(broken_link(&ran).unwrap(), "boot");
}
