//! Starts the process that becomes the tool, without a copy of init's memory that `exec` would only throw away.

#![allow(unsafe_code)]

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::Pid;

use crate::sys::SingleThreaded;

/// Only the pages that are touched take memory.
const STACK_BYTES: usize = 1 << 20;
const GUARD_BYTES: usize = 64 << 10;

/// Runs `child` in a new process that has this one's memory, and returns once it has executed a program or ended.
pub(super) fn vfork(_: SingleThreaded, mut child: &dyn Fn() -> i32) -> io::Result<Pid> {
    extern "C" fn run(child: *mut libc::c_void) -> libc::c_int {
        // SAFETY: it points to the argument of `vfork`, whose thread is suspended for as long as this runs.
        let child = unsafe { *child.cast::<&dyn Fn() -> i32>() };
        catch_unwind(AssertUnwindSafe(child)).unwrap_or(101)
    }

    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the mapping is new, and its lowest part stays a guard. The one thread of this process is suspended while
    // the child runs, so the two never use the allocator or thread-local data at once. The child has descriptors of its
    // own, and whatever it has not dropped is leaked here. It leaves through `exec`, or `clone`'s own `_exit`.
    let pid = unsafe {
        let stack = mm::mmap_anonymous(std::ptr::null_mut(), STACK_BYTES, ProtFlags::empty(), MapFlags::PRIVATE)?;
        mm::mprotect(stack.add(GUARD_BYTES), STACK_BYTES - GUARD_BYTES, MprotectFlags::READ | MprotectFlags::WRITE)?;
        libc::clone(run, stack.add(STACK_BYTES), flags, (&raw mut child).cast())
    };
    Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)
}
