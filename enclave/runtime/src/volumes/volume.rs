//! One open volume.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use bytesize::ByteSize;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustix::fs::{AtFlags, Mode, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use strongroom_protocol::deployment::{self, Keeping, LocalFolder, PAGE_BYTES};
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::{FILE_OVERHEAD_BYTES, Spawner, memory_of};

use super::lasting::Lasting;
use super::room::{Room, Share};
use crate::labels::{Carrier, Flow};
use crate::services::Services;

pub(super) struct Volume {
    pub(super) name: String,
    pub(super) declared: deployment::Volume,
    pub(super) tree: strongroom_sandbox::Volume,
    pub(super) labels: Arc<Carrier>,
    lasting: Option<Arc<Lasting>>,
    share: Share,
}

/// The right to write to a volume. It keeps room for all that the volume may hold.
pub(super) struct Claim(pub(super) Arc<Volume>);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.share.remove_writer();
        self.0.recount();
    }
}

impl Volume {
    /// A lasting one is taken over and restored.
    pub(super) async fn open(
        services: &Arc<Services>,
        spawner: &Spawner,
        room: &Arc<Room>,
        name: &str,
        caller: &str,
    ) -> Result<Arc<Self>, Failure> {
        let mut declared = services.deployment.volumes[name].clone();
        let share = Share::new(room, memory_of(&declared));
        add_writer(&share, name).await?;
        let lasting = match declared.keeping {
            Keeping::Lasting => Some(Lasting::open(services, name, caller).await?),
            Keeping::Session | Keeping::Folder(_) => None,
        };
        if lasting.as_ref().is_some_and(|lasting| lasting.was_stored()) {
            declared.from = None;
        }
        let tree = spawner.volume(name, &declared).await?;
        let labels = Carrier::with(declared.labels);
        let claim = Claim(Self { name: name.into(), declared, tree, labels, lasting, share }.into());
        if let Some(lasting) = &claim.0.lasting {
            lasting.restore(&claim.0).await?;
        }
        Ok(claim.0.clone())
    }

    /// Whatever can write to it is taken to do so.
    pub(super) fn share_labels(&self, user: &Arc<Carrier>, writes: bool) -> impl Iterator<Item = Flow> + use<> {
        let writes = writes && !matches!(&self.declared.keeping, Keeping::Folder(folder) if folder.read_only);
        [Some(self.labels.flow_into(user)), writes.then(|| user.flow_into(&self.labels))].into_iter().flatten()
    }

    pub(super) fn is_usable(&self) -> bool {
        match &self.declared.keeping {
            Keeping::Folder(folder) => self.still_shields(folder),
            Keeping::Session | Keeping::Lasting => self.lasting.as_ref().is_none_or(|lasting| lasting.check().is_ok()),
        }
    }

