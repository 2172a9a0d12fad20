use strongroom_protocol::Blob;
use strongroom_protocol::admission::{Event, FromBroker, FromEnclave, Happening};

use crate::guest::{Enclave, Image};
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
        Event { call: None, caller: "agent".into(), tool: "fetch".into(), what: Happening::Drift(HOSTILE.into()) };
    enclave.send(FromEnclave::Events(vec![event])).await;
    enclave.renew().await.unwrap();
    assert_eq!(rig.logged("drift").await[0]["message"], HOSTILE);
    for (_, line) in rig.client().await.log(0, false).await.unwrap().entries {
        assert!(line.replace("日本", "").bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line}");
    }
}
