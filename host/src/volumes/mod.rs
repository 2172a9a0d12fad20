//! Stores the sealed blocks of lasting volumes. The guest names them by numbers, and never by a path.

mod folder;
mod s3;

use std::io;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use strongroom_protocol::relay::MAX_MESSAGE_BYTES;
use strongroom_protocol::sealed::host::{Action, MAX_STORED_BYTES, NAMES_PER_MESSAGE, Reply, Request};
use strongroom_protocol::sealed::{BlockId, VolumeId};
use strongroom_protocol::{Check, Digest, Failure, wire};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::folder::Folder;
use self::s3::S3;

/// Requests that are served at once. Each may hold a block in memory.
const MAX_REQUESTS: usize = 32;
const REQUEST_TIME: Duration = Duration::from_secs(120);
const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Debug)]
pub enum Place {
    Folder(PathBuf),
    S3 { bucket: String, prefix: String },
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(rest) = text.strip_prefix("s3://") else {
            let is_folder = !text.is_empty() && !text.contains("://");
            return is_folder.then(|| Self::Folder(text.into())).ok_or("give a folder, or s3://BUCKET/PREFIX".into());
        };
        let mut parts = rest.trim_end_matches('/').split('/');
        if !parts.clone().all(is_plain) {
            return Err("a bucket, and each part of a prefix, is made of letters, digits, `-`, `_` and `.`".into());
        }
        Ok(Self::S3 {
            bucket: parts.next().unwrap_or_default().into(),
            prefix: parts.map(|part| format!("{part}/")).collect(),
        })
    }
}

