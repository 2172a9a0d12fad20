//! People, who are their issuer and `sub` under whatever table, and agents, which are granted tools as callers are.

use strongroom_broker::store::{self, Location};
use strongroom_client::owner::{People, Push, volumes};
use strongroom_protocol::admission::{FromBroker, Subject};
use strongroom_protocol::deployment::as_grantee;
use strongroom_protocol::sealed::broker::{Answer, Doubt, Opened, Turn};

use crate::guest::{Enclave, Image, build_of};
use crate::rig::{self, Rig};
use crate::volumes::{ask, commit, opening};

pub(crate) const ISSUER: &str = "https://login.test";
const HOUR_MS: u64 = 3_600_000;

pub(crate) fn people(issuer: &str, groups: &[&str]) -> People {
    let claims = [("groups".into(), groups.iter().map(|group| format!("{group:?}")).collect())].into();
    People { issuer: issuer.into(), audience: "strongroom".into(), claims }
}

/// Each table has the tool `fetch`. There is a lasting volume `notes`, and a `per_caller` secret `calendar`.
pub(crate) fn push(image: &Image, serial: u64, tables: &[(&str, People)]) -> Push {
    let mut push = Push { overlap_ms: HOUR_MS, ..image.push(serial, "s3cret") };
    let build = build_of(&mut push);
    for (table, people) in tables {
        build.people.insert(table.to_string(), people.clone());
        build.granted.insert(table.to_string(), ["fetch".into()].into());
    }
    (build.volumes, build.per_caller) = (["notes".into()].into(), [("calendar".into(), None)].into());
    push
}

pub(crate) fn caller(name: &str) -> Subject {
    Subject::Caller(name.into())
}

async fn denied(rig: &Rig, image: &Image) -> Vec<Subject> {
    rig.admit(image).await.1.revoked.into_iter().collect()
}

pub(crate) async fn open(enclave: &mut Enclave, caller: &str, claim: u64) -> Result<(Turn, Box<Opened>), String> {
    let Answer::Opened(opened) = ask(enclave, opening("notes", caller, claim)).await? else { panic!("no key") };
    Ok((Turn { id: opened.id, epoch: opened.epoch, claim }, opened))
}

#[tokio::test]
async fn a_revoked_person_stays_so_in_every_table_of_their_issuer_and_in_no_other() {
    let (rig, [first, second]) = (Rig::start().await, [1, 2].map(|version| Image::new("acme", version)));
    let (eng, ops, foreign) = (people(ISSUER, &["eng"]), people(ISSUER, &["ops"]), people("https://x.test", &["eng"]));
    rig.push(push(&first, 1, &[("staff", eng.clone()), ("ops", ops), ("guests", foreign)])).await;
    let ((mut enclave, _), mut owner) = (rig.admit(&first).await, rig.client().await);
    for unknown in ["stuff/ada", "agent/ada", "staff/"] {
        assert_eq!(owner.revoke("acme", caller(unknown), false).await.unwrap_err().check.name(), "unknown");
    }
    assert!(owner.revoke("acme", caller("staff/auth0|ada"), false).await.unwrap());
    assert!(!owner.revoke("acme", caller("ops/auth0%7Cada"), false).await.unwrap());
    for name in ["ops/auth0%7Cada", "staff/auth0%7Cada"] {
        assert!(matches!(enclave.next().await, FromBroker::Revoked(subject) if subject == caller(name)));
    }
    assert_eq!(open(&mut enclave, "ops/auth0%7Cada", 1).await.unwrap_err(), "revoked");
    open(&mut enclave, "guests/auth0%7Cada", 2).await.unwrap();

    rig.push(push(&second, 2, &[("team", eng)])).await;
    assert_eq!(denied(&rig, &second).await, [caller("team/auth0%7Cada")]);
    assert_eq!(owner.status("acme").await.unwrap().revoked, [caller("team/auth0%7Cada")].into());
    assert!(owner.revoke("acme", caller("team/auth0|ada"), true).await.unwrap());
    assert_eq!(denied(&rig, &second).await, []);
}

