//! The broker's own policy, and dry runs of a deployment's.

use std::sync::Arc;

use strongroom_broker::{Identity, LeastPolicy};
use strongroom_client::owner::{Push, Workload};
use strongroom_emulator::Fault;
use strongroom_protocol::admission::{FromBroker, FromEnclave, Subject};

use crate::distrust::policy;
use crate::guest::{Guest, Image};
use crate::rig::{Rig, copy, owner_with};
use crate::setting::set;

const WAIVERS: &str = "waive = ['debug', 'tcb_floor']\n";

fn debug() -> Option<Fault> {
    Some(Fault::Debug)
}

fn floor(product: &str, microcode: u64) -> String {
    format!("tcb_floors = {{ dated = '2027-01-01', cpus = [{{ product = '{product}', microcode = {microcode} }}] }}\n")
}

/// With the workload `job`, which has the waivers too.
fn push(image: &Image, serial: u64, outer: &str) -> Push {
    let job = Workload { policy: policy(&(image.pin() + WAIVERS)), secrets: ["api".into()].into() };
    let workloads = [("job".into(), Arc::new(job))].into();
    Push { policy: Some(policy(outer)), workloads, ..image.push(serial, "s3cret") }
}

async fn reload(rig: &Rig, text: Option<&str>, forbidden: &[&str]) {
    let least = LeastPolicy::new(text.map(policy), forbidden.iter().map(ToString::to_string).collect());
    let owners = [("alice".into(), owner_with(&rig.owner))].into();
    rig.broker
        .set_identity(Identity { least_policy: least.unwrap().into(), ..Identity::new(copy(&rig.key), owners) })
        .await;
}

/// The product and the microcode that the first enclave's evidence shows.
async fn machine(rig: &Rig) -> (String, u64) {
    let claims = rig.client().await.status("acme").await.unwrap().enclaves.remove(0).evidence.unwrap().claims;
    (claims["product"].as_str().unwrap().into(), claims["reported_tcb"]["microcode"].as_u64().unwrap())
}

#[tokio::test]
async fn a_raised_floor_reaches_running_enclaves_and_workloads_whatever_they_waive() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(push(&image, 1, WAIVERS)).await;
    let mut running = [rig.connect(image.boot(debug())).await, rig.connect(image.boot_job(None)).await];
    for enclave in &mut running {
        enclave.attest().await.unwrap();
    }
    let (product, microcode) = machine(&rig).await;
    // Neither asks for a challenge: the broker sends one.
    for (least, verdict) in [(microcode, None), (microcode + 1, Some("tcb_floor"))] {
        reload(&rig, Some(&floor(&product, least)), &[]).await;
        for enclave in &mut running {
            assert_eq!(enclave.attest().await.err().as_deref(), verdict);
        }
    }
    assert_eq!(rig.refusal(image.boot(None)).await, "tcb_floor");
    assert!(rig.logged("refusal").await[0]["message"].as_str().unwrap().contains("the broker's configuration"));
    assert_eq!(rig.logged("access").await[2]["policy"]["policy"]["tcb_floors"]["cpus"][0]["microcode"], microcode + 1);
}

#[tokio::test]
async fn a_forbidden_waiver_refuses_only_those_that_need_it() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(push(&image, 1, WAIVERS)).await;
    reload(&rig, None, &["tcb_floor"]).await;
    rig.connect(image.boot(debug())).await.attest().await.unwrap();
    reload(&rig, None, &["debug"]).await;
    assert_eq!(rig.refusal(image.boot(debug())).await, "debug");
    assert_eq!(rig.refusal(image.boot_job(debug())).await, "debug");
    rig.admit(&image).await;
}

/// The revocations that come before its refusal.
async fn told(rig: &Rig, guest: Guest) -> (Vec<Subject>, Guest) {
    let (mut enclave, mut subjects) = (rig.connect(guest).await, Vec::new());
    let evidence = enclave.evidence().await;
    enclave.send(FromEnclave::Attest(evidence.into())).await;
    loop {
        match enclave.next().await {
            FromBroker::Revoked(subject) => subjects.push(subject),
            FromBroker::Refused { .. } => return (subjects, enclave.guest),
            other => panic!("expected a refusal, got {other:?}"),
        }
    }
}

