use std::sync::Arc;

use strongroom_attestation::Policy;
use strongroom_client::owner::{EnclaveState, Push, Workload};
use strongroom_protocol::admission::{FromBroker, Subject};
use strongroom_protocol::boot::Platform;
use strongroom_protocol::token::Claims;
use strongroom_protocol::{Digest, Secret};

use crate::guest::{Image, build_of};
use crate::rig::Rig;

#[tokio::test]
async fn an_older_push_cannot_be_replayed() {
    let (rig, old, new) = (Rig::start().await, Image::new("acme", 1), Image::new("acme", 2));
    rig.push(old.push(1, "old")).await;
    rig.push(new.push(5, "new")).await;
    for serial in [1, 4, 5] {
        assert_eq!(rig.client().await.push(old.push(serial, "old")).await.unwrap_err().check.name(), "serial");
    }
    assert_eq!(rig.refusal(old.boot(None)).await, "deployment");
    assert_eq!(rig.admit(&new).await.1.secrets["api"].expose(), b"new");
}

#[tokio::test]
async fn an_earlier_build_keeps_its_value_until_its_overlap_ends() {
    let (rig, [first, second, third]) = (Rig::start().await, [1, 2, 3].map(|version| Image::new("acme", version)));
    rig.push(first.push(1, "old")).await;
    rig.push(Push { overlap_ms: 100_000, ..second.push(2, "new") }).await;
    rig.push(Push { overlap_ms: 900_000, ..third.push(3, "new") }).await;
    let (mut enclave, lease) = rig.admit(&first).await;
    assert_eq!(lease.secrets["api"].expose(), b"old");
    assert!(lease.duration_ms <= 100_000, "a later push does not lengthen an overlap, and no lease outlasts one");

    let (_, verdict) = tokio::join!(rig.push(third.push(4, "new")), enclave.attest());
    assert_eq!(verdict.unwrap_err(), "deployment");
    assert_eq!(rig.refusal(second.boot(None)).await, "deployment");
}

#[tokio::test]
async fn a_build_in_its_overlap_keeps_a_secret_that_the_new_one_has_dropped() {
    let (rig, old, new) = (Rig::start().await, Image::new("acme", 1), Image::new("acme", 2));
    rig.push(old.push(1, "old")).await;
    let mut push = Push { overlap_ms: 100_000, ..new.push(2, "") };
    build_of(&mut push).secrets = ["db".into()].into();
    push.secrets = [("db".into(), Arc::new(Secret::new("password".into())))].into();
    rig.push(push).await;
    assert_eq!(Vec::from_iter(rig.admit(&old).await.1.secrets.into_keys()), ["api"]);
    assert_eq!(Vec::from_iter(rig.admit(&new).await.1.secrets.into_keys()), ["db"]);
}

#[tokio::test]
async fn a_push_returns_once_connected_enclaves_have_attested_for_it() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(image.push(1, "old")).await;
    let ((mut enclave, _), mut client) = (rig.admit(&image).await, rig.client().await);
    let (pushed, lease) = tokio::join!(client.push(image.push(2, "new")), enclave.attest());
    assert_eq!(lease.unwrap().secrets["api"].expose(), b"new");
    assert_eq!(pushed.unwrap().behind, [""; 0]);
    assert_eq!(client.status("acme").await.unwrap().enclaves[0].serial, 2);
}

#[tokio::test]
async fn a_revoked_secret_is_withheld_until_it_has_another_value() {
    let (rig, image, api) = (Rig::start().await, Image::new("acme", 1), Subject::Secret("api".into()));
    rig.push(image.push(1, "leaked")).await;
    let ((mut enclave, _), mut client) = (rig.admit(&image).await, rig.client().await);
    assert!(client.revoke("acme", api.clone(), false).await.unwrap());
    assert!(matches!(enclave.next().await, FromBroker::Revoked(subject) if subject == api));

    let (_, lease) = tokio::join!(rig.push(image.push(2, "leaked")), enclave.attest());
    assert!(lease.is_ok_and(|lease| lease.secrets.is_empty() && lease.revoked.contains(&api)));
    let (_, lease) = tokio::join!(rig.push(image.push(3, "fresh")), enclave.attest());
    assert!(lease.is_ok_and(|lease| lease.secrets["api"].expose() == b"fresh" && lease.revoked.is_empty()));
}

