//! How tools' files reach the spawner.

use serde::{Deserialize, Serialize};
use strongroom_protocol::Digest;

#[derive(Serialize, Deserialize)]
pub(crate) enum Delivery {
    /// With a checked tar archive.
    Archive(Digest),
}