#[tokio::test]
async fn a_revoked_table_stays_so_with_other_claims_and_another_name_and_spares_its_neighbour() {
    let (rig, images) = (Rig::start().await, [1, 2, 3, 4].map(|version| Image::new("acme", version)));
    let ops = ("ops", people(ISSUER, &["ops"]));
    rig.push(push(&images[0], 1, &[("staff", people(ISSUER, &["eng"])), ops.clone()])).await;
    assert!(rig.client().await.revoke("acme", caller("staff"), false).await.unwrap());
    assert_eq!(denied(&rig, &images[0]).await, [caller("staff")]);
    let wider = people(ISSUER, &["eng", "sales"]);
    for (at, table) in [(1, "staff"), (2, "team")] {
        rig.push(push(&images[at], at as u64 + 1, &[(table, wider.clone()), ops.clone()])).await;
        assert_eq!(denied(&rig, &images[at]).await, [caller(table)]);
    }
    rig.push(push(&images[3], 4, &[("team", wider), ("staff", people("https://x.test", &["eng"]))])).await;
    assert_eq!(denied(&rig, &images[3]).await, [caller("team")]);
    assert!(rig.client().await.revoke("acme", caller("team"), true).await.unwrap());
    assert_eq!(denied(&rig, &images[3]).await, []);
}

#[tokio::test]
async fn a_revoked_table_takes_along_the_narrower_one_that_it_replaced() {
    let (rig, [old, between, new]) = (Rig::start().await, [1, 2, 3].map(|version| Image::new("acme", version)));
    let (mut owner, sales) = (rig.client().await, ("sales", people(ISSUER, &["sales"])));
    let (staff, team) = (("staff", people(ISSUER, &["eng"])), ("team", people(ISSUER, &["eng", "ops", "hr"])));
    rig.push(push(&old, 1, &[staff.clone(), sales.clone()])).await;
    rig.push(push(&between, 2, &[("crew", people(ISSUER, &["eng", "ops"])), sales.clone()])).await;
    rig.push(push(&new, 3, &[team.clone(), sales.clone()])).await;
    assert!(rig.lease(&old).await.revoked.is_empty());
    owner.revoke("acme", caller("team"), false).await.unwrap();
    assert_eq!(rig.lease(&old).await.revoked, [caller("staff")].into());
    rig.push(Push { manifest_age_ms: HOUR_MS, ..push(&old, 4, &[staff.clone(), sales]) }).await;
    assert_eq!(rig.lease(&old).await.revoked, [caller("staff")].into());

    assert!(owner.revoke("acme", caller("staff"), true).await.unwrap());
    assert!(rig.lease(&old).await.revoked.is_empty());
    rig.push(push(&new, 5, &[staff, team])).await;
    assert_eq!(rig.lease(&new).await.revoked, [caller("team")].into());
}

#[tokio::test]
async fn a_sub_with_a_percent_sign_is_revoked_as_the_issuer_shows_it() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(push(&image, 1, &[("staff", people(ISSUER, &["eng"]))])).await;
    let mut owner = rig.client().await;
    assert!(owner.revoke("acme", caller("staff/a%41"), false).await.unwrap());
    assert!(!owner.revoke("acme", caller("staff/a%2541"), false).await.unwrap());
    assert_eq!(denied(&rig, &image).await, [caller("staff/a%2541")]);
}

#[tokio::test]
async fn a_push_that_narrows_a_table_takes_it_from_an_earlier_build_and_from_a_stale_manifest() {
    let (earlier, later) = (Image::new("acme", 1), Image::new("acme", 2));
    let staff = people(ISSUER, &["eng", "ops"]);
    let mut verified = staff.clone();
    verified.claims.insert("email_verified".into(), ["true".into()].into());
    let cases = [
        (vec![("team", people(ISSUER, &["eng", "ops", "sales"]))], false),
        (vec![], true),
        (vec![("staff", people(ISSUER, &["eng"]))], true),
        (vec![("staff", verified)], true),
        (vec![("staff", People { audience: "other".into(), ..staff.clone() })], true),
        (vec![("staff", People { issuer: "https://x.test".into(), ..staff.clone() })], true),
    ];
    for (tables, is_narrower) in cases {
        let rig = Rig::start().await;
        rig.push(push(&earlier, 1, &[("staff", staff.clone())])).await;
        rig.push(push(&later, 2, &tables)).await;
        assert_eq!(denied(&rig, &earlier).await, Vec::from_iter(is_narrower.then(|| caller("staff"))), "{tables:?}");
        let stale = Push { manifest_age_ms: HOUR_MS, ..push(&earlier, 3, &[("old", people(ISSUER, &["ops"]))]) };
        let refusal = rig.client().await.push(stale).await.err().map(|failure| failure.check.name());
        assert_eq!(refusal, is_narrower.then_some("stale_push"), "{tables:?}");
    }
}

