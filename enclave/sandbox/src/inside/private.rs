//! The file systems that each sandbox has to itself, and where it may write.

use std::io;
use std::path::Path;

use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope};
use rustix::mount::MountFlags;

use super::filesystem::{mount_proc, mount_tmpfs};
use crate::messages::Blueprint;

const PAGE_BYTES: u64 = 4096;

pub(super) fn mount(Blueprint { limits, .. }: &Blueprint) -> io::Result<()> {
    mount_proc(Path::new("/proc"), MountFlags::RDONLY)?;
    // One page and one inode more than the limit, so that a full file system means that the limit was passed.
    let (size, inodes) = (limits.scratch.saturating_add(PAGE_BYTES), limits.scratch / PAGE_BYTES + 1024);
    mount_tmpfs("/tmp", &format!("mode=1777,size={size},nr_inodes={inodes}"))
}

pub(super) fn restrict_files(blueprint: &Blueprint) -> io::Result<()> {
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
            .restrict_self()
    })();
    match restricted.map_err(io::Error::other)?.ruleset {
        RulesetStatus::NotEnforced => Err(io::Error::other("this kernel lacks it; boot with `landlock` in `lsm=`")),
        _ => Ok(()),
    }
}
