//! A process that is held by `ptrace`, which has no safe wrapper.

#![allow(unsafe_code)]

use std::io;

use libc::{c_int, c_long, c_uint};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};

/// `user_regs_struct`, and the places of some of its members.
pub(super) type Registers = [u64; 27];
pub(super) const FS_BASE: usize = libc::FS_BASE as usize;
pub(super) const SYSTEM_CALL: usize = libc::ORIG_RAX as usize;
pub(super) const STACK: usize = libc::RSP as usize;
pub(super) const ARGUMENTS: [usize; 4] =
    [libc::RDI as usize, libc::RSI as usize, libc::RDX as usize, libc::R10 as usize];
const RESULT: usize = libc::RAX as usize;
const NEXT_INSTRUCTION: usize = libc::RIP as usize;
const SYSCALL_BYTES: u64 = 2;

/// The sets of registers, from `elf.h`.
const NT_PRSTATUS: usize = 1;
const NT_X86_XSTATE: usize = 0x202;
/// More than any processor's `xsave` area.
const XSTATE_WORDS: usize = 4096;

pub(super) struct Tracee {
    pub(super) pid: Pid,
}

impl Tracee {
    /// Lets a stopped child of ours go on until it forks. It stays held there, and so does the new process.
    pub(super) fn next_child_of(pid: Pid) -> io::Result<Self> {
        let parent = Self { pid };
        parent.order(libc::PTRACE_SEIZE, libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACESYSGOOD)?;
        // Its other threads must run too, as a library may end its own before a fork.
        rustix::process::kill_process(pid, Signal::CONT)?;
        loop {
            let status = parent.next_stop()?;
            match status.as_raw() >> 16 {
                libc::PTRACE_EVENT_FORK => break,
                0 => parent.order(libc::PTRACE_CONT, status.stopping_signal().unwrap_or(0))?,
                _ => parent.order(libc::PTRACE_CONT, 0)?,
            }
        }
        let mut child = 0_u64;
        // SAFETY: this request writes one `unsigned long`.
        checked(unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, pid.as_raw_pid(), 0_usize, &raw mut child) })?;
        let child = Self { pid: Pid::from_raw(child as i32).ok_or(io::ErrorKind::InvalidData)? };
        child.next_stop().map(|_| child)
    }

    fn next_stop(&self) -> io::Result<WaitStatus> {
        match rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.pid), WaitOptions::empty()))? {
            Some((_, status)) if status.stopped() => Ok(status),
            _ => Err(io::Error::other("it ended")),
        }
    }

    fn order(&self, request: c_uint, value: c_int) -> io::Result<()> {
        // SAFETY: the requests that come here take an integer, and no pointer.
        checked(unsafe { libc::ptrace(request, self.pid.as_raw_pid(), 0_usize, value as usize) })
    }

    /// Returns how many words the set has.
    fn transfer(&self, request: c_uint, set: usize, words: &mut [u64]) -> io::Result<usize> {
        let mut buffer = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(words) };
        // SAFETY: the kernel reads or writes at most `iov_len` bytes of `words`, for which any bits are valid.
        checked(unsafe { libc::ptrace(request, self.pid.as_raw_pid(), set, &raw mut buffer) })?;
        Ok(buffer.iov_len / size_of::<u64>())
    }

    pub(super) fn registers(&self) -> io::Result<Registers> {
        let mut registers = Registers::default();
        self.transfer(libc::PTRACE_GETREGSET, NT_PRSTATUS, &mut registers).map(|_| registers)
    }

    /// In the form that `xrstor` takes.
    pub(super) fn vector_registers(&self) -> io::Result<Vec<u64>> {
        let mut words = vec![0; XSTATE_WORDS];
        let count = self.transfer(libc::PTRACE_GETREGSET, NT_X86_XSTATE, &mut words)?;
        words.truncate(count);
        Ok(words)
    }

    /// The arguments with which its C library has called `rseq`, if it has.
    pub(super) fn restartable_sequences(&self) -> io::Result<Option<[u64; 4]>> {
        let mut found = [0_u64; 3];
        let (request, size) = (libc::PTRACE_GET_RSEQ_CONFIGURATION, size_of_val(&found));
        // SAFETY: this request writes at most `size` bytes: an address, and then a size and a signature of 32 bits each.
        checked(unsafe { libc::ptrace(request, self.pid.as_raw_pid(), size, &raw mut found) })?;
        Ok((found[0] != 0).then(|| [found[0], found[1] & u64::from(u32::MAX), 0, found[1] >> 32]))
    }

    /// Has it make a system call, through the instruction with which it forked. `forked` are its registers from then.
    pub(super) fn call(&self, forked: &Registers, number: c_long, arguments: &[u64]) -> io::Result<u64> {
        let mut registers = *forked;
        registers[NEXT_INSTRUCTION] = registers[NEXT_INSTRUCTION].wrapping_sub(SYSCALL_BYTES);
        (registers[RESULT], registers[SYSTEM_CALL]) = (number as u64, u64::MAX);
        ARGUMENTS.iter().zip(arguments).for_each(|(place, value)| registers[*place] = *value);
        self.transfer(libc::PTRACE_SETREGSET, NT_PRSTATUS, &mut registers)?;
        for _entry_and_exit in 0..2 {
            self.order(libc::PTRACE_SYSCALL, 0)?;
            if self.next_stop()?.stopping_signal() != Some(libc::SIGTRAP | 0x80) {
                return Err(io::Error::other("it got a signal"));
            }
        }
        match self.registers()?[RESULT] as i64 {
            failed @ -4095..0 => Err(io::Error::from_raw_os_error(-failed as i32)),
            result => Ok(result as u64),
        }
    }
}

fn checked(result: c_long) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
