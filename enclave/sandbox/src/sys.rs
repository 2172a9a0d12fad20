//! The sandbox's system calls that have no safe wrapper.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::process::{Gid, Pid, Uid};
use rustix::thread::UnshareFlags;
use seccompiler::sock_filter;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Proof that this process has one thread, which is what makes forking it sound.
#[derive(Clone, Copy)]
pub(crate) struct SingleThreaded(std::marker::PhantomData<*const ()>);

impl SingleThreaded {
    /// The holder must start no thread afterwards.
    pub(crate) fn check() -> io::Result<Self> {
        match std::fs::read_dir("/proc/self/task")?.count() {
            1 => Ok(Self(std::marker::PhantomData)),
            _ => Err(io::Error::other("the spawner must start before any thread")),
        }
    }

    /// Runs `child` in a new process with new `namespaces`. It never returns into the caller's frames.
    pub(crate) fn fork(self, namespaces: UnshareFlags, child: impl FnOnce() -> i32) -> io::Result<Pid> {
        let flags = libc::c_ulong::from(namespaces.bits()) | libc::SIGCHLD as libc::c_ulong;
        // SAFETY: without CLONE_VM and with no new stack this is fork(2). There is one thread, so no lock is held in
        // the copy, and the child leaves through `exit` below.
        let pid = checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?;
        match Pid::from_raw(pid as i32) {
            Some(pid) => Ok(pid),
            None => exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(101)),
        }
    }

    pub(crate) fn unshare(self, namespaces: UnshareFlags) -> io::Result<()> {
        // SAFETY: the hazard is a descriptor table that other threads no longer share, and there is no other thread.
        Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
    }

    /// Only for a process that will never use or drop a descriptor that it holds now, as in the child of [`Self::fork`].
    pub(crate) fn close_all_but_stdio(self) -> io::Result<()> {
        // SAFETY: the owners of these descriptors are in frames that this process never returns to.
        checked(unsafe { libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, 0u32) }).map(drop)
    }
}

fn exit(code: i32) -> ! {
    // SAFETY: `_exit` takes no pointer. It skips the exit handlers, which belong to the parent.
    unsafe { libc::_exit(code) }
}

/// Whether the kernel disposes of dead children itself, or keeps them for `wait`.
pub(crate) fn reap_children_automatically(automatically: bool) {
    // SAFETY: neither disposition runs code of ours.
    unsafe { libc::signal(libc::SIGCHLD, if automatically { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Makes a mount, and all mounts below it, read-only and deaf to set-user-id bits.
pub(crate) fn seal_mounts(path: &CStr) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (flags, size) = (libc::AT_RECURSIVE, size_of_val(&attributes));
    // SAFETY: `path` ends in NUL, `attributes` is `size` bytes long, and the kernel only reads them.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path.as_ptr(), flags, &attributes, size) })
        .map(drop)
}

/// Sets `MOUNT_ATTR_` flags on a mount and all below it, and keeps what is mounted on them from spreading elsewhere.
pub(crate) fn set_mount_attributes(tree: impl AsFd, set: u64, mapping: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let userns_fd = mapping.map_or(0, |mapping| mapping.as_raw_fd() as u64);
    let attributes = libc::mount_attr { attr_set: set, attr_clr: 0, propagation: libc::MS_PRIVATE, userns_fd };
    let (tree, flags) = (tree.as_fd().as_raw_fd(), libc::AT_RECURSIVE | libc::AT_EMPTY_PATH);
    let size = size_of_val(&attributes);
    // SAFETY: the path ends in NUL, `attributes` is `size` bytes long, and the kernel only reads them.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, &attributes, size) }).map(drop)
}

/// Whose rights this thread has over files. For root, any other user's come without root's own.
pub(crate) fn set_thread_file_ids(user: Uid, group: Gid) {
    // SAFETY: neither call takes a pointer.
    unsafe {
        libc::setfsgid(group.as_raw());
        libc::setfsuid(user.as_raw());
    }
}

/// True only if no process has this file open, or mapped, for writing. The kernel grants a read lease only then.
pub fn has_no_writer(file: impl AsFd) -> bool {
    /// The libc crate lacks it.
    const F_SETSIG: libc::c_int = 10;
    let file = file.as_fd().as_raw_fd();
    // SAFETY: these commands take integers. A writer that comes meanwhile raises SIGURG, which is ignored by default.
    unsafe {
        libc::fcntl(file, F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file, libc::F_SETLEASE, libc::F_RDLCK) == 0
            && libc::fcntl(file, libc::F_SETLEASE, libc::F_UNLCK) == 0
    }
}

/// Installs a seccomp filter, and returns the descriptor on which the calls that it holds up are answered.
pub(crate) fn install_notifying_filter(filter: &[sock_filter]) -> io::Result<OwnedFd> {
    let length = filter.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len: length, filter: filter.as_ptr().cast_mut().cast() };
    let (operation, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: seccompiler's `sock_filter` is `repr(C)` with the kernel's layout, and the kernel copies the program.
    let listener = checked(unsafe { libc::syscall(libc::SYS_seccomp, operation, flags, &program) })?;
    // SAFETY: with NEW_LISTENER a successful call returns a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
}

/// Fails one held-up system call with EPERM, and returns its number. Blocks unless `listener` is readable.
pub(crate) fn refuse_held_call(listener: impl AsFd) -> io::Result<i64> {
    let listener = listener.as_fd().as_raw_fd();
    // SAFETY: `seccomp_notif` holds only integers, and the kernel requires it zeroed.
    let mut held: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request writes one `seccomp_notif`.
    checked(unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut held) })?;
    let answer = libc::seccomp_notif_resp { id: held.id, val: 0, error: -libc::EPERM, flags: 0 };
    // SAFETY: this request reads one `seccomp_notif_resp`. It fails only if the caller has died, which needs no answer.
    unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    Ok(held.data.nr.into())
}

pub(crate) fn watch_readable(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps one open descriptor for as long as it lives, and the `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}
