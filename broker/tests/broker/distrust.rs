//! What a push, a policy or a revocation has taken away stays away.

use std::sync::Arc;

use strongroom_attestation::Policy;
use strongroom_attestation::snp::Roots;
use strongroom_client::owner::{Push, Workload};
use strongroom_emulator::Fault;
use strongroom_protocol::admission::{FromBroker, Subject};
use strongroom_protocol::boot::Mode;
use strongroom_protocol::{PublicKey, Secret};

use crate::guest::{Image, build_of};
use crate::rig::{Rig, trust};

const OVERLAP_MS: u64 = 3_600_000;
const HIGH_FLOOR: &str = "tcb_floors = { dated = 2026-12-01, cpus = [{ product = 'Genoa', snp = 240 }] }\n";

pub(crate) fn policy(text: &str) -> Policy {
    Policy::from_toml(text).unwrap()
}

fn overlapping(push: Push) -> Push {
    Push { overlap_ms: OVERLAP_MS, ..push }
}

fn with_job(mut push: Push, own_policy: &str) -> Push {
    let workload = Workload { policy: policy(own_policy), secrets: ["api".into()].into() };
    push.workloads.insert("job".into(), Arc::new(workload));
    overlapping(push)
}

fn with_secrets(mut push: Push, secrets: &[(&str, &str)]) -> Push {
    let value = |text: &str| Arc::new(Secret::new(text.into()));
    push.secrets = secrets.iter().map(|(name, text)| (name.to_string(), value(text))).collect();
    build_of(&mut push).secrets = push.secrets.keys().cloned().collect();
    push
}

/// Each caller is its name, the byte that its key repeats, and its tools.
fn with_callers(mut push: Push, callers: &[(&str, u8, &[&str])]) -> Push {
    let build = build_of(&mut push);
    let names = |tools: &[&str]| tools.iter().map(ToString::to_string).collect();
    build.callers = callers.iter().map(|(name, key, _)| (name.to_string(), PublicKey([*key; 32]))).collect();
    build.granted = callers.iter().map(|(name, _, tools)| (name.to_string(), names(tools))).collect();
    build.tools = callers.iter().flat_map(|(_, _, tools)| names(tools)).collect();
    overlapping(push)
}

fn secret(name: &str) -> Subject {
    Subject::Secret(name.into())
}

fn caller(name: &str) -> Subject {
    Subject::Caller(name.into())
}

impl Rig {
    async fn revoke(&self, subject: Subject) {
        assert!(self.client().await.revoke("acme", subject, false).await.unwrap());
    }

    async fn undo(&self, subject: Subject) -> bool {
        self.client().await.revoke("acme", subject, true).await.unwrap()
    }

    /// As `name=value`.
    async fn values(&self, image: &Image) -> Vec<String> {
        let secrets = self.lease(image).await.secrets;
        secrets.iter().map(|(name, value)| format!("{name}={}", value.expose().escape_ascii())).collect()
    }

    async fn push_refusal(&self, push: Push) -> String {
        self.client().await.push(push).await.unwrap_err().check.to_string()
    }
}

#[tokio::test]
async fn the_newest_policy_binds_an_earlier_build_at_once() {
    let (rig, old, new) = (Rig::start().await, Image::new("acme", 1), Image::new("acme", 2));
    rig.push(Push { policy: Some(policy("waive = ['debug']")), ..old.push(1, "s3cret") }).await;
    let mut debugged = rig.connect(old.boot(Some(Fault::Debug))).await;
    debugged.attest().await.unwrap();
    let (_, verdict) = tokio::join!(rig.push(overlapping(new.push(2, "s3cret"))), debugged.attest());
    assert_eq!(verdict.unwrap_err(), "debug");
    rig.lease(&old).await;

    for (serial, text, check) in [(3, HIGH_FLOOR.into(), "tcb_floor"), (4, new.pin(), "measurement")] {
        rig.push(Push { policy: Some(policy(&text)), ..overlapping(new.push(serial, "s3cret")) }).await;
        assert_eq!(rig.refusal(old.boot(None)).await, check);
    }
}

