//! One direction of a connection. A message of any size goes through in pieces, and waits only for the next call.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::future::pending;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter, ReadHalf, WriteHalf};

use super::ledger::{Ledger, LoggedIn};
use super::reader::Reader;
use super::usage::{Direction, Usage};
use crate::scrub::{Masked, StreamScrubber};
use crate::stream::Stream;

const BUFFER_BYTES: usize = 32 << 10;

/// It writes content, which is scrubbed on its way to the tool, and framing, which is not.
///
/// Between calls, both directions stop on the tool's side. So the gateway still sees when a statement has ended.
pub(crate) struct Pipe<'a> {
    pub(crate) ledger: Ledger<'a>,
    from: Source,
    to: Writer<'a>,
}

struct Source {
    stream: ReadHalf<Stream>,
    buffer: BytesMut,
}

impl Source {
    async fn read_more(&mut self) -> io::Result<()> {
        self.buffer.reserve(BUFFER_BYTES);
        match self.stream.read_buf(&mut self.buffer).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Reads ahead, as far as there is room, to notice if the sender goes.
    async fn closed(&mut self) -> io::Error {
        while self.buffer.len() < BUFFER_BYTES {
            if let Err(error) = self.read_more().await {
                return error;
            }
        }
        pending().await
    }
}

impl Reader for Pipe<'_> {
    async fn arrived(&mut self) -> io::Result<&[u8]> {
        if self.from.buffer.is_empty() {
            match self.to.direction {
                Direction::ToServer => self.read_from_tool().await?,
                Direction::ToTool => self.read_from_server().await?,
            }
        }
        Ok(&self.from.buffer)
    }

    fn consume(&mut self, length: usize) {
        self.from.buffer.advance(length);
    }
}

impl<'a> Pipe<'a> {
    /// From the tool, and to it.
    pub(crate) fn pair(tool: Stream, server: LoggedIn, ledger: Ledger<'a>) -> (Self, Self) {
        let LoggedIn { stream, scrubber, usage } = server;
        let pipe = |direction, from, to, scrubber| {
            let to = Writer {
                stream: BufWriter::with_capacity(BUFFER_BYTES, to),
                direction,
                scrubber,
                ledger,
                usage: usage.clone(),
                masked: Masked::default(),
                taken: 0,
                written: 0,
                deferred: VecDeque::new(),
            };
            Self { ledger, from: Source { stream: from, buffer: BytesMut::new() }, to }
        };
        let ((from_tool, to_tool), (from_server, to_server)) = (tokio::io::split(tool), tokio::io::split(stream));
        let scrubber = (!scrubber.is_idle()).then(|| StreamScrubber::new(scrubber));
        (pipe(Direction::ToServer, from_tool, to_server, None), pipe(Direction::ToTool, from_server, to_tool, scrubber))
    }

    async fn read_from_tool(&mut self) -> io::Result<()> {
        self.to.flush().await?;
        self.from.read_more().await?;
        self.await_call(None).await
    }

    async fn read_from_server(&mut self) -> io::Result<()> {
        let is_unflushed = !self.to.stream.buffer().is_empty();
        let has_read = tokio::select! {
            biased;
            _ = self.ledger.tenant.next(), if is_unflushed => false,
            read = self.from.read_more(), if is_unflushed => read.map(|()| true)?,
            else => false,
        };
        if !has_read {
            self.to.flush().await?;
            self.from.read_more().await?;
        }
        self.to.usage.note_answer();
        Ok(())
    }

    /// Charges a statement to the lease, and lists it for the receipt.
    pub(crate) async fn list(&mut self, statement: &str) -> io::Result<()> {
        self.await_call(Some(statement)).await
    }

    /// What a tool sends between calls waits for the next. If the tool closes the connection first, it is never sent.
    async fn await_call(&mut self, statement: Option<&str>) -> io::Result<()> {
        let ledger = self.ledger;
        loop {
            let requester = match ledger.tenant.current() {
                Some(requester) => requester,
                None if ledger.tenant.is_idle_after_cut() => return Err(ledger.end_for_cut_call()),
                None => tokio::select! {
                    biased;
                    error = self.from.closed() => return Err(error),
                    requester = ledger.tenant.next() => requester,
                },
            };
            if ledger.clear(&self.to.usage, &requester, Direction::ToServer, statement).await? {
                return Ok(());
            }
        }
    }

    /// If it interrupts content, a secret is still found across it.
    pub(crate) async fn write_framing(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.to.written == self.to.taken {
            return self.to.write(bytes).await;
        }
        self.to.deferred.push_back((self.to.taken, bytes.into()));
        Ok(())
    }

    pub(crate) async fn write_content(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.to.content(bytes).await
    }

    /// Passes this many bytes on as content.
    pub(crate) async fn pass(&mut self, mut left: u64) -> io::Result<()> {
        while left > 0 {
            let length = left.min(self.arrived().await?.len() as u64);
            self.to.content(&self.from.buffer[..length as usize]).await?;
            self.consume(length as usize);
            left -= length;
        }
        Ok(())
    }

    /// No secret runs on past this point, so the scrubber lets go of what it holds.
    pub(crate) async fn end_content(&mut self) -> io::Result<()> {
        match self.to.scrubber.as_mut().map(StreamScrubber::finish) {
            Some(scrubbed) => self.to.release(scrubbed).await,
            None => Ok(()),
        }
    }

    /// Tells the far side that no more will come.
    pub(crate) async fn close(&mut self) -> io::Result<()> {
        self.to.flush().await?;
        self.to.stream.shutdown().await
    }
}

struct Writer<'a> {
    stream: BufWriter<WriteHalf<Stream>>,
    direction: Direction,
    scrubber: Option<StreamScrubber>,
    ledger: Ledger<'a>,
    usage: Arc<Usage>,
    /// Of what has not left yet.
    masked: Masked,
    /// How much content the scrubber has been given, and how much of that it has let go.
    taken: u64,
    written: u64,
    /// Framing that belongs after content which the scrubber still holds, each with its place in the content.
    deferred: VecDeque<(u64, Vec<u8>)>,
}

impl Writer<'_> {
    /// Returns once bytes may leave. Those for the server have waited already.
    async fn await_call(&mut self) -> io::Result<()> {
        while self.direction == Direction::ToTool {
            let requester = self.ledger.tenant.next().await;
            if self.ledger.clear(&self.usage, &requester, self.direction, None).await? {
                requester.record_masked(&std::mem::take(&mut self.masked));
                break;
            }
        }
        Ok(())
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.stream.buffer().len() + bytes.len() >= BUFFER_BYTES {
            self.await_call().await?;
        }
        self.stream.write_all(bytes).await
    }

    async fn flush(&mut self) -> io::Result<()> {
        if !self.stream.buffer().is_empty() {
            self.await_call().await?;
        }
        self.stream.flush().await
    }

    async fn content(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(scrubber) = &mut self.scrubber else { return self.write(bytes).await };
        let scrubbed = scrubber.push(bytes);
        self.taken += bytes.len() as u64;
        self.release(scrubbed).await
    }

    async fn release(&mut self, (mut bytes, masked): (Bytes, Masked)) -> io::Result<()> {
        self.masked.add(&masked);
        let end = self.written + bytes.len() as u64;
        while let Some((place, framing)) = self.deferred.pop_front_if(|(place, _)| *place <= end) {
            let before = bytes.split_to((place - self.written) as usize);
            self.write(&before).await?;
            self.write(&framing).await?;
            self.written = place;
        }
        self.written = end;
        self.write(&bytes).await
    }
}
