//! The guest's kernel and its modules.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use elf::ElfBytes;
use elf::endian::LittleEndian;
use strongroom_protocol::{Check, Digest, Failure};

use crate::archive::decompressed;
use crate::lock::Pin;
use crate::memo::{self, Recipe};
use crate::{debian, disk};

const BUILT_IN_LIST: &str = "modules.builtin";

pub(super) enum KernelSource {
    Pinned(Vec<Pin>),
    /// A kernel package, or a bzImage with all that the guest needs built in.
    File(PathBuf),
}

impl KernelSource {
    pub(super) fn digests(&self) -> Result<Vec<Digest>, Failure> {
        match self {
            Self::Pinned(pins) => Ok(pins.iter().map(|pin| pin.sha256).collect()),
            Self::File(path) => Ok(vec![memo::file_digest(path)?]),
        }
    }

    fn bare_image(&self) -> Option<&Path> {
        match self {
            Self::File(path) if path.extension() != Some("deb".as_ref()) => Some(path),
            _ => None,
        }
    }

    fn extract(&self, wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Vec<u8>>, Failure> {
        match self {
            Self::Pinned(pins) => super::extract(&debian::fetch(pins)?, wanted),
            Self::File(path) => super::extract(&[path], wanted),
        }
    }

    pub(super) fn image(&self) -> Result<Vec<u8>, Failure> {
        if let Some(path) = self.bare_image() {
            return super::read(path);
        }
        super::remembered(Recipe::new(("kernel", self.digests()?)), || {
            let image = self.extract(|path| path.contains("boot/vmlinuz-"))?.into_values().next();
            image.ok_or_else(|| unfit("has no /boot/vmlinuz"))
        })
    }

    pub(super) fn modules(&self) -> Result<Modules, Failure> {
        if self.bare_image().is_some() {
            return Ok(Modules::AllBuiltIn);
        }
        let mut files = self.extract(|path| path.contains(".ko") || path.ends_with(BUILT_IN_LIST))?;
        let list = files.remove(BUILT_IN_LIST).unwrap_or_default();
        Ok(Modules::Packaged {
            built_in: String::from_utf8_lossy(&list).lines().map(module_name).collect(),
            files: files.into_iter().map(|(file, bytes)| (module_name(&file), bytes)).collect(),
        })
    }
}

pub(super) enum Modules {
    AllBuiltIn,
    Packaged { built_in: BTreeSet<String>, files: BTreeMap<String, Vec<u8>> },
}

type Loaded = Vec<(String, Vec<u8>)>;

impl Modules {
    /// Uncompressed, each after those that it depends on.
    pub(super) fn in_load_order(&self, wanted: &[&str]) -> Result<Loaded, Failure> {
        let (mut order, mut seen) = (Loaded::new(), BTreeSet::new());
        wanted.iter().try_for_each(|name| self.add(name, &mut order, &mut seen))?;
        Ok(order)
    }

    fn add(&self, name: &str, order: &mut Loaded, seen: &mut BTreeSet<String>) -> Result<(), Failure> {
        let Self::Packaged { built_in, files } = self else { return Ok(()) };
        if built_in.contains(name) || !seen.insert(name.into()) {
            return Ok(());
        }
        let packed = files.get(name).ok_or_else(|| unfit(&format!("lacks the module {name}")))?;
        let module = decompressed(&packed[..]).and_then(|module| disk::read_all(module, super::MAX_FILE_BYTES)).ok();
        let (needs, module) = module
            .and_then(|module| Some((dependencies(&module)?, module)))
            .ok_or_else(|| unfit(&format!("has a damaged module {name}")))?;
        needs.iter().try_for_each(|need| self.add(need, order, seen))?;
        order.push((name.into(), module));
        Ok(())
    }
}

fn dependencies(module: &[u8]) -> Option<Vec<String>> {
    let file = ElfBytes::<LittleEndian>::minimal_parse(module).ok()?;
    let (info, _) = file.section_data(&file.section_header_by_name(".modinfo").ok()??).ok()?;
    let list = info.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(b"depends="))?;
    Some(str::from_utf8(list).ok()?.split_terminator(',').map(module_name).collect())
}

/// The kernel does not tell `-` from `_`.
fn module_name(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or(path);
    file.split('.').next().unwrap_or(file).replace('-', "_")
}

fn unfit(why: &str) -> Failure {
    Failure::usage(Check::Kernel, format!("the kernel package {why}; use a linux-image package of Linux 6.7 or later"))
}