#[tokio::test]
async fn a_workload_has_no_overlap() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let (vm, next) = (Image::new("vm", 1), Image::new("vm", 2));
    rig.push(with_job(image.push(1, "s3cret"), &vm.pin())).await;
    let mut job = rig.connect(vm.boot_job(None)).await;
    job.attest().await.unwrap();
    let (_, verdict) = tokio::join!(rig.push(with_job(image.push(2, "s3cret"), &next.pin())), job.attest());
    assert_eq!(verdict.unwrap_err(), "measurement");
    rig.connect(next.boot_job(None)).await.attest().await.unwrap();
    rig.push(overlapping(image.push(3, "s3cret"))).await;
    assert_eq!(rig.refusal(next.boot_job(None)).await, "deployment");
}

#[tokio::test]
async fn a_workload_must_pass_the_manifests_policy_and_its_own() {
    let (rig, image, vm) = (Rig::start().await, Image::new("acme", 1), Image::new("vm", 1));
    let (waiver, debug) = ("waive = ['debug']", Some(Fault::Debug));
    let cases = [
        ("products = ['Genoa']", "", None, Ok(())),
        ("products = ['Turin']", "", None, Err("product")),
        (HIGH_FLOOR, "waive = ['tcb_floor']", None, Err("tcb_floor")),
        (&image.pin(), "", None, Err("measurement")),
        (waiver, waiver, debug, Ok(())),
        (waiver, "", debug, Err("debug")),
        ("products = ['Genoa']", waiver, debug, Err("debug")),
    ];
    for (serial, (outer, own, fault, expected)) in (1..).zip(cases) {
        let push = with_job(image.push(serial, "s3cret"), &(vm.pin() + own));
        rig.push(Push { policy: Some(policy(outer)), ..push }).await;
        let verdict = rig.connect(vm.boot_job(fault)).await.attest().await;
        assert_eq!(verdict.map(drop), expected.map_err(String::from), "{outer} and {own}");
    }
}

#[tokio::test]
async fn a_revoked_value_comes_back_by_no_push() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(image.push(1, "before")).await;
    rig.push(with_secrets(image.push(2, ""), &[("api", "leaked"), ("alias", "leaked\n")])).await;
    rig.revoke(secret("api")).await;
    assert_eq!(rig.values(&image).await, [""; 0]);
    for (serial, secrets) in [(3, ("api", " leaked")), (4, ("renamed", "leaked")), (5, ("alias", "leaked"))] {
        rig.push(with_secrets(image.push(serial, ""), &[secrets, ("db", "sound")])).await;
        assert_eq!(rig.values(&image).await, ["db=sound"]);
    }
    rig.push(image.push(6, "fresh")).await;
    assert!(!rig.undo(secret("api")).await);
    for stale in ["leaked", "leaked ", "before"] {
        assert_eq!(rig.push_refusal(image.push(7, stale)).await, "revoked");
    }
    assert_eq!(rig.values(&image).await, ["api=fresh"]);
}

#[tokio::test]
async fn revoking_a_renamed_secret_takes_the_values_that_it_had_under_either_name() {
    let (rig, old, new) = (Rig::start().await, Image::new("acme", 1), Image::new("acme", 2));
    let renamed = |serial, value| overlapping(with_secrets(new.push(serial, ""), &[("gh", value)]));
    rig.push(old.push(1, "first")).await;
    rig.push(old.push(2, "second")).await;
    rig.push(renamed(3, "second")).await;
    rig.push(renamed(4, "third")).await;
    rig.revoke(secret("gh")).await;
    assert_eq!(rig.values(&old).await, [""; 0]);
    for stale in ["first", "second"] {
        assert_eq!(rig.push_refusal(renamed(5, stale)).await, "revoked");
    }
}

