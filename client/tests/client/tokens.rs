use strongroom_client::{Connection, TrustedEnclave};
use strongroom_protocol::boot::{Mode, Platform};
use strongroom_protocol::token::{Admitted, Appraisal, Claims, Status};
use strongroom_protocol::{Digest, PublicKey, SigningKey};

struct Meeting {
    signer: SigningKey,
    claims: Claims,
    expected: Connection,
    peer: PublicKey,
    now: u64,
}

impl Meeting {
    fn honest() -> Self {
        let (signer, peer, deployment) = (SigningKey::generate(), SigningKey::generate().public(), Digest::of(b"a"));
        let (name, mode) = (String::from("acme"), Mode::Hardware);
        let (report, quote, waivers) = Default::default();
        let appraisal = Appraisal {
            ear_status: Status::Affirming,
            ear_trustworthiness_vector: Default::default(),
            ear_attester_claims: Default::default(),
            ear_verifier_claims: Admitted {
                name: name.clone(),
                deployment,
                mode,
                platform: Platform::Snp,
                report,
                quote,
                waivers,
            },
        };
        let broker_keys = vec![signer.public()];
        let expected =
            Connection { version: 1, addresses: Vec::new(), broker_keys, name, mode, digest: Some(deployment) };
        Self { signer, claims: Claims::new(peer, 1000, 2000, appraisal), expected, peer, now: 1999 }
    }

    fn refusal(&self, token: &str) -> Option<String> {
        TrustedEnclave::check(token, &self.expected, self.peer, self.now).err().map(|failure| failure.check.to_string())
    }
}

#[test]
fn a_caller_refuses_a_token_that_differs_in_one_thing() {
    let after = |change: fn(&mut Meeting)| {
        let mut meeting = Meeting::honest();
        change(&mut meeting);
        meeting.refusal(&meeting.claims.sign(&meeting.signer)).unwrap_or_default()
    };
    assert_eq!(after(|_| ()), "");
    assert_eq!(after(|m| m.signer = SigningKey::generate()), "token_signature");
    assert_eq!(after(|m| m.expected.broker_keys.clear()), "token_signature");
    assert_eq!(after(|m| m.claims.submods.enclave.ear_status = Status::Warning), "token_status");
    assert_eq!(after(|m| m.peer = SigningKey::generate().public()), "token_key");
    assert_eq!(after(|m| m.expected.name += "2"), "token_deployment");
    assert_eq!(after(|m| m.expected.digest = Some(Digest::ZERO)), "token_digest");
    assert_eq!(after(|m| m.claims.submods.enclave.ear_verifier_claims.mode = Mode::Vm), "token_mode");
    assert_eq!(after(|m| m.now = 2000), "token_expired");
    assert_eq!(after(|m| m.now = 900), "token_expired");
}

#[test]
fn an_unsigned_token_is_no_token() {
    let meeting = Meeting::honest();
    let token = meeting.claims.sign(&meeting.signer);
    // {"alg":"none","typ":"JWT","kid":""}
    let unsigned = format!("eyJhbGciOiJub25lIiwidHlwIjoiSldUIiwia2lkIjoiIn0.{}.", token.split('.').nth(1).unwrap());
    assert_eq!(meeting.refusal(&unsigned).unwrap(), "token_format");
}
