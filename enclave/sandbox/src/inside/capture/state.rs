//! All that a child of `fork` has from its parent, and that `exec` would lose.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use super::numbers_in;
use super::regions::{self, Region};
use super::tracee::{ARGUMENTS, Registers, STACK, SYSTEM_CALL, Tracee};
use crate::inside::During;

/// They hold no state, so opening them again gives the same.
const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];
/// Below the stack pointer, and past the 128 bytes that the program may be using.
const SCRATCH_BELOW_STACK: u64 = 256;
/// Where `stat` has the members of `prctl_mm_map`, counted from 1. It lacks the fifth, the end of the heap.
const BOUNDS_IN_STAT: [usize; 10] = [26, 27, 45, 46, 47, 28, 48, 49, 50, 51];

pub(super) struct State {
    pub(super) registers: Registers,
    pub(super) vector_registers: Vec<u64>,
    pub(super) memory: File,
    pub(super) regions: Vec<Region>,
    /// Of its code, data, heap, stack, arguments and variables, as in `prctl_mm_map`.
    pub(super) bounds: Vec<u64>,
    pub(super) auxiliary_vector: Vec<u8>,
    pub(super) name: String,
    /// Where the C library keeps the thread's id, if it has the kernel write it there.
    pub(super) thread_id_at: Option<u64>,
    pub(super) restartable_sequences: Option<[u64; 4]>,
    /// The kernel's `sigaction` for each signal that is caught or ignored.
    pub(super) handlers: Vec<(u64, [u8; 32])>,
    /// A `stack_t`.
    pub(super) signal_stack: [u8; 24],
    pub(super) blocked_signals: u64,
    /// By descriptor, without the standard streams.
    pub(super) files: Vec<OpenFile>,
}

pub(super) struct OpenFile {
    pub(super) descriptor: u64,
    pub(super) path: String,
    pub(super) flags: u64,
    pub(super) position: u64,
}

impl State {
    pub(super) fn of(child: &Tracee) -> io::Result<Self> {
        let path = |name: &str| format!("/proc/{}/{name}", child.pid);
        let read = |name| fs::read_to_string(path(name)).during(format_args!("its {name} cannot be read"));
        let files = numbers_in(&path("fd"))?.into_iter().filter(|descriptor| *descriptor > 2);
        let files = files.map(|descriptor| OpenFile::of(child, descriptor)).collect::<io::Result<_>>()?;

        let (registers, vector_registers) = (child.registers()?, child.vector_registers()?);
        let (memory, status) = (File::open(path("mem"))?, read("status")?);
        let scratch = registers[STACK].wrapping_sub(SCRATCH_BELOW_STACK);
        let ask = |number, arguments: &[u64], answer: &mut [u8]| {
            child.call(&registers, number, arguments).and_then(|_| memory.read_exact_at(answer, scratch))
        };
        let changed = number(&status, "SigCgt:", 16)? | number(&status, "SigIgn:", 16)?;
        let mut handlers =
            Vec::from_iter((1..=64).filter(|signal| changed >> (signal - 1) & 1 == 1).zip([[0; 32]; 64]));
        for (signal, handler) in &mut handlers {
            ask(libc::SYS_rt_sigaction, &[*signal, 0, scratch, 8], handler)?;
        }
        let mut signal_stack = [0; 24];
        ask(libc::SYS_sigaltstack, &[0, scratch], &mut signal_stack)?;

        let mut bounds = bounds(&read("stat")?).ok_or(io::ErrorKind::InvalidData)?;
        bounds.insert(5, child.call(&registers, libc::SYS_brk, &[0])?);
        let (mut regions, pagemap) = (regions::parse(&read("smaps")?)?, File::open(path("pagemap"))?);
        regions.iter_mut().try_for_each(|region| region.find_written(&pagemap))?;

        let [flags, _, _, thread_id_at] = ARGUMENTS.map(|place| registers[place]);
        let has_id = registers[SYSTEM_CALL] == libc::SYS_clone as u64 && flags & libc::CLONE_CHILD_SETTID as u64 != 0;
        Ok(Self {
            registers,
            vector_registers,
            memory,
            regions,
            bounds,
            auxiliary_vector: fs::read(path("auxv"))?,
            name: read("comm")?.trim_end().into(),
            thread_id_at: has_id.then_some(thread_id_at),
            restartable_sequences: child.restartable_sequences()?,
            handlers,
            signal_stack,
            blocked_signals: number(&status, "SigBlk:", 16)?,
            files,
        })
    }
}

impl OpenFile {
    fn of(child: &Tracee, descriptor: i32) -> io::Result<Self> {
        let path = fs::read_link(format!("/proc/{}/fd/{descriptor}", child.pid))?.to_string_lossy().into_owned();
        if !regions::is_in_root(&path) && !DEVICES.contains(&path.as_str()) {
            let what = match path.split_once(':') {
                Some(("socket", _)) => "a connection",
                Some(("pipe", _)) => "a pipe",
                Some(("anon_inode", _)) => "an event loop or a timer",
                _ => &path,
            };
            return Err(io::Error::other(format!("it has {what} open")));
        }
        let facts = fs::read_to_string(format!("/proc/{}/fdinfo/{descriptor}", child.pid))?;
        let (flags, position) = (number(&facts, "flags:", 8)?, number(&facts, "pos:", 10)?);
        Ok(Self { descriptor: descriptor as u64, path, flags, position })
    }
}

fn number(text: &str, label: &str, radix: u32) -> io::Result<u64> {
    let value = text.lines().find_map(|line| u64::from_str_radix(line.strip_prefix(label)?.trim(), radix).ok());
    value.ok_or_else(|| io::Error::other(format!("this kernel does not show its {label}")))
}

fn bounds(stat: &str) -> Option<Vec<u64>> {
    // The second field is the name, which may hold anything.
    let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_ascii_whitespace());
    BOUNDS_IN_STAT.iter().map(|place| fields.get(place - 3)?.parse().ok()).collect()
}
