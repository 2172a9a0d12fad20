//! Writes an image: a page of headers, the pages that the process has written to, and the loader that maps them.
//!
//! The pages are mapped privately, so a copy pays only for those that it touches, and its writes stay its own.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use libc::*;
use strongroom_protocol::deployment::PAGE_BYTES;

use super::loader::{self, Loader, bytes};
use super::regions::{Backing, Region};
use super::state::State;
use super::tracee::FS_BASE;
use crate::syscalls;

/// The vDSO waits in the middle of this while all above it is cleared away.
const LOADER_RANGE: Range<u64> = loader::ADDRESS..loader::ADDRESS + (2 << 30);
const WAITING_VDSO: u64 = loader::ADDRESS + (1 << 30);
const END_OF_MEMORY: u64 = (1 << 47) - PAGE_BYTES;
/// The descriptors that the loader's first two `open`s return.
const IMAGE: u64 = 3;
const LIBRARY: u64 = 4;
/// The first process after init.
const COPY_PID: u32 = 2;
const ARCH_SET_FS: u64 = 0x1002;

pub(super) fn write(state: &State, path: &str) -> io::Result<()> {
    if state.regions.iter().any(|Region { range, .. }| range.start < LOADER_RANGE.end && LOADER_RANGE.start < range.end)
    {
        return Err(io::Error::other("it has mapped the loader's addresses"));
    }
    let mut file = File::options().write(true).create_new(true).mode(0o555).open(path)?;
    file.write_all(&[0; PAGE_BYTES as usize])?;
    let mut image = Image { state, file, loader: Loader::default(), library: None };
    image.clear_memory()?;
    image.open("/proc/self/exe", O_RDONLY as u64);
    state.regions.iter().try_for_each(|region| image.restore_region(region))?;
    image.loader.call(SYS_close_range, &[IMAGE, LIBRARY]);
    image.guard_mapped_pages()?;
    image.restore_files();
    image.restore_process();

    let Image { mut file, loader, .. } = image;
    let [headers, program] = loader.finish(&state.registers, &state.vector_registers, file.stream_position()?);
    file.write_all(&program)?;
    file.write_all_at(&headers, 0)
}

struct Image<'a> {
    state: &'a State,
    file: File,
    loader: Loader,
    /// What [`LIBRARY`] is open to.
    library: Option<&'a str>,
}

fn size(range: &Range<u64>) -> u64 {
    range.end - range.start
}

impl<'a> Image<'a> {
    fn open(&mut self, path: &str, flags: u64) {
        let path = self.loader.add(path);
        self.loader.call(SYS_open, &[path, flags]);
    }

    /// Leaves only the loader, and the vDSO where the C library remembers it.
    fn clear_memory(&mut self) -> io::Result<()> {
        let parts = Vec::from_iter(self.state.regions.iter().filter(|region| region.backing == Backing::Kernel));
        let code = parts.iter().find(|part| part.protection & PROT_EXEC != 0);
        let vdso = code.ok_or_else(|| io::Error::other("it has no vDSO"))?.range.start;
        let fixed = (MREMAP_MAYMOVE | MREMAP_FIXED) as u64;
        let parts = Vec::from_iter(parts.iter().map(|part| (part.range.start.wrapping_sub(vdso), size(&part.range))));
        for &(offset, size) in &parts {
            self.loader.call_from_vdso(SYS_mremap, &[offset, size, size, fixed, WAITING_VDSO.wrapping_add(offset)]);
        }
        self.loader.call(SYS_munmap, &[LOADER_RANGE.end, END_OF_MEMORY - LOADER_RANGE.end]);
        for (offset, size) in parts {
            let (from, to) = (WAITING_VDSO.wrapping_add(offset), vdso.wrapping_add(offset));
            self.loader.call(SYS_mremap, &[from, size, size, fixed, to]);
        }
        Ok(())
    }

    fn map(&mut self, region: &Region, range: &Range<u64>, flags: c_int, (descriptor, offset): (u64, u64)) {
        let flags = flags | MAP_PRIVATE | MAP_FIXED | if region.is_unreserved { MAP_NORESERVE } else { 0 };
        let arguments = [range.start, size(range), region.protection as u64, flags as u64, descriptor, offset];
        self.loader.call(SYS_mmap, &arguments);
    }

