use std::time::Duration;

use strongroom_attestation::Policy;
use strongroom_attestation::snp::{Certificates, Roots};
use strongroom_broker::Trust;
use strongroom_broker::kds::{self, KeyService};
use strongroom_client::{Connection, TrustedEnclave};
use strongroom_emulator::Fault;
use strongroom_protocol::admission::{FromBroker, FromEnclave};
use strongroom_protocol::boot::{Mode, Platform, Tpm};
use strongroom_protocol::{Check, FailureKind};

use crate::guest::{Image, build_of};
use crate::rig::{Rig, emulated_roots, trust};

#[tokio::test]
async fn an_approved_enclave_gets_its_secret_and_a_token_for_its_key() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(image.push(1, "s3cret")).await;
    let (mut enclave, lease) = rig.admit(&image).await;
    assert_eq!(lease.secrets["api"].expose(), b"s3cret");
    let expected = Connection {
        version: Connection::VERSION,
        addresses: Vec::new(),
        broker_keys: vec![rig.key.public()],
        name: "acme".into(),
        mode: Mode::Process,
        digest: Some(image.reference.deployment_digest),
    };
    TrustedEnclave::check(&lease.token, &expected, enclave.guest.key.public(), lease.now_ms / 1000).unwrap();

    enclave.renew().await.unwrap();
    let admissions = rig.logged("admission").await;
    assert_eq!(Vec::from_iter(admissions.iter().map(|entry| entry["renewal"].as_bool())), [Some(false), Some(true)]);
    assert_eq!(admissions[0]["evidence"]["measurement"].as_str(), image.reference.launch_digest.as_deref());
    assert_eq!(rig.logged("release").await[0]["secrets"][0], "api");
}

#[tokio::test]
async fn each_fault_is_refused_by_its_check_and_explained_to_the_owner() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(image.push(1, "s3cret")).await;
    // The enclave refuses a swapped deployment itself, before it has a broker.
    let faults = Fault::applicable(Mode::Process, Platform::Snp, Tpm::Required);
    for fault in faults.into_iter().filter(|fault| *fault != Fault::SwappedDeployment) {
        assert_eq!(rig.refusal(image.boot(Some(fault))).await, fault.check(Platform::Snp).name(), "{fault}");
        let latest = rig.client().await.status("acme").await.unwrap().refusals.remove(0).refusal;
        assert_eq!(latest.check, fault.check(Platform::Snp).name());
        assert!(latest.message.contains("expected") && latest.message.contains("actual"), "{}", latest.message);
    }
    assert!(rig.logged("release").await.is_empty());
}

#[tokio::test]
async fn a_production_broker_takes_nothing_emulated() {
    let rig = Rig::with(|settings| settings.trust = trust(Roots::amd())).await;
    let image = Image::new("acme", 1);
    assert_eq!(rig.client().await.push(image.push(1, "s3cret")).await.unwrap_err().check.name(), "broker_kind");
    assert_eq!(rig.refusal(image.boot(None)).await, "root");

    let mut relabelled = image.push(1, "a-strong-enough-s3cret");
    build_of(&mut relabelled).reference.mode = Mode::Hardware;
    rig.push(relabelled.clone()).await;
    assert_eq!(rig.refusal(image.boot(None)).await, "root");
    assert_eq!(Rig::start().await.client().await.push(relabelled).await.unwrap_err().check.name(), "broker_kind");
}

#[tokio::test]
async fn one_deployment_cannot_get_anothers_secret() {
    let (rig, acme, other) = (Rig::start().await, Image::new("acme", 1), Image::new("other", 1));
    rig.push(acme.push(1, "of acme")).await;
    rig.push(other.push(1, "of other")).await;
    let (mut enclave, lease) = rig.admit(&other).await;
    assert_eq!(lease.secrets["api"].expose(), b"of other");

    let mut renamed = other.boot(None);
    renamed.name = "acme".into();
    assert_eq!(rig.refusal(renamed).await, "deployment");
    let mut posing = other.boot(None);
    (posing.name, posing.digest) = ("acme".into(), acme.reference.deployment_digest);
    assert_eq!(rig.refusal(posing).await, "measurement");
    (enclave.guest.name, enclave.guest.digest) = ("acme".into(), acme.reference.deployment_digest);
    assert_eq!(enclave.renew().await.unwrap_err(), "deployment");
}

#[tokio::test]
async fn evidence_counts_once_and_only_on_its_own_connection() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(image.push(1, "s3cret")).await;
    let (mut first, mut second) = (rig.connect(image.boot(None)).await, rig.connect(image.boot(None)).await);
    let (genuine, _) = (first.evidence().await, second.evidence().await);
    let again = || strongroom_protocol::wire::decode(&strongroom_protocol::wire::encode(&genuine)).unwrap();
    assert_eq!(second.present(again()).await.unwrap_err(), "report_data");
    first.present(again()).await.unwrap();
    first.send(FromEnclave::Renew).await;
    first.evidence().await;
    assert_eq!(first.present(again()).await.unwrap_err(), "report_data");
}

#[tokio::test]
async fn a_required_quote_cannot_be_left_out() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(image.push(1, "s3cret")).await;
    let mut guest = image.boot(None);
    guest.has_tpm = false;
    assert_eq!(rig.refusal(guest).await, "pcr_value");
}

