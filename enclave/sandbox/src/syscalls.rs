//! Which system calls a tool may make.
//!
//! Two filters apply. The allow list is installed once, in the spawner, and fails all that it does not name with ENOSYS,
//! as an older kernel would. It must let through what the spawner needs, so each sandbox adds a short filter that holds
//! up the calls in [`BLOCKED`] until the runtime has recorded them and failed them with EPERM. It fails a few that ordinary
//! programs try, and do without, with no record.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use libc::*;
use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::{BpfProgram, SeccompAction, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule, TargetArch};

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Files.
    SYS_read, SYS_write, SYS_open, SYS_openat, SYS_openat2, SYS_creat, SYS_close, SYS_close_range, SYS_lseek,
    SYS_pread64, SYS_pwrite64, SYS_readv, SYS_writev, SYS_preadv, SYS_pwritev, SYS_preadv2, SYS_pwritev2,
    SYS_stat, SYS_fstat, SYS_lstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_access, SYS_faccessat,
    SYS_faccessat2, SYS_getdents, SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_readlink, SYS_readlinkat,
    SYS_mkdir, SYS_mkdirat, SYS_rmdir, SYS_rename, SYS_renameat, SYS_renameat2, SYS_link, SYS_linkat, SYS_unlink,
    SYS_unlinkat, SYS_symlink, SYS_symlinkat, SYS_mknod, SYS_mknodat, SYS_chmod, SYS_fchmod, SYS_fchmodat, SYS_fchmodat2,
    SYS_chown, SYS_fchown, SYS_lchown, SYS_fchownat, SYS_umask, SYS_utime, SYS_utimes, SYS_utimensat, SYS_futimesat,
    SYS_truncate, SYS_ftruncate, SYS_fallocate, SYS_fadvise64, SYS_readahead, SYS_fsync, SYS_fdatasync,
    SYS_sync_file_range, SYS_flock, SYS_fcntl, SYS_ioctl, SYS_dup, SYS_dup2, SYS_dup3, SYS_pipe, SYS_pipe2,
    SYS_sendfile, SYS_splice, SYS_tee, SYS_copy_file_range, SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr,
    SYS_llistxattr, SYS_flistxattr, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr,
    SYS_fremovexattr, SYS_inotify_init, SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch,
    // Memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_msync, SYS_mincore, SYS_madvise, SYS_mlock, SYS_mlock2,
    SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_membarrier, SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect,
    // Processes and threads. clone3 is left out, as a filter cannot read its flags: programs fall back on clone.
    SYS_clone, SYS_fork, SYS_vfork, SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid,
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_getpgrp, SYS_setpgid, SYS_getsid, SYS_setsid, SYS_prctl,
    SYS_arch_prctl, SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_futex, SYS_futex_waitv, SYS_pidfd_open,
    SYS_pidfd_send_signal, SYS_getrlimit, SYS_setrlimit, SYS_prlimit64, SYS_getrusage, SYS_getpriority, SYS_setpriority,
    SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_setaffinity, SYS_sched_getparam, SYS_sched_setparam,
    SYS_sched_getscheduler, SYS_sched_setscheduler, SYS_sched_getattr, SYS_sched_get_priority_max,
    SYS_sched_get_priority_min, SYS_sched_rr_get_interval, SYS_getcpu, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
    // Identity, which without capabilities can only stay as it is, and further confinement.
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_setuid,
    SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setfsuid, SYS_setfsgid, SYS_setgroups,
    SYS_capget, SYS_capset, SYS_seccomp, SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self,
    // Signals.
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigtimedwait, SYS_rt_sigsuspend,
    SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_sigaltstack, SYS_kill, SYS_tkill, SYS_tgkill, SYS_pause,
    SYS_signalfd, SYS_signalfd4, SYS_restart_syscall,
    // Time and waiting.
    SYS_time, SYS_times, SYS_gettimeofday, SYS_clock_gettime, SYS_clock_getres, SYS_nanosleep, SYS_clock_nanosleep,
    SYS_alarm, SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_gettime,
    SYS_timer_getoverrun, SYS_timer_delete, SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime, SYS_poll,
    SYS_ppoll, SYS_select, SYS_pselect6, SYS_epoll_create, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait,
    SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd, SYS_eventfd2,
    // Sockets.
    SYS_socket, SYS_socketpair, SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_connect, SYS_shutdown,
    SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_setsockopt, SYS_sendto, SYS_recvfrom, SYS_sendmsg,
    SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg,
    // The machine.
    SYS_uname, SYS_sysinfo, SYS_getrandom,
];

