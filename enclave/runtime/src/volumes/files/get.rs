//! Reads a file, or a piece of one, with secrets masked.

use std::io::{Read, Seek, SeekFrom};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::fs::{FileType, OFlags, Stat};
use serde_json::{Value, json};
use strongroom_gateway::Keyring;
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::PAGE_BYTES;
use strongroom_protocol::deployment::file_tools::{MAX_PIECE_BYTES, META};

use super::place::{Place, find};
use super::{Input, media};
use crate::call::Call;
use crate::volumes::walk;

pub(super) async fn run(
    call: &Arc<Call>,
    keyrings: Vec<Arc<Keyring>>,
    place: Place,
    input: &Input,
) -> Result<Value, Failure> {
    let (call, offset) = (call.clone(), input.offset);
    let length = input.length.map_or(MAX_PIECE_BYTES, |length| length.min(MAX_PIECE_BYTES));
    let volume = place.volume.clone();
    let reading = volume.work(move |top| {
        // With a margin, or a secret could be read in pieces too short to be known.
        let margin = keyrings.iter().map(|keyring| keyring.scrubber.reach()).max().unwrap_or(0) as u64;
        let before = margin.min(offset);
        let (mut bytes, stat) = read(top, &place, offset - before, before + length + margin)?;
        let wanted = bytes.len().min(before as usize)..bytes.len().min((before + length) as usize);
        for keyring in &keyrings {
            let unmasked = bytes[wanted.clone()].to_vec();
            let masked = keyring.scrubber.scrub(&mut bytes);
            if bytes[wanted.clone()] != unmasked {
                call.record_masked(&masked);
            }
        }
        Ok(result(&place, &bytes[wanted], offset, &stat))
    });
    reading.await
}

fn read(top: BorrowedFd<'_>, place: &Place, offset: u64, length: u64) -> Result<(Vec<u8>, Stat), Failure> {
    let handle = find(top, &place.path, OFlags::empty()).map_err(|error| place.failure(error))?;
    let stat = rustix::fs::fstat(&handle).map_err(|error| place.failure(error))?;
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => {}
        FileType::Directory => return Err(place.fault("is a folder; list it, and get each file")),
        _ => return Err(place.fault("is not an ordinary file")),
    }
    let read = || {
        let mut file = walk::read(&handle)?;
        let mut bytes = Vec::with_capacity((stat.st_size as u64).saturating_sub(offset).min(length) as usize);
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut bytes)?;
        std::io::Result::Ok((bytes, rustix::fs::fstat(&handle)?))
    };
    read().map_err(|error| place.failure(error))
}

fn result(place: &Place, bytes: &[u8], offset: u64, stat: &Stat) -> Value {
    let (size, end) = (stat.st_size as u64, offset + bytes.len() as u64);
    let is_whole = offset == 0 && end >= size;
    let (uri, named) = (media::uri(&place.volume.name, &place.path), media::by_name(&place.path));
    let mut block = json!({ "type": "resource", "resource": { "uri": uri } });
    if let Some(kind) = media::image(bytes).filter(|_| is_whole) {
        block = json!({ "type": "image", "mimeType": kind });
        block["data"] = BASE64_STANDARD.encode(bytes).into();
    } else if let Some(text) = media::text(bytes) {
        block["resource"]["mimeType"] = named.unwrap_or("text/plain").into();
        block["resource"]["text"] = text.into();
    } else {
        block["resource"]["mimeType"] = named.unwrap_or("application/octet-stream").into();
        block["resource"]["blob"] = BASE64_STANDARD.encode(bytes).into();
    }
    let mut blocks = vec![block];
    if !is_whole {
        let rest = if end < size { format!(" For the rest, call again with offset {end}.") } else { String::new() };
        let said = format!("These are {} of the file's {size} bytes, from byte {offset}.{rest}", bytes.len());
        blocks.push(json!({ "type": "text", "text": said }));
    }
    let version = format!("{}-{size}-{}.{}", stat.st_ino, stat.st_ctime, stat.st_ctime_nsec);
    // Only a file with holes can be longer.
    let most = (!place.volume.is_local()).then_some(place.volume.declared.size + PAGE_BYTES);
    let mut result = json!({ "_meta": { META: { "size": size, "version": version, "most": most } } });
    result["content"] = blocks.into();
    result
}
