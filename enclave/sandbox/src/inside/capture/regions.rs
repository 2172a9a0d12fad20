//! A process's memory, as `/proc` describes it: its regions, and which of their pages it has written to.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use strongroom_protocol::deployment::PAGE_BYTES;

/// Untouched pages between written ones are saved too, up to this many, as a mapping costs more than a page.
const MAX_GAP_BYTES: u64 = 8 * PAGE_BYTES;
/// Of a region with written pages. Looking at 64 GiB takes a fraction of a second.
const MAX_REGION_BYTES: u64 = 64 << 30;
/// The bits of an entry of `pagemap`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const OF_FILE: u64 = 1 << 61;

#[derive(Debug, PartialEq)]
pub(super) enum Backing {
    Nothing,
    Heap,
    Stack,
    /// The vDSO and its data, which can be moved but not made.
    Kernel,
    File {
        path: String,
        offset: u64,
    },
}

#[derive(Debug)]
pub(super) struct Region {
    pub(super) range: Range<u64>,
    /// As `mmap` takes it.
    pub(super) protection: i32,
    pub(super) backing: Backing,
    pub(super) is_unreserved: bool,
    /// A child gets zeros here, by which a generator of random numbers knows that it is one.
    pub(super) is_wiped_on_fork: bool,
    has_own_pages: bool,
    pub(super) written: Vec<Range<u64>>,
}

/// Whether a copy can open this file again, and find in it what the template did.
pub(super) fn is_in_root(path: &str) -> bool {
    let is_private = ["/tmp/", "/proc/", "/dev/"].iter().any(|folder| path.starts_with(folder));
    path.starts_with('/') && !is_private && !path.ends_with(" (deleted)")
}

pub(super) fn parse(smaps: &str) -> io::Result<Vec<Region>> {
    let mut regions = Vec::new();
    for line in smaps.lines() {
        let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
        match (first, regions.last_mut()) {
            ("Anonymous:" | "Swap:", Some(Region { has_own_pages, .. })) => *has_own_pages |= rest.trim() != "0 kB",
            ("VmFlags:", Some(region)) => {
                let has = |flag| rest.split(' ').any(|word| word == flag);
                if has("ms") && has("mw") {
                    return Err(io::Error::other("it has mapped memory that it can share"));
                }
                (region.is_unreserved, region.is_wiped_on_fork) = (has("nr"), has("wf"));
            }
            _ if first.ends_with(':') => {}
            _ => regions.push(Region::parse(line).ok_or_else(|| io::Error::other("its memory map cannot be read"))?),
        }
    }
    // The last is [vsyscall], where there is one, and the same in every process.
    regions.retain(|region| region.range.start < 1 << 63);
    let is_lost = |region: &&Region| matches!(&region.backing, Backing::File { path, .. } if !is_in_root(path));
    match regions.iter().find(is_lost) {
        Some(Region { backing: Backing::File { path, .. }, .. }) => {
            Err(io::Error::other(format!("it has mapped {path}")))
        }
        _ => Ok(regions),
    }
}

impl Region {
    /// `START-END MODE OFFSET DEVICE INODE NAME`
    fn parse(line: &str) -> Option<Self> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let [range, mode, offset, _, _, name] = Vec::from_iter(line.splitn(6, ' ')).try_into().ok()?;
        let (start, end) = range.split_once('-')?;
        let rights = [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)];
        let backing = match name.trim_start() {
            "[heap]" => Backing::Heap,
            "[stack]" => Backing::Stack,
            "[vdso]" | "[vvar]" | "[vvar_vclock]" => Backing::Kernel,
            name if name.is_empty() || name.starts_with("[anon:") => Backing::Nothing,
            path => Backing::File { path: path.into(), offset: hex(offset)? },
        };
        Some(Self {
            range: Some(hex(start)?..hex(end)?).filter(|range| !range.is_empty())?,
            protection: rights.iter().filter(|(letter, _)| mode.contains(*letter)).map(|(_, right)| right).sum(),
            backing,
            is_unreserved: false,
            is_wiped_on_fork: false,
            has_own_pages: false,
            written: Vec::new(),
        })
    }

    pub(super) fn find_written(&mut self, pagemap: &File) -> io::Result<()> {
        const CHUNK_PAGES: u64 = 8192;
        let Range { start, end } = self.range;
        if !self.has_own_pages || self.is_wiped_on_fork || self.backing == Backing::Kernel {
            return Ok(());
        }
        if end - start > MAX_REGION_BYTES {
            return Err(io::Error::other(format!("it has mapped more than {} GiB at once", MAX_REGION_BYTES >> 30)));
        }
        for first in (start / PAGE_BYTES..end / PAGE_BYTES).step_by(CHUNK_PAGES as usize) {
            let mut entries = vec![[0; 8]; CHUNK_PAGES.min(end / PAGE_BYTES - first) as usize];
            pagemap.read_exact_at(entries.as_flattened_mut(), first * 8)?;
            for (page, entry) in (first..).zip(entries.into_iter().map(u64::from_ne_bytes)) {
                if entry & (PRESENT | SWAPPED) != 0 && entry & OF_FILE == 0 {
                    self.add_written(page * PAGE_BYTES);
                }
            }
        }
        Ok(())
    }

    fn add_written(&mut self, page: u64) {
        match self.written.last_mut() {
            Some(last) if page - last.end <= MAX_GAP_BYTES => last.end = page + PAGE_BYTES,
            _ => self.written.push(page..page + PAGE_BYTES),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LIBRARY: &str =
        "7f00-9f00 r-xp 00002000 00:1f 7   /usr/lib/a b.so\nAnonymous:  4 kB\nVmFlags: rd ex mr mw me\n";

    #[test]
    fn a_file_keeps_its_name_and_its_place() {
        let [region] = parse(LIBRARY).unwrap().try_into().unwrap();
        assert_eq!(region.backing, Backing::File { path: "/usr/lib/a b.so".into(), offset: 0x2000 });
        assert_eq!((region.range, region.protection), (0x7f00..0x9f00, libc::PROT_READ | libc::PROT_EXEC));
        assert!(region.has_own_pages);
    }

    #[test]
    fn what_a_copy_could_not_have_to_itself_is_refused() {
        for (from, to, expected) in [
            (" me", " me ms", "it has mapped memory that it can share"),
            ("/usr/lib", "/tmp", "it has mapped /tmp/a b.so"),
            ("b.so", "b.so (deleted)", "it has mapped /usr/lib/a b.so (deleted)"),
        ] {
            assert_eq!(parse(&LIBRARY.replace(from, to)).unwrap_err().to_string(), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_changed_map_gives_an_error_or_regions_that_can_be_mapped(at in 0..LIBRARY.len(), text in "[ -~\n]{0,6}") {
            for region in parse(&[&LIBRARY[..at], &text, &LIBRARY[at + 1..]].concat()).unwrap_or_default() {
                let is_lost = matches!(&region.backing, Backing::File { path, .. } if !path.starts_with('/'));
                prop_assert!(!region.range.is_empty() && !is_lost);
            }
        }
    }
}
