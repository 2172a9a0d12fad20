//! Passes messages between a tool and a server. A message of any size goes through in pieces.

use std::convert::Infallible;
use std::io;
use std::sync::{Mutex, MutexGuard};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter, ReadHalf, WriteHalf};

use super::Ledger;
use super::messages::{self, CancelKey, HEADER_BYTES};
use crate::scrub::{Scrubber, StreamScrubber};
use crate::stream::Stream;

const BUFFER_BYTES: usize = 32 << 10;

/// From the tool.
const QUERY: u8 = b'Q';
const EXECUTE: u8 = b'E';
const FUNCTION_CALL: u8 = b'F';
const SYNC: u8 = b'S';
/// From the server.
const KEY: u8 = b'K';
const READY: u8 = b'Z';

/// What the gateway knows of one connection.
#[derive(Default)]
pub(super) struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    key: Option<CancelKey>,
    /// The messages that the server ends its answer to with [`READY`], and those endings. The login earns one too.
    asked: u64,
    answered: u64,
    executing: bool,
}

impl Progress {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no panic holds a connection's progress")
    }

    pub(super) fn key(&self) -> Option<CancelKey> {
        self.state().key
    }

    /// Whether a statement may be running.
    pub(super) fn is_busy(&self) -> bool {
        let state = self.state();
        state.executing || state.answered <= state.asked
    }
}

/// Runs until either side closes.
pub(super) async fn run(
    tool: Stream,
    server: Stream,
    progress: &Progress,
    scrubber: Scrubber,
    ledger: Ledger<'_>,
) -> io::Result<Infallible> {
    let ((from_tool, to_tool), (from_server, to_server)) = (tokio::io::split(tool), tokio::io::split(server));
    let (mut up, mut down) = (Pipe::new(from_tool, to_server), Pipe::new(from_server, to_tool));
    let requests = async {
        loop {
            let (tag, length) = up.next().await?;
            if matches!(tag, QUERY | EXECUTE | FUNCTION_CALL) {
                ledger.list("QUERY").await.map_err(io::Error::other)?;
            }
            match (tag, &mut *progress.state()) {
                (QUERY | FUNCTION_CALL | SYNC, state) => (state.asked, state.executing) = (state.asked + 1, false),
                (EXECUTE, state) => state.executing = true,
                _ => {}
            }
            up.pass(tag, length, None).await?;
        }
    };
    let responses = async {
        let mut scrubber = (!scrubber.is_idle()).then(|| (StreamScrubber::new(scrubber), ledger));
        loop {
            match down.next().await? {
                (KEY, 8) => {
                    let key = down.from.read_u64().await?.to_be_bytes();
                    progress.state().key = Some(key);
                    down.to.write_all(&messages::message(KEY, &key)).await?;
                }
                (tag, length) => {
                    progress.state().answered += u64::from(tag == READY);
                    down.pass(tag, length, scrubber.as_mut()).await?;
                }
            }
        }
    };
    // A server that fails says why and closes, so its messages go first.
    tokio::select! {
        biased;
        ended = responses => ended,
        ended = requests => ended,
    }
}

struct Pipe {
    from: BufReader<ReadHalf<Stream>>,
    to: BufWriter<WriteHalf<Stream>>,
}

impl Pipe {
    fn new(from: ReadHalf<Stream>, to: WriteHalf<Stream>) -> Self {
        Self { from: BufReader::with_capacity(BUFFER_BYTES, from), to: BufWriter::with_capacity(BUFFER_BYTES, to) }
    }

    /// Nothing stays in the buffer while we wait for more.
    async fn flush_unless_holding(&mut self, bytes: usize) -> io::Result<()> {
        if self.from.buffer().len() < bytes { self.to.flush().await } else { Ok(()) }
    }

    async fn next(&mut self) -> io::Result<(u8, u32)> {
        self.flush_unless_holding(HEADER_BYTES).await?;
        messages::read_header(&mut self.from).await
    }

    /// A mask is as long as what it covers, so the lengths in and around the body stay true.
    async fn pass(
        &mut self,
        tag: u8,
        length: u32,
        mut scrubber: Option<&mut (StreamScrubber, Ledger<'_>)>,
    ) -> io::Result<()> {
        self.to.write_all(&messages::header(tag, length)).await?;
        let mut left = length as usize;
        while left > 0 {
            self.flush_unless_holding(1).await?;
            let arrived = self.from.fill_buf().await?;
            let piece = &arrived[..arrived.len().min(left)];
            let taken = piece.len();
            match &mut scrubber {
                _ if taken == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                Some((scrubber, ledger)) => self.to.write_all(&ledger.note(scrubber.push(piece))).await?,
                None => self.to.write_all(piece).await?,
            }
            self.from.consume(taken);
            left -= taken;
        }
        self.to.write_all(&scrubber.map(|(scrubber, ledger)| ledger.note(scrubber.finish())).unwrap_or_default()).await
    }
}
