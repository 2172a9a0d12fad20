//! Restarts, stops, and what is left afterwards.

use std::io::Write;
use std::os::unix::net::UnixStream;

use rustix::process::Signal;
use strongroom_test_support::processes::Process;
use strongroom_test_support::{Daemon, Ran, WAIT_TIMEOUT, wait_until, wait_up_to};

use crate::owner::{Owner, child, children};

fn assert_gone(processes: &[Process]) {
    wait_until(&format!("the end of {processes:?}"), || !processes.iter().any(Process::is_alive));
}

fn folders(owner: &Owner) -> usize {
    owner.path("tmp").read_dir().unwrap().count()
}

#[test]
#[ignore = "two more boots"]
fn whatever_is_killed_nothing_is_left_behind() {
    let Some(owner) = Owner::new() else { return };
    owner.build("vm");
    let broker = owner.push();
    let launcher = Daemon::start(owner.launch(&broker));
    launcher.line_with("ready");
    for (killed, victim) in ["qemu", "swtpm", "vhost-device"].into_iter().enumerate() {
        // QEMU is started last, after a sweeper and two daemons.
        child(&launcher, "qemu");
        let processes = children(&launcher);
        assert_eq!((processes.len(), folders(&owner)), (4, 1), "{processes:?}");
        child(&launcher, victim).signal(Signal::KILL);
        launcher.nth_logged(killed, "restarting");
        assert_gone(&processes);
    }
    assert_eq!(owner.call(&launcher.line_with("ready")), "has the secret\n");

    let processes = children(&launcher);
    launcher.signal(Signal::KILL);
    assert_gone(&processes);
    assert_eq!(folders(&owner), 0);
}

#[test]
fn a_guest_without_a_tpm_serves_and_stops_when_asked() {
    let Some(owner) = Owner::new() else { return };
    owner.extend("tpm = \"none\"\nvcpus = 1");
    owner.build("vm");
    let broker = owner.push();
    let mut launch = owner.launch(&broker);
    launch.env_remove("STRONGROOM_DRAIN");
    let launcher = Daemon::start(launch);
    assert_eq!(owner.call(&launcher.line_with("ready: ")), "has the secret\n");
    let processes = children(&launcher);
    assert!(processes.iter().all(|process| !process.arguments.contains("swtpm")));

    // It succeeds only if the guest has answered that no receipt is lost.
    launcher.signal(Signal::TERM);
    assert!(launcher.wait().success(), "{}", launcher.stderr());
    assert!(!processes.iter().any(Process::is_alive) && folders(&owner) == 0);
}

#[test]
fn a_guest_whose_clock_is_behind_keeps_its_first_lease() {
    let Some(owner) = Owner::new() else { return };
    owner.build("vm");
    let broker = owner.push();
    let launcher = Daemon::start(owner.with_qemu(owner.launch(&broker), ":", "-rtc base=2020-01-01"));
    assert_eq!(owner.call(&launcher.line_with("ready: ")), "has the secret\n");
    let log = owner.log(&broker);
    assert_eq!(log.iter().filter(|entry| entry["kind"] == "admission").count(), 1, "{log:?}");
}

#[test]
fn a_missing_program_is_named_with_its_fix() {
    let Some(owner) = Owner::new() else { return };
    owner.build("vm");
    let launched = Ran::of(owner.line("launch dist --listen 127.0.0.1:0 --json").env("PATH", "/nowhere"));
    assert!(launched.failed(4, "qemu").contains("install qemu-system-x86"));
    assert_eq!(owner.ok("doctor --mode vm")["modes"]["vm"]["ready"], true);
}

/// QEMU stays alive when it pauses a guest, so only its monitor tells.
#[test]
fn a_paused_guest_ends_the_launch_with_qemus_words() {
    let Some(owner) = Owner::new() else { return };
    owner.build("vm");
    // What QEMU prints before it pauses for a guest's request to be terminated, which takes SNP hardware.
    let words = "echo 'KVM: unknown exit reason 24'; for n in $(seq 20); do echo 'ES =0000 00000000'; done";
    let launch = owner.line("launch dist --listen 127.0.0.1:0");
    let launcher = Daemon::start(owner.with_qemu(launch, words, "-qmp unix:second.sock,server=on,wait=off"));
    let socket = || format!("/proc/{}/cwd/second.sock", child(&launcher, "qemu").pid);
    let mut monitor = wait_up_to(WAIT_TIMEOUT, || launcher.stderr(), || UnixStream::connect(socket()).ok());
    let processes = children(&launcher);
    monitor.write_all(br#"{"execute":"qmp_capabilities"} {"execute":"stop"}"#).unwrap();

    launcher
        .logged("error [guest]: QEMU has paused the guest, in the state `paused`. The guest asked to be terminated");
    assert_eq!(launcher.wait().code(), Some(4));
    assert_gone(&processes);
}

#[test]
fn a_guest_that_was_paused_before_the_launcher_looked_is_noticed_too() {
    let Some(owner) = Owner::new() else { return };
    owner.build("vm");
    let launched = Ran::of(&mut owner.with_qemu(owner.line("launch dist --listen 127.0.0.1:0 --json"), ":", "-S"));
    assert!(launched.failed(4, "guest").contains("paused the guest, in the state `prelaunch`"));
}

#[test]
fn a_guest_that_never_calls_is_given_up_at_the_time_limit() {
    let Some(owner) = Owner::new() else { return };
    owner.build("vm");
    let mut launch = owner.with_qemu(owner.line("launch dist --listen 127.0.0.1:0 --json"), "exec sleep 600", "");
    assert!(Ran::of(launch.env("STRONGROOM_BOOT_TIMEOUT", "1")).failed(4, "boot").contains("did not start within 1 s"));
}
