//! One request to the demo's agent, and its receipt.

use std::error::Error;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Empty};
use strongroom_attestation::Timestamp;
use strongroom_attestation::snp::{Roots, Verifier};
use strongroom_client::FrontDoor;
use strongroom_client::receipt::{self, Attested};
use strongroom_protocol::front_door::header;

pub(super) const PATH: &str = "/agents/assistant/ask";

/// Gives the answer, and the checked receipt that signs it.
pub(super) async fn ask(door: &FrontDoor) -> Result<(String, Attested), Box<dyn Error>> {
    let (headers, answer) = get(door, PATH).await?;
    let (_, bundle) =
        get(door, headers.get(header::RECEIPT).ok_or("the agent's response has no receipt")?.to_str()?).await?;
    let verifier = Verifier::new(Roots::emulated(&std::fs::read(strongroom_emulator::root_certificate()?)?)?);
    let checked = receipt::check(serde_json::from_slice(&bundle)?, &verifier, Timestamp::now());
    let attested = checked.map_err(|rejection| format!("the agent's receipt does not check: {rejection:?}"))?;
    attested.check_is_of(door.expected())?;
    if !attested.output().is(&answer) {
        return Err("the agent's receipt signs another answer".into());
    }
    Ok((String::from_utf8_lossy(&answer).into(), attested))
}

async fn get(door: &FrontDoor, path: &str) -> Result<(HeaderMap, Bytes), Box<dyn Error>> {
    let (head, body) = door.send(Request::get(path).body(Empty::<Bytes>::new())?).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    match head.status.is_success() {
        true => Ok((head.headers, body)),
        false => Err(format!("GET {path} gave {}: {}", head.status, String::from_utf8_lossy(&body)).into()),
    }
}
