//! Files in memory, rotations, and the grace period.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::process::Signal;
use strongroom_test_support::processes::marked;
use strongroom_test_support::{Daemon, Ran, wait_until};

use super::{pin, site};
use crate::rig::Site;

const IDLE: &str = "while :; do sleep 1 & wait; done";

/// Runs `script` under `exec`, against a broker that admits it. Gives the broker and `exec`.
fn running(site: &Site, flags: &str, script: &str) -> (Daemon, Daemon) {
    site.write("run.sh", format!("{script}\n{IDLE}"));
    let (broker, exec) = (site.serve(), format!("exec --config vm.toml {flags} -- sh run.sh"));
    pin(site, &exec);
    (broker, Daemon::start(site.line(&exec)))
}

fn rotate(site: &Site, value: &str) {
    site.write("token", value);
    site.run("push").ok();
}

fn path_from(exec: &Daemon) -> PathBuf {
    exec.line_with("path ").strip_prefix("path ").unwrap().into()
}

/// The broker refuses the next renewal, and nothing is revoked.
fn refuse_by_policy(site: &Site) {
    site.replace("strongroom.toml", "policy = { ", "policy = { min_guest_svn = 1000, ");
    site.run("push").ok();
}

#[test]
fn a_secret_is_a_private_file_in_memory_and_a_signal_follows_each_new_value() {
    let site = site("1h");
    let script = r#"trap 'echo "reloaded $(cat "$KEY")"' HUP; echo "path $KEY""#;
    let (_broker, exec) = running(&site, "--secret-path KEY=api --on-rotation SIGHUP", script);
    let path = path_from(&exec);
    let folder = path.parent().unwrap();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "first-token");
    assert_eq!([&*path, folder].map(|path| path.metadata().unwrap().mode() & 0o777), [0o600, 0o700]);
    assert_eq!(Ran::of(site.program("stat", "-f -c %T").arg(&path)).ok(), "tmpfs\n");

    // A push that changes no value sends no signal.
    for value in ["first-token", "second-token"] {
        rotate(&site, value);
    }
    assert_eq!(exec.line_with("reloaded"), "reloaded second-token");
    rotate(&site, "third-token");
    assert_eq!(exec.line_with("reloaded"), "reloaded third-token");

    exec.signal(Signal::KILL);
    wait_until("the folder's removal", || !folder.exists());
}

#[test]
fn a_restart_gives_the_new_value_once_nothing_of_the_old_program_is_left() {
    let site = site("1h");
    let marker = format!("601.{}", u32::from(site.ip));
    let script = format!(
        "trap 'echo ending $TOKEN; exit 5' TERM; [ $TOKEN = second-token ] || (setsid sleep {marker} &); echo began $TOKEN"
    );
    let (_broker, exec) = running(&site, "--secret TOKEN=api --on-rotation restart --grace 10m", &script);
    assert_eq!(exec.line_with("began"), "began first-token");
    wait_until("its daemon", || !marked(&marker).is_empty());
    rotate(&site, "no\0variable");
    exec.logged("keeps its old values");
    rotate(&site, "second-token");
    assert_eq!([exec.line_with("token"), exec.line_with("token")], ["ending first-token", "began second-token"]);
    assert!(marked(&marker).is_empty());
    assert_eq!(exec.end(Signal::TERM), Some(5));
}

#[test]
fn a_program_that_ignores_sigterm_is_killed_after_its_grace_period() {
    let site = site("1h");
    let flags = "--secret TOKEN=api --on-rotation restart --grace 200ms";
    let (_broker, exec) = running(&site, flags, "trap '' TERM; echo began $TOKEN");
    exec.line_with("began first-token");
    rotate(&site, "second-token");
    exec.line_with("began second-token");
    refuse_by_policy(&site);
    assert_eq!(exec.wait().code(), Some(3));
    exec.logged("error [guest_svn]");
}

