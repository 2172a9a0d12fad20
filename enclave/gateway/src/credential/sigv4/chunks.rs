//! Signs the chunks of an upload to S3 again. Each signature covers the one before it, and no length changes.
//!
//! A chunk is `SIZE;chunk-signature=SIGNATURE`, a line end, the data and a line end. After the empty one come any trailers.

use bytes::{Bytes, BytesMut};
use memchr::memmem;

use super::{Signer, sha256};

/// A chunk's signature stands before its data, so the gateway holds each whole. AWS's SDKs send 64 KiB to 1 MiB.
pub(crate) const MAX_CHUNK_BYTES: usize = 1 << 20;
const MAX_TRAILER_BYTES: usize = 4096;
const SIGNATURE_BYTES: usize = 64;
const CHUNK_MARK: &str = ";chunk-signature=";
const MAX_LINE_BYTES: usize = 16 + CHUNK_MARK.len() + SIGNATURE_BYTES + 2;
const TRAILER_MARK: &[u8] = b"x-amz-trailer-signature:";
const MALFORMED: &str = "its signed chunks are malformed";

pub(crate) struct ChunkSigner {
    signer: Signer,
    held: BytesMut,
    has_had_last_chunk: bool,
}

impl ChunkSigner {
    /// `signer` has signed the request's head.
    pub(crate) fn new(signer: Signer) -> Self {
        Self { signer, held: BytesMut::new(), has_had_last_chunk: false }
    }

    /// What can be sent now.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> Result<Bytes, &'static str> {
        self.held.extend_from_slice(bytes);
        let mut signed = 0;
        while !self.has_had_last_chunk {
            let Some(length) = self.sign_chunk_at(signed)? else { break };
            signed += length;
        }
        if self.has_had_last_chunk && self.held.len() - signed > MAX_TRAILER_BYTES {
            return Err("its trailers are longer than 4 KiB");
        }
        Ok(self.held.split_to(signed).freeze())
    }

    /// The chunk's whole length, once all of it is here.
    fn sign_chunk_at(&mut self, start: usize) -> Result<Option<usize>, &'static str> {
        let rest = &mut self.held[start..];
        let Some(line_end) = memmem::find(&rest[..rest.len().min(MAX_LINE_BYTES)], b"\r\n") else {
            return if rest.len() < MAX_LINE_BYTES { Ok(None) } else { Err(MALFORMED) };
        };
        let line = str::from_utf8(&rest[..line_end]).ok().and_then(|line| line.split_once(CHUNK_MARK));
        let size = line.filter(|(_, signature)| signature.len() == SIGNATURE_BYTES);
        let size = size.and_then(|(size, _)| usize::from_str_radix(size, 16).ok()).ok_or(MALFORMED)?;
        if size > MAX_CHUNK_BYTES {
            return Err("a signed chunk is larger than 1 MiB; send smaller ones");
        }
        let data = line_end + 2..line_end + 2 + size;
        let length = if size == 0 { data.end } else { data.end + 2 };
        match rest.get(data.end..length) {
            None => return Ok(None),
            Some(b"" | b"\r\n") => {}
            Some(_) => return Err(MALFORMED),
        }
        let before = std::mem::take(&mut self.signer.last);
        self.signer.sign("-PAYLOAD", &[&before, &sha256(b""), &sha256(&rest[data])]);
        rest[line_end - SIGNATURE_BYTES..line_end].copy_from_slice(self.signer.last.as_bytes());
        self.has_had_last_chunk = size == 0;
        Ok(Some(length))
    }

    /// The rest, once the tool has sent all.
    pub(crate) fn finish(mut self) -> Result<Bytes, &'static str> {
        if !self.has_had_last_chunk {
            return Err("it ends before its last signed chunk");
        }
        let Some(mark) = memmem::find(&self.held, TRAILER_MARK) else { return Ok(self.held.freeze()) };
        let lines =
            self.held[..mark].split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        let trailers = Vec::from_iter(lines.flat_map(|line| [line, b"\n"])).concat();
        let before = std::mem::take(&mut self.signer.last);
        self.signer.sign("-TRAILER", &[&before, &sha256(&trailers)]);
        let start = mark + TRAILER_MARK.len();
        self.held
            .get_mut(start..start + SIGNATURE_BYTES)
            .ok_or(MALFORMED)?
            .copy_from_slice(self.signer.last.as_bytes());
        Ok(self.held.freeze())
    }
}
