//! Returning to an earlier build gives back nothing that was taken away since.

use strongroom_client::owner::{People, Push, Rollback};
use strongroom_emulator::Fault;
use strongroom_protocol::PublicKey;
use strongroom_protocol::admission::Subject;

use crate::distrust::policy;
use crate::guest::{Image, build_of};
use crate::rig::Rig;
use crate::setting::{HOUR_MS, check, keeping, set, with_secret};

/// These builds have no deployment to describe, so the broker cannot compare their rules.
pub(crate) fn back(deployment: &str) -> Rollback {
    Rollback { deployment: deployment.into(), to: None, overlap_ms: 0, give_back: true, dry_run: false }
}

fn to(serial: u64) -> Rollback {
    Rollback { to: Some(serial), ..back("acme") }
}

fn images<const N: usize>() -> [Image; N] {
    std::array::from_fn(|index| Image::new("acme", index as u32))
}

fn with_intern(mut push: Push) -> Push {
    build_of(&mut push).callers.insert("intern".into(), PublicKey([8; 32]));
    push
}

#[tokio::test]
async fn a_retired_build_returns_with_todays_value_and_takes_no_serial() {
    let (rig, [good, bad, next]) = (Rig::start().await, images());
    let mut client = rig.client().await;
    rig.push(good.push(41, "first")).await;
    assert_eq!(check(client.rollback(back("acme")).await), "rollback");
    rig.push(bad.push(42, "second")).await;
    client.set_secret(set("acme", "api", "third")).await.unwrap();
    assert_eq!(check(client.rollback(to(40)).await), "rollback");
    assert_eq!(check(client.rollback(Rollback { give_back: false, ..back("acme") }).await), "stale_push");
    assert!(client.rollback(Rollback { dry_run: true, ..back("acme") }).await.unwrap().changed);
    assert_eq!(rig.refusal(good.boot(None)).await, "deployment");

    let (mut running, _) = rig.admit(&bad).await;
    let (done, lease) =
        tokio::join!(client.rollback(Rollback { overlap_ms: HOUR_MS, ..back("acme") }), running.attest());
    let done = done.unwrap();
    assert!(lease.is_ok() && done.behind.is_empty() && done.to.serial == 41 && done.to.is_current);
    rig.cut_off(running).await;
    assert_eq!(rig.lease(&good).await.secrets["api"].expose(), b"third");
    assert!(!client.rollback(back("acme")).await.unwrap().changed);
    assert_eq!(rig.logged("rollback").await.len(), 1);
    let pushes = client.pushes("acme").await.unwrap();
    let states = Vec::from_iter(pushes.iter().map(|push| (push.serial, push.is_current, push.retires.is_some())));
    assert_eq!(states, [(42, false, true), (41, true, false)]);

    client.set_secret(set("acme", "api", "fourth")).await.unwrap();
    assert_eq!(rig.lease(&good).await.secrets["api"].expose(), b"fourth");
    assert_eq!(rig.lease(&bad).await.secrets["api"].expose(), b"third");
    assert_eq!(check(client.push(keeping(bad.push(42, ""))).await), "serial");
    rig.push(keeping(next.push(43, ""))).await;
    // The build that push 43 replaced is that of push 41.
    assert_eq!(client.rollback(back("acme")).await.unwrap().to.serial, 41);
    assert_eq!(rig.refusal(next.boot(None)).await, "deployment");
}

#[tokio::test]
async fn revocations_removed_callers_and_the_newest_policy_stay() {
    let (rig, [oldest, old, new]) = (Rig::start().await, images());
    let mut client = rig.client().await;
    let waiving = |push| Push { policy: Some(policy("waive = ['debug']")), ..with_intern(push) };
    rig.push(waiving(oldest.push(1, "leaked"))).await;
    rig.push(waiving(old.push(2, "leaked"))).await;
    rig.push(new.push(3, "leaked")).await;
    client.revoke("acme", Subject::Secret("api".into()), false).await.unwrap();
    let intern = Subject::Caller("intern".into());
    for (serial, image) in [(2, &old), (1, &oldest)] {
        assert_eq!(client.rollback(to(serial)).await.unwrap().withheld, [intern.clone()].into());
        let lease = rig.lease(image).await;
        assert_eq!(lease.revoked, [Subject::Secret("api".into()), intern.clone()].into());
        assert!(lease.secrets.is_empty());
        assert_eq!(rig.refusal(image.boot(Some(Fault::Debug))).await, "debug");
    }
    let stale = Push { manifest_age_ms: HOUR_MS, ..with_intern(keeping(new.push(4, ""))) };
    assert_eq!(check(client.push(stale).await), "stale_push");

    rig.push(with_intern(new.push(4, "fresh"))).await;
    assert!(client.rollback(to(2)).await.unwrap().withheld.is_empty());
    assert!(rig.lease(&old).await.revoked.is_empty());
}

#[tokio::test]
async fn people_who_were_revoked_in_a_wider_table_stay_out_under_their_earlier_one() {
    let (rig, [old, new]) = (Rig::start().await, images());
    for (serial, image, table, groups) in [(1, &old, "engineers", &["eng"][..]), (2, &new, "staff", &["eng", "ops"])] {
        let claims = [("groups".into(), groups.iter().map(ToString::to_string).collect())].into();
        let people = People { issuer: "https://login.test".into(), audience: "strongroom".into(), claims };
        let mut push = image.push(serial, "s3cret");
        build_of(&mut push).people.insert(table.into(), people);
        rig.push(push).await;
    }
    let mut client = rig.client().await;
    assert!(client.rollback(Rollback { dry_run: true, ..back("acme") }).await.unwrap().withheld.is_empty());
    client.revoke("acme", Subject::Caller("staff".into()), false).await.unwrap();
    client.rollback(back("acme")).await.unwrap();
    assert_eq!(rig.lease(&old).await.revoked, [Subject::Caller("engineers".into())].into());
}

