//! People who have signed in: what each has to themselves, and what the owner sees and can take away.

use std::collections::BTreeSet;

use strongroom_test_support::{wait_for, wait_until};

use crate::issuer::Issuer;
use crate::lab::{Lab, value_of};

const ADA: &str = "user-a";
const BOB: &str = "user-b";
const NOTES: &str = "[volumes.notes]\nlifetime = 'lasting'\nsize = '1MiB'\n\
    [tools.read]\ncommand = ['cat', '/data/note']\nmounts.'/data' = 'notes'\n";

fn lab() -> Option<(Lab, Issuer)> {
    let lab = Lab::new(NOTES);
    let issuer = Issuer::start(&lab)?;
    lab.append("strongroom.toml", &issuer.table("staff", "tools = ['*']"));
    [ADA, BOB].iter().for_each(|who| issuer.sign_in(&lab, who));
    Some((lab, issuer))
}

#[test]
fn one_person_or_all_are_revoked_at_once_and_the_log_has_each_ones_calls() {
    let Some((lab, _issuer)) = lab() else { return };
    let (_broker, launcher) = lab.deploy();
    for who in [ADA, BOB] {
        lab.give(who, &value_of(who));
        assert_eq!(lab.sent_for(who), value_of(who));
    }
    let posting = lab.begin(ADA, "call post");
    let approval = wait_for("an approval", || lab.status()["approvals"].get(0).cloned());
    assert!(lab.run("status").ok().contains("caller `staff/user-a`, tool `post`"));
    lab.run(&format!("approve {}", approval["id"].as_str().unwrap())).ok();
    posting.finish().ok();
    lab.logged("write", |entry| entry["caller"] == "staff/user-a" && entry["secret"] == "api");

    let [adas, bobs] = [ADA, BOB].map(|who| lab.begin(who, "call hang"));
    lab.api_has_seen("/hang", 2);
    lab.run("revoke caller staff/user-a").ok();
    adas.finish().reported(3, "revoked");
    lab.by(ADA, "call hello").reported(3, "revoked");
    assert_eq!(lab.sent_for(BOB), value_of(BOB));
    lab.run("revoke caller staff").ok();
    bobs.finish().reported(3, "revoked");
    lab.by("agent", "call hello").ok();
    lab.run("revoke caller staff --undo").ok();
    wait_until("a call that works", || lab.by(BOB, "call fetch").code == Some(0));
    lab.by(ADA, "call hello").reported(3, "revoked");

    drop(launcher);
    let receipts = lab.entries().into_iter().filter(|entry| entry["kind"] == "receipt");
    let callers = BTreeSet::from_iter(receipts.map(|entry| entry["receipt"]["caller"].as_str().unwrap().to_owned()));
    assert!(callers.contains("staff/user-a") && callers.contains("staff/user-b"));
    lab.run("audit verify").ok();
}

#[test]
fn each_person_has_a_lasting_volume_and_one_who_is_revoked_can_still_have_all_deleted() {
    let Some((lab, _issuer)) = lab() else { return };
    let (_broker, launcher) = lab.deploy();
    for who in [ADA, BOB] {
        lab.give(who, &value_of(who));
        lab.write("note", format!("the note of {who}"));
        lab.by(who, "files put note notes:note").ok();
    }
    drop(launcher);
    let _launcher = lab.launch();
    for who in [ADA, BOB] {
        assert_eq!(lab.by(who, "call read").ok(), format!("the note of {who}"));
    }
    lab.run("volumes export notes bob.tar --caller staff/user-b").ok();
    assert!(lab.read("bob.tar").contains("the note of user-b"));
    let listed = lab.run("volumes list --json").succeeded().json()["volumes"].take();
    let blocks = |at: usize| lab.path(&format!("blocks/acme/{}", listed[at]["id"].as_str().unwrap()));
    assert!(listed[0]["caller"] == "staff/user-a" && blocks(0).exists());

    lab.run("revoke caller staff/user-a").ok();
    wait_until("the revocation", || lab.by(ADA, "call hello").code == Some(3));
    lab.by(ADA, "forget").ok();
    assert!(!blocks(0).exists() && blocks(1).exists());
    let entry = lab.logged("caller_forgotten", |entry| entry["caller"] == "staff/user-a");
    assert!(entry["secrets"][0] == "api" && entry["volumes"][0] == "notes");
    lab.run("revoke caller staff/user-a --undo").ok();
    wait_until("a call that works", || lab.by(ADA, "call hello").code == Some(0));
    lab.by(ADA, "call fetch").reported(3, "caller_secret");
    lab.by(ADA, "call read").reported(1, "exit_status");
    assert_eq!(lab.sent_for(BOB), value_of(BOB));
    let done = lab.run("forget --caller staff/user-b").ok();
    assert!(done.contains("secret `api`") && done.contains("volume `notes`") && !blocks(1).exists(), "{done}");
    wait_until("the enclave to hear of it", || lab.by(BOB, "call fetch").code == Some(3));
    lab.by(BOB, "files put note notes:note").ok();
    lab.run("volumes delete notes --caller staff/user-b").ok();
}
