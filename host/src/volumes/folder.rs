//! Blocks as files. None is ever rewritten, and nothing refers to one until it is whole and on disk.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use strongroom_protocol::sealed::host::{MAX_LISTED, MAX_STORED_BYTES};
use strongroom_protocol::sealed::{BlockId, VolumeId};

/// The volume's own, the deployment's, the place, and the folder that the place may have been made in.
const FOLDERS_MADE: usize = 4;

pub(super) struct Folder(pub(super) PathBuf);

impl Folder {
    pub(super) async fn check(&self) -> io::Result<()> {
        within(self.0.clone(), |folder| make(folder).and_then(|()| tempfile::tempfile_in(folder).map(drop))).await
    }

    fn of(&self, volume: VolumeId) -> PathBuf {
        self.0.join(volume.to_string())
    }

    pub(super) async fn put(&self, volume: VolumeId, block: BlockId, bytes: Vec<u8>) -> io::Result<()> {
        let put = move |folder: &Path| {
            make(folder)?;
            let path = folder.join(block.to_string());
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            // On a full disk, half a block would keep the next one out.
            file.write_all(&bytes).and_then(|()| file.sync_data()).inspect_err(|_| drop(fs::remove_file(&path)))?;
            if block.is_root() {
                File::open(folder)?.sync_all()?;
            }
            if block.version() == 1 {
                // One that may not be read was not made here.
                let parents = folder.ancestors().take(FOLDERS_MADE).skip(1);
                parents.filter_map(|parent| File::open(parent).ok()).for_each(|parent| drop(parent.sync_all()));
            }
            Ok(())
        };
        within(self.of(volume), put).await
    }

    pub(super) async fn get(&self, volume: VolumeId, block: BlockId) -> io::Result<Option<Vec<u8>>> {
        let get = move |folder: &Path| {
            let Some(file) = if_there(File::open(folder.join(block.to_string())))? else { return Ok(None) };
            let limit = MAX_STORED_BYTES as u64 + 1;
            let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize);
            file.take(limit).read_to_end(&mut bytes).map(|_| Some(bytes))
        };
        within(self.of(volume), get).await
    }

    pub(super) async fn list(&self, volume: VolumeId) -> io::Result<Vec<BlockId>> {
        let list = |folder: &Path| {
            let entries = if_there(fs::read_dir(folder))?.into_iter().flatten();
            let blocks = entries.map(|entry| Ok(entry?.file_name().to_str().and_then(BlockId::parse)));
            blocks.filter_map(Result::transpose).take(MAX_LISTED).collect()
        };
        within(self.of(volume), list).await
    }

    pub(super) async fn remove(&self, volume: VolumeId, blocks: Vec<BlockId>) -> io::Result<()> {
        let remove = move |folder: &Path| {
            blocks.iter().try_for_each(|block| if_there(fs::remove_file(folder.join(block.to_string()))).map(drop))
        };
        within(self.of(volume), remove).await
    }

    pub(super) async fn erase(&self, volume: VolumeId) -> io::Result<()> {
        within(self.of(volume), |folder| if_there(fs::remove_dir_all(folder)).map(drop)).await
    }
}

fn make(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

async fn within<T: Send + 'static>(
    folder: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let named = move || work(&folder).map_err(|error| io::Error::other(format!("{}: {error}", folder.display())));
    tokio::task::spawn_blocking(named).await?
}
