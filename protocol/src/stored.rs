//! Reading the JSON formats that carry a version.

use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it has format version {found}, and this release reads version {supported}; use a newer release")]
    Version { found: u32, supported: u32 },
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// Looks at `version` first, so that a newer file is named as such and not as malformed.
pub fn from_versioned_json<T: DeserializeOwned>(bytes: &[u8], supported: u32) -> Result<T, FormatError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    match serde_json::from_slice::<Versioned>(bytes)?.version {
        found if found == supported => Ok(serde_json::from_slice(bytes)?),
        found => Err(FormatError::Version { found, supported }),
    }
}
