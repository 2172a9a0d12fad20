//! The build's output folder.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use strongroom_protocol::boot::{Mode, files};
use strongroom_protocol::deployment::Deployment;
use strongroom_protocol::{Check, Digest, Failure};

use crate::archive::{self, Form};
use crate::{disk, memo};

pub(crate) struct Output {
    folder: PathBuf,
    /// Their names in the folder.
    archives: BTreeSet<String>,
}

impl Output {
    /// Refuses a folder where it would overwrite files that no build wrote.
    pub(crate) fn open(folder: &Path) -> Result<Self, Failure> {
        let ours = [
            files::DEPLOYMENT,
            files::REFERENCE,
            files::CMDLINE,
            files::FIRMWARE,
            files::KERNEL,
            files::INITRD,
            files::DISK,
        ];
        let present = ours.iter().find(|name| folder.join(name).exists());
        // A build makes this folder before any file.
        if let Some(name) = present.filter(|_| !folder.join("archives").is_dir()) {
            let message = format!("{} has a `{name}` that no build wrote; choose another --out", folder.display());
            return Err(Failure::usage(Check::Exists, message));
        }
        std::fs::create_dir_all(folder.join("archives")).map_err(|error| disk::unwritable(folder, error))?;
        Ok(Self { folder: folder.into(), archives: BTreeSet::new() })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: &[u8]) -> Result<(), Failure> {
        let path = self.path(name);
        if disk::read(&path, bytes.len() as u64).is_ok_and(|present| present == bytes) {
            return Ok(());
        }
        disk::replace(&path, bytes)
    }

    pub(crate) fn remove(&self, name: &str) -> Result<(), Failure> {
        match std::fs::remove_file(self.path(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(disk::unwritable(&self.path(name), error)),
            _ => Ok(()),
        }
    }

    /// Brings in the deployment's archives and layers, and removes those of earlier builds.
    pub(crate) fn set_archives(&mut self, deployment: &Deployment, mode: Mode, link: bool) -> Result<(), Failure> {
        let tars = deployment.archives().into_iter().filter(|digest| !deployment.layered.contains_key(digest));
        let layers = deployment.layers().into_iter().map(|layer| (Form::Layer, layer.digest));
        for (form, digest) in tars.map(|digest| (Form::Tar, digest)).chain(layers) {
            let (cached, name) = (form.in_cache(&digest)?, form.in_build(&digest));
            // A guest would find damage only once it is running, when the cache can no longer be mended unnoticed.
            if link && mode != Mode::Process {
                archive::open_checked(&cached, &digest)?;
            }
            place(&cached, &digest, &self.path(&name), link)?;
            self.archives.insert(name);
        }
        let folder = self.path("archives");
        for entry in folder.read_dir().map_err(|error| disk::unwritable(&folder, error))?.flatten() {
            let name = format!("archives/{}", entry.file_name().display());
            if archive::named_by(&entry).is_some() && !self.archives.contains(&name) {
                self.remove(&name)?;
            }
        }
        Ok(())
    }

    /// The names of the files that a guest reads after it has booted.
    pub(crate) fn served(&self) -> impl Iterator<Item = String> {
        [files::DEPLOYMENT.into()].into_iter().chain(self.archives.iter().cloned())
    }
}

fn place(cached: &Path, digest: &Digest, path: &Path, link: bool) -> Result<(), Failure> {
    // This fails across file systems. An enclave that starts at once checks the archive.
    if link && std::fs::hard_link(cached, path).is_ok() {
        return Ok(());
    }
    if memo::file_digest(path) == Ok(*digest) {
        return Ok(());
    }
    let mut checked = archive::open_checked(cached, digest)?;
    let copied = disk::staged_in(&path.with_file_name("")).and_then(|mut staged| {
        io::copy(&mut checked, staged.as_file_mut())?;
        disk::keep(staged, path)
    });
    copied.map_err(|error| disk::unwritable(path, error))
}
