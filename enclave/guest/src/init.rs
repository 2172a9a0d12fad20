//! What process 1 does before the runtime starts, and after it ends.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::{self, MountFlags};
use rustix::process::{Resource, Rlimit};
use rustix::system::RebootCommand;
use rustix::time::{ClockId, Timespec};
use strongroom_protocol::boot::modules;
use strongroom_protocol::{Check, Failure};

const CGROUPS: &str = "/sys/fs/cgroup";
const CONTROLLERS: &str = "+cpu +memory +pids";
/// Process 1 starts with 4,096, which a few hundred sandboxes would use up.
const MAX_OPEN_FILES: u64 = 1 << 19;

const KERNEL_SETTINGS: [(&str, &str); 6] = [
    ("kernel/modules_disabled", "1"),
    ("kernel/kexec_load_disabled", "1"),
    ("kernel/dmesg_restrict", "1"),
    ("kernel/kptr_restrict", "2"),
    // An empty name stops the kernel from looking for a program to load modules with.
    ("kernel/modprobe", "\n"),
    // A tool that runs out of memory is no reason to write its process list to a console.
    ("vm/oom_dump_tasks", "0"),
];

/// Mounts the kernel's file systems, and returns its command line.
pub(crate) fn begin() -> Result<String, Failure> {
    leave_the_initial_root().map_err(failed("changing root"))?;
    for (kind, at) in
        [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys"), ("securityfs", "/sys/kernel/security")]
    {
        mount_kernel_fs(kind, at)?;
    }
    fs::read_to_string("/proc/cmdline").map_err(failed("reading the command line"))
}

/// No module can be loaded after this. Returns the cgroup under which sandboxes go.
pub fn lock_down() -> Result<PathBuf, Failure> {
    for (name, value) in KERNEL_SETTINGS {
        match fs::write(Path::new("/proc/sys").join(name), value) {
            // A kernel built without the feature has nothing to turn off.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            written => written.map_err(failed(name))?,
        }
    }
    let open_files = Rlimit { current: Some(MAX_OPEN_FILES), maximum: Some(MAX_OPEN_FILES) };
    rustix::process::setrlimit(Resource::Nofile, open_files).map_err(|error| failed("raising limits")(error.into()))?;
    sandbox_cgroup()
}

/// Tools read the wall clock, which until the first lease was the host's to set.
pub fn set_clock(now_ms: u64) {
    let now = Timespec { tv_sec: (now_ms / 1000) as i64, tv_nsec: (now_ms % 1000 * 1_000_000) as i64 };
    if let Err(error) = rustix::time::clock_settime(ClockId::Realtime, now) {
        tracing::warn!(%error, "the clock could not be set");
    }
}

/// Without ACPI a guest cannot switch itself off. QEMU takes a reset for the end, and Azure boots it again.
pub(crate) fn halt() -> ! {
    let _ = rustix::system::reboot(RebootCommand::Restart);
    std::process::abort()
}

/// `pivot_root`, which sandboxes need, refuses the kernel's first root. A bind mount of it will do.
fn leave_the_initial_root() -> io::Result<()> {
    mount::mount_bind("/", "/tmp")?;
    rustix::process::chdir("/tmp")?;
    mount::mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    Ok(rustix::process::chdir("/")?)
}

pub fn mount_kernel_fs(kind: &'static str, at: &str) -> Result<(), Failure> {
    let mut flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    flags.set(MountFlags::NODEV, kind != "devtmpfs");
    mount::mount(kind, at, kind, flags, None).map_err(|error| failed(kind)(error.into()))
}

/// The files' names put them in order.
pub(crate) fn load_modules(folder: &str) -> io::Result<()> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| {
        // Loop devices are then made as they are needed, and not eight at once.
        let parameters = if path.to_string_lossy().ends_with("-loop.ko") { c"max_loop=0" } else { c"" };
        let loaded = rustix::system::finit_module(File::open(path)?, parameters, 0);
        loaded.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
    })
}

/// Loads a platform's drivers and, meanwhile, the modules that layers need. Returns how each of the two went.
pub fn load_drivers(folder: &str) -> (io::Result<()>, Result<(), Failure>) {
    std::thread::scope(|scope| {
        let layers = scope.spawn(|| load_modules(modules::LAYERS).map_err(failed("loading file systems")));
        (load_modules(folder), layers.join().expect("loading modules does not panic"))
    })
}

fn sandbox_cgroup() -> Result<PathBuf, Failure> {
    mount_kernel_fs("cgroup2", CGROUPS)?;
    let sandboxes = Path::new(CGROUPS).join("sandboxes");
    let made = || {
        fs::write(Path::new(CGROUPS).join("cgroup.subtree_control"), CONTROLLERS)?;
        fs::create_dir(&sandboxes)?;
        fs::write(sandboxes.join("cgroup.subtree_control"), CONTROLLERS)
    };
    made().map_err(failed("enabling cgroup controllers"))?;
    Ok(sandboxes)
}

pub fn failed(step: &'static str) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::unavailable(Check::Init, format!("the guest cannot start: {step}: {error}"))
}