#[tokio::test]
async fn a_policy_narrows_a_build_and_its_waivers_show_in_the_token() {
    let (rig, image, other) = (Rig::start().await, Image::new("acme", 1), Image::new("acme", 2));
    let push = async |serial, policy: &str| {
        let mut push = image.push(serial, "s3cret");
        push.policy = Some(Policy::from_toml(policy).unwrap());
        rig.push(push).await;
    };
    push(1, &format!("measurements = ['{}']", other.reference.launch_digest.as_ref().unwrap())).await;
    let mut listed = other.boot(None);
    listed.digest = image.reference.deployment_digest;
    assert_eq!(rig.refusal(listed).await, "measurement");
    assert_eq!(rig.refusal(image.boot(None)).await, "measurement");

    push(2, &format!("chips = ['{}']", "ab".repeat(64))).await;
    assert_eq!(rig.refusal(image.boot(None)).await, "chip");

    push(3, "waive = ['debug']").await;
    let lease = rig.connect(image.boot(Some(Fault::Debug))).await.attest().await.unwrap();
    let claims = strongroom_protocol::token::Claims::signed_by(&lease.token, &[rig.key.public()]).unwrap();
    assert_eq!(claims.submods.enclave.ear_verifier_claims.waivers, ["debug"]);
}

#[tokio::test]
async fn no_key_of_a_policy_loosens_what_a_build_is_held_to() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let loosenings = [
        ("tcb_floors = { dated = 2026-12-01, cpus = [{ product = 'Genoa', tee = 0 }] }", Fault::OldTcb, "tcb_floor"),
        ("guest_policy.cxl = true", Fault::OtherGuestPolicy, "guest_policy"),
        ("guest_policy_value = 0x230000", Fault::OtherGuestPolicy, "guest_policy"),
        ("guest_policy.debug = true", Fault::Debug, "debug"),
        ("vmpl = 1", Fault::OtherVmpl, "vmpl"),
    ];
    rig.push(image.push(1, "s3cret")).await;
    rig.connect(image.boot(None)).await.attest().await.unwrap();
    for (serial, (policy, fault, check)) in (2..).zip(loosenings) {
        let mut push = image.push(serial, "s3cret");
        push.policy = Some(Policy::from_toml(policy).unwrap());
        rig.push(push).await;
        assert_eq!(rig.refusal(image.boot(Some(fault))).await, check, "{policy}");
    }
}

#[tokio::test]
async fn the_key_service_makes_up_for_a_host_that_sends_no_certificates() {
    let (cache, image) = (tempfile::tempdir().unwrap(), Image::new("acme", 1));
    let offline = || {
        let settings = kds::Settings { url: None, cache: Some(cache.path().into()), patience: Duration::ZERO };
        KeyService::new(settings, emulated_roots()).unwrap()
    };
    let attest_bare = async |key_service| {
        let rig = Rig::with(|settings| settings.trust = Trust::new(emulated_roots(), key_service)).await;
        rig.push(image.push(1, "s3cret")).await;
        let mut enclave = rig.connect(image.boot(None)).await;
        let mut attestation = enclave.evidence().await;
        attestation.evidence.report.certificates.0.clear();
        enclave.present(attestation).await
    };
    assert_eq!(attest_bare(None).await.unwrap_err(), "chain");
    assert_eq!(attest_bare(Some(offline())).await.unwrap_err(), "key_service");

    let table = image.boot(None).attestation([0; 32], [0; 32]).evidence.report.certificates;
    offline().import(&Certificates::parse(&table).unwrap()).unwrap();
    let lease = attest_bare(Some(offline())).await.unwrap();
    assert!(Certificates::parse(&lease.certificates).unwrap().has_crl());
}

#[tokio::test]
async fn the_want_of_a_revocation_list_is_an_outage_and_hides_no_refusal() {
    let settings = kds::Settings { url: None, cache: None, patience: Duration::ZERO };
    let key_service = KeyService::new(settings, emulated_roots()).unwrap();
    let rig = Rig::with(|settings| settings.trust = Trust::new(emulated_roots(), Some(key_service))).await;
    let image = Image::new("acme", 1);
    let without_list = async |fault| {
        let mut enclave = rig.connect(image.boot(fault)).await;
        let mut attestation = enclave.evidence().await;
        let sent = &mut attestation.evidence.report.certificates;
        let whole = Certificates::parse(sent).unwrap().to_pem();
        let blocks = whole.split_inclusive("-----END CERTIFICATE-----").filter(|block| !block.contains("X509 CRL"));
        *sent = String::from_iter(blocks).into_bytes().into();
        enclave.send(FromEnclave::Attest(attestation.into())).await;
        match enclave.next().await {
            FromBroker::Refused { kind, check } => Err((kind, check)),
            verdict => Ok(matches!(verdict, FromBroker::Lease(_))),
        }
    };
    rig.push(image.push(1, "s3cret")).await;
    assert_eq!(without_list(None).await, Err((FailureKind::Unavailable, Check::KeyService)));
    assert_eq!(without_list(Some(Fault::Debug)).await, Err((FailureKind::Refused, Check::Debug)));
    assert_eq!(without_list(Some(Fault::OtherPcr)).await.unwrap_err().0, FailureKind::Refused);
    assert!(rig.logged("release").await.is_empty());

    let mut waiving = image.push(2, "s3cret");
    waiving.policy = Some(Policy::from_toml("waive = ['crl_freshness']").unwrap());
    rig.push(waiving).await;
    assert_eq!(without_list(None).await, Ok(true));
}