/// These hold memory that belongs to no process, which only a cgroup counts.
const ALLOWED_UNDER_CGROUPS: &[c_long] = &[SYS_memfd_create, SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl];

macro_rules! named {
    ($($call:ident),* $(,)?) => { &[$(($call, stringify!($call))),*] };
}

/// Refused and recorded: what the spawner needs, and what suggests an attempt to get out.
#[rustfmt::skip]
const BLOCKED: &[(c_long, &str)] = named![
    SYS_mount, SYS_umount2, SYS_mount_setattr, SYS_pivot_root, SYS_chroot, SYS_fsopen, SYS_open_tree, SYS_move_mount,
    SYS_unshare, SYS_setns, SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd, SYS_bpf,
    SYS_perf_event_open, SYS_userfaultfd, SYS_keyctl, SYS_add_key, SYS_request_key, SYS_open_by_handle_at, SYS_init_module,
    SYS_finit_module, SYS_kexec_load, SYS_reboot, SYS_iopl, SYS_ioperm, SYS_syslog,
];

/// Blocked only with certain arguments.
const BLOCKED_AT_TIMES: &[(c_long, &str)] = named![SYS_clone, SYS_ioctl, SYS_socket, SYS_socketpair];

pub(crate) fn name(number: c_long) -> &'static str {
    let entry = BLOCKED.iter().chain(BLOCKED_AT_TIMES).find(|(blocked, _)| *blocked == number);
    entry.map_or("unknown", |(_, name)| name.trim_start_matches("SYS_"))
}

pub(crate) fn allow_list(cgroups: bool) -> io::Result<BpfProgram> {
    let extra = if cgroups { ALLOWED_UNDER_CGROUPS } else { &[] };
    let numbers = ALLOWED.iter().chain(extra).chain(BLOCKED.iter().map(|(number, _)| number));
    let rules = numbers.map(|number| (*number, Vec::new())).collect();
    compile(rules, SeccompAction::Errno(ENOSYS as u32), SeccompAction::Allow).map_err(io::Error::other)
}

pub(crate) fn blocking_filter() -> io::Result<BpfProgram> {
    // seccompiler has no action that notifies, so a tracing action marks the places.
    let mut recorded = blocking_rules()
        .and_then(|rules| compile(rules, SeccompAction::Allow, SeccompAction::Trace(0)))
        .map_err(io::Error::other)?;
    for instruction in recorded.iter_mut().filter(|instruction| returns(instruction, SECCOMP_RET_TRACE)) {
        instruction.k = SECCOMP_RET_USER_NOTIF;
    }
    // A filter has one action, so what the first would allow jumps on to the second.
    let mut filter = quiet_rules()
        .and_then(|rules| compile(rules, SeccompAction::Allow, SeccompAction::Errno(EPROTONOSUPPORT as u32)))
        .map_err(io::Error::other)?;
    for (left, instruction) in filter.iter_mut().rev().enumerate() {
        if returns(instruction, SECCOMP_RET_ALLOW) {
            (instruction.code, instruction.k) = ((BPF_JMP | BPF_JA) as u16, left as u32);
        }
    }
    filter.extend(recorded);
    Ok(filter)
}

