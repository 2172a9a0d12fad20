//! A container image's file system, from an OCI archive or from `docker save`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use strongroom_protocol::Digest;

pub(crate) use super::image::{MAX_LAYERS, assemble};
use super::image::{Platform, Start};
use super::{Overlay, Tree, decompressed};
use crate::disk;

pub(crate) const MAX_JSON_BYTES: u64 = 4 << 20;
pub(crate) const MAX_INDEX_DEPTH: usize = 4;

/// An index has `manifests`, and a manifest has the rest.
#[derive(Deserialize)]
pub(crate) struct Document {
    #[serde(default)]
    pub(crate) manifests: Vec<Descriptor>,
    pub(crate) config: Option<Descriptor>,
    #[serde(default)]
    pub(crate) layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
pub(crate) struct Descriptor {
    pub(crate) digest: String,
    #[serde(default)]
    pub(crate) size: u64,
    pub(crate) platform: Option<Platform>,
}

/// Paths in the archive. `docker save` lists them so in its `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Image {
    config: String,
    layers: Vec<String>,
}

impl Descriptor {
    pub(crate) fn is_ours(&self) -> bool {
        self.platform.as_ref().is_none_or(Platform::is_ours)
    }

    fn path(&self) -> String {
        format!("blobs/{}", self.digest.replace(':', "/"))
    }
}

pub(crate) fn saved(archive: &Path) -> io::Result<(Tree, Start)> {
    let mut blobs = Tree::new()?;
    blobs.unpack(decompressed(File::open(archive)?)?, Overlay::Package)?;
    let image = if blobs.contains(Path::new("manifest.json")) {
        only(json::<Vec<Image>>(&blobs, "manifest.json")?)?
    } else if blobs.contains(Path::new("index.json")) {
        from_index(&blobs)?
    } else {
        return Err(io::Error::other("it has neither index.json nor manifest.json; make it with `docker save`"));
    };
    assemble(json(&blobs, &image.config)?, image.layers.iter().map(|layer| blob(&blobs, layer)))
}

fn from_index(blobs: &Tree) -> io::Result<Image> {
    let mut document: Document = json(blobs, "index.json")?;
    for _ in 0..MAX_INDEX_DEPTH {
        if let Some(config) = document.config {
            return Ok(Image { config: config.path(), layers: document.layers.iter().map(Descriptor::path).collect() });
        }
        document.manifests.retain(Descriptor::is_ours);
        // One image under two tags is listed twice.
        document.manifests.dedup_by(|a, b| a.digest == b.digest);
        document = json(blobs, &only(document.manifests)?.path())?;
    }
    Err(io::Error::other(format!("its indexes are nested deeper than the limit of {MAX_INDEX_DEPTH}")))
}

fn only<T>(images: Vec<T>) -> io::Result<T> {
    let count = images.len();
    let wrong = |_| io::Error::other(format!("it holds {count} images for linux/amd64; save exactly one"));
    <[T; 1]>::try_from(images).map(|[image]| image).map_err(wrong)
}

/// A file that is named by its digest must have it.
fn blob<'a>(blobs: &'a Tree, path: &str) -> io::Result<impl Read + use<'a>> {
    if let Some(named) = path.strip_prefix("blobs/sha256/")
        && named.parse() != Ok(Digest::of_reader(blobs.read(Path::new(path))?)?)
    {
        return Err(io::Error::other(format!("{path} does not have the digest that names it; save the image again")));
    }
    blobs.read(Path::new(path))
}

fn json<T: DeserializeOwned>(blobs: &Tree, path: &str) -> io::Result<T> {
    let bytes = disk::read_all(blob(blobs, path)?, MAX_JSON_BYTES)?;
    serde_json::from_slice(&bytes).map_err(|error| io::Error::other(format!("{path}: {error}")))
}
