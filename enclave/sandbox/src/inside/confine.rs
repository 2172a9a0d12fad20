//! One sandbox: its init, and the process that confines itself and then waits to become the tool.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{DumpableBehavior, Pid, PidfdFlags, Resource, Rlimit, WaitId, WaitIdOptions, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};
use seccompiler::sock_filter;
use strongroom_protocol::deployment::{Limits, NAMES_NETWORK};
use strongroom_protocol::{descriptors, wire};

use super::vfork::vfork;
use super::{During, capture, map_ids, private, volumes};
use crate::blueprint::Blueprint;
use crate::interfaces;
use crate::messages::{Descriptors, Report, Role, Start, TOOL_ID};
use crate::sys::{self, SingleThreaded};

/// What one sandbox is made from.
pub(super) struct Plan<'a> {
    pub(super) process: SingleThreaded,
    pub(super) blueprint: &'a Blueprint,
    pub(super) role: Role,
    pub(super) filter: &'a [sock_filter],
    pub(super) control: BorrowedFd<'a>,
    pub(super) cgroup: Option<BorrowedFd<'a>>,
    pub(super) image: Option<BorrowedFd<'a>>,
    pub(super) trees: &'a [OwnedFd],
}

impl Plan<'_> {
    pub(super) fn spawn(&self) -> io::Result<()> {
        let namespaces = UnshareFlags::NEWUSER
            | UnshareFlags::NEWNS
            | UnshareFlags::NEWPID
            | UnshareFlags::NEWNET
            | UnshareFlags::NEWIPC
            | UnshareFlags::NEWUTS;
        let init = || run_init(self).map_or_else(report_unavailable, |()| 0);
        self.process.fork(namespaces, init).map(drop).during("making a sandbox's namespaces")
    }
}

fn report_unavailable(error: io::Error) -> i32 {
    let _ = descriptors::send(io::stdin(), &Report::Unavailable(error.to_string()), &[]);
    1
}

/// The tool is not process 1 itself, as that one ignores signals and inherits orphans.
fn run_init(plan: &Plan) -> io::Result<()> {
    let Plan { process, blueprint, role, control, .. } = *plan;
    // The control socket, the cgroup and the image become the standard streams, and nothing else of the spawner's stays.
    rustix::stdio::dup2_stdin(control)?;
    rustix::stdio::dup2_stdout(plan.cgroup.unwrap_or(control))?;
    plan.image.map(rustix::stdio::dup2_stderr).transpose()?;
    sys::reap_children_automatically(false);
    rustix::process::setsid()?;
    map_ids(TOOL_ID, TOOL_ID)?;
    if role == Role::Template {
        capture::skip_pids()?;
    }
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    private::mount(blueprint)?;
    volumes::show(plan.trees, &blueprint.mount_points)?;
    process.close_all_but_stdio()?;
    let tool = vfork(process, &|| become_tool(plan).map_or_else(report_unavailable, |()| 127))?;
    // A template's init still has a file system to mount.
    let stops = if role == Role::Template {
        WaitOptions::UNTRACED
    } else {
        clear_capabilities().map(|()| WaitOptions::empty())?
    };

    let status = loop {
        match rustix::io::retry_on_intr(|| rustix::process::wait(stops))? {
            Some((pid, status)) if pid == tool => break status,
            _ => {}
        }
    };
    if status.stopped() {
        match capture::capture(process, tool, blueprint.limits.memory) {
            Ok(image) => descriptors::send(io::stdin(), &Report::Captured(Ok(())), &[image.as_fd()])?,
            Err(error) => descriptors::send(io::stdin(), &Report::Captured(Err(shortened(&error))), &[])?,
        }
    } else {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let stragglers = rustix::process::waitid(WaitId::All, peek).is_ok();
        descriptors::send(io::stdin(), &Report::Exited { status: status.as_raw(), stragglers }, &[])?;
    }
    // The runtime decides when the namespaces go.
    let _ = descriptors::receive::<()>(io::stdin());
    Ok(())
}

/// It may name a path of the program's choosing, and must fit in a packet.
fn shortened(error: &io::Error) -> String {
    error.to_string().chars().take(200).collect()
}

