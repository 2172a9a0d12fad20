//! A volume, as the runtime holds it: a file system that several sandboxes can mount.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rustix::fs::{Gid, Uid};
use rustix::process::DumpableBehavior;

use crate::cgroup::Cgroup;
use crate::ending::Ending;
use crate::monitor::Shared;
use crate::sys;

/// Its files go once this and every sandbox that mounts it have gone.
pub struct Volume {
    /// A mount namespace that shows it, for the spawner to copy the mount from.
    pub(crate) namespace: OwnedFd,
    root: OwnedFd,
    owner: (Uid, Gid),
    /// The most memory that its files take.
    pub(crate) memory: u64,
    /// `None` once it is closed.
    tenants: Mutex<Option<Vec<Weak<Shared>>>>,
    /// By blueprint. The kernel keeps a cgroup for as long as a page that it wrote, so they are used again.
    cgroups: Mutex<Vec<(usize, Cgroup)>>,
}

impl Volume {
    pub(crate) fn new(namespace: OwnedFd, root: OwnedFd, memory: u64) -> io::Result<Self> {
        let stat = rustix::fs::fstat(&root)?;
        let owner = (Uid::from_raw(stat.st_uid), Gid::from_raw(stat.st_gid));
        Ok(Self { namespace, root, owner, memory, tenants: Some(Vec::new()).into(), cgroups: Mutex::default() })
    }

    pub(crate) fn owner(&self) -> (Uid, Gid) {
        self.owner
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// Does blocking work on its files with the rights that a tool has, so that root and a user get the same result.
    pub fn as_owner<T>(&self, work: impl FnOnce(BorrowedFd<'_>) -> T) -> T {
        struct Returning;

        impl Drop for Returning {
            fn drop(&mut self) {
                use_files_as((rustix::process::geteuid(), rustix::process::getegid()));
            }
        }

        let _returning = rustix::process::geteuid().is_root().then(|| {
            use_files_as(self.owner);
            Returning
        });
        work(self.root())
    }

    /// Whether a write or a new file would fail for want of room. A folder of this machine is never full.
    pub fn is_full(&self) -> bool {
        self.memory > 0 && rustix::fs::fstatfs(&self.root).is_ok_and(|room| room.f_bavail == 0 || room.f_ffree == 0)
    }

    /// Ends every sandbox that mounts it, now or later.
    pub fn close(&self) {
        let tenants = self.tenants().take().into_iter().flatten();
        tenants.filter_map(|tenant| tenant.upgrade()).for_each(|tenant| tenant.end(Ending::Killed));
    }

    fn tenants(&self) -> MutexGuard<'_, Option<Vec<Weak<Shared>>>> {
        self.tenants.lock().expect("no panic holds a volume's sandboxes")
    }

    pub(crate) fn let_in(&self, sandbox: &Arc<Shared>) {
        let Some(tenants) = &mut *self.tenants() else { return sandbox.end(Ending::Killed) };
        tenants.retain(|tenant| tenant.strong_count() > 0);
        tenants.push(Arc::downgrade(sandbox));
    }

    /// One that an earlier sandbox of this blueprint has left without a mark, or else a new one.
    pub(crate) fn cgroup(&self, blueprint: usize, new: impl FnOnce() -> io::Result<Cgroup>) -> io::Result<Cgroup> {
        let mut cgroups = self.cgroups.lock().expect("no panic holds a volume's cgroups");
        let is_free = |cgroup: &Cgroup| !cgroup.has_other_holder();
        cgroups.retain(|(_, cgroup)| !is_free(cgroup) || cgroup.limit_hit().is_none());
        if let Some((_, cgroup)) = cgroups.iter().find(|(its, cgroup)| *its == blueprint && is_free(cgroup)) {
            return Ok(cgroup.clone());
        }
        let cgroup = new()?;
        cgroups.push((blueprint, cgroup.clone()));
        Ok(cgroup)
    }
}

fn use_files_as((user, group): (Uid, Gid)) {
    sys::set_thread_file_ids(user, group);
    // A change of ids puts this back to the machine's default.
    let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
}
