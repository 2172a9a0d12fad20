//! Trees that an attested key has signed, and that no honest enclave would.

use strongroom_attestation::Timestamp;
use strongroom_attestation::snp::{Roots, Verifier};
use strongroom_client::Bundle;
use strongroom_client::receipt::{self, MAX_DEPTH, MAX_DESCENDANTS, Rejection};
use strongroom_emulator::Emulator;
use strongroom_measurements::LaunchDigest;
use strongroom_protocol::boot::{Mode, Platform};
use strongroom_protocol::evidence::{Binding, Evidence, Proof};
use strongroom_protocol::receipt::{Activity, Branch, Child, Receipt};
use strongroom_protocol::{Blob, Check, Digest, SigningKey};

/// A call of agent `a` by agent `a`.
fn plain() -> Receipt {
    Receipt {
        version: 2,
        mode: Mode::Process,
        name: "acme".into(),
        deployment: Digest::ZERO,
        sequence: 1,
        previous: Digest::ZERO,
        call: Some(1),
        started_ms: 0,
        duration_ms: 0,
        caller: "ada".into(),
        tool: "a".into(),
        input: Digest::ZERO,
        output: Digest::ZERO,
        failure: None,
        activity: Activity { agent: Some("a".into()), ..Activity::default() },
    }
}

fn signed(key: &SigningKey, mut receipt: Receipt, children: Vec<Branch>) -> Branch {
    let listed = |child: &Branch| Child { call: 1, tool: "a".into(), digest: Digest::of(&child.signed) };
    receipt.activity.children = children.iter().map(listed).collect();
    Branch { signed: receipt.sign(key).into(), salt: Blob::default(), children }
}

/// Why a receipt with these children is refused. Empty if it is not.
fn refusal(key: &SigningKey, children: Vec<Branch>) -> String {
    let binding =
        Binding { nonce: [0; 32], exporter: [0; 32], enclave_key: key.public(), attestation_key: Blob::default() };
    let report = Emulator::for_snp_vm(LaunchDigest([0; 48]), None).unwrap().report(&binding).unwrap();
    let proof = Proof { binding, evidence: Evidence { platform: Platform::Snp, report, quote: None } };
    let Branch { signed, salt, children } = signed(key, plain(), children);
    let bundle = Bundle { version: Bundle::VERSION, signed, salt, token: String::new(), proof, children };
    let roots = Roots::emulated(&std::fs::read(strongroom_emulator::root_certificate().unwrap()).unwrap()).unwrap();
    match receipt::check(bundle, &Verifier::new(roots), Timestamp::now()) {
        Ok(_) => String::new(),
        Err(Rejection::Receipt(failure)) if failure.check == Check::ReceiptTree => failure.message,
        Err(other) => panic!("{other:?}"),
    }
}

#[test]
fn a_child_that_differs_in_one_thing_is_refused() {
    let key = SigningKey::generate();
    let after = |change: fn(&mut Receipt)| {
        let mut child = plain();
        change(&mut child);
        refusal(&key, vec![signed(&key, child, Vec::new())])
    };
    assert_eq!(after(|_| ()), "");
    assert!(after(|child| child.call = Some(2)).ends_with("another call number"));
    assert!(after(|child| child.tool += "b").ends_with("another tool"));
    assert!(after(|child| child.caller += "m").ends_with("another caller"));
    assert!(after(|child| child.activity.agent = None).ends_with("another agent"));
    assert!(after(|child| child.deployment = Digest::of(b"")).ends_with("another deployment"));
    assert!(refusal(&key, vec![signed(&SigningKey::generate(), plain(), Vec::new())]).contains("did not sign"));
}

#[test]
fn a_tree_is_bounded_in_depth_and_size() {
    let key = SigningKey::generate();
    let chain = |levels| (0..levels).fold(Vec::new(), |below, _| vec![signed(&key, plain(), below)]);
    assert_eq!(refusal(&key, chain(MAX_DEPTH)), "");
    assert!(refusal(&key, chain(MAX_DEPTH + 1)).contains("limits"));
    assert!(refusal(&key, vec![chain(1).remove(0); MAX_DESCENDANTS + 1]).contains("limits"));
}
