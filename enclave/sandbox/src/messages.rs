//! What the runtime, the spawner and a new sandbox say to each other.

use std::io;
use std::os::fd::OwnedFd;

use serde::{Deserialize, Serialize};
use strongroom_protocol::deployment::LocalFolder;
use strongroom_protocol::{Digest, Secret};

use crate::delivery::Delivery;

/// The first argument with which the runtime's executable becomes the spawner.
pub const SPAWNER_ARGUMENT: &str = "__spawner";
pub(crate) const HOSTNAME: &str = "strongroom";
/// The user and group that a tool sees itself as.
pub(crate) const TOOL_ID: u32 = 1000;

/// To the spawner. Each comes with a socket for its answer, and then with the descriptor named here.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Answered with [`Done`] once the spawner has shown that every layer works here.
    Begin { cgroups: bool },
    /// Answered with [`Done`].
    Store(Delivery),
    /// With a file that holds the blueprint that is to have this number. Answered with [`Done`].
    Define(usize),
    /// With the image and the volumes' namespaces, if the role has them, and then the `cgroup.procs` to join, if any.
    /// Answered with [`Report`]s.
    Spawn { blueprint: usize, role: Role },
    /// With a network namespace. Answered with [`Done`], and a TCP socket that belongs to it.
    Socket,
    /// With a file that holds a [`Wanted`], and for a folder perhaps its mount. Answered with [`Done`], and what it names.
    Volume,
}

/// What a sandbox is for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    /// It executes the blueprint's program.
    Program,
    /// It executes a template's image.
    Copy,
    /// It runs for the sake of later ones. If its process stops, that is saved as an image.
    Template,
    /// A copy that only shows that the image works.
    Trial,
}

impl Role {
    pub(crate) fn has_image(self) -> bool {
        matches!(self, Self::Copy | Self::Trial)
    }

    pub(crate) fn has_volumes(self) -> bool {
        matches!(self, Self::Program | Self::Copy)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Wanted {
    /// The volume's mount namespace, and its root.
    Memory { size: u64, files: u64, seed: Option<Digest> },
    /// Likewise.
    Folder(LocalFolder),
    /// A user namespace in which sandboxes' owner has these ids.
    Mapping { user: u32, group: u32 },
}

pub(crate) type Done = Result<(), String>;

/// From a sandbox.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// Confined and waiting for [`Start`]. Comes with [`Descriptors`].
    Ready,
    /// A layer could not be set up.
    Unavailable(String),
    NotExecutable(String),
    /// From a template. Comes with its image.
    Captured(Done),
    /// `stragglers`: other processes live on, and the sandbox waits to be counted and killed.
    Exited {
        status: i32,
        stragglers: bool,
    },
}

/// Written to the sandbox's start pipe. The spawner never sees it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Start {
    /// In place of the blueprint's.
    pub(crate) argv: Option<Vec<String>>,
    pub(crate) revealed: Vec<(String, Secret)>,
}

/// What a new sandbox hands to the runtime. A socket passes descriptors as a list, and only this knows its order.
pub(crate) struct Descriptors {
    /// Where seccomp holds the system calls that it does not allow.
    pub(crate) held_calls: OwnedFd,
    /// A pidfd of the sandbox's process 1.
    pub(crate) init: OwnedFd,
    pub(crate) proc: OwnedFd,
    pub(crate) mountinfo: OwnedFd,
    pub(crate) scratch: OwnedFd,
    /// Its network namespace.
    pub(crate) network: OwnedFd,
    /// Takes [`Start`].
    pub(crate) start: OwnedFd,
    pub(crate) stdin: OwnedFd,
    pub(crate) stdout: OwnedFd,
    pub(crate) stderr: OwnedFd,
    /// The name server's socket.
    pub(crate) names: OwnedFd,
    pub(crate) listeners: Vec<OwnedFd>,
}

impl Descriptors {
    pub(crate) fn into_list(self) -> Vec<OwnedFd> {
        let Self {
            held_calls,
            init,
            proc,
            mountinfo,
            scratch,
            network,
            start,
            stdin,
            stdout,
            stderr,
            names,
            listeners,
        } = self;
        let fixed = [held_calls, init, proc, mountinfo, scratch, network, start, stdin, stdout, stderr, names];
        fixed.into_iter().chain(listeners).collect()
    }

    pub(crate) fn from_list(mut list: Vec<OwnedFd>) -> io::Result<Self> {
        let listeners = list.split_off(list.len().min(11));
        // The kernel leaves out those that the receiver has no room for.
        let [held_calls, init, proc, mountinfo, scratch, network, start, stdin, stdout, stderr, names] =
            list.try_into().map_err(|_| io::Error::other("the runtime is out of file descriptors"))?;
        Ok(Self { held_calls, init, proc, mountinfo, scratch, network, start, stdin, stdout, stderr, names, listeners })
    }
}
