//! Knows which files cannot have changed since they were read, so that a commit need not read them again.
//!
//! Times do not tell: a write through a mapping changes none. But to be written a file must be open for that, or be cut by
//! name. So one that had no writer when it was read is the same until the kernel reports an opening or a change.

use std::collections::HashMap;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use strongroom_sandbox::has_no_writer;

use super::stock::Fingerprint;
use crate::volumes::walk::path_to;

/// Other files are read at every commit, as are all if the kernel has no more watches.
const MAX_WATCHED: usize = 1 << 17;

/// A file's size, and its pieces with their offsets.
pub(super) type Content = (u64, Vec<(u64, Fingerprint)>);

pub(super) struct Untouched {
    events: Option<OwnedFd>,
    /// By inode, with the watch.
    files: HashMap<u64, (i32, Content)>,
    inodes: HashMap<i32, u64>,
}

/// Proof that any later write to a file will be reported.
pub(super) struct Watch(i32);

impl Untouched {
    pub(super) fn new() -> Self {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self { events, files: HashMap::new(), inodes: HashMap::new() }
    }

    /// Forgets the files that have been opened, changed or deleted.
    pub(super) fn refresh(&mut self) {
        let Some(events) = &self.events else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        loop {
            match reader.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    let Some(inode) = self.inodes.remove(&event.wd()) else { continue };
                    if self.files.get(&inode).is_some_and(|(watch, _)| *watch == event.wd()) {
                        self.files.remove(&inode);
                    }
                }
                Err(Errno::AGAIN) => return,
                Ok(_) | Err(_) => break,
            }
        }
        *self = Self::new();
    }

    pub(super) fn content(&self, inode: u64) -> Option<&Content> {
        self.files.get(&inode).map(|(_, content)| content)
    }

    /// For a file that is open and not yet read. A writer that comes between the two steps is seen by both.
    pub(super) fn watch(&self, file: &File) -> Option<Watch> {
        let events = self.events.as_ref().filter(|_| self.inodes.len() < MAX_WATCHED)?;
        let watch =
            inotify::add_watch(events, path_to(file), WatchFlags::OPEN | WatchFlags::MODIFY | WatchFlags::ONESHOT)
                .ok()?;
        if has_no_writer(file) {
            return Some(Watch(watch));
        }
        let _ = inotify::remove_watch(events, watch);
        None
    }

    pub(super) fn remember(&mut self, inode: u64, Watch(watch): Watch, content: Content) {
        self.inodes.insert(watch, inode);
        self.files.insert(inode, (watch, content));
    }
}