#[tokio::test]
async fn a_revoked_enclave_or_deployment_is_not_admitted_until_that_is_lifted() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(image.push(1, "s3cret")).await;
    let ((mut enclave, _), mut client) = (rig.admit(&image).await, rig.client().await);
    let one = Subject::Enclave(enclave.guest.key.public().id());
    client.revoke("acme", one.clone(), false).await.unwrap();
    assert!(matches!(enclave.next().await, FromBroker::Revoked(subject) if subject == one));
    assert_eq!(client.status("acme").await.unwrap().enclaves[0].state, EnclaveState::Revoked);
    assert_eq!(enclave.renew().await.unwrap_err(), "revoked");
    assert_eq!(rig.refusal(enclave.guest).await, "revoked");
    drop(rig.admit(&image).await);

    let all = Subject::Deployment("acme".into());
    client.revoke("acme", all.clone(), false).await.unwrap();
    rig.push(image.push(2, "another")).await;
    assert_eq!(rig.refusal(image.boot(None)).await, "revoked");
    assert!(client.revoke("acme", all.clone(), true).await.unwrap());
    assert!(!client.revoke("acme", all, true).await.unwrap());
    rig.admit(&image).await;
}

#[tokio::test]
async fn a_misspelt_revocation_is_an_error() {
    let rig = Rig::start().await;
    rig.push(Image::new("acme", 1).push(1, "s3cret")).await;
    let mut client = rig.client().await;
    for subject in [Subject::Secret, Subject::Caller, Subject::Tool, Subject::Enclave, Subject::Deployment] {
        assert_eq!(client.revoke("acme", subject("nope\0'".into()), false).await.unwrap_err().check.name(), "unknown");
    }
    assert_eq!(client.revoke("acne", Subject::Secret("api".into()), false).await.unwrap_err().check.name(), "unknown");
}

#[tokio::test]
async fn a_push_that_is_unsound_changes_nothing() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let unpinned = || Arc::new(Workload { policy: Policy::default(), secrets: Default::default() });
    type Spoiler<'a> = &'a dyn Fn(&mut Push);
    let spoilers: [(&str, Spoiler); 10] = [
        ("push", &|push| push.name = "acme/trainer".into()),
        ("push", &|push| push.name = "other".into()),
        ("push", &|push| push.secrets.clear()),
        ("push", &|push| push.terms.lease_ms = 0),
        ("push", &|push| push.overlap_ms = u64::MAX),
        ("policy", &|push| build_of(push).reference.launch_digest = None),
        ("policy", &|push| build_of(push).reference.launch_digest = Some("xyz".into())),
        ("policy", &|push| build_of(push).reference.pcrs.clear()),
        ("policy", &|push| {
            let reference = &mut build_of(push).reference;
            (reference.platform, reference.launch_digest) = (Platform::Azure, None);
        }),
        ("policy", &|push| drop(push.workloads.insert("trainer".into(), unpinned()))),
    ];
    let mut client = rig.client().await;
    for (check, spoil) in spoilers {
        let mut push = image.push(1, "s3cret");
        spoil(&mut push);
        assert_eq!(client.push(push).await.unwrap_err().check.name(), check);
    }
    assert!(client.list().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_workload_gets_only_its_own_secrets_and_cannot_pass_for_the_deployment() {
    let (rig, image, vm) = (Rig::start().await, Image::new("acme", 1), Image::new("any vm", 1));
    let policy = Policy::from_toml(&format!("measurements = ['{}']", vm.reference.launch_digest.as_ref().unwrap()));
    let mut push = image.push(1, "s3cret");
    push.workloads
        .insert("trainer".into(), Arc::new(Workload { policy: policy.unwrap(), secrets: ["hf".into()].into() }));
    push.secrets.insert("hf".into(), Arc::new(Secret::new("token".into())));
    rig.push(push).await;
    let named = |image: &Image, name: &str| {
        let mut guest = image.boot(None);
        (guest.name, guest.digest) = (name.into(), Digest::ZERO);
        guest
    };
    let lease = rig.connect(named(&vm, "acme/trainer")).await.attest().await.unwrap();
    assert_eq!(Vec::from_iter(lease.secrets.into_keys()), ["hf"]);
    let claims = Claims::signed_by(&lease.token, &[rig.key.public()]).unwrap();
    assert_eq!(claims.submods.enclave.ear_verifier_claims.name, "acme/trainer");
    assert_eq!(rig.refusal(named(&vm, "acme")).await, "deployment");
    assert_eq!(rig.refusal(named(&vm, "acme/other")).await, "deployment");
    assert_eq!(rig.refusal(named(&image, "acme/trainer")).await, "measurement");
}