/// Its program may be in a grace period, with the values that it had.
#[tokio::test]
async fn a_workload_that_is_refused_still_hears_of_revocations_and_a_stranger_does_not() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(push(&image, 1, WAIVERS)).await;
    let (mut client, mut job) = (rig.client().await, rig.connect(image.boot_job(debug())).await);
    job.attest().await.unwrap();
    reload(&rig, None, &["debug"]).await;
    assert_eq!(job.attest().await.unwrap_err(), "debug");
    drop(job.channel);
    let (subjects, guest) = told(&rig, job.guest).await;
    assert_eq!(subjects, []);

    let all = [Subject::Secret("api".into()), Subject::Deployment("acme".into())];
    for subject in &all {
        client.revoke("acme", subject.clone(), false).await.unwrap();
    }
    client.set_secret(set("acme", "api", "fresh")).await.unwrap();
    let subjects = told(&rig, guest).await.0;
    assert!(all.iter().all(|subject| subjects.contains(subject)), "{subjects:?}");
    assert_eq!(told(&rig, image.boot_job(debug())).await.0, []);
}

#[tokio::test]
async fn it_admits_nothing_that_a_deployment_refuses() {
    let (rig, image, other) = (Rig::start().await, Image::new("acme", 1), Image::new("acme", 2));
    rig.push(image.push(1, "s3cret")).await;
    reload(&rig, Some(&other.pin()), &[]).await;
    assert_eq!(rig.refusal(other.boot(None)).await, "deployment");
    assert_eq!(rig.refusal(image.boot(None)).await, "measurement");
    for text in ["waive = ['debug']", "vmpl = 1"] {
        assert!(LeastPolicy::new(Some(policy(text)), [].into()).is_err());
    }
    assert!(LeastPolicy::new(None, ["signature".into()].into()).unwrap_err().contains("forgeable_chip"));
}

#[tokio::test]
async fn a_dry_run_names_those_that_the_push_then_refuses_and_changes_nothing() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let mut client = rig.client().await;
    rig.push(push(&image, 1, WAIVERS)).await;
    let mut ids = Vec::new();
    for guest in [image.boot(None), image.boot(debug()), image.boot_job(debug())] {
        let mut enclave = rig.connect(guest).await;
        enclave.attest().await.unwrap();
        ids.push(enclave.guest.key.public().id());
        rig.cut_off(enclave).await;
    }
    let ((product, microcode), logged) = (machine(&rig).await, client.log(0, false).await.unwrap().entries.len());
    let cases = [
        (push(&image, 2, WAIVERS), [None; 3]),
        (push(&image, 2, ""), [None, Some("debug"), Some("debug")]),
        (push(&image, 2, &format!("{WAIVERS}{}", floor(&product, microcode + 1))), [Some("tcb_floor"); 3]),
        (Push { workloads: [].into(), ..push(&image, 2, WAIVERS) }, [None, None, Some("deployment")]),
        (Push { overlap_ms: 0, ..Image::new("acme", 2).push(2, "s3cret") }, [Some("deployment"); 3]),
    ];
    for (push, expected) in cases {
        let forecast = client.push(Push { dry_run: true, ..push }).await.unwrap().forecast.unwrap();
        let check = |id| forecast.refused.iter().find(|it| it.enclave == id).map(|it| it.check.as_str());
        assert_eq!(Vec::from_iter(ids.iter().cloned().map(check)), expected);
        assert_eq!(forecast.admitted + forecast.refused.len(), 3);
    }
    assert_eq!(client.log(0, false).await.unwrap().entries.len(), logged);
    assert_eq!(client.list().await.unwrap()["acme"], 1);
    rig.push(push(&image, 2, "")).await;
    assert_eq!(rig.refusal(image.boot(debug())).await, "debug");
    rig.admit(&image).await;
}
