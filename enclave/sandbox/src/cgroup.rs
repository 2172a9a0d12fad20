//! One sandbox's cgroup (version 2).

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use strongroom_protocol::deployment::Limits;

use crate::ending::Limit;

const CPU_PERIOD_MICROS: u64 = 100_000;
const REMOVAL_ATTEMPTS: u32 = 12;

#[derive(Clone)]
pub(crate) struct Cgroup {
    folder: Arc<Folder>,
    /// It has room for volumes too, so the tool's own memory must be sampled.
    pub(crate) is_roomy: bool,
}

struct Folder(PathBuf);

impl Cgroup {
    /// `parent` must have the cpu, memory and pids controllers enabled for its children.
    pub(crate) fn new(parent: &Path, limits: &Limits) -> io::Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let path = parent.join(NEXT.fetch_add(1, Ordering::Relaxed).to_string());
        fs::create_dir(&path)?;
        let cgroup = Folder(path);
        let quota = (u64::from(limits.cpu_millis) * CPU_PERIOD_MICROS / 1000).max(1000);
        fs::write(cgroup.0.join("cpu.max"), format!("{quota} {CPU_PERIOD_MICROS}"))?;
        fs::write(cgroup.0.join("memory.max"), limits.memory.to_string())?;
        fs::write(cgroup.0.join("memory.oom.group"), "1")?;
        fs::write(cgroup.0.join("pids.max"), limits.processes.to_string())?;
        Ok(Self { folder: cgroup.into(), is_roomy: false })
    }

    /// A volume's pages are charged to whoever writes them, so `room` comes on top of the tool's own memory.
    pub(crate) fn with_room(parent: &Path, limits: &Limits, room: u64) -> io::Result<Self> {
        let cgroup = Self::new(parent, &Limits { memory: limits.memory + room, ..*limits })?;
        Ok(Self { is_roomy: room > 0, ..cgroup })
    }

    pub(crate) fn has_other_holder(&self) -> bool {
        Arc::strong_count(&self.folder) > 1
    }

    /// A process joins by writing `0` to this.
    pub(crate) fn entrance(&self) -> io::Result<File> {
        File::options().write(true).open(self.folder.0.join("cgroup.procs"))
    }

    pub(crate) fn limit_hit(&self) -> Option<Limit> {
        let happened = |file, event: &str| {
            let events = fs::read_to_string(self.folder.0.join(file)).unwrap_or_default();
            events.lines().filter_map(|line| line.split_once(' ')).any(|(name, count)| name == event && count != "0")
        };
        if happened("memory.events", "oom") {
            Some(Limit::Memory)
        } else {
            happened("pids.events", "max").then_some(Limit::Processes)
        }
    }
}

impl Drop for Folder {
    /// A cgroup can be removed only once its killed processes have gone.
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.0);
        let (Err(_), Ok(runtime)) = (fs::remove_dir(&path), tokio::runtime::Handle::try_current()) else { return };
        runtime.spawn(async move {
            for attempt in 0..REMOVAL_ATTEMPTS {
                tokio::time::sleep(Duration::from_millis(10 << attempt)).await;
                if fs::remove_dir(&path).is_ok() {
                    return;
                }
            }
            tracing::warn!(cgroup = %path.display(), "a sandbox's cgroup could not be removed");
        });
    }
}