#[tokio::test]
async fn a_tool_that_is_taken_from_an_agent_or_a_table_is_gone_from_an_earlier_build() {
    let (rig, earlier, later) = (Rig::start().await, Image::new("acme", 1), Image::new("acme", 2));
    let with = |image, serial, tools: &[&str]| {
        let mut push = push(image, serial, &[("staff", people(ISSUER, &["eng"]))]);
        let tools = tools.iter().map(|tool| tool.to_string()).collect();
        build_of(&mut push).granted.extend([as_grantee("helper"), "staff".into()].map(|to| (to, Clone::clone(&tools))));
        push
    };
    rig.push(with(&earlier, 1, &["fetch"])).await;
    rig.push(with(&later, 2, &[])).await;
    let grant = |caller| Subject::Grant { caller, tool: "fetch".into() };
    assert_eq!(denied(&rig, &earlier).await, [as_grantee("helper"), "staff".into()].map(grant));
    let stale = Push { manifest_age_ms: HOUR_MS, ..with(&earlier, 3, &["fetch"]) };
    let refusal = rig.client().await.push(stale).await.unwrap_err();
    assert!(refusal.check.name() == "stale_push" && refusal.message.contains("tool `fetch` in [agents.helper]"));
}

#[tokio::test]
async fn a_persons_volume_is_made_at_first_use_and_opens_for_no_other_issuer() {
    let (rig, first, second) = (Rig::start().await, Image::new("acme", 1), Image::new("acme", 2));
    rig.push(push(&first, 1, &[("staff", people(ISSUER, &["eng"]))])).await;
    let (mut enclave, _) = rig.admit(&first).await;
    for nobody in ["staff", "staff/", "agent/ada", "guests/ada"] {
        assert_eq!(open(&mut enclave, nobody, 1).await.unwrap_err(), "volume");
    }
    let (turn, ada) = open(&mut enclave, "staff/a%7Cda", 1).await.unwrap();
    ask(&mut enclave, commit(turn, 1)).await.unwrap();
    assert_ne!(open(&mut enclave, "staff/bob", 2).await.unwrap().1.key.expose(), ada.key.expose());
    drop(enclave);

    rig.push(push(&second, 2, &[("staff", people("https://x.test", &["eng"]))])).await;
    let ((mut enclave, _), mut owner) = (rig.admit(&second).await, rig.client().await);
    assert_eq!(open(&mut enclave, "staff/a%7Cda", 1).await.unwrap_err(), "volume_foreign");
    let listed = owner.volumes("acme", volumes::Request::List).await.unwrap();
    let listed = Vec::from_iter(listed.iter().map(|volume| (volume.caller.as_str(), volume.has_new_key)));
    assert_eq!(listed, [("staff/a%7Cda", true), ("staff/bob", false)]);
    let which = volumes::Which { volume: "notes".into(), caller: Some("staff/a|da".into()) };
    owner.volumes("acme", volumes::Request::HandOver(which)).await.unwrap();
    assert_eq!(open(&mut enclave, "staff/a%7Cda", 2).await.unwrap().1.key.expose(), ada.key.expose());
}

#[tokio::test]
async fn after_a_restore_a_person_is_still_revoked_and_their_volume_is_in_doubt() {
    let (folder, image) = (tempfile::tempdir().unwrap(), Image::new("acme", 1));
    let place = |name| rig::store(Location::Sqlite(folder.path().join(name)));
    store::create(place("first"), true).unwrap();
    let rig = Rig::with(|settings| settings.store = place("first")).await;
    rig.push(push(&image, 1, &[("staff", people(ISSUER, &["eng"]))])).await;
    open(&mut rig.admit(&image).await.0, "staff/bob", 1).await.unwrap();
    rig.client().await.revoke("acme", caller("staff/ada"), false).await.unwrap();
    let mut backup = Vec::new();
    store::backup(place("first"), true, &mut backup).unwrap();
    store::restore(place("second"), true, &backup[..]).unwrap();

    let rig = Rig::with(|settings| settings.store = place("second")).await;
    rig.client().await.resume("acme").await.unwrap();
    let (mut enclave, lease) = rig.admit(&image).await;
    assert_eq!(lease.revoked, [caller("staff/ada")].into());
    assert_eq!(open(&mut enclave, "staff/bob", 1).await.unwrap().1.doubt, Some(Doubt::Restored));
}
