//! Reading a database's messages in pieces.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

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