#[test]
fn a_stop_during_a_restart_starts_nothing_new() {
    let site = site("1h");
    let script = r#"trap 'echo asked; [ -z "$ASKED" ] || exit 6; ASKED=1' TERM; echo $TOKEN | tee -a starts"#;
    let (_broker, exec) = running(&site, "--secret TOKEN=api --on-rotation restart --grace 10m", script);
    exec.line_with("first-token");
    rotate(&site, "second-token");
    exec.line_with("asked");
    assert_eq!(exec.end(Signal::TERM), Some(6));
    assert_eq!(site.read("starts"), "first-token\n");
}

#[test]
fn a_program_that_loses_its_lease_may_finish_but_its_files_are_gone() {
    let site = site("1h");
    let script = r#"trap 'sleep 0.3; [ -e "$KEY" ] || echo saved > work; exit' TERM; echo "path $KEY""#;
    let (_broker, exec) = running(&site, "--secret-path KEY=api --grace 10m", script);
    path_from(&exec);
    refuse_by_policy(&site);
    assert_eq!(exec.wait().code(), Some(3));
    assert_eq!(site.read("work"), "saved\n");
}

#[test]
fn a_revocation_sends_no_sigterm_and_cuts_a_grace_period_short() {
    // The grace period outlasts the test.
    for (kind, is_restarting) in [("secret api", false), ("deployment acme", false), ("secret api", true)] {
        let site = site("1h");
        let flags = "--secret-path KEY=api --on-rotation restart --grace 10m";
        let (_broker, exec) = running(&site, flags, r#"trap 'touch asked' TERM; echo "path $KEY""#);
        let path = path_from(&exec);
        if is_restarting {
            rotate(&site, "second-token");
            wait_until("SIGTERM", || site.path("asked").exists());
        }
        site.run(&format!("revoke {kind}")).ok();
        assert_eq!(exec.wait().code(), Some(3));
        exec.logged("error [revoked]");
        assert_eq!((site.path("asked").exists(), path.exists()), (is_restarting, false));
    }
}

#[test]
fn a_revocation_ends_the_grace_period_of_a_lease_that_has_run_out() {
    let site = site("4s");
    let (broker, exec) = running(&site, "--secret TOKEN=api --grace 10m", "trap 'echo asked' TERM; echo began");
    exec.line_with("began");
    broker.end(Signal::TERM);
    exec.line_with("asked");
    let _broker = site.serve();
    site.run("revoke secret api").ok();
    assert_eq!(exec.wait().code(), Some(3));
    exec.logged("error [revoked]");
}

#[test]
fn a_program_that_has_filled_the_standard_error_is_still_ended() {
    let site = site("1h");
    let (_broker, exec) = (site.serve(), "exec --config vm.toml --secret TOKEN=api --secret-path KEY=api -- sh run.sh");
    site.write("run.sh", "echo $KEY > path; cat /dev/zero >&2");
    pin(&site, exec);
    let (_unread, full) = std::io::pipe().unwrap();
    let mut exec = site.line(exec).stderr(full).spawn().unwrap();
    wait_until("the program", || std::fs::read(site.path("path")).is_ok_and(|path| !path.is_empty()));
    let path = PathBuf::from(site.read("path").trim());
    rotate(&site, "second-token");
    wait_until("the new value", || std::fs::read(&path).is_ok_and(|value| value == b"second-token"));
    site.run("revoke secret api").ok();
    wait_until("the file's removal", || !path.exists());
    let _ = (exec.kill(), exec.wait());
}

#[test]
fn a_slip_in_a_flag_is_refused_before_anything_runs() {
    let site = site("5m");
    for (flags, remedy) in [("--grace 10", "unit"), ("--grace 11m", "10m"), ("--on-rotation SIGKILL", "SIGHUP")] {
        let ran = site.run(&format!("exec {flags} -- touch ran"));
        assert!(ran.code == Some(2) && ran.stderr.contains(remedy), "{ran:?}");
    }
    assert!(!site.path("ran").exists());
}
