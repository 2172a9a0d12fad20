//! Looks inside compressed bodies.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::mem::take;
use std::time::Duration;

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use http::header::{self, HeaderMap};
use strongroom_protocol::Check;
use tokio::time::{Instant, timeout_at};

use super::error::HttpError;
use super::message::Chunks;
use crate::scrub::{Scrubber, StreamScrubber};

/// Unpacks to at most a thousand times as much.
pub(super) const STEP_BYTES: usize = 1 << 10;
/// After a step that unpacks to this much, other tasks get a turn.
const LONG_STEP_BYTES: usize = 16 << 10;
/// The head of a response waits for this much of its body, to know whether it can pass as it is.
const PREVIEW_BYTES: usize = 1 << 20;
const PREVIEW_TIME: Duration = Duration::from_secs(1);
/// Input that unpacks to nothing could otherwise pile up.
const MAX_HELD_BYTES: usize = 4 << 20;

/// Stored objects often carry such labels, which compress nothing.
const NO_CODINGS: [&str; 9] = ["", "identity", "chunked", "aws-chunked", "utf-8", "utf8", "binary", "8bit", "none"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coding {
    Gzip,
    Deflate,
}

impl Coding {
    /// The error is the name of a coding that cannot be read.
    pub(super) fn of(headers: &HeaderMap) -> Result<Option<Self>, String> {
        let declared =
            [header::CONTENT_ENCODING, header::TRANSFER_ENCODING].into_iter().flat_map(|name| headers.get_all(name));
        let codings = declared.flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
        let mut codings =
            Vec::from_iter(codings.map(|coding| String::from_utf8_lossy(coding.trim_ascii()).to_ascii_lowercase()));
        codings.retain(|coding| !NO_CODINGS.contains(&coding.as_str()));
        match codings.join(", ").as_str() {
            "" => Ok(None),
            "gzip" | "x-gzip" => Ok(Some(Self::Gzip)),
            "deflate" => Ok(Some(Self::Deflate)),
            other => Err(other.into()),
        }
    }
}

pub(super) enum Inflater {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
}

impl Inflater {
    pub(super) fn new(coding: Coding) -> Self {
        match coding {
            Coding::Gzip => Self::Gzip(MultiGzDecoder::new(Vec::new()).into()),
            Coding::Deflate => Self::Deflate(ZlibDecoder::new(Vec::new()).into()),
        }
    }

    /// All that the input so far unpacks to, and that was not returned before. Takes up to [`STEP_BYTES`].
    pub(super) async fn step(&mut self, input: &[u8]) -> io::Result<Vec<u8>> {
        let decoder: &mut (dyn Write + Send) = match self {
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
        };
        decoder.write_all(input).and_then(|()| decoder.flush())?;
        let unpacked = take(match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
        });
        if unpacked.len() > LONG_STEP_BYTES {
            tokio::task::yield_now().await;
        }
        Ok(unpacked)
    }

    fn finish(&mut self) -> io::Result<()> {
        match self {
            Self::Gzip(decoder) => decoder.try_finish(),
            Self::Deflate(decoder) => decoder.try_finish(),
        }
    }
}

pub(super) enum Screened {
    /// The upstream's own bytes. They break off before any secret.
    AsStored(Chunks),
    /// It holds a secret, so it has to be masked.
    Unpacked(Chunks),
}

/// A stored file must arrive byte for byte, so a response is unpacked for the tool only if there is something to mask.
pub(super) async fn screen(chunks: Chunks, coding: Coding, scrubber: &Scrubber) -> Result<Screened, HttpError> {
    let mut screen = Screen {
        steps: in_steps(chunks),
        inflater: Inflater::new(coding),
        packed: Watch::new(scrubber),
        unpacked: Watch::new(scrubber),
        held: VecDeque::new(),
        released: 0,
        state: State::Open,
    };
    let deadline = Instant::now() + PREVIEW_TIME;
    while screen.state == State::Open && screen.packed.seen < PREVIEW_BYTES {
        let Ok(step) = timeout_at(deadline, screen.steps.try_next()).await else { break };
        screen.take(step?).await?;
    }
    if screen.state == State::FoundSecret {
        let held = stream::iter(screen.held).map(|held| Ok(held.bytes));
        return Ok(Screened::Unpacked(unpack(held.chain(screen.steps).boxed(), coding)));
    }
    let passed = stream::try_unfold(screen, |mut screen| async { Ok(screen.next().await?.map(|next| (next, screen))) });
    Ok(Screened::AsStored(passed.boxed()))
}

fn in_steps(chunks: Chunks) -> Chunks {
    let split = |mut chunk: Bytes| {
        stream::iter(std::iter::from_fn(move || {
            (!chunk.is_empty()).then(|| Ok(chunk.split_to(chunk.len().min(STEP_BYTES))))
        }))
    };
    chunks.map_ok(split).try_flatten().fuse().boxed()
}

pub(super) fn unpack(chunks: Chunks, coding: Coding) -> Chunks {
    let unpacked = stream::try_unfold((in_steps(chunks), Inflater::new(coding)), |(mut steps, mut inflater)| async {
        match steps.try_next().await? {
            Some(step) => Ok(Some((inflater.step(&step).await.map_err(damaged)?.into(), (steps, inflater)))),
            None => inflater.finish().map(|()| None).map_err(damaged),
        }
    });
    unpacked.boxed()
}

fn damaged(cause: impl std::fmt::Display) -> HttpError {
    HttpError::withheld(
        Check::ResponseEncoding,
        format!("the response cannot be unpacked and checked for secrets: {cause}"),
    )
}