    /// An editor saves a file by replacing it, and the mount that shielded the old one goes with that.
    fn still_shields(&self, folder: &LocalFolder) -> bool {
        let identity = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino);
        let is_shielded = |path: &String| match rustix::fs::statx(
            self.tree.root(),
            path,
            AtFlags::SYMLINK_NOFOLLOW,
            StatxFlags::empty(),
        ) {
            Ok(found) => found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
            Err(error) => error == Errno::NOENT,
        };
        rustix::fs::stat(&folder.path).map(identity) == rustix::fs::fstat(self.tree.root()).map(identity)
            && folder.hidden.iter().chain(&folder.frozen).all(is_shielded)
    }

    /// For a lasting volume: ends its sandboxes, and then returns, once it is no longer this enclave's.
    pub(super) fn lost(self: &Arc<Self>) -> Option<impl Future<Output = ()> + use<>> {
        let (lasting, this) = (self.lasting.clone()?, Arc::downgrade(self));
        Some(async move {
            lasting.lost().await;
            this.upgrade().inspect(|volume| volume.tree.close());
        })
    }

    pub(super) async fn claim(self: &Arc<Self>) -> Result<Claim, Failure> {
        add_writer(&self.share, &self.name).await?;
        // A tool that took its own rights to the top folder away would shut every later one out.
        if !self.is_local() && rustix::fs::fstat(self.tree.root()).is_ok_and(|top| top.st_mode & 0o700 != 0o700) {
            let _ = rustix::fs::fchmod(self.tree.root(), Mode::from_raw_mode(0o755));
        }
        Ok(Claim(self.clone()))
    }

    /// Gives back the room that its files no longer take.
    pub(super) fn recount(&self) {
        self.share.shrink(|| {
            // An older kernel lets writers pass the limit a little, and the count of free blocks then wraps.
            let held = |use_: rustix::fs::StatFs| {
                use_.f_blocks.wrapping_sub(use_.f_bfree) * PAGE_BYTES
                    + (use_.f_files - use_.f_ffree) * FILE_OVERHEAD_BYTES
            };
            rustix::fs::fstatfs(self.tree.root()).ok().filter(|_| !self.is_local()).map_or(u64::MAX, held)
        });
    }

    pub(super) fn is_lasting(&self) -> bool {
        self.lasting.is_some()
    }

    pub(super) fn last_used(&self) -> Instant {
        self.share.last_used()
    }

    /// Stores what a `session` server wrote after its last call, and gives the volume up.
    pub(super) async fn close(self: Arc<Self>) {
        let _ = self.commit().await;
        self.lasting.iter().for_each(|lasting| lasting.give_up());
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self.declared.keeping, Keeping::Folder(_))
    }

    /// Does blocking work on its files, from its top folder. The work goes on to its end though nobody waits for it.
    pub(super) fn work<T, F>(self: &Arc<Self>, work: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(BorrowedFd<'_>) -> T + Send + 'static,
    {
        let this = self.clone();
        let working = tokio::task::spawn_blocking(move || this.tree.as_owner(work));
        async {
            match working.await {
                Ok(done) => done,
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_) => std::future::pending().await,
            }
        }
    }

    /// Returns once all that has been written so far is stored. It goes on though nobody waits for it.
    pub(super) fn commit(self: &Arc<Self>) -> BoxFuture<'static, Result<(), Failure>> {
        let Some(lasting) = &self.lasting else { return std::future::ready(Ok(())).boxed() };
        let committing = tokio::spawn(lasting.clone().commit(self.clone()));
        async { committing.await.expect("a commit does not panic") }.boxed()
    }

    /// Fails if another enclave may have a newer version.
    pub(super) async fn confirm(&self) -> Result<(), Failure> {
        let Some(lasting) = self.lasting.clone() else { return Ok(()) };
        tokio::spawn(async move { lasting.confirm().await }).await.expect("asking a broker does not panic")
    }

    pub(super) fn full(&self) -> Failure {
        let (name, size, files) = (&self.name, ByteSize(self.declared.size), self.declared.max_files());
        let message = if self.is_local() {
            format!("the disk of volume `{name}` is full")
        } else {
            format!(
                "volume `{name}` is full: it holds {size}, in up to {files} files; delete some, or raise its `size`"
            )
        };
        Failure::tool(Check::VolumeSize, message)
    }

    /// For an error that no path explains.
    pub(super) fn failure(&self, error: &io::Error) -> Failure {
        match Errno::from_io_error(error) {
            Some(Errno::NOSPC | Errno::DQUOT) => self.full(),
            _ => Failure::unavailable(Check::Volume, format!("volume `{}` cannot be used: {error}", self.name)),
        }
    }
}

async fn add_writer(share: &Share, name: &str) -> Result<(), Failure> {
    if share.add_writer().await {
        return Ok(());
    }
    let message = format!(
        "volume `{name}` may take {} of memory, and the {} that the enclave has for all volumes leaves no room for that; \
         lower volumes' `size`, or raise `memory` under [machine]",
        ByteSize(share.most),
        ByteSize(share.room.total)
    );
    Err(Failure::unavailable(Check::VolumeSize, message))
}
