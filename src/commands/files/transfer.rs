//! The calls that move a file, a piece at a time.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use strongroom_client::{Bundle, Fleet};
use strongroom_local::note;
use strongroom_protocol::boot::Mode;
use strongroom_protocol::deployment::file_tools::{DELETE, GET, LIST, MAX_LISTED, META, PUT};
use strongroom_protocol::{Check, Failure};

use super::place::Place;
use crate::outcome::Outcome;
use crate::output;

const PIECE_BYTES: u64 = 2 << 20;
/// A caller's `rate` is per second.
const RATE_PAUSE: std::time::Duration = std::time::Duration::from_millis(250);
const MAX_PAUSES: usize = 20;

pub(super) struct Transfer {
    fleet: Fleet,
    masked: BTreeMap<String, u64>,
    /// Of the last call.
    receipt: Option<Bundle>,
}

impl Transfer {
    pub(super) fn new(fleet: Fleet) -> Self {
        Self { fleet, masked: BTreeMap::new(), receipt: None }
    }

    pub(super) fn mode(&self) -> Mode {
        self.fleet.mode()
    }

    pub(super) fn account_for(self, outcome: Outcome) -> Outcome {
        output::describe_masked(&self.masked).for_each(note);
        outcome.with_json(json!({ "mode": self.mode(), "masked": self.masked, "receipt": self.receipt }))
    }

    async fn call(&mut self, tool: &str, place: &Place, mut input: Value) -> Result<Value, Failure> {
        if !self.fleet.client().await?.tools.contains_key(tool) {
            let verb = if [PUT, DELETE].contains(&tool) { "write to" } else { "read" };
            let message = format!(
                "this caller can {verb} no volume; it needs a tool that mounts one, and see the volume's `files`"
            );
            return Err(Failure::refused(Check::Volume, message));
        }
        (input["volume"], input["path"]) = (place.volume.as_str().into(), place.path().into());
        let mut answer = self.fleet.call(tool, input.to_string(), None).await?;
        for _ in 0..MAX_PAUSES {
            // Such a call was turned away before it ran.
            if answer.result.failure.as_ref().is_none_or(|failure| failure.check != Check::Rate) {
                break;
            }
            tokio::time::sleep(RATE_PAUSE).await;
            answer = self.fleet.call(tool, input.to_string(), None).await?;
        }
        self.receipt = answer.receipt();
        for (secret, count) in answer.result.masked {
            *self.masked.entry(secret).or_default() += count;
        }
        answer
            .result
            .failure
            .map_or_else(|| serde_json::from_slice(&answer.result.output).map_err(|_| malformed()), Err)
    }

    pub(super) async fn put(
        &mut self,
        mut source: impl Read,
        to: &Place,
        unreadable: impl Fn(io::Error) -> Failure,
    ) -> Result<Value, Failure> {
        let (mut piece, mut offset) = (Vec::new(), 0);
        loop {
            piece.clear();
            let length = source.by_ref().take(PIECE_BYTES).read_to_end(&mut piece).map_err(&unreadable)? as u64;
            let mut input = json!({ "offset": offset, "more": length == PIECE_BYTES });
            input["base64"] = BASE64_STANDARD.encode(&piece).into();
            let mut result = self.call(PUT, to, input).await?;
            if length < PIECE_BYTES {
                return Ok(result["structuredContent"].take());
            }
            offset += length;
        }
    }

    /// Returns the file's size.
    pub(super) async fn get(
        &mut self,
        from: &Place,
        sink: &mut impl Write,
        unwritable: impl Fn(io::Error) -> Failure,
    ) -> Result<u64, Failure> {
        let (mut offset, mut first) = (0, None);
        loop {
            let result = self.call(GET, from, json!({ "offset": offset, "length": PIECE_BYTES })).await?;
            let (facts, piece) = (&result["_meta"][META], content(&result["content"][0]).ok_or_else(malformed)?);
            let size = facts["size"].as_u64().ok_or_else(malformed)?;
            if first.get_or_insert_with(|| facts.clone()) != facts || piece.is_empty() && offset < size {
                return Err(Failure::unavailable(
                    Check::Volume,
                    format!("{from} changed while it was read; get it again"),
                ));
            }
            if let Some(most) = facts["most"].as_u64().filter(|most| size > *most) {
                let message = format!(
                    "{from} is mostly holes: it is {size} bytes long, in a volume of {most}; have a tool pack it"
                );
                return Err(Failure::tool(Check::VolumeSize, message));
            }
            sink.write_all(&piece).and_then(|()| sink.flush()).map_err(&unwritable)?;
            offset += piece.len() as u64;
            if offset >= size {
                return Ok(offset);
            }
        }
    }

    pub(super) async fn list(&mut self, place: &Place) -> Result<Vec<Value>, Failure> {
        let (mut files, mut input) = (Vec::new(), json!({ "limit": MAX_LISTED }));
        loop {
            let mut page = self.call(LIST, place, input.clone()).await?["structuredContent"].take();
            files.append(page["files"].as_array_mut().ok_or_else(malformed)?);
            input["after"] = page["next"].take();
            if input["after"].is_null() {
                return Ok(files);
            }
        }
    }

    pub(super) async fn delete(&mut self, place: &Place, recursive: bool) -> Result<Value, Failure> {
        Ok(self.call(DELETE, place, json!({ "recursive": recursive })).await?["structuredContent"].take())
    }
}

fn content(block: &Value) -> Option<Vec<u8>> {
    let encoded = || BASE64_STANDARD.decode(block["data"].as_str().or(block["resource"]["blob"].as_str())?).ok();
    block["resource"]["text"].as_str().map(Vec::from).or_else(encoded)
}

fn malformed() -> Failure {
    Failure::unavailable(Check::Volume, "the enclave's answer is malformed; check that both ends run the same release")
}
