//! Checks tools' files, and hands them to the spawner.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};
use strongroom_protocol::deployment::{Layer, Layered};
use strongroom_protocol::{Check, Digest, Failure, wire};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::task::spawn_blocking;

use super::{Spawner, memory_file};
use crate::delivery::{Assembly, Delivery};
use crate::loop_device::LoopDevice;
use crate::messages::Order;

const MAX_ARCHIVE_BYTES: u64 = 8 << 30;
const CHUNK_BYTES: u64 = 1 << 20;

impl Spawner {
    pub async fn unpack(&self, digest: Digest, source: impl AsyncRead + Unpin) -> Result<(), Failure> {
        let Checked(copy) = Checked::receive(digest, source.take(MAX_ARCHIVE_BYTES)).await?;
        self.carry_out(Order::Store(Delivery::Archive(digest)), Some(copy.as_fd())).await
    }

    /// Only the machine's real root can do this.
    pub async fn mount(&self, Layer { digest, size }: Layer, source: impl AsyncRead + Unpin) -> Result<(), Failure> {
        // One byte more, so that a layer with something after it is refused.
        let checked = Checked::receive(digest, source.take(size.saturating_add(1))).await?;
        let mounted = aside(move || checked.mount()).await.map_err(|error| {
            let remedy = "the guest's kernel needs loop devices, SquashFS with Zstandard, and overlays";
            Failure::unavailable(Check::Archive, format!("cannot mount layer {digest}: {error}; {remedy}"))
        })?;
        self.carry_out(Order::Store(Delivery::Layer(digest)), Some(mounted.as_fd())).await
    }

    /// Puts mounted layers together as the archive `name`, whose lists of roots then have the `authority`.
    pub async fn assemble(&self, name: Digest, layered: &Layered, authority: &str) -> Result<(), Failure> {
        let failed = |cause: &dyn ToString| {
            Failure::unavailable(Check::Archive, format!("cannot assemble archive {name}: {}", cause.to_string()))
        };
        let assembly = wire::encode(&Assembly { layered: layered.clone(), authority: authority.into() });
        let mut file = memory_file().map_err(|error| failed(&error))?;
        file.write_all(&assembly).and_then(|()| file.rewind()).map_err(|error| failed(&error))?;
        let assembled = self.carry_out(Order::Store(Delivery::Layered(name)), Some(file.as_fd())).await;
        assembled.map_err(|failure| failed(&failure.message))
    }
}

/// A copy in RAM that has the digest which was asked for, and that nothing can change. No other bytes are ever parsed.
struct Checked(File);

impl Checked {
    async fn receive(digest: Digest, source: impl AsyncRead + Unpin) -> Result<Self, Failure> {
        let (copy, actual) = sealed_copy(source)
            .await
            .map_err(|error| Failure::unavailable(Check::Archive, format!("cannot read archive {digest}: {error}")))?;
        if actual != digest {
            let message =
                format!("tool archive {digest} arrived with digest {actual}; launch the build's folder unchanged");
            return Err(Failure::refused(Check::ArchiveDigest, message));
        }
        Ok(Self(copy))
    }

    fn mount(self) -> io::Result<OwnedFd> {
        let device = LoopDevice::reading(&self.0)?;
        let context = mount::fsopen("squashfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        mount::fsconfig_set_string(&context, "source", device.path())?;
        mount::fsconfig_set_flag(&context, "ro")?;
        mount::fsconfig_create(&context)?;
        let attributes =
            MountAttrFlags::MOUNT_ATTR_RDONLY | MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
        Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
    }
}

/// The copy is hashed once it is sealed.
async fn sealed_copy(mut source: impl AsyncRead + Unpin) -> io::Result<(File, Digest)> {
    let mut copy = File::from(rustix::fs::memfd_create("archive", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
    while (&mut source).take(CHUNK_BYTES).read_to_end(&mut chunk).await? as u64 == CHUNK_BYTES {
        (copy, chunk) = aside(move || copy.write_all(&chunk).map(|()| (copy, chunk))).await?;
        chunk.clear();
    }
    aside(move || {
        copy.write_all(&chunk)?;
        rustix::fs::fcntl_add_seals(&copy, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
        let digest = copy.rewind().and_then(|()| Digest::of_reader(&copy))?;
        copy.rewind().map(|()| (copy, digest))
    })
    .await
}

/// Off the threads that serve calls.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    spawn_blocking(work).await?
}