/// Returns only if the tool was not executed.
fn become_tool(&Plan { process, blueprint, filter, cgroup, image, .. }: &Plan) -> io::Result<()> {
    if cgroup.is_some() {
        rustix::io::write(io::stdout(), b"0").during("joining a cgroup")?;
    }
    process.unshare(UnshareFlags::NEWCGROUP).during("making a cgroup namespace")?;
    let control = io::stdin().as_fd().try_clone_to_owned()?;
    let image = image.map(|_| io::stderr().as_fd().try_clone_to_owned()).transpose()?;
    let (start, start_writer) = io::pipe()?;
    // Made here so that the tool owns them, and can open them again as /dev/stdout and the like.
    let ((stdin, stdin_writer), (stdout_reader, stdout), (stderr_reader, stderr)) =
        (io::pipe()?, io::pipe()?, io::pipe()?);
    let init = rustix::process::pidfd_open(Pid::INIT, PidfdFlags::empty())?;
    let proc = File::open("/proc")?;
    let mountinfo = File::open("/proc/self/mountinfo")?;
    let scratch = File::open("/tmp")?;
    let (names, listeners) = open_sockets(blueprint).during("setting up the sandbox's network")?;
    let network = File::open("/proc/self/ns/net")?;
    enter_workdir(&blueprint.workdir).during(format_args!("entering {}", blueprint.workdir))?;
    private::restrict_files(blueprint, image.as_ref()).during("applying Landlock")?;
    drop_capabilities().during("dropping capabilities")?;
    let passed = Descriptors {
        held_calls: sys::install_notifying_filter(filter).during("installing a seccomp filter")?,
        init,
        proc: proc.into(),
        mountinfo: mountinfo.into(),
        scratch: scratch.into(),
        network: network.into(),
        start: start_writer.into(),
        stdin: stdin_writer.into(),
        stdout: stdout_reader.into(),
        stderr: stderr_reader.into(),
        names,
        listeners,
    };
    let passed = passed.into_list();
    set_limits(&blueprint.limits).during("setting limits")?;
    descriptors::send(&control, &Report::Ready, &passed.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
    drop(passed);

    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    let error = execute(blueprint, image.as_ref(), start);
    descriptors::send(&control, &Report::NotExecutable(error.to_string()), &[])
}

/// One that lies in a volume may not be there yet.
fn enter_workdir(path: &str) -> io::Result<()> {
    Ok(rustix::process::chdir(path).or_else(|error| {
        std::fs::create_dir_all(path).map_err(|_| error)?;
        rustix::process::chdir(path)
    })?)
}

/// The name server's socket and then the gateway's listeners. They are served from outside the sandbox.
fn open_sockets(blueprint: &Blueprint) -> io::Result<(OwnedFd, Vec<OwnedFd>)> {
    let names = rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    interfaces::raise(names.as_fd(), "lo")?;
    rustix::net::bind(&names, &std::net::SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53))?;
    if !blueprint.listeners.is_empty() {
        interfaces::set_address(names.as_fd(), "lo:names", NAMES_NETWORK.0, NAMES_NETWORK.1)?;
    }
    for (index, &address) in blueprint.aliases.iter().enumerate() {
        interfaces::set_address(names.as_fd(), &format!("lo:{index}"), address, Ipv4Addr::BROADCAST)?;
    }
    let listeners = blueprint.listeners.iter().map(|address| TcpListener::bind(address).map(OwnedFd::from));
    Ok((names, listeners.collect::<io::Result<_>>()?))
}

fn drop_capabilities() -> io::Result<()> {
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            Err(Errno::INVAL) => break,
            result => result?,
        }
    }
    clear_capabilities()
}

fn clear_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    Ok(thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}

fn set_limits(limits: &Limits) -> io::Result<()> {
    // Init counts too, and one more task is let through so that passing the limit can be seen.
    lower(Resource::Nproc, u64::from(limits.processes) + 2)?;
    lower(Resource::Core, 0)
}

fn lower(resource: Resource, to: u64) -> io::Result<()> {
    let to = Some(rustix::process::getrlimit(resource).maximum.map_or(to, |ceiling| ceiling.min(to)));
    Ok(rustix::process::setrlimit(resource, Rlimit { current: to, maximum: to })?)
}

fn execute(blueprint: &Blueprint, image: Option<&OwnedFd>, mut start: PipeReader) -> io::Error {
    let command = |argv: &[String]| {
        let mut command = Command::new(argv.first().map_or("", String::as_str));
        command.args(argv.iter().skip(1)).env_clear().envs(&blueprint.env);
        command
    };
    let mut program = match image {
        Some(image) => command(&[format!("/proc/self/fd/{}", image.as_raw_fd())]),
        None => command(&blueprint.argv),
    };
    let mut bytes = Vec::new();
    // Set only now: the kernel counts descriptors in flight, those of other sandboxes too, against this limit.
    let started = lower(Resource::Nofile, blueprint.limits.open_files.into())
        .and_then(|()| start.read_to_end(&mut bytes))
        .and_then(|_| wire::decode(&bytes).map_err(io::Error::other));
    match started {
        Ok(Start { argv, revealed }) => {
            if let Some(argv) = argv {
                program = command(&argv);
            }
            program.envs(revealed.iter().map(|(name, secret)| (name, OsStr::from_bytes(secret.expose())))).exec()
        }
        Err(error) => error,
    }
}
