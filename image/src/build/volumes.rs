//! The deployment's volumes.

use strongroom_protocol::Failure;
use strongroom_protocol::deployment::{Deployment, Volume};

use super::Builder;
use super::file_systems::LEFT_OUT_OF_FILES;
use crate::manifest;

impl Builder<'_> {
    pub(super) fn add_volumes(&self, deployment: &mut Deployment) -> Result<(), Failure> {
        for (name, declared) in &self.manifest.volumes {
            deployment.volumes.insert(name.clone(), self.volume(declared)?);
        }
        Ok(())
    }

    pub(super) fn volume(&self, declared: &manifest::Volume) -> Result<Volume, Failure> {
        let from = declared.from.as_ref().map(|path| self.folder(path, LEFT_OUT_OF_FILES)).transpose()?;
        Ok(Volume { keeping: declared.keeping.clone(), size: declared.size, from })
    }
}

/// The deployment as its manifest declares it.
pub(super) fn without_file_tools(built: &Deployment) -> Deployment {
    built.clone()
}
