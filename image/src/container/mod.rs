//! Container images from a registry. Every part is kept in the cache under its digest, and asked for only once.

mod address;
mod challenge;
mod credentials;
pub(crate) mod reference;
mod registry;

use std::fs::File;
use std::io::Read;
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use strongroom_protocol::{Check, Digest, Failure};

use self::reference::Reference;
use self::registry::{Part, Registry};
use crate::archive::oci::{self, Descriptor, Document, MAX_INDEX_DEPTH, MAX_JSON_BYTES, MAX_LAYERS};
use crate::archive::{self, Unpacked};
use crate::lock::Lock;
use crate::memo::Recipe;
use crate::{disk, downloads, progress};

const CONNECTIONS: usize = 3;

/// The digest of the image's index or manifest, which is the one that registries show.
pub(crate) fn pin(lock: &mut Lock, image: &Reference) -> Result<Digest, Failure> {
    let pinned = lock.tag(&image.to_string(), || {
        let _progress = progress::begin(format!("resolving {image}"), 0);
        Pull::with(image, |pull| {
            let digest = image.digest.map_or_else(|| pull.download(Part::Manifest, &image.tag, MAX_JSON_BYTES), Ok)?;
            pull.manifest(digest).map(|_| digest)
        })
    })?;
    match image.digest {
        Some(named) if named != pinned => Err(Failure::refused(
            Check::Lock,
            format!("the lock pins {image} at another digest, {pinned}; run `strongroom lock --update`"),
        )),
        _ => Ok(pinned),
    }
}

pub(crate) fn unpack(image: &Reference, digest: Digest) -> Result<Unpacked, Failure> {
    Unpacked::cached(Recipe::new(("pulled", digest)), || {
        Pull::with(image, |pull| {
            let (config, layers) = pull.manifest(digest)?;
            let config = pull.json(Part::Blob, pull.digest_of(&config)?)?;
            let progress = progress::begin(format!("pulling {image}"), layers.len());
            let paths = downloads::side_by_side(&layers, CONNECTIONS, |layer| {
                let digest = pull.digest_of(layer)?;
                pull.fetch(Part::Blob, digest, layer.size).inspect(|_| progress.inc(1))
            })?;
            oci::assemble(config, paths.iter().map(File::open)).map_err(|error| pull.unusable(error))
        })
    })
}

struct Pull<'a> {
    image: &'a Reference,
    /// Made when the cache first lacks a part.
    registry: OnceLock<Result<Registry, Failure>>,
}

impl<'a> Pull<'a> {
    fn with<T: Send>(image: &'a Reference, work: impl FnOnce(&Self) -> T + Send) -> T {
        downloads::apart(|| work(&Self { image, registry: OnceLock::new() }))
    }

    fn unusable(&self, fault: impl std::fmt::Display) -> Failure {
        Failure::usage(Check::Package, format!("cannot use the image {}: {fault:.400}", self.image))
    }

    fn digest_of(&self, part: &Descriptor) -> Result<Digest, Failure> {
        reference::sha256(&part.digest).ok_or_else(|| self.unusable("a part is not named by its SHA-256"))
    }

    /// The configuration and the layers for our platform.
    fn manifest(&self, mut digest: Digest) -> Result<(Descriptor, Vec<Descriptor>), Failure> {
        for _ in 0..MAX_INDEX_DEPTH {
            let Document { manifests, config, layers } = self.json(Part::Manifest, digest)?;
            let Some(config) = config else {
                // An index lists the variant that every processor runs first.
                let ours = manifests.iter().find(|manifest| manifest.is_ours());
                digest = self.digest_of(ours.ok_or_else(|| self.unusable("it has no variant for linux/amd64"))?)?;
                continue;
            };
            let bytes = layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size));
            if layers.len() > MAX_LAYERS || bytes > archive::MAX_BYTES {
                let limit = format!("{MAX_LAYERS} layers and {} GiB", archive::MAX_BYTES >> 30);
                return Err(self.unusable(format!("it is past the limit of {limit}")));
            }
            return Ok((config, layers));
        }
        Err(self.unusable(format!("its indexes are nested deeper than the limit of {MAX_INDEX_DEPTH}")))
    }

    fn json<T: DeserializeOwned>(&self, part: Part, digest: Digest) -> Result<T, Failure> {
        let path = self.fetch(part, digest, MAX_JSON_BYTES)?;
        let bytes = disk::read(&path, MAX_JSON_BYTES).map_err(|error| self.unusable(error))?;
        serde_json::from_slice(&bytes).map_err(|error| self.unusable(error))
    }

    fn fetch(&self, part: Part, digest: Digest, limit: u64) -> Result<std::path::PathBuf, Failure> {
        if !downloads::has(&digest) && self.download(part, &format!("sha256:{digest}"), limit)? != digest {
            let fault = format!("the registry sent other bytes than sha256:{digest} for {}", self.image);
            return Err(Failure::refused(Check::Lock, format!("{fault}; do not use it until you know why")));
        }
        downloads::path(&digest)
    }

    fn download(&self, part: Part, name: &str, limit: u64) -> Result<Digest, Failure> {
        let registry = self.registry.get_or_init(|| Registry::of(self.image)).as_ref().map_err(Failure::clone)?;
        registry.get(part, name, |body| downloads::store(body.take(limit.saturating_add(1))))
    }
}
