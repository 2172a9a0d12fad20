//! The spawner's life: give up privilege, enter its own namespaces, and carry out the runtime's orders.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{DumpableBehavior, Gid, Signal, Uid, WaitOptions};
use rustix::thread::{self, CapabilitySets, LinkNameSpaceType, UnshareFlags};
use serde::de::DeserializeOwned;
use strongroom_protocol::{descriptors, wire};

use super::confine::Plan;
use super::filesystem::{Store, View};
use super::volumes::{self, Depot};
use super::{During, map_ids};
use crate::blueprint::Blueprint;
use crate::messages::{Done, Order, Report, Role};
use crate::sys::{self, SingleThreaded};
use crate::syscalls;

/// Limits on processes do not bind the real root, so root's sandboxes belong to this user.
const NOBODY: u32 = 65534;

/// Serves the socket on standard input until it closes.
pub fn run() -> io::Result<()> {
    let (Order::Begin { cgroups }, mut attached) = descriptors::receive(io::stdin())? else {
        return Err(io::Error::other("the spawner's first order must be to begin"));
    };
    let answer = attached.pop().ok_or(io::ErrorKind::InvalidData)?;
    let process = SingleThreaded::check()?;
    let inner = enter_namespaces(process).and_then(|()| {
        process.fork(UnshareFlags::NEWPID, || match Spawner::new(process, cgroups) {
            Ok(spawner) => reply(&answer, Ok(())).and_then(|()| spawner.serve()).is_err().into(),
            Err(error) => reply(&answer, Err(error)).is_err().into(),
        })
    });
    match inner {
        Ok(inner) => Ok(rustix::process::waitpid(Some(inner), WaitOptions::empty()).map(drop)?),
        Err(error) => reply(&answer, Err(error)),
    }
}

fn decode<T: DeserializeOwned>(mut file: File) -> io::Result<T> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    wire::decode(&bytes).map_err(io::Error::other)
}

fn reply(socket: &OwnedFd, result: io::Result<()>) -> io::Result<()> {
    descriptors::send::<Done>(socket, &result.map_err(|error| error.to_string()), &[])
}

fn enter_namespaces(process: SingleThreaded) -> io::Result<()> {
    rustix::process::setsid().during("leaving the terminal")?;
    if rustix::process::geteuid().is_root() {
        become_nobody().during("giving up root")?;
    }
    let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
    let namespaces = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC;
    process.unshare(namespaces).during("making a user namespace")?;
    map_ids(uid.as_raw(), gid.as_raw())?;
    rustix::system::sethostname(crate::messages::HOSTNAME.as_bytes()).during("naming the host")
}

/// Keeps root's capabilities until the user namespace is made, as some systems let only root make one.
fn become_nobody() -> rustix::io::Result<()> {
    let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    match thread::set_thread_res_gid(gid, gid, gid) {
        // The id is not mapped: this is a container's root and not the real one.
        Err(Errno::INVAL) => return Ok(()),
        result => result?,
    }
    thread::set_thread_groups(&[])?;
    thread::set_keep_capabilities(true)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    let held = thread::capabilities(None)?;
    thread::set_capabilities(None, CapabilitySets { effective: held.permitted, ..held })?;
    // Changing user gave /proc/self to root, and the id maps are written there.
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)
}

struct Spawner {
    process: SingleThreaded,
    store: Store,
    depot: Depot,
    programs: BTreeMap<usize, (Blueprint, View)>,
    blocking_filter: seccompiler::BpfProgram,
}

impl Spawner {
    fn new(process: SingleThreaded, cgroups: bool) -> io::Result<Self> {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        sys::reap_children_automatically(true);
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        let (depot, store) = Depot::with_store(process).during("mounting in a user namespace")?;
        seccompiler::apply_filter(&syscalls::allow_list(cgroups)?).during("installing a seccomp filter")?;
        Ok(Self { process, store, depot, programs: BTreeMap::new(), blocking_filter: syscalls::blocking_filter()? })
    }

    fn serve(mut self) -> io::Result<()> {
        loop {
            let (order, attached) = match descriptors::receive(io::stdin()) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                received => received?,
            };
            let mut attached = attached.into_iter();
            let Some(answer) = attached.next() else { continue };
            if let Order::Spawn { blueprint, role } = order {
                let _ = self.spawn(blueprint, role, &answer, attached.as_slice());
                continue;
            }
            // Whoever ordered may have given up, and then needs no answer.
            let _ = match (order, attached.next().map(File::from)) {
                (Order::Volume, Some(file)) => self.make_volume(file, attached.next(), &answer),
                (Order::Store(delivery), Some(file)) => reply(&answer, self.store.receive(&delivery, file)),
                (Order::Socket, Some(network)) => self.open_socket(&network, &answer),
                (Order::Define(number), Some(file)) => reply(&answer, self.define(number, file)),
                _ => reply(&answer, Err(io::ErrorKind::InvalidInput.into())),
            };
        }
    }

    fn define(&mut self, number: usize, file: File) -> io::Result<()> {
        let blueprint = decode(file)?;
        let view = self.store.view(self.process, &blueprint)?;
        self.programs.insert(number, (blueprint, view));
        Ok(())
    }

    /// In a child, as the spawner could not return to its own network.
    fn open_socket(&self, network: &File, answer: &OwnedFd) -> io::Result<()> {
        let open = || {
            thread::move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
            let socket =
                rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::NONBLOCK, None)?;
            descriptors::send::<Done>(answer, &Ok(()), &[socket.as_fd()])
        };
        let child = || open().or_else(|error| reply(answer, Err(error))).is_err().into();
        self.process.fork(UnshareFlags::empty(), child).map(drop)
    }

    /// In a child, so that no sandbox waits while a large `from` is copied.
    fn make_volume(&self, file: File, tree: Option<OwnedFd>, answer: &OwnedFd) -> io::Result<()> {
        let make = || {
            let made = self.depot.make(self.process, decode(file)?, tree)?;
            descriptors::send::<Done>(answer, &Ok(()), &made.iter().map(File::as_fd).collect::<Vec<_>>())
        };
        let child = || make().or_else(|error| reply(answer, Err(error))).is_err().into();
        self.process.fork(UnshareFlags::empty(), child).map(drop)
    }

    fn spawn(&self, blueprint: usize, role: Role, control: &OwnedFd, attached: &[OwnedFd]) -> io::Result<()> {
        let (blueprint, view) = &self.programs[&blueprint];
        let spawn = || {
            let missing = || io::Error::other("a program was started without its volumes");
            let (image, rest) = attached.split_at_checked(role.has_image().into()).ok_or_else(missing)?;
            let volumes = if role.has_volumes() { blueprint.mount_points.len() } else { 0 };
            let (namespaces, rest) = rest.split_at_checked(volumes).ok_or_else(missing)?;
            let trees = namespaces.iter().map(volumes::take).collect::<io::Result<Vec<_>>>()?;
            view.enter()?;
            let (image, cgroup) = (image.first().map(OwnedFd::as_fd), rest.first().map(OwnedFd::as_fd));
            let (process, filter) = (self.process, &self.blocking_filter);
            Plan { process, blueprint, role, filter, control: control.as_fd(), cgroup, image, trees: &trees }.spawn()
        };
        spawn().or_else(|error| descriptors::send(control, &Report::Unavailable(error.to_string()), &[]))
    }
}