#[tokio::test]
async fn a_tool_taken_from_a_caller_stays_taken_after_the_tool_itself_is_dropped() {
    let (rig, [first, second, third]) = (Rig::start().await, images());
    rig.push(first.push(1, "s3cret")).await;
    let (mut taken, mut dropped) = (second.push(2, "s3cret"), third.push(3, "s3cret"));
    for push in [&mut taken, &mut dropped] {
        build_of(push).granted.insert("agent".into(), [].into());
    }
    build_of(&mut dropped).tools.clear();
    rig.push(taken).await;
    rig.push(dropped).await;
    assert!(rig.client().await.rollback(to(1)).await.unwrap().given_back.contains("tool `fetch`"));
    assert_eq!(
        rig.lease(&first).await.revoked,
        [Subject::Grant { caller: "agent".into(), tool: "fetch".into() }].into()
    );
}

#[tokio::test]
async fn the_build_that_is_left_keeps_its_callers_and_secrets_for_its_overlap_and_for_a_return() {
    let (rig, [old, new]) = (Rig::start().await, images());
    let mut client = rig.client().await;
    rig.push(old.push(1, "s3cret")).await;
    rig.push(with_intern(with_secret(new.push(2, "s3cret"), "extra", "added"))).await;
    client.rollback(Rollback { overlap_ms: HOUR_MS, ..back("acme") }).await.unwrap();
    assert!(rig.lease(&new).await.revoked.is_empty());
    assert_eq!(Vec::from_iter(rig.lease(&old).await.secrets.into_keys()), ["api"]);
    client.rollback(Rollback { give_back: false, ..to(2) }).await.unwrap();
    assert_eq!(rig.lease(&new).await.secrets["extra"].expose(), b"added");
}

#[tokio::test]
async fn a_value_that_was_replaced_after_a_rollback_does_not_return_under_the_newer_builds_name() {
    let (rig, [old, new]) = (Rig::start().await, images());
    let mut client = rig.client().await;
    let renamed = |serial| {
        let mut push = with_secret(new.push(serial, ""), "api2", "first");
        build_of(&mut push).secrets.remove("api");
        push.secrets.remove("api");
        push
    };
    rig.push(old.push(1, "first")).await;
    rig.push(renamed(2)).await;
    client.set_secret(set("acme", "api", "first")).await.unwrap();
    client.rollback(back("acme")).await.unwrap();
    assert!(!client.set_secret(set("acme", "api", "second")).await.unwrap().awaits_push);
    assert_eq!(check(client.push(keeping(renamed(3))).await), "stale_push");
    assert_eq!(check(client.rollback(Rollback { give_back: false, ..to(2) }).await), "stale_push");

    assert!(client.set_secret(set("acme", "api2", "second")).await.unwrap().awaits_push);
    rig.push(keeping(renamed(3))).await;
    assert_eq!(rig.lease(&new).await.secrets["api2"].expose(), b"second");
}

#[tokio::test]
async fn a_dropped_secret_or_a_policy_that_pins_the_newer_build_stops_it() {
    let (rig, [old, new]) = (Rig::start().await, images());
    let mut client = rig.client().await;
    rig.push(with_secret(old.push(1, "s3cret"), "extra", "dropped")).await;
    rig.push(Push { overlap_ms: HOUR_MS, ..new.push(2, "s3cret") }).await;
    assert!(client.rollback(back("acme")).await.unwrap_err().message.contains("secret `extra`"));
    client.set_secret(set("acme", "extra", "given anew")).await.unwrap();

    let pcr = &new.reference.pcrs["sha256"].iter().find(|(index, own)| old.reference.pcrs["sha256"][index] != **own);
    let pcr = pcr.map(|(index, value)| format!("pcrs.sha256.{index} = ['{value}']")).unwrap();
    for (serial, pin) in [(3, new.pin()), (4, pcr)] {
        rig.push(Push { policy: Some(policy(&pin)), ..new.push(serial, "s3cret") }).await;
        assert!(client.rollback(back("acme")).await.unwrap_err().message.contains("[policy] pins"));
    }
    let both = format!("measurements = {:?}", [&old, &new].map(|it| it.reference.launch_digest.clone().unwrap()));
    rig.push(Push { policy: Some(policy(&both)), ..new.push(5, "s3cret") }).await;
    client.rollback(back("acme")).await.unwrap();
    assert_eq!(rig.lease(&old).await.secrets["extra"].expose(), b"given anew");
}

#[tokio::test]
async fn ten_builds_are_kept_and_always_the_one_to_return_to() {
    let (rig, good) = (Rig::start().await, Image::new("acme", 0));
    let mut client = rig.client().await;
    rig.push(good.push(1, "s3cret")).await;
    for serial in 2..=13 {
        rig.push(Image::new("acme", serial as u32).push(serial, "s3cret")).await;
        assert_eq!(client.rollback(back("acme")).await.unwrap().to.serial, 1);
    }
    let kept = Vec::from_iter(client.pushes("acme").await.unwrap().into_iter().map(|push| push.serial));
    assert_eq!(kept, [13, 12, 11, 10, 9, 8, 7, 6, 5, 1]);
}