/// Passes compressed bytes on once neither they nor what they unpack to can be part of a secret.
struct Screen {
    steps: Chunks,
    inflater: Inflater,
    packed: Watch,
    unpacked: Watch,
    held: VecDeque<Held>,
    released: usize,
    state: State,
}

#[derive(PartialEq, Eq)]
enum State {
    Open,
    Ended,
    FoundSecret,
}

/// One step, with how far each stream had come after it.
struct Held {
    bytes: Bytes,
    packed_end: usize,
    unpacked_end: usize,
}

impl Screen {
    /// `None` is the end of the body.
    async fn take(&mut self, step: Option<Bytes>) -> Result<(), HttpError> {
        let (found, otherwise) = match step {
            Some(bytes) => {
                let unpacked = self.inflater.step(&bytes).await.map_err(damaged)?;
                let found = self.packed.finds_secret(Some(&bytes)) | self.unpacked.finds_secret(Some(&unpacked));
                self.held.push_back(Held { bytes, packed_end: self.packed.seen, unpacked_end: self.unpacked.seen });
                (found, State::Open)
            }
            None => (self.packed.finds_secret(None) | self.unpacked.finds_secret(None), State::Ended),
        };
        self.state = if found { State::FoundSecret } else { otherwise };
        if self.packed.seen - self.released > MAX_HELD_BYTES {
            return Err(damaged("a long stretch of it unpacks to nothing"));
        }
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<Bytes>, HttpError> {
        loop {
            if self.state == State::FoundSecret {
                let message =
                    "the response is compressed and holds a secret far into its body, so it was cut off there";
                return Err(HttpError::withheld(Check::ResponseSecret, message));
            }
            let is_clear =
                |held: &mut Held| held.packed_end <= self.packed.cleared && held.unpacked_end <= self.unpacked.cleared;
            if let Some(held) = self.held.pop_front_if(is_clear) {
                self.released = held.packed_end;
                return Ok(Some(held.bytes));
            }
            if self.state == State::Ended {
                return Ok(None);
            }
            let step = self.steps.try_next().await?;
            self.take(step).await?;
        }
    }
}

/// Searches a stream without changing it.
struct Watch {
    scrubber: StreamScrubber,
    seen: usize,
    cleared: usize,
}

impl Watch {
    fn new(scrubber: &Scrubber) -> Self {
        Self { scrubber: StreamScrubber::new(scrubber.clone()), seen: 0, cleared: 0 }
    }

    fn finds_secret(&mut self, chunk: Option<&[u8]>) -> bool {
        let (passed, masked) = match chunk {
            Some(chunk) => self.scrubber.push(chunk),
            None => self.scrubber.finish(),
        };
        self.seen += chunk.map_or(0, <[u8]>::len);
        self.cleared += passed.len();
        !masked.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use flate2::write::GzEncoder;

    use super::*;
    use crate::scrub::Matcher;

    const SECRET: &[u8] = b"s3cret-0123456789-abcdef";

    /// It hardly compresses.
    fn noise(length: usize) -> Vec<u8> {
        let words =
            std::iter::successors(Some(1u64), |word| Some(word.wrapping_mul(6364136223846793005).wrapping_add(1)));
        words.map(|word| (word >> 56) as u8).take(length).collect()
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    /// Whether it passed as stored, what passed, and the check that ended it.
    async fn screened(stored: &[u8], chunk_bytes: usize) -> (bool, Vec<u8>, Option<String>) {
        let chunks = Vec::from_iter(stored.chunks(chunk_bytes).map(|chunk| Ok(Bytes::copy_from_slice(chunk))));
        let scrubber = Scrubber::new([Matcher::new("key", SECRET).into()]);
        let (as_stored, mut chunks) = match screen(stream::iter(chunks).boxed(), Coding::Gzip, &scrubber).await {
            Ok(Screened::AsStored(chunks)) => (true, chunks),
            Ok(Screened::Unpacked(chunks)) => (false, chunks),
            Err(error) => return (false, Vec::new(), Some(error.check.to_string())),
        };
        let mut passed = Vec::new();
        loop {
            match chunks.try_next().await {
                Ok(Some(chunk)) => passed.extend_from_slice(&chunk),
                end => return (as_stored, passed, end.err().map(|error| error.check.to_string())),
            }
        }
    }

    #[tokio::test]
    async fn a_file_without_a_secret_passes_as_stored() {
        for (length, chunk_bytes) in [(0, 7), (5000, 1), (PREVIEW_BYTES + 5000, 16 << 10)] {
            let stored = [gzip(&noise(length)), gzip(b"a second member")].concat();
            assert!(screened(&stored, chunk_bytes).await == (true, stored, None), "{length}");
        }
    }

    #[tokio::test]
    async fn an_early_secret_has_the_response_unpacked() {
        let text = [&noise(3000), SECRET, b" and more"].concat();
        assert!(screened(&gzip(&text), 100).await == (false, text, None));
    }

    #[tokio::test]
    async fn a_late_secret_ends_the_response_before_its_first_byte() {
        let before = noise(PREVIEW_BYTES + 5000);
        let (as_stored, passed, check) = screened(&gzip(&[&before, SECRET, &noise(9000)].concat()), 1000).await;
        assert_eq!((as_stored, check.as_deref()), (true, Some("response_secret")));
        let (mut inflater, mut unpacked) = (Inflater::new(Coding::Gzip), Vec::new());
        for step in passed.chunks(STEP_BYTES) {
            unpacked.extend(inflater.step(step).await.unwrap());
        }
        assert!(!unpacked.is_empty() && before.starts_with(&unpacked));
    }

    #[tokio::test]
    async fn what_cannot_be_unpacked_is_withheld() {
        assert_eq!(screened(b"this is no gzip at all", 5).await.2.as_deref(), Some("response_encoding"));
    }
}