    fn restore_region(&mut self, region: &'a Region) -> io::Result<()> {
        let Region { range, backing, written, .. } = region;
        match backing {
            Backing::Kernel => return Ok(()),
            Backing::Stack => self.map(region, range, MAP_ANONYMOUS | MAP_GROWSDOWN, (0, 0)),
            _ if written.first() == Some(range) => {}
            Backing::Nothing | Backing::Heap => self.map(region, range, MAP_ANONYMOUS, (0, 0)),
            Backing::File { path, offset } => {
                match self.library.replace(path) {
                    Some(open) if open == path => {}
                    other => {
                        other.inspect(|_| self.loader.call(SYS_close, &[LIBRARY]));
                        self.open(path, O_RDONLY as u64);
                    }
                }
                self.map(region, range, 0, (LIBRARY, *offset));
            }
        }
        if region.is_wiped_on_fork {
            self.loader.call(SYS_madvise, &[range.start, size(range), MADV_WIPEONFORK as u64]);
        }
        for pages in written {
            let offset = self.save(pages)?;
            match backing {
                // Only memory with no file behind it can grow downwards.
                Backing::Stack => self.loader.call(SYS_pread64, &[IMAGE, pages.start, size(pages), offset]),
                _ => self.map(region, pages, 0, (IMAGE, offset)),
            }
        }
        Ok(())
    }

    /// Returns where in the file they are.
    fn save(&mut self, pages: &Range<u64>) -> io::Result<u64> {
        const CHUNK_BYTES: u64 = 256 << 10;
        let offset = self.file.stream_position()?;
        let mut buffer = vec![0; CHUNK_BYTES.min(size(pages)) as usize];
        for start in pages.clone().step_by(CHUNK_BYTES as usize) {
            let chunk = &mut buffer[..CHUNK_BYTES.min(pages.end - start) as usize];
            self.state.memory.read_exact_at(chunk, start)?;
            self.file.write_all(chunk)?;
        }
        if let Some(address) = self.state.thread_id_at.filter(|address| pages.contains(address)) {
            self.file.write_all_at(&COPY_PID.to_ne_bytes(), offset + (address - pages.start))?;
        }
        Ok(offset)
    }

    /// Allocators get their large blocks above the heap. See [`syscalls::mapped_pages_filter`].
    fn guard_mapped_pages(&mut self) -> io::Result<()> {
        let end_of_heap = self.state.bounds[5];
        let blocks = self.state.regions.iter().filter(|it| it.backing == Backing::Nothing && !it.written.is_empty());
        let blocks = blocks.map(|region| region.range.clone()).filter(|range| range.start > end_of_heap);
        let Some(all) = blocks.reduce(|first, last| first.start..last.end) else { return Ok(()) };
        let word = |it: &seccompiler::sock_filter| {
            u64::from(it.code) | u64::from(it.jt) << 16 | u64::from(it.jf) << 24 | u64::from(it.k) << 32
        };
        let filter = Vec::from_iter(syscalls::mapped_pages_filter(all)?.iter().map(word));
        let instructions = self.loader.add(bytes(&filter));
        let program = self.loader.add(bytes(&[filter.len() as u64, instructions]));
        self.loader.call(SYS_seccomp, &[SECCOMP_SET_MODE_FILTER.into(), 0, program]);
        Ok(())
    }

    /// From the highest down, so that each `open` returns the lowest descriptor.
    fn restore_files(&mut self) {
        for file in self.state.files.iter().rev() {
            self.open(&file.path, file.flags);
            if file.position > 0 {
                self.loader.call(SYS_lseek, &[IMAGE, file.position, SEEK_SET as u64]);
            }
            if file.descriptor != IMAGE {
                self.loader.call(SYS_dup3, &[IMAGE, file.descriptor, file.flags & O_CLOEXEC as u64]);
                self.loader.call(SYS_close, &[IMAGE]);
            }
        }
    }

    fn restore_process(&mut self) {
        let Self { state, loader, .. } = self;
        // The last word is the vector's size, and -1 for an executable that stays as it is.
        let vector = [loader.add(&state.auxiliary_vector), state.auxiliary_vector.len() as u64 | u64::MAX << 32];
        let bounds = bytes(&[&state.bounds[..], &vector].concat());
        let (address, name) = (loader.add(&bounds), loader.add(&state.name));
        loader.call(SYS_prctl, &[PR_SET_MM as u64, PR_SET_MM_MAP as u64, address, bounds.len() as u64]);
        loader.call(SYS_prctl, &[PR_SET_NAME as u64, name]);

        loader.call(SYS_arch_prctl, &[ARCH_SET_FS, state.registers[FS_BASE]]);
        state.thread_id_at.inspect(|address| loader.call(SYS_set_tid_address, &[*address]));
        state.restartable_sequences.inspect(|arguments| loader.call(SYS_rseq, arguments));

        for (signal, handler) in &state.handlers {
            let handler = loader.add(handler);
            loader.call(SYS_rt_sigaction, &[*signal, handler, 0, 8]);
        }
        let (stack, blocked) = (loader.add(state.signal_stack), loader.add(state.blocked_signals.to_ne_bytes()));
        loader.call(SYS_sigaltstack, &[stack]);
        loader.call(SYS_rt_sigprocmask, &[SIG_SETMASK as u64, blocked, 0, 8]);
    }
}
