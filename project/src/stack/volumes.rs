//! Where a project's local stacks keep its lasting volumes between runs.

use std::path::PathBuf;

use strongroom_host::{Place, Storage};
use strongroom_protocol::sealed::VolumeId;
use strongroom_protocol::{Check, Failure};

use crate::project::Project;

/// The launcher's part.
pub(super) fn blocks_folder(project: &Project) -> PathBuf {
    project.state.join("volumes")
}

/// The broker's part.
pub(super) fn keys_folder(project: &Project) -> PathBuf {
    project.state.join("volume-keys")
}

/// Removes a deleted volume's blocks, as a launcher would if one were running.
pub async fn erase(project: &Project, deployment: &str, volume: VolumeId) -> Result<(), Failure> {
    let erased = Storage::new(Place::Folder(blocks_folder(project)), deployment)?.erase(volume).await;
    erased.map_err(|error| {
        Failure::unavailable(Check::VolumeStorage, format!("its key is gone, but not its blocks: {error}"))
    })
}