#[tokio::test]
async fn a_manifest_from_before_a_removal_does_not_give_it_back() {
    let (image, vm, next) = (Image::new("acme", 1), Image::new("vm", 1), Image::new("vm", 2));
    let ruled = |text: &str| Push { policy: Some(policy(text)), ..image.push(0, "s3cret") };
    let job = |text: String| with_job(image.push(0, "s3cret"), &text);
    let pcr = |digit: &str| job(format!("{}pcrs.sha256.4 = ['{}']", vm.pin(), digit.repeat(64)));
    let keyed = |key| with_callers(image.push(0, "s3cret"), &[("agent", key, &["fetch"])]);
    let cases = [
        (job(vm.pin()), job(next.pin()), "in `measurements` of workload `job`"),
        (pcr("1"), pcr("2"), "in `pcrs.sha256.4` of workload `job`"),
        (job(vm.pin() + "waive = ['debug']"), job(vm.pin()), "`debug` in `waive` of workload `job`"),
        (job(vm.pin()), job(vm.pin() + "min_guest_svn = 2"), "`min_guest_svn` below 2 in workload `job`"),
        (keyed(1), keyed(2), "the key of caller `agent`"),
        (ruled("waive = ['debug']"), ruled(""), "`debug` in `waive` of [policy]"),
        (image.push(0, "s3cret"), ruled(HIGH_FLOOR), "Genoa `snp` below 240 in [policy]"),
        (ruled(&HIGH_FLOOR.replace("240", "239")), ruled(HIGH_FLOOR), "Genoa `snp` below 240 in [policy]"),
    ];
    let rig = Rig::start().await;
    let mut client = rig.client().await;
    for (case, (lax, strict, named)) in cases.into_iter().enumerate() {
        let at = |push: &Push, serial, manifest_age_ms| {
            let mut push = Push { name: format!("case-{case}"), serial, manifest_age_ms, ..push.clone() };
            build_of(&mut push).reference.name = format!("case-{case}");
            push
        };
        client.push(at(&lax, 1, OVERLAP_MS)).await.unwrap();
        assert!(client.push(at(&strict, 2, OVERLAP_MS)).await.unwrap().given_back.is_empty(), "{named}");
        client.push(at(&strict, 3, OVERLAP_MS)).await.unwrap();
        let refusal = client.push(at(&lax, 4, OVERLAP_MS)).await.unwrap_err();
        assert!(refusal.check.name() == "stale_push" && refusal.message.contains(named), "{named}: {refusal}");
        let given_back = Vec::from_iter(client.push(at(&lax, 4, 0)).await.unwrap().given_back);
        assert!(matches!(&given_back[..], [only] if only.contains(named)), "{named}: {given_back:?}");
        assert!(client.push(at(&lax, 5, OVERLAP_MS)).await.unwrap().given_back.is_empty(), "{named}");
    }
}

#[tokio::test]
async fn an_old_manifest_may_go_back_to_its_build() {
    let (rig, old, new) = (Rig::start().await, Image::new("acme", 1), Image::new("acme", 2));
    for (serial, image) in (1..).zip([&old, &new, &old]) {
        let push = image.push(serial, "s3cret");
        rig.push(Push { manifest_age_ms: OVERLAP_MS, policy: Some(policy(&image.pin())), ..push }).await;
    }
    rig.lease(&old).await;
}

#[tokio::test]
async fn renaming_the_deployment_brings_back_no_value_and_no_caller() {
    let (rig, image, renamed) = (Rig::start().await, Image::new("acme", 1), Image::new("acme-2", 1));
    rig.push(image.push(1, "leaked")).await;
    rig.revoke(secret("api")).await;
    assert_eq!(rig.push_refusal(renamed.push(1, "leaked")).await, "revoked");
    rig.revoke(caller("agent")).await;
    assert_eq!(rig.push_refusal(renamed.push(1, "fresh")).await, "revoked");
    rig.push(with_callers(renamed.push(1, "fresh"), &[("agent", 8, &["fetch"])])).await;
}

#[tokio::test]
async fn revoking_a_secret_takes_an_earlier_builds_value_and_undoing_lifts_only_the_latest() {
    let (rig, old, new) = (Rig::start().await, Image::new("acme", 1), Image::new("acme", 2));
    rig.push(old.push(1, "first")).await;
    rig.push(overlapping(new.push(2, "second"))).await;
    rig.revoke(secret("api")).await;
    rig.push(overlapping(new.push(3, "third"))).await;
    rig.revoke(secret("api")).await;
    assert!(rig.undo(secret("api")).await);
    assert_eq!(rig.values(&new).await, ["api=third"]);
    let lease = rig.lease(&old).await;
    assert_eq!((lease.secrets.len(), lease.revoked), (0, [secret("api")].into()));
}

