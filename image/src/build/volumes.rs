//! The deployment's volumes.

use strongroom_protocol::Failure;
use strongroom_protocol::deployment::{Deployment, Volume};

use super::Builder;
use super::file_systems::LEFT_OUT_OF_FILES;

impl Builder<'_> {
    pub(super) fn add_volumes(&self, deployment: &mut Deployment) -> Result<(), Failure> {
        for (name, declared) in &self.manifest.volumes {
            let from = declared.from.as_ref().map(|path| self.folder(path, LEFT_OUT_OF_FILES)).transpose()?;
            deployment
                .volumes
                .insert(name.clone(), Volume { keeping: declared.keeping.clone(), size: declared.size, from });
        }
        Ok(())
    }
}
