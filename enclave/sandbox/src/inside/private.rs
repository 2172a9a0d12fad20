//! The file systems that each sandbox has to itself, and where it may write.

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::mount::MountFlags;
use rustix::thread::CpuSet;

use super::During;
use super::filesystem::{mount_proc, mount_tmpfs};
use crate::blueprint::Blueprint;

const PAGE_BYTES: u64 = 4096;
/// Each holds buffers in the kernel, and all sandboxes draw on one supply of a few thousand.
const TERMINALS: &CStr = c"newinstance,ptmxmode=0666,mode=0620,max=16";
const MIN_PROCESSORS: usize = 4;

pub(super) fn mount(Blueprint { limits, workdir, .. }: &Blueprint) -> io::Result<()> {
    mount_proc(Path::new("/proc"), MountFlags::RDONLY)?;
    // One page and one inode more than the limit, so that a full file system means that the limit was passed.
    let (size, inodes) = (limits.scratch.saturating_add(PAGE_BYTES), limits.scratch / PAGE_BYTES + 1024);
    mount_tmpfs("/tmp", &format!("mode=1777,size={size},nr_inodes={inodes}"))?;
    if workdir.starts_with("/tmp/") {
        std::fs::create_dir_all(workdir).during(format_args!("making {workdir}"))?;
    }
    rustix::mount::mount("devpts", "/dev/pts", "devpts", MountFlags::NOSUID | MountFlags::NOEXEC, TERMINALS)
        .during("mounting /dev/pts")?;
    // Only a courtesy, which the limits do not rest on.
    let _ = narrow_processors(limits.cpu_millis);
    Ok(())
}

/// Runtimes start a thread or more for each processor that they may use, which on a large machine would pass the
/// limit on processes.
fn narrow_processors(cpu_millis: u32) -> io::Result<()> {
    let allowed = rustix::thread::sched_getaffinity(None)?;
    let wanted = MIN_PROCESSORS.max(2 * cpu_millis.div_ceil(1000) as usize);
    if allowed.count() as usize <= wanted {
        return Ok(());
    }
    // The kernel has just put this process where there is room.
    Ok(rustix::thread::sched_setaffinity(None, &processors_from(rustix::thread::sched_getcpu(), wanted, &allowed))?)
}

fn processors_from(first: usize, count: usize, allowed: &CpuSet) -> CpuSet {
    let mut chosen = CpuSet::new();
    let in_turn = (0..CpuSet::MAX_CPU).map(|step| (first + step) % CpuSet::MAX_CPU);
    in_turn.filter(|&processor| allowed.is_set(processor)).take(count).for_each(|processor| chosen.set(processor));
    chosen
}

pub(super) fn restrict_files(blueprint: &Blueprint, image: Option<&OwnedFd>) -> io::Result<()> {
    const WANTED: ABI = ABI::V6;
    let restricted = (|| {
        Ruleset::default()
            .handle_access(AccessFs::from_all(WANTED))?
            .scope(Scope::from_all(WANTED))?
            .create()?
            .add_rules(landlock::path_beneath_rules(["/"], AccessFs::from_read(WANTED)))?
            .add_rules(landlock::path_beneath_rules(["/dev"], AccessFs::from_file(WANTED)))?
            .add_rules(landlock::path_beneath_rules(["/tmp"], AccessFs::from_all(WANTED)))?
            .add_rules(landlock::path_beneath_rules(&blueprint.mount_points, AccessFs::from_all(WANTED)))?
            .add_rules(
                image.map(|it| Ok::<_, RulesetError>(PathBeneath::new(it, AccessFs::Execute | AccessFs::ReadFile))),
            )?
            .restrict_self()
    })();
    match restricted.map_err(io::Error::other)?.ruleset {
        RulesetStatus::NotEnforced => Err(io::Error::other("this kernel lacks it; boot with `landlock` in `lsm=`")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processors_are_taken_in_turn_from_those_that_are_allowed() {
        let mut allowed = CpuSet::new();
        [0, 1, 2, 8, 9, 63].into_iter().for_each(|processor| allowed.set(processor));
        let chosen = processors_from(9, 4, &allowed);
        assert_eq!(Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&processor| chosen.is_set(processor))), [0, 1, 9, 63]);
    }
}