/// For a copy, whose memory in `range` is mapped from its template's image where it was anonymous.
///
/// Such a block would grow past the image's end, and dropping its pages would not leave zeros. So both fail, and an
/// allocator then copies or clears the block itself.
pub(crate) fn mapped_pages_filter(range: Range<u64>) -> io::Result<BpfProgram> {
    let filter = || {
        let bound = |comparison, address| SeccompCondition::new(0, Qword, comparison, address);
        let within = vec![bound(SeccompCmpOp::Ge, range.start)?, bound(SeccompCmpOp::Lt, range.end)?];
        let dropping = [&within[..], &[argument(2, SeccompCmpOp::Eq, MADV_DONTNEED)?]].concat();
        let rules = [(SYS_mremap, vec![SeccompRule::new(within)?]), (SYS_madvise, vec![SeccompRule::new(dropping)?])];
        compile(rules.into(), SeccompAction::Allow, SeccompAction::Errno(EINVAL as u32))
    };
    filter().map_err(io::Error::other)
}

fn returns(instruction: &seccompiler::sock_filter, action: u32) -> bool {
    u32::from(instruction.code) == BPF_RET | BPF_K && instruction.k == action
}

type Rules = BTreeMap<c_long, Vec<SeccompRule>>;

fn argument(index: u8, comparison: SeccompCmpOp, value: c_int) -> Result<SeccompCondition, seccompiler::BackendError> {
    SeccompCondition::new(index, Dword, comparison, value as u64)
}

/// The sockets with which libudev, PAM, `ss` and browsers look at the machine.
fn quiet_rules() -> Result<Rules, seccompiler::BackendError> {
    let netlink = |protocol| {
        SeccompRule::new(vec![argument(0, SeccompCmpOp::Eq, AF_NETLINK)?, argument(2, SeccompCmpOp::Eq, protocol)?])
    };
    let protocols = [NETLINK_KOBJECT_UEVENT, NETLINK_AUDIT, NETLINK_SOCK_DIAG, NETLINK_GENERIC];
    Ok([(SYS_socket, protocols.into_iter().map(netlink).collect::<Result<_, _>>()?)].into())
}

fn blocking_rules() -> Result<Rules, seccompiler::BackendError> {
    let other_family = |families: &[c_int]| {
        SeccompRule::new(
            families.iter().map(|family| argument(0, SeccompCmpOp::Ne, *family)).collect::<Result<_, _>>()?,
        )
    };
    let mut rules: Rules = BLOCKED.iter().map(|(number, _)| (*number, Vec::new())).collect();
    // Every other kind of namespace takes a capability, which only a new user namespace could give.
    let new_user = argument(0, SeccompCmpOp::MaskedEq(CLONE_NEWUSER as u64), CLONE_NEWUSER)?;
    rules.insert(SYS_clone, vec![SeccompRule::new(vec![new_user])?]);
    // vsock ignores network namespaces. The C library lists its interfaces through NETLINK_ROUTE.
    let other_netlink = vec![argument(0, SeccompCmpOp::Eq, AF_NETLINK)?, argument(2, SeccompCmpOp::Ne, NETLINK_ROUTE)?];
    rules.insert(
        SYS_socket,
        vec![other_family(&[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK])?, SeccompRule::new(other_netlink)?],
    );
    rules.insert(SYS_socketpair, vec![other_family(&[AF_UNIX])?]);
    // A terminal's other line disciplines are drivers that no tool needs.
    rules.insert(SYS_ioctl, vec![SeccompRule::new(vec![argument(1, SeccompCmpOp::Eq, TIOCSETD as c_int)?])?]);
    Ok(rules)
}

fn compile(
    rules: Rules,
    otherwise: SeccompAction,
    on_match: SeccompAction,
) -> Result<BpfProgram, seccompiler::BackendError> {
    SeccompFilter::new(rules, otherwise, on_match, TargetArch::x86_64)?.try_into()
}
