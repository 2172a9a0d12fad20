//! Archives that stay compressed in a guest.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Digest;

/// Their paths must fit in the one page that a mount's options may take.
pub const MAX_LAYERS: usize = 32;
/// The user and group that own a layer's files. A guest's sandboxes see this id as their own.
pub const LAYER_OWNER: u32 = 65534;

/// An archive as layers, which other archives may have too. No two of its layers have the same file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layered {
    pub layers: Vec<Layer>,
    /// Its [lists of trusted roots](crate::bundles), by their paths from its top. A search would decompress it all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bundles: Vec<String>,
}

/// A SquashFS file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layer {
    pub digest: Digest,
    pub size: u64,
}

impl Layer {
    pub fn total_size(layers: &BTreeSet<Self>) -> u64 {
        layers.iter().fold(0, |sum, layer| sum.saturating_add(layer.size))
    }
}

impl Layered {
    /// What programs and volumes name it by. So whoever compares two deployments sees a change in any layer.
    pub fn digest(&self) -> Digest {
        Digest::of(&serde_json::to_vec(self).expect("layers can be encoded"))
    }

    pub(super) fn is_well_formed(&self) -> bool {
        let stays_inside = |path: &String| path.split('/').all(|step| !matches!(step, "" | "." | ".."));
        (1..=MAX_LAYERS).contains(&self.layers.len()) && self.bundles.iter().all(stays_inside)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::deployment::{Deployment, DeploymentError, VERSION};

    fn parse(name: Digest, layered: &Layered) -> Result<Deployment, DeploymentError> {
        let layered = [(name, layered.clone())].into();
        Deployment::parse(&Deployment { version: VERSION, layered, ..Deployment::default() }.to_bytes())
    }

    #[test]
    fn layers_are_taken_only_under_their_own_digest_and_within_their_limits() {
        let layer = Layer { digest: Digest::of(b"layer"), size: 4096 };
        let good = Layered { layers: vec![layer], bundles: vec!["certifi/cacert.pem".into()] };
        assert_eq!(parse(good.digest(), &good).unwrap().layers(), [layer].into());

        let swapped = Layered { layers: vec![Layer { digest: Digest::of(b"other"), ..layer }], ..good.clone() };
        assert!(matches!(parse(good.digest(), &swapped), Err(DeploymentError::Layers(name)) if name == good.digest()));
        let with_layers = |count| Layered { layers: vec![layer; count], ..good.clone() };
        let with_bundle = |path: &str| Layered { bundles: vec![path.into()], ..good.clone() };
        for bad in [with_layers(0), with_layers(MAX_LAYERS + 1), with_bundle("/a.pem"), with_bundle("a/../../b.pem")] {
            assert!(matches!(parse(bad.digest(), &bad), Err(DeploymentError::Layers(_))), "{bad:?}");
        }
    }
}
