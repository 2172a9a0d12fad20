//! One direction of a connection. A message of any size goes through in pieces, and nothing waits in a buffer.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader, BufWriter, ReadHalf, WriteHalf};

use super::ledger::{Ledger, LoggedIn};
use crate::scrub::{Masked, StreamScrubber};
use crate::stream::Stream;

const BUFFER_BYTES: usize = 32 << 10;

/// Reads that take no more than they are asked for.
pub(crate) trait Reader: Send {
    /// What has arrived and is not consumed. It waits for at least one byte.
    fn arrived(&mut self) -> impl Future<Output = io::Result<&[u8]>> + Send;

    fn consume(&mut self, length: usize);

    fn read_exact(&mut self, mut buffer: &mut [u8]) -> impl Future<Output = io::Result<()>> + Send {
        async move {
            while !buffer.is_empty() {
                let arrived = self.arrived().await?;
                let (filled, rest) = buffer.split_at_mut(arrived.len().min(buffer.len()));
                filled.copy_from_slice(&arrived[..filled.len()]);
                self.consume(filled.len());
                buffer = rest;
            }
            Ok(())
        }
    }

    fn read_array<const N: usize>(&mut self) -> impl Future<Output = io::Result<[u8; N]>> + Send {
        async {
            let mut array = [0; N];
            self.read_exact(&mut array).await.map(|()| array)
        }
    }

    /// What comes before `end`, or the first `limit` bytes of that.
    fn read_before(&mut self, end: u8, limit: usize) -> impl Future<Output = io::Result<Vec<u8>>> + Send {
        async move {
            let mut read = Vec::new();
            while read.len() < limit {
                let arrived = self.arrived().await?;
                let allowed = &arrived[..arrived.len().min(limit - read.len())];
                let length = memchr::memchr(end, allowed).unwrap_or(allowed.len());
                if length == 0 {
                    break;
                }
                read.extend(&allowed[..length]);
                self.consume(length);
            }
            Ok(read)
        }
    }

    fn skip(&mut self, mut left: u64) -> impl Future<Output = io::Result<()>> + Send {
        async move {
            while left > 0 {
                let length = left.min(self.arrived().await?.len() as u64);
                self.consume(length as usize);
                left -= length;
            }
            Ok(())
        }
    }
}

impl<S: AsyncRead + Unpin + Send> Reader for BufReader<S> {
    async fn arrived(&mut self) -> io::Result<&[u8]> {
        match self.fill_buf().await? {
            [] => Err(io::ErrorKind::UnexpectedEof.into()),
            arrived => Ok(arrived),
        }
    }

    fn consume(&mut self, length: usize) {
        AsyncBufReadExt::consume(self, length);
    }
}

/// It writes content, which is scrubbed on its way to the tool, and framing, which is not.
pub(crate) struct Pipe<'a> {
    pub(crate) ledger: Ledger<'a>,
    from: BufReader<ReadHalf<Stream>>,
    to: Writer<'a>,
}

impl Reader for Pipe<'_> {
    async fn arrived(&mut self) -> io::Result<&[u8]> {
        if self.from.buffer().is_empty() {
            self.to.stream.flush().await?;
        }
        self.from.arrived().await
    }

    fn consume(&mut self, length: usize) {
        Reader::consume(&mut self.from, length);
    }
}

impl<'a> Pipe<'a> {
    /// From the tool, and to it.
    pub(crate) fn pair(tool: Stream, server: LoggedIn, ledger: Ledger<'a>) -> (Self, Self) {
        let pipe = |from, to, scrubber| {
            let stream = BufWriter::with_capacity(BUFFER_BYTES, to);
            let to = Writer { stream, scrubber, ledger, taken: 0, written: 0, deferred: VecDeque::new() };
            Self { ledger, from: BufReader::with_capacity(BUFFER_BYTES, from), to }
        };
        let LoggedIn { stream, scrubber } = server;
        let ((from_tool, to_tool), (from_server, to_server)) = (tokio::io::split(tool), tokio::io::split(stream));
        let scrubber = (!scrubber.is_idle()).then(|| StreamScrubber::new(scrubber));
        (pipe(from_tool, to_server, None), pipe(from_server, to_tool, scrubber))
    }

    /// If it interrupts content, a secret is still found across it.
    pub(crate) async fn write_framing(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.to.written == self.to.taken {
            return self.to.stream.write_all(bytes).await;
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
            self.to.content(&self.from.buffer()[..length as usize]).await?;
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
        self.to.stream.shutdown().await
    }
}

struct Writer<'a> {
    stream: BufWriter<WriteHalf<Stream>>,
    scrubber: Option<StreamScrubber>,
    ledger: Ledger<'a>,
    /// How much content the scrubber has been given, and how much of that it has let go.
    taken: u64,
    written: u64,
    /// Framing that belongs after content which the scrubber still holds, each with its place in the content.
    deferred: VecDeque<(u64, Vec<u8>)>,
}

impl Writer<'_> {
    async fn content(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(scrubber) = &mut self.scrubber else { return self.stream.write_all(bytes).await };
        let scrubbed = scrubber.push(bytes);
        self.taken += bytes.len() as u64;
        self.release(scrubbed).await
    }

    async fn release(&mut self, (mut bytes, masked): (Bytes, Masked)) -> io::Result<()> {
        self.ledger.note_masked(&masked);
        let end = self.written + bytes.len() as u64;
        while let Some((place, framing)) = self.deferred.pop_front_if(|(place, _)| *place <= end) {
            let before = bytes.split_to((place - self.written) as usize);
            self.stream.write_all(&before).await?;
            self.stream.write_all(&framing).await?;
            self.written = place;
        }
        self.written = end;
        self.stream.write_all(&bytes).await
    }
}
