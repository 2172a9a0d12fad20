//! A guest's larger archives as compressed layers, some of which several archives share.

mod listing;
mod sharing;
pub(crate) mod squashfs;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use strongroom_protocol::deployment::{Deployment, Layer, Layered, Root};
use strongroom_protocol::{Check, Digest, Failure};

use super::Form;
use crate::memo::Recipe;
use crate::{disk, progress};
use listing::Listing;
use sharing::Part;

/// Raise this when the same archives come to give other layers.
const LAYOUT_VERSION: u32 = 1;
/// A mount's own buffers take about this much, so less is better left unpacked, or unshared.
const MIN_BYTES: u64 = 1 << 20;

/// Has the deployment name layers in place of each archive that is worth it.
pub(crate) fn compress(deployment: &mut Deployment) -> Result<(), Failure> {
    let mut large = BTreeSet::new();
    for digest in deployment.archives() {
        let path = super::path(&digest)?;
        let file = path
            .metadata()
            .map_err(|error| Failure::unavailable(Check::Archive, disk::unreadable(&path, error).message))?;
        large.extend((file.len() >= MIN_BYTES).then_some(digest));
    }
    let are_intact = |all: &BTreeMap<Digest, Layered>| all.values().flat_map(|layered| &layered.layers).all(is_intact);
    let all = Recipe::new(("layers", LAYOUT_VERSION, &large)).remember(are_intact, || make(&large))?;

    let mut rename = |archive: &mut Digest, is_seed: bool| {
        let Some(mut layered) = all.get(archive).cloned() else { return };
        // A volume may outlast the gateway's authority.
        layered.bundles.retain(|_| !is_seed);
        *archive = layered.digest();
        deployment.layered.insert(*archive, layered);
    };
    for program in deployment.programs.values_mut() {
        let root = if let Root::Archive(digest) = &mut program.root { Some(digest) } else { None };
        root.into_iter().chain(program.mounts.values_mut()).for_each(|archive| rename(archive, false));
    }
    deployment.volumes.values_mut().filter_map(|volume| volume.from.as_mut()).for_each(|seed| rename(seed, true));
    Ok(())
}

fn is_intact(layer: &Layer) -> bool {
    Form::Layer.is_intact(&layer.digest)
}

fn make(archives: &BTreeSet<Digest>) -> Result<BTreeMap<Digest, Layered>, Failure> {
    let (mut files, mut listings) = (Vec::new(), Vec::new());
    for digest in archives {
        let path = super::path(digest)?;
        let file = super::open_checked(&path, digest)?;
        listings.push(Listing::of(&file).map_err(|error| disk::unreadable(&path, error))?);
        files.push(file);
    }
    let unlayered = |listing: &Listing| Layered { layers: Vec::new(), bundles: listing.bundles.clone() };
    let mut all = Vec::from_iter(listings.iter().map(unlayered));
    let parts = sharing::divide(&listings, MIN_BYTES);
    let progress = (!parts.is_empty()).then(|| progress::begin("compressing tools' files", parts.len()));
    for part in &parts {
        let layer = cached(part, &files[part.archives[0]])?;
        part.archives.iter().for_each(|&archive| all[archive].layers.push(layer));
        progress.iter().for_each(|progress| progress.inc(1));
    }
    Ok(archives.iter().copied().zip(all).collect())
}

/// A change to one tool leaves most layers as they were.
fn cached(part: &Part<'_>, archive: &File) -> Result<Layer, Failure> {
    let mut recipe = Recipe::new(("layer", LAYOUT_VERSION));
    part.entries.iter().for_each(|(path, item)| recipe.add((path.as_os_str(), item)));
    recipe.remember(is_intact, || {
        let (digest, size) = Form::Layer.store(|file| squashfs::write(&part.entries, archive, file))?;
        Ok(Layer { digest, size })
    })
}
