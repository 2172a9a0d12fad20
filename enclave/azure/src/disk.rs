//! The partition with the deployment and the tools' archives. It is never mounted or written, and the runtime checks
//! each file's digest.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, SeekFrom};
use std::path::{Path, PathBuf};

use strongroom_protocol::azure::FILES_PARTITION;
use strongroom_protocol::boot::files;
use strongroom_protocol::deployment;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeekExt, BufReader};

use crate::devices::wait_for;

const MAX_FILES: usize = 1 << 16;

pub(crate) struct Disk {
    device: PathBuf,
    /// Offset and length, by name.
    files: BTreeMap<Vec<u8>, (u64, u64)>,
}

impl Disk {
    pub(crate) fn find() -> io::Result<Self> {
        let (device, file) = wait_for(&format!("a partition named `{FILES_PARTITION}`"), || {
            let device = fs::read_dir("/sys/class/block").ok()?.find_map(|entry| our_device(&entry.ok()?.path()))?;
            File::open(&device).map(|file| (device, file)).ok()
        })?;
        let mut archive = tar::Archive::new(file);
        // Raw entries keep the reader from loading a long name of any length.
        let files = archive.entries_with_seek()?.raw(true).take(MAX_FILES).map(|entry| {
            entry.map(|entry| (entry.path_bytes().into_owned(), (entry.raw_file_position(), entry.size())))
        });
        Ok(Self { files: files.collect::<io::Result<_>>()?, device })
    }

    pub(crate) async fn open(&self, name: &str) -> io::Result<impl AsyncRead + use<>> {
        let missing = || io::Error::other(format!("the disk has no {name}"));
        let &(offset, length) = self.files.get(name.as_bytes()).ok_or_else(missing)?;
        let mut device = tokio::fs::File::open(&self.device).await?;
        device.seek(SeekFrom::Start(offset)).await?;
        Ok(BufReader::with_capacity(1 << 20, device.take(length)))
    }

    pub(crate) async fn deployment(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(files::DEPLOYMENT).await?.take(deployment::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).await?;
        Ok(bytes)
    }
}

fn our_device(block_device: &Path) -> Option<PathBuf> {
    let facts = fs::read_to_string(block_device.join("uevent")).ok()?;
    let is_ours = facts.lines().any(|line| line.strip_prefix("PARTNAME=") == Some(FILES_PARTITION));
    block_device.file_name().filter(|_| is_ours).map(|name| Path::new("/dev").join(name))
}
