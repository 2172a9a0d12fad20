use std::time::Duration;

use serde_json::json;
use strongroom_broker::audit::Verifier;
use strongroom_client::owner::{Ending, LostCalls};
use strongroom_protocol::Blob;
use strongroom_protocol::admission::{Event, EventKind, FromBroker, FromEnclave, Subject, Write};

use crate::guest::{Enclave, Image, WAIT_TIMEOUT};
use crate::rig::Rig;

async fn acknowledged(enclave: &mut Enclave, receipts: &[Blob]) -> u64 {
    enclave.send(FromEnclave::Receipts(receipts.into())).await;
    let FromBroker::Acknowledged { sequence } = enclave.next().await else { panic!("expected an acknowledgement") };
    sequence
}

async fn admitted() -> (Rig, Image, Enclave) {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(image.push(1, "s3cret")).await;
    let (enclave, _) = rig.admit(&image).await;
    (rig, image, enclave)
}

#[tokio::test]
async fn a_receipt_that_is_sent_twice_is_stored_once_and_its_chain_is_anchored() {
    let (rig, _, mut enclave) = admitted().await;
    let receipts = [(); 3].map(|()| enclave.guest.receipt());
    assert_eq!(acknowledged(&mut enclave, &receipts[..2]).await, 2);
    assert_eq!(acknowledged(&mut enclave, &receipts).await, 3);
    let stored = rig.logged("receipt").await;
    assert_eq!(Vec::from_iter(stored.iter().map(|entry| entry["receipt"]["sequence"].as_u64().unwrap())), [1, 2, 3]);
    assert!(rig.logged("receipt_gap").await.is_empty());
    enclave.renew().await.unwrap();
    assert_eq!(rig.logged("admission").await[1]["receipts"]["digest"], enclave.guest.receipts.digest.to_string());
}

#[tokio::test]
async fn a_missing_receipt_is_marked_in_the_log() {
    let (rig, _, mut enclave) = admitted().await;
    let [first, _, third] = [(); 3].map(|()| enclave.guest.receipt());
    assert_eq!(acknowledged(&mut enclave, &[first, third]).await, 3);
    let gap = &rig.logged("receipt_gap").await[0];
    assert_eq!((gap["expected"]["sequence"].as_u64(), gap["found"]["sequence"].as_u64()), (Some(1), Some(3)));
}

#[tokio::test]
async fn a_receipt_that_contradicts_its_anchor_is_marked_in_the_log() {
    let (rig, _, mut enclave) = admitted().await;
    let receipt = enclave.guest.receipt();
    enclave.guest.receipts.digest.0[0] ^= 1;
    enclave.renew().await.unwrap();
    acknowledged(&mut enclave, &[receipt]).await;
    assert_eq!(rig.logged("receipt_gap").await[0]["expected"]["digest"], enclave.guest.receipts.digest.to_string());
}

#[tokio::test]
async fn anothers_receipt_is_not_stored() {
    let (rig, image, mut enclave) = admitted().await;
    enclave.send(FromEnclave::Receipts(vec![image.boot(None).receipt()])).await;
    assert!(enclave.try_next().await.is_err());

    let (mut enclave, _) = rig.admit(&image).await;
    enclave.guest.name = "other".into();
    let relabelled = enclave.guest.receipt();
    enclave.send(FromEnclave::Receipts(vec![relabelled])).await;
    assert!(enclave.try_next().await.is_err());

    let mut stranger = rig.connect(image.boot(None)).await;
    stranger.evidence().await;
    let unattested = stranger.guest.receipt();
    stranger.send(FromEnclave::Receipts(vec![unattested])).await;
    assert!(stranger.try_next().await.is_err());
    assert!(rig.logged("receipt").await.is_empty());
}

#[tokio::test]
async fn a_tools_text_stays_text_in_the_log() {
    const HOSTILE: &str = "a\nb\0\u{1b}[2J\u{9b}\u{2028}\u{202e}'); DROP TABLE log; -- 日本";
    let (rig, _, mut enclave) = admitted().await;
    let event =
        Event { call: None, caller: "agent".into(), tool: "fetch".into(), what: EventKind::Drift(HOSTILE.into()) };
    enclave.send(FromEnclave::Events(vec![event])).await;
    enclave.renew().await.unwrap();
    assert_eq!(rig.logged("drift").await[0]["message"], HOSTILE);
    for (_, line) in rig.client().await.log(0, false).await.unwrap().entries {
        assert!(line.replace("日本", "").bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line}");
    }
}

fn write(sequence: u64, call: u64) -> Write {
    Write {
        sequence,
        call,
        shared_with: Vec::new(),
        caller: "agent".into(),
        tool: "fetch".into(),
        upstream: "api".into(),
        method: "POST".into(),
        host: "api.test".into(),
        path: format!("/pay/{sequence}"),
        secrets: vec!["api".into()],
    }
}

async fn recorded(enclave: &mut Enclave, writes: &[Write]) -> u64 {
    enclave.send(FromEnclave::Writes(writes.into())).await;
    let FromBroker::Recorded { sequence } = enclave.next().await else { panic!("expected an answer to the writes") };
    sequence
}