#[tokio::test]
async fn a_holder_learns_of_a_revocation_that_it_missed() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let mark = async || rig.lease(&image).await.revocation_marks.get("api").copied();
    rig.push(image.push(1, "first")).await;
    rig.push(image.push(2, "second")).await;
    assert_eq!(mark().await, None);
    rig.revoke(secret("api")).await;
    rig.undo(secret("api")).await;
    let after_undo = mark().await;
    assert!(after_undo.is_some());

    // A program may still hold `second`, which now goes by another name.
    rig.push(with_secrets(image.push(3, ""), &[("api", "third"), ("moved", "second")])).await;
    assert_eq!(mark().await, after_undo);
    let (mut enclave, _) = rig.admit(&image).await;
    rig.revoke(secret("moved")).await;
    assert!(matches!(enclave.next().await, FromBroker::Revoked(subject) if subject == secret("moved")));
    assert_ne!(enclave.attest().await.unwrap().revocation_marks.get("api").copied(), after_undo);
}

#[tokio::test]
async fn a_revoked_caller_is_its_key_by_each_builds_own_name() {
    let (rig, [first, second, third]) = (Rig::start().await, [1, 2, 3].map(|version| Image::new("acme", version)));
    rig.push(with_callers(first.push(1, "s3cret"), &[("agent", 1, &["fetch"])])).await;
    rig.push(with_callers(second.push(2, "s3cret"), &[("bot", 1, &["fetch"])])).await;
    let (mut enclave, _) = rig.admit(&first).await;
    rig.revoke(caller("bot")).await;
    assert!(matches!(enclave.next().await, FromBroker::Revoked(subject) if subject == caller("agent")));
    drop(enclave);

    rig.push(with_callers(third.push(3, "s3cret"), &[("bot", 2, &["fetch"]), ("renamed", 1, &["fetch"])])).await;
    assert_eq!(rig.lease(&third).await.revoked, [caller("renamed")].into());
    assert_eq!(rig.lease(&second).await.revoked, [caller("bot")].into());
    assert!(rig.undo(caller("renamed")).await);
    assert!(rig.lease(&first).await.revoked.is_empty());
}

#[tokio::test]
async fn a_caller_or_a_callers_tool_that_a_push_removes_is_gone_from_earlier_builds_for_good() {
    let (rig, [first, second, third]) = (Rig::start().await, [1, 2, 3].map(|version| Image::new("acme", version)));
    let all: &[&str] = &["read", "write", "dropped"];
    rig.push(with_callers(first.push(1, "s3cret"), &[("admin", 1, all), ("agent", 2, all), ("intern", 3, all)])).await;
    let (mut enclave, _) = rig.admit(&first).await;
    let push = with_callers(second.push(2, "s3cret"), &[("admin", 1, &["read", "write"]), ("bot", 2, &["read"])]);
    let lost = [caller("intern"), Subject::Grant { caller: "agent".into(), tool: "write".into() }];
    let hears = async {
        for expected in &lost {
            assert!(matches!(enclave.next().await, FromBroker::Revoked(subject) if subject == *expected));
        }
        enclave.attest().await.unwrap();
    };
    tokio::join!(rig.push(push), hears);
    drop(enclave);

    rig.push(with_callers(third.push(3, "s3cret"), &[("admin", 1, &["read"]), ("bot", 2, &["read"])])).await;
    assert_eq!(rig.lease(&first).await.revoked, lost.into());
}

#[tokio::test]
async fn a_production_broker_refuses_a_value_too_weak_to_mask() {
    let rig = Rig::with(|settings| settings.trust = trust(Roots::amd())).await;
    let push = |serial, value: &str| {
        let mut push = Image::new("acme", 1).push(serial, value);
        build_of(&mut push).reference.mode = Mode::Hardware;
        push
    };
    for weak in ["0123456789a", "Token 0123456789a", "abababababababab", "short           "] {
        assert_eq!(rig.push_refusal(push(1, weak)).await, "weak_secret", "{weak}");
    }
    rig.push(push(1, "0123456789ab")).await;
    rig.push(push(2, "Token 0123456789ab")).await;
    let mut never_sent = push(3, "short");
    build_of(&mut never_sent).masked.clear();
    rig.push(never_sent).await;
}
