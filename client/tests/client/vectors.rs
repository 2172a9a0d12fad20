//! The cases that the SDKs run too.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use strongroom_client::{Connection, PublicKey, TrustedEnclave};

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
