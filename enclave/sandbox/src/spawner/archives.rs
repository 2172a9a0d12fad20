//! Checks tools' files, and hands them to the spawner.

use std::io::{self, Seek, Write};
use std::os::fd::AsFd;

use strongroom_protocol::{Check, Digest, Failure};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Spawner, memory_file};
use crate::delivery::Delivery;
use crate::messages::Order;

const MAX_ARCHIVE_BYTES: u64 = 8 << 30;

impl Spawner {
    /// Takes the whole archive into RAM and checks that copy, so that only checked bytes are ever parsed.
    pub async fn unpack(&self, digest: Digest, source: impl AsyncRead + Unpin) -> Result<(), Failure> {
        let unreadable =
            |error: io::Error| Failure::unavailable(Check::Archive, format!("cannot read archive {digest}: {error}"));
        let mut copy = memory_file().map_err(unreadable)?;
        let (mut source, mut buffer) = (source.take(MAX_ARCHIVE_BYTES), vec![0; 256 << 10]);
        while let read @ 1.. = source.read(&mut buffer).await.map_err(unreadable)? {
            copy.write_all(&buffer[..read]).map_err(unreadable)?;
        }
        let actual = copy.rewind().and_then(|()| Digest::of_reader(&copy)).map_err(unreadable)?;
        if actual != digest {
            let message =
                format!("tool archive {digest} arrived with digest {actual}; launch the build's folder unchanged");
            return Err(Failure::refused(Check::ArchiveDigest, message));
        }
        copy.rewind().map_err(unreadable)?;
        self.carry_out(Order::Store(Delivery::Archive(digest)), Some(copy.as_fd())).await
    }
}
