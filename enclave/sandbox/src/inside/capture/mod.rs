//! Turns a process that has started up into an image: a program that, when it is executed, becomes that process again.
//!
//! The process stops itself when it is ready, and then forks. Init holds the child before its first instruction and
//! saves that, so to the program each copy is the child of one `fork`, and runs its libraries' handlers for one.
//!
//! Nothing here decides what a copy may do. The image is executed like any tool, in a sandbox that is already confined,
//! so a process that lies about itself only spoils its own copies.

mod image;
mod loader;
mod regions;
mod state;
mod tracee;

use std::fs::{self, File};
use std::io;
use std::time::Duration;

use rustix::mount::MountFlags;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use super::During;
use super::filesystem::mount_tmpfs;
use crate::sys::SingleThreaded;
use state::State;
use tracee::Tracee;

/// Libraries notice a fork by their process's id, and then seed their random numbers again. So the template gets one
/// that neither a copy nor its children will have.
const LAST_PID: &str = "30000";
/// jemalloc stops and starts this thread itself around a fork.
const HARMLESS_THREAD: &str = "jemalloc_bg_thd\n";
/// A thread that was joined is listed a moment longer.
const THREAD_LOOKS: u32 = 50;
const IMAGE: &str = "/tmp/python";
/// For the loader, and for the untouched pages that are saved between others.
const ROOM_BYTES: u64 = 64 << 20;

/// For a template's init, while `/proc` can still be written to.
pub(super) fn skip_pids() -> io::Result<()> {
    fs::write("/proc/sys/kernel/ns_last_pid", LAST_PID).during("this kernel lacks CONFIG_CHECKPOINT_RESTORE")
}

/// `stopped` has stopped itself. An error finishes the sentence "it is started afresh, as ...".
pub(super) fn capture(process: SingleThreaded, stopped: Pid, memory: u64) -> io::Result<File> {
    let child = Tracee::next_child_of(stopped).during("it cannot be traced")?;
    check_alone(stopped, child.pid)?;
    let state = State::of(&child)?;

    // Copies get the file on a read-only file system, as any other that they share.
    process.unshare(UnshareFlags::NEWNS)?;
    mount_tmpfs("/tmp", &format!("size={}", memory + ROOM_BYTES))?;
    image::write(&state, IMAGE).during("its memory cannot be saved")?;
    rustix::mount::mount_remount("/tmp", MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV, "")?;
    File::open(IMAGE)
}

fn check_alone(parent: Pid, child: Pid) -> io::Result<()> {
    let known = [Pid::INIT, parent, child].map(Pid::as_raw_pid);
    if numbers_in("/proc")?.iter().any(|pid| !known.contains(pid)) {
        return Err(io::Error::other("it has started another process"));
    }
    let is_other = |thread: &i32| {
        let name = fs::read(format!("/proc/{parent}/task/{thread}/comm"));
        *thread != parent.as_raw_pid() && name.is_ok_and(|name| name != HARMLESS_THREAD.as_bytes())
    };
    for _ in 0..THREAD_LOOKS {
        if !numbers_in(&format!("/proc/{parent}/task"))?.iter().any(is_other) {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Err(io::Error::other("it has started a thread"))
}

/// The entries of a folder that are numbers, in order.
fn numbers_in(folder: &str) -> io::Result<Vec<i32>> {
    let number = |entry: io::Result<fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
    let mut numbers = Vec::from_iter(fs::read_dir(folder)?.filter_map(number));
    numbers.sort_unstable();
    Ok(numbers)
}
