use strongroom_protocol::receipt::{ChainHead, Receipt, ReceiptError, VERSION, VerifiedReceipt};
use strongroom_protocol::{Digest, SigningKey};

fn after(head: ChainHead) -> Receipt {
    Receipt {
        version: VERSION,
        mode: Default::default(),
        name: "acme".into(),
        deployment: Digest::ZERO,
        sequence: head.sequence + 1,
        previous: head.digest,
        call: Some(1),
        started_ms: 1,
        duration_ms: 2,
        caller: "agent".into(),
        tool: "tool".into(),
        input: Digest::ZERO,
        output: Digest::ZERO,
        failure: None,
        activity: Default::default(),
    }
}

#[test]
fn no_byte_of_a_receipt_can_be_changed_or_added() {
    let key = SigningKey::generate();
    let signed = after(ChainHead::EMPTY).sign(&key);
    let check = |signed: &[u8]| VerifiedReceipt::check(signed, &key.public()).err();
    assert_eq!(check(&signed), None);
    for place in 0..signed.len() {
        let mut changed = signed.clone();
        changed[place] ^= 1;
        assert!(check(&changed).is_some(), "byte {place}");
    }
    assert_eq!(check(&[&signed[..], &[0]].concat()), Some(ReceiptError::Malformed));
    assert_eq!(check(&after(ChainHead::EMPTY).sign(&SigningKey::generate())), Some(ReceiptError::Signature));
    assert_eq!(check(&Receipt { version: 3, ..after(ChainHead::EMPTY) }.sign(&key)), Some(ReceiptError::Version(3)));
}

#[test]
fn a_receipt_follows_only_the_one_before_it() {
    let key = SigningKey::generate();
    let verified = |receipt: Receipt| VerifiedReceipt::check(&receipt.sign(&key), &key.public()).unwrap();
    let first = verified(after(ChainHead::EMPTY)).head();
    assert!(verified(after(first)).follows(&first));
    assert!(!verified(Receipt { sequence: 3, ..after(first) }).follows(&first));
    assert!(!verified(Receipt { previous: Digest::ZERO, ..after(first) }).follows(&first));
}
