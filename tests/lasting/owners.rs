//! `strongroom volumes` with a broker of one's own, and what pushes and revocations mean for a volume.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use strongroom_test_support::{Daemon, contains, wait_until};

use crate::lab::{Lab, files_in, replace_files, unpacked};
use crate::rig::LAUNCHER;

#[test]
fn an_owner_lists_exports_and_deletes_and_the_log_says_so() {
    let lab = Lab::new();
    let _running = lab.deploy();
    assert_eq!(lab.volumes("list"), json!([]));
    lab.sh("mkdir deep; seq 400000 > deep/numbers; echo canary > file");
    lab.attempt("other", "echo theirs > file").output();
    let (before, folder) = (lab.listed("agent"), lab.folder_of("agent"));

    lab.run("volumes export notes --json").failed(2, "usage");
    lab.run("volumes export diary --json").failed(2, "unknown");
    lab.run("volumes export notes --caller agent --key other.key --json").failed(3, "owner_key");
    lab.volumes("export notes --caller agent");
    assert_eq!(unpacked(&lab, "notes.tar", "file"), "canary\n");
    assert!(
        unpacked(&lab, "notes.tar", "deep/numbers").lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=400_000)
    );
    assert_eq!(lab.path("notes.tar").metadata().unwrap().permissions().mode() & 0o077, 0);
    lab.run("volumes export notes --caller other --json").failed(2, "exists");
    assert_eq!(lab.listed("agent"), before, "an export takes nothing over");

    let blocks = files_in(&folder);
    replace_files(&folder, &blocks.iter().map(|(name, bytes)| (name.clone(), bytes[1..].into())).collect());
    lab.run("volumes export notes spoiled.tar --caller agent --json").failed(3, "volume_altered");
    assert!(!lab.path("spoiled.tar").exists());

    lab.volumes("delete notes --caller agent");
    wait_until("its blocks are gone", || !folder.exists());
    assert_eq!(lab.sh_soon(LAUNCHER, "ls; echo new > file"), "");
    assert_ne!(lab.listed("agent")["id"], before["id"]);
    assert_eq!(lab.attempt("other", "cat file").output(), "theirs\n");

    for kind in ["volume_exported", "volume_deleted"] {
        lab.logged(kind, |entry| entry["owner"] == "owner" && entry["volume"] == "notes" && entry["caller"] == "agent");
    }
    lab.logged("volume_committed", |entry| entry["caller"] == "agent" && entry["volume_version"] == before["version"]);
    assert!(!contains(lab.run("audit export").ok().as_bytes(), "canary"));
    lab.run("audit verify").ok();
}

#[test]
fn a_volume_that_is_deleted_with_no_enclave_running_is_freed_by_the_next() {
    let lab = Lab::new();
    let (_broker, launcher) = lab.deploy();
    lab.sh("echo one > file");
    let folder = lab.folder_of("agent");
    drop(launcher);
    assert_eq!(lab.volumes("delete notes")[0]["stored"], true);
    assert!(folder.exists());
    let _launcher = lab.launch();
    wait_until("its blocks are gone", || !folder.exists());
}

#[test]
fn a_name_that_is_given_to_a_new_key_does_not_bring_the_files_unless_the_owner_says_so() {
    let lab = Lab::new();
    let (_broker, launcher) = lab.deploy();
    lab.sh("echo mine > file");
    lab.attempt("other", "echo theirs > file").output();
    lab.run("revoke caller other").ok();
    wait_until("the revocation", || lab.attempt("other", "cat file").json()["check"] == "revoked");
    drop(launcher);

    lab.run("keygen newcomer").ok();
    lab.replace("strongroom.toml", "agent.pub", "newcomer.pub");
    lab.replace("strongroom.toml", "[callers.other]\nkey = 'other.pub'\ntools = ['*']\nrate = 1000\n", "");
    lab.build_and_push("--overlap 0s");
    let _launcher = Daemon::ready(lab.launcher(LAUNCHER, "blocks"));
    assert_eq!(lab.listed("agent")["state"], "new_key");
    assert!(lab.attempt("newcomer", "cat file").failed(3, "volume_foreign").contains("volumes hand-over notes"));
    lab.volumes("hand-over notes --caller agent");
    assert_eq!(lab.attempt("newcomer", "cat file").output(), "mine\n");

    // A caller who has left has no say, and the owner can still have their files.
    lab.volumes("export notes left.tar --caller other");
    assert_eq!(unpacked(&lab, "left.tar", "file"), "theirs\n");
}
