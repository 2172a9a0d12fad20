//! Looks into a sandbox through its own `/proc`: what it uses, and whether it is still as it was made.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Dir, Mode, OFlags};

/// Descriptors that were opened inside the sandbox.
pub(crate) struct Window {
    pub(crate) proc: OwnedFd,
    pub(crate) mountinfo: OwnedFd,
    pub(crate) scratch: OwnedFd,
}

#[derive(Default)]
pub(crate) struct Census {
    pids: Vec<u32>,
    pub(crate) tasks: u32,
    /// Counts a page that processes share once for each of them.
    pub(crate) resident: u64,
    pub(crate) cpu: Duration,
    pub(crate) drift: Option<String>,
}

impl Window {
    pub(crate) fn census(&self) -> io::Result<Census> {
        let mut census = Census { drift: self.changed_surroundings(), ..Census::default() };
        for entry in Dir::read_from(&self.proc)? {
            let Some(pid) = entry?.file_name().to_str().ok().and_then(|name| name.parse().ok()) else { continue };
            // A process may end at any moment, and is then no longer counted.
            census.cpu += self.read(&format!("{pid}/stat")).map_or(Duration::ZERO, |stat| cpu_time(&stat));
            let Some(status) = self.read(&format!("{pid}/status")).filter(|_| pid != 1) else { continue };
            census.pids.push(pid);
            census.tasks += number(&status, "Threads") as u32;
            census.resident += resident(&status);
            census.drift = census.drift.or_else(|| drift(&status).map(|what| format!("process {pid} {what}")));
        }
        Ok(census)
    }

    /// Counts each page once, which is slower than a census. A process that hides its map is counted in full.
    pub(crate) fn exact_memory(&self, census: &Census) -> u64 {
        let of_process = |pid| match self.read(&format!("{pid}/smaps_rollup")) {
            Some(rollup) => (number(&rollup, "Pss_Anon") + number(&rollup, "Pss_Shmem")) << 10,
            None => self.read(&format!("{pid}/status")).map_or(0, |status| resident(&status)),
        };
        census.pids.iter().map(of_process).sum()
    }

    pub(crate) fn scratch_is_full(&self) -> bool {
        rustix::fs::fstatfs(&self.scratch).is_ok_and(|scratch| scratch.f_bavail == 0 || scratch.f_ffree == 0)
    }

    fn changed_surroundings(&self) -> Option<String> {
        let mut mounts = [PollFd::new(&self.mountinfo, PollFlags::PRI)];
        let mounts_changed = rustix::event::poll(&mut mounts, Some(&Default::default())) == Ok(1);
        // Unreadable once the sandbox has ended, when its mounts go too.
        let has_route = self.read("1/net/route")?.lines().count() > 1;
        (mounts_changed.then_some("its mounts changed"))
            .or(has_route.then_some("it has a network route"))
            .map(Into::into)
    }

    fn read(&self, path: &str) -> Option<String> {
        let file = rustix::fs::openat(&self.proc, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let mut bytes = Vec::with_capacity(2048);
        File::from(file).read_to_end(&mut bytes).ok()?;
        // A process chooses its own name, which need not be UTF-8.
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_ascii_whitespace().next())
}

fn number(text: &str, name: &str) -> u64 {
    field(text, name).and_then(|value| value.parse().ok()).unwrap_or(0)
}

fn resident(status: &str) -> u64 {
    (number(status, "RssAnon") + number(status, "RssShmem")) << 10
}

/// A process's time and that of the children that it has waited for: fields 14 to 17 of `stat`.
fn cpu_time(stat: &str) -> Duration {
    let fields = stat.rsplit_once(')').map_or("", |(_, rest)| rest).split_ascii_whitespace();
    let ticks: u64 = fields.skip(11).take(4).filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

fn drift(status: &str) -> Option<&'static str> {
    let is = |name, value| field(status, name) == Some(value);
    if is("State", "Z") || is("State", "X") || is("Threads", "0") {
        None
    } else if is("PPid", "0") {
        Some("was started from outside the sandbox")
    } else if is("Seccomp", "0") || !is("NoNewPrivs", "1") {
        Some("runs without the sandbox's filters")
    } else if !is("CapPrm", "0000000000000000") {
        Some("has capabilities")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFINED: &str =
        "State:\tS (sleeping)\nPPid:\t1\nThreads:\t1\nCapPrm:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n";

    #[test]
    fn each_changed_setting_is_drift() {
        assert_eq!(drift(CONFINED), None);
        for (from, to, expected) in [
            ("PPid:\t1", "PPid:\t0", "was started from outside the sandbox"),
            ("Seccomp:\t2", "Seccomp:\t0", "runs without the sandbox's filters"),
            ("NoNewPrivs:\t1", "NoNewPrivs:\t0", "runs without the sandbox's filters"),
            ("0000\nNoNew", "0400\nNoNew", "has capabilities"),
        ] {
            assert_eq!(drift(&CONFINED.replace(from, to)), Some(expected));
        }
    }

    #[test]
    fn a_name_cannot_forge_cpu_time() {
        let stat = "7 (a) R 1 1 1 0 0 0 0) S 1 1 1 0 -1 0 0 0 0 0 100 50 25 25 20 0 1";
        assert_eq!(cpu_time(stat), Duration::from_millis(200_000 / rustix::param::clock_ticks_per_second()));
    }
}
