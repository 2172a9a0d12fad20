//! The firmware images that are known to boot the measured kernel or nothing, and those that are known not to.

/// Each line is a SHA-256 digest, then how to build that image.
const REVIEWED: &str = include_str!("../reviewed-firmware.txt");
/// Each line is a SHA-256 digest, then what is wrong with that image.
const WITHDRAWN: &str = include_str!("../withdrawn-firmware.txt");

/// An image that Strongroom once shipped, and that must no longer guard a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the firmware {sha256} is withdrawn: {reason}; build again with the firmware of this release, \
     and take any `firmware` line that names the old one out of the manifest"
)]
pub struct WithdrawnFirmware {
    sha256: String,
    reason: &'static str,
}

impl WithdrawnFirmware {
    /// Fails if the image with this SHA-256 is withdrawn. Passing does not show that an image is sound.
    pub fn check(sha256: &[u8; 32]) -> Result<(), Self> {
        match note_in(WITHDRAWN, sha256) {
            Some(reason) => Err(Self { sha256: hex::encode(sha256), reason }),
            None => Ok(()),
        }
    }
}

pub(crate) fn contains(sha256: &[u8; 32]) -> bool {
    note_in(REVIEWED, sha256).is_some()
}

fn note_in(list: &'static str, sha256: &[u8; 32]) -> Option<&'static str> {
    let digest = hex::encode(sha256);
    list.lines().find_map(|line| line.strip_prefix(&digest)?.strip_prefix(' '))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digests(list: &str) -> Vec<[u8; 32]> {
        let entries = list.lines().filter(|line| !line.starts_with('#'));
        entries.map(|line| hex::decode(&line[..64]).unwrap().try_into().unwrap()).collect()
    }

    #[test]
    fn an_image_is_reviewed_or_withdrawn_but_not_both() {
        for digest in digests(REVIEWED) {
            assert!(contains(&digest) && WithdrawnFirmware::check(&digest).is_ok());
        }
        for digest in digests(WITHDRAWN) {
            assert!(!contains(&digest) && WithdrawnFirmware::check(&digest).is_err());
        }
    }
}