async fn finish(enclave: &mut Enclave) {
    enclave.send(FromEnclave::Finished(enclave.guest.receipts)).await;
    assert!(matches!(enclave.next().await, FromBroker::Finished));
}

/// Each unfinished enclave's ending and calls, once `status` gives `count` of them and the log agrees.
async fn unfinished(rig: &Rig, count: usize) -> Vec<(Ending, Vec<u64>)> {
    let mut client = rig.client().await;
    let listed = async {
        loop {
            match client.status("acme").await.unwrap().unfinished {
                listed if listed.len() == count => return listed,
                _ => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    let listed = tokio::time::timeout(WAIT_TIMEOUT, listed).await.unwrap();
    let page = client.log(0, false).await.unwrap();
    let mut verifier = Verifier::new(vec![rig.key.public()], None).unwrap();
    page.entries.iter().for_each(|(_, line)| verifier.take(line).unwrap());
    verifier.take(&page.checkpoint.to_line()).unwrap();
    assert_eq!(json!(verifier.finish().unwrap().1.unfinished), json!(listed));
    let calls = |lost: &[LostCalls]| lost.iter().flat_map(|lost| lost.call..=lost.last_call).collect();
    listed.iter().map(|enclave| (enclave.ending, calls(&enclave.calls_without_receipt))).collect()
}

#[tokio::test]
async fn a_write_that_is_sent_again_is_answered_and_logged_once() {
    let (rig, _, mut enclave) = admitted().await;
    assert_eq!(recorded(&mut enclave, &[write(1, 1), write(2, 1)]).await, 2);
    let mut enclave = rig.connect(enclave.guest).await;
    enclave.attest().await.unwrap();
    assert_eq!(recorded(&mut enclave, &[write(2, 1)]).await, 2);
    assert_eq!(recorded(&mut enclave, &[write(2, 1), write(3, 2)]).await, 3);
    let logged = rig.logged("write").await;
    assert_eq!(Vec::from_iter(logged.iter().map(|entry| &entry["path"])), ["/pay/1", "/pay/2", "/pay/3"]);
    assert_eq!([&logged[2]["call"], &logged[2]["secret"]], [&json!(2), &json!("api")]);
    enclave.renew().await.unwrap();
    assert_eq!(rig.logged("attestation").await.len(), 1);
}

#[tokio::test]
async fn a_write_of_a_session_server_counts_for_each_call_that_it_may_be_for() {
    let (rig, _, mut enclave) = admitted().await;
    recorded(&mut enclave, &[Write { shared_with: vec![3], ..write(1, 1) }]).await;
    assert_eq!(rig.logged("write").await[0]["shared_with"], json!([3]));
    drop(enclave.channel);
    assert_eq!(unfinished(&rig, 1).await, [(Ending::CutOff, vec![1, 2, 3])]);
    let lost = rig.client().await.status("acme").await.unwrap().unfinished.remove(0).calls_without_receipt;
    assert_eq!(Vec::from_iter(lost.iter().map(|lost| lost.writes)), [Some(1), None, Some(1)]);
}

#[tokio::test]
async fn calls_without_a_receipt_are_named_until_a_refused_enclave_hands_them_in() {
    let (rig, image, mut enclave) = admitted().await;
    let receipts = [(); 3].map(|()| enclave.guest.receipt());
    recorded(&mut enclave, &[write(1, 3)]).await;
    acknowledged(&mut enclave, &receipts[..1]).await;
    assert_eq!(unfinished(&rig, 0).await, [], "its calls still run");
    drop(enclave.channel);
    assert_eq!(unfinished(&rig, 1).await, [(Ending::CutOff, vec![2, 3])]);

    rig.client().await.revoke("acme", Subject::Deployment("acme".into()), false).await.unwrap();
    let mut stranger = rig.connect(image.boot(None)).await;
    assert_eq!(stranger.attest().await.unwrap_err(), "revoked");
    assert!(stranger.try_next().await.is_err(), "it was never admitted");

    let mut enclave = rig.connect(enclave.guest).await;
    assert_eq!(enclave.attest().await.unwrap_err(), "revoked");
    enclave.send(FromEnclave::Renew).await;
    assert_eq!(recorded(&mut enclave, &[write(2, 3)]).await, 2, "and no challenge");
    assert_eq!(acknowledged(&mut enclave, &receipts).await, 3);
    finish(&mut enclave).await;
    finish(&mut enclave).await;
    assert_eq!(unfinished(&rig, 0).await, []);
    assert_eq!(rig.logged("enclave_finished").await.len(), 1);
}

#[tokio::test]
async fn an_enclave_ends_uncleanly_unless_it_finished_after_its_last_lease() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let mut push = image.push(1, "s3cret");
    push.terms.lease_ms = 2000;
    rig.push(push).await;
    let (mut clean, _) = rig.admit(&image).await;
    finish(&mut clean).await;
    let (mut resumed, _) = rig.admit(&image).await;
    let receipt = resumed.guest.receipt();
    acknowledged(&mut resumed, &[receipt]).await;
    finish(&mut resumed).await;
    resumed.renew().await.unwrap();
    recorded(&mut resumed, &[write(1, 3)]).await;
    assert_eq!(unfinished(&rig, 1).await, [(Ending::Unclean, vec![2, 3])]);
}