fn is_plain(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !matches!(name, "." | "..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// One deployment's blocks, as `PLACE/DEPLOYMENT/VOLUME/BLOCK`.
pub struct Storage {
    backend: Backend,
    requests: Semaphore,
}

enum Backend {
    Folder(Folder),
    S3(Box<S3>),
}

impl Storage {
    /// Touches nothing yet.
    pub fn new(place: Place, deployment: &str) -> Result<Self, Failure> {
        let name = if is_plain(deployment) { deployment.into() } else { Digest::of(deployment.as_bytes()).to_string() };
        let backend = match place {
            Place::Folder(path) => Backend::Folder(Folder(path.join(name))),
            Place::S3 { bucket, prefix } => {
                let unusable =
                    |cause| Failure::usage(Check::VolumeStorage, format!("cannot use s3://{bucket}: {cause}"));
                Backend::S3(S3::from_environment(&bucket, format!("{prefix}{name}/")).map_err(unusable)?.into())
            }
        };
        Ok(Self { backend, requests: Semaphore::new(MAX_REQUESTS) })
    }

    /// Finds out at the start what would otherwise fail the first call.
    pub async fn check(&self) -> Result<(), Failure> {
        let checked = match &self.backend {
            Backend::Folder(folder) => folder.check().await,
            Backend::S3(s3) => s3.list(VolumeId::generate()).await.map(drop),
        };
        let remedy = "mend that, or choose another place with --volumes";
        checked.map_err(|error| {
            Failure::unavailable(Check::VolumeStorage, format!("cannot keep volumes: {error}; {remedy}"))
        })
    }

    pub async fn erase(&self, volume: VolumeId) -> io::Result<()> {
        match &self.backend {
            Backend::Folder(folder) => folder.erase(volume).await,
            Backend::S3(s3) => s3.remove(volume, s3.list(volume).await?).await,
        }
    }

    pub(crate) async fn serve(&self, mut guest: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let _turn = self.requests.acquire().await;
        let serving = async {
            let request = wire::receive(&mut guest, MAX_MESSAGE_BYTES).await.map_err(io::Error::other)?;
            if let Err(error) = self.carry_out(&mut guest, request).await {
                tracing::warn!(%error, "cannot serve a volume");
                wire::send(&mut guest, &Err::<Reply, _>(error.to_string())).await.map_err(io::Error::other)?;
            }
            // Some transports drop what is unread when this end closes first.
            guest.read(&mut [0]).await.map(drop)
        };
        timeout(REQUEST_TIME, serving).await?
    }

    async fn carry_out(&self, guest: &mut (impl AsyncRead + AsyncWrite + Unpin), request: Request) -> io::Result<()> {
        let Request { volume, action } = request;
        match action {
            Action::Put { size, .. } if size > MAX_STORED_BYTES => {
                return Err(io::Error::other("the block is too large"));
            }
            Action::Put { block, size } => {
                let mut bytes = vec![0; size];
                guest.read_exact(&mut bytes).await?;
                self.put(volume, block, bytes).await?;
            }
            Action::Get(block) => {
                let Some(bytes) = self.get(volume, block).await? else { return reply(guest, Reply::Missing).await };
                reply(guest, Reply::Found(bytes.len())).await?;
                guest.write_all(&bytes).await?;
                return guest.flush().await;
            }
            Action::List => {
                for names in self.list(volume).await?.chunks(NAMES_PER_MESSAGE) {
                    reply(guest, Reply::Names(names.into())).await?;
                }
            }
            Action::Remove(blocks) => self.remove(volume, blocks).await?,
            Action::Erase => self.erase(volume).await?,
        }
        reply(guest, Reply::Done).await
    }

    async fn put(&self, volume: VolumeId, block: BlockId, bytes: Vec<u8>) -> io::Result<()> {
        match &self.backend {
            Backend::Folder(folder) => folder.put(volume, block, bytes).await,
            Backend::S3(s3) => s3.put(volume, block, bytes).await,
        }
    }

    async fn get(&self, volume: VolumeId, block: BlockId) -> io::Result<Option<Vec<u8>>> {
        match &self.backend {
            Backend::Folder(folder) => folder.get(volume, block).await,
            Backend::S3(s3) => s3.get(volume, block).await,
        }
    }

    async fn list(&self, volume: VolumeId) -> io::Result<Vec<BlockId>> {
        match &self.backend {
            Backend::Folder(folder) => folder.list(volume).await,
            Backend::S3(s3) => s3.list(volume).await,
        }
    }

    async fn remove(&self, volume: VolumeId, blocks: Vec<BlockId>) -> io::Result<()> {
        match &self.backend {
            Backend::Folder(folder) => folder.remove(volume, blocks).await,
            Backend::S3(s3) => s3.remove(volume, blocks).await,
        }
    }
}

async fn reply(guest: &mut (impl AsyncWrite + Unpin), reply: Reply) -> io::Result<()> {
    wire::send(guest, &Ok::<_, String>(reply)).await.map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_a_folder_or_a_plain_bucket_and_prefix() {
        for (text, expected) in [("s3://b", ""), ("s3://b/", ""), ("s3://b/x/y.z/", "x/y.z/")] {
            assert!(matches!(text.parse(), Ok(Place::S3 { bucket, prefix }) if bucket == "b" && prefix == expected));
        }
        for bad in ["", "s3://", "s3://b/../x", "s3://b//x", "s3://b/x?y", "gs://b"] {
            assert!(bad.parse::<Place>().is_err(), "{bad}");
        }
    }

    async fn put(storage: &Storage, size: usize) -> Result<Reply, String> {
        let (mut guest, host) = tokio::io::duplex(1024);
        let asking = async move {
            let action = Action::Put { block: BlockId::new(1, 1, 1), size };
            wire::send(&mut guest, &Request { volume: VolumeId([7; 16]), action }).await.unwrap();
            guest.write_all(b"abc").await.unwrap();
            wire::receive(&mut guest, MAX_MESSAGE_BYTES).await.unwrap()
        };
        tokio::join!(asking, storage.serve(host)).0
    }

    #[tokio::test]
    async fn nothing_is_written_outside_the_place_over_a_block_or_beyond_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let storage = Storage::new(Place::Folder(folder.path().join("place")), "..").unwrap();
        assert!(put(&storage, MAX_STORED_BYTES + 1).await.unwrap_err().contains("too large"));
        assert!(matches!(put(&storage, 3).await, Ok(Reply::Done)));
        assert!(put(&storage, 3).await.unwrap_err().contains("exists"));
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
