//! The memory that a guest needs for what was imported.

use strongroom_protocol::deployment::Keeping;

use super::Options;
use crate::Manifest;
use crate::manifest::{RootSource, Runs};

const MIB: u64 = 1 << 20;
/// The kernel, the runtime, and the root and interpreters that servers share.
const BASE_MIB: u64 = 512;
/// Nothing is downloaded yet, so these are estimates, for a server's files and for its processes.
const SERVER_MIB: [u64; 2] = [192, 128];
const BROWSER_MIB: [u64; 2] = [1024, 1024];

/// `None` if the default is enough.
pub(super) fn table_for(text: &str, options: &Options) -> Option<String> {
    let manifest = Manifest::parse(&options.folder.join("strongroom.toml"), text.as_bytes()).ok()?;
    let (mut files, mut processes) = (BASE_MIB, 0);
    for program in manifest.programs.values() {
        let [own_files, own_processes] = match (&program.runs, &program.root) {
            (Runs::Server(server), _) if server.transport.is_remote() => [0, 0],
            (_, Some(RootSource::Debian { packages, .. })) if packages.iter().any(|name| name == "chromium") => {
                BROWSER_MIB
            }
            _ => SERVER_MIB,
        };
        files += own_files;
        processes += own_processes;
    }
    // A running server holds its volumes. Each counts as its size, and 1 KiB for each file that it may hold.
    let held = manifest.volumes.values().filter(|volume| matches!(volume.keeping, Keeping::Session | Keeping::Lasting));
    let volumes: u64 = held.map(|volume| (volume.size + volume.size / 4).div_ceil(MIB) + 1).sum();
    // Volumes get half of what the files leave.
    let needed = files + 2 * volumes.max(processes);
    (needed > manifest.machine.memory_mib).then(|| {
        format!(
            "\n[machine]\nmemory = \"{}GiB\"   # an estimate for these servers and volumes in a guest\n",
            needed.div_ceil(1024)
        )
    })
}
