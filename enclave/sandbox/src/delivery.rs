//! How tools' files reach the spawner.

use serde::{Deserialize, Serialize};
use strongroom_protocol::Digest;
use strongroom_protocol::deployment::Layered;

#[derive(Serialize, Deserialize)]
pub(crate) enum Delivery {
    /// With a checked tar archive.
    Archive(Digest),
    /// With the mount of a checked layer, which is not attached anywhere yet.
    Layer(Digest),
    /// With a file that holds an [`Assembly`]. Its layers have been delivered.
    Layered(Digest),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Assembly {
    pub(crate) layered: Layered,
    /// The gateway's, as PEM.
    pub(crate) authority: String,
}
