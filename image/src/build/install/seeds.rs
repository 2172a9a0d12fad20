//! As in Docker, a new volume that is mounted over a folder of an image starts with what that folder holds.

use std::path::Path;

use strongroom_protocol::deployment::{Keeping, Root};
use strongroom_protocol::{Check, Digest, Failure};

use crate::archive;
use crate::build::Builder;
use crate::manifest::{Program, Volume};
use crate::memo::Recipe;

impl Builder<'_> {
    /// Of several images that mount one volume, the first counts.
    pub(crate) fn note_seeds(&mut self, declared: &Program, root: Root) -> Result<(), Failure> {
        let (true, Root::Archive(image)) = (declared.follows_image(), root) else { return Ok(()) };
        for (path, name) in &declared.volumes {
            let Volume { from, keeping, .. } = &self.manifest.volumes[name];
            if from.is_none()
                && matches!(keeping, Keeping::Session | Keeping::Lasting)
                && !self.seeds.contains_key(name)
            {
                self.seeds.extend(folder_of(&image, path)?.map(|seed| (name.clone(), seed)));
            }
        }
        Ok(())
    }

    pub(crate) fn seed_from_image(&self, volume: &Volume) -> Option<Digest> {
        self.seeds.iter().find(|(name, _)| std::ptr::eq(&self.manifest.volumes[*name], volume)).map(|(_, seed)| *seed)
    }
}

/// `None` if it is missing or empty.
fn folder_of(image: &Digest, path: &str) -> Result<Option<Digest>, Failure> {
    Recipe::new(("folder of", image, path)).remember(
        |seed: &Option<Digest>| seed.as_ref().is_none_or(archive::is_intact),
        || {
            let mut tree = archive::empty()?;
            archive::lay_over(&mut tree, image)?;
            let inside = tree.into_folder(Path::new(path)).map_err(|error| Failure::usage(Check::Package, error))?;
            inside.as_ref().map(archive::store).transpose()
        },
    )
}
