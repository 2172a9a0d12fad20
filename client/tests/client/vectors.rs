//! The cases that the SDKs run too.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use strongroom_attestation::Timestamp;
use strongroom_attestation::snp::{Roots, Verifier};
use strongroom_client::receipt::{self, Rejection};
use strongroom_client::{Bundle, Check, Connection, Failure, PublicKey, TrustedEnclave};
use strongroom_protocol::Blob;

fn read<T: DeserializeOwned>(name: &str) -> T {
    let path = format!("{}/../sdk/vectors/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn tokens() {
    #[derive(Deserialize)]
    struct Vectors {
        cases: Vec<Case>,
    }
    #[derive(Deserialize)]
    struct Case {
        name: String,
        token: String,
        connection: Connection,
        peer: PublicKey,
        now: u64,
        check: Option<String>,
    }

    let Vectors { cases } = read("tokens");
    let differing = cases.iter().filter_map(|case| {
        let refusal = TrustedEnclave::check(&case.token, &case.connection, case.peer, case.now).err();
        let check = refusal.map(|failure| failure.check.to_string());
        (check != case.check).then(|| format!("{}: {check:?}", case.name))
    });
    assert_eq!(Vec::from_iter(differing), [""; 0]);
    assert!(cases.len() > 10);
}

#[test]
fn receipts() {
    #[derive(Deserialize)]
    struct Vectors {
        at: i64,
        emulated_root: String,
        cases: Vec<Case>,
    }
    #[derive(Deserialize)]
    struct Case {
        name: String,
        receipt: Bundle,
        connection: Connection,
        input: Option<Blob>,
        output: Option<Blob>,
        check: Option<String>,
    }

    let Vectors { at, emulated_root, cases } = read("receipts");
    let verifier = Verifier::new(Roots::emulated(emulated_root.as_bytes()).unwrap());
    let judge = |case: &Case| {
        let checked = receipt::check(case.receipt.clone(), &verifier, Timestamp::from_second(at).unwrap());
        let attested = checked.map_err(|rejection| match rejection {
            Rejection::Evidence(refusal) => Failure::from(refusal).check,
            Rejection::Receipt(failure) => failure.check,
        })?;
        attested.check_is_of(&case.connection).map_err(|failure| failure.check)?;
        case.input.iter().all(|input| attested.input().is(input)).then_some(()).ok_or(Check::ReceiptInput)?;
        case.output.iter().all(|output| attested.output().is(output)).then_some(()).ok_or(Check::ReceiptOutput)
    };
    let differing = cases.iter().filter_map(|case| {
        let check = judge(case).err().map(|check| check.to_string());
        (check != case.check).then(|| format!("{}: {check:?}", case.name))
    });
    assert_eq!(Vec::from_iter(differing), [""; 0]);
    assert!(cases.len() > 10);
}
