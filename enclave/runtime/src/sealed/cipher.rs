//! A block as the host has it: a header in the clear, then the padded content under AES-256-GCM.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 7, 1 | [`MAGIC`] and [`FORMAT`] |
//! | 16, 24 | The volume's id and the block's |
//! | 32 | A random salt, from which and the volume's key HKDF makes a key for this block alone |
//! | a multiple of 4096 | The content, zeros, and the content's length in 4 bytes, encrypted |
//! | 16 | The tag, which covers the header too |

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use strongroom_protocol::sealed::{BlockId, VolumeId};
use strongroom_protocol::{Secret, random};

const MAGIC: &[u8] = b"SRBLOCK";
const FORMAT: u8 = 1;
const SALT_BYTES: usize = 32;
const NAME_BYTES: usize = MAGIC.len() + 1 + size_of::<VolumeId>() + size_of::<BlockId>();
const HEADER_BYTES: usize = NAME_BYTES + SALT_BYTES;
/// Hides the sizes of small files.
const PADDED_TO: usize = 4096;
const TAG_BYTES: usize = 16;

/// Why a block did not open. Its header is the host's word, and only chooses among refusals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Altered,
    Foreign,
    EarlierRoot(BlockId),
    NewerFormat,
}

fn header(volume: VolumeId, block: BlockId, salt: &[u8]) -> Vec<u8> {
    [MAGIC, &[FORMAT], &volume.0, &block.0, salt].concat()
}

/// No key seals twice, so the nonce can be fixed, and writers need not agree on one.
fn derive(key: &Secret, salt: &[u8]) -> (LessSafeKey, Nonce) {
    let secret = Salt::new(HKDF_SHA256, salt).extract(key.expose());
    let key = secret.expand(&[b"strongroom block 1"], &AES_256_GCM).expect("HKDF can make 32 bytes");
    (LessSafeKey::new(UnboundKey::from(key)), Nonce::assume_unique_for_key([0; NONCE_LEN]))
}

pub(super) fn seal(key: &Secret, volume: VolumeId, block: BlockId, content: &[u8]) -> Vec<u8> {
    let salt: [u8; SALT_BYTES] = random();
    let length = u32::try_from(content.len()).expect("a block is small").to_be_bytes();
    let end = HEADER_BYTES + (content.len() + length.len()).next_multiple_of(PADDED_TO);
    let mut sealed = Vec::with_capacity(end + TAG_BYTES);
    sealed.extend(header(volume, block, &salt));
    sealed.extend_from_slice(content);
    sealed.resize(end - length.len(), 0);
    sealed.extend(length);
    let ((key, nonce), (header, body)) = (derive(key, &salt), sealed.split_at_mut(HEADER_BYTES));
    let tag = key.seal_in_place_separate_tag(nonce, Aad::from(&*header), body).expect("a block is small");
    sealed.extend(tag.as_ref());
    sealed
}

pub(super) fn open(key: &Secret, volume: VolumeId, block: BlockId, mut sealed: Vec<u8>) -> Result<Vec<u8>, Fault> {
    let (found, body) = sealed.split_at_mut_checked(HEADER_BYTES).ok_or(Fault::Altered)?;
    let (expected, (key, nonce)) = (header(volume, block, &found[NAME_BYTES..]), derive(key, &found[NAME_BYTES..]));
    let padded = key.open_in_place(nonce, Aad::from(&expected), body).map_err(|_| blame(found, volume, block))?;
    let (content, length) = padded.split_last_chunk().filter(|_| *found == *expected).ok_or(Fault::Altered)?;
    let length = content.len().min(u32::from_be_bytes(*length) as usize);
    sealed.truncate(HEADER_BYTES + length);
    sealed.drain(..HEADER_BYTES);
    Ok(sealed)
}

fn blame(header: &[u8], volume: VolumeId, block: BlockId) -> Fault {
    let claims = || {
        let (format, rest) = header.strip_prefix(MAGIC)?.split_first()?;
        let (volume, rest) = rest.split_first_chunk()?;
        Some((*format, VolumeId(*volume), BlockId(*rest.first_chunk()?)))
    };
    match claims() {
        Some((format, ..)) if format > FORMAT => Fault::NewerFormat,
        Some((_, other, _)) if other != volume => Fault::Foreign,
        Some((_, _, other)) if block.is_root() && other.is_root() && other < block => Fault::EarlierRoot(other),
        _ => Fault::Altered,
    }
}

#[cfg(test)]
mod tests {
    use strongroom_protocol::sealed::host::MAX_STORED_BYTES;

    use super::*;

    const VOLUME: VolumeId = VolumeId([1; 16]);

    fn key(byte: u8) -> Secret {
        Secret::new(vec![byte; 32])
    }

    #[test]
    fn content_of_any_size_comes_back_and_never_looks_the_same() {
        let block = BlockId::new(5, 0, 9);
        for size in [0, 1, 4091, 4092, 4093, crate::sealed::MAX_BLOCK_BYTES] {
            let content = vec![7; size];
            let [one, other] = [(); 2].map(|()| seal(&key(1), VOLUME, block, &content));
            assert!(one[HEADER_BYTES..][..32] != other[HEADER_BYTES..][..32]);
            assert!(one.len() <= MAX_STORED_BYTES && one.len() % PADDED_TO == HEADER_BYTES + TAG_BYTES);
            assert!(open(&key(1), VOLUME, block, one) == Ok(content));
        }
    }

    #[test]
    fn a_block_opens_only_whole_in_its_place_and_under_its_key() {
        let root = BlockId::new(5, 2, 9);
        let sealed = seal(&key(1), VOLUME, root, b"canary");
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 2;
            assert_eq!(open(&key(1), VOLUME, root, changed), Err(Fault::Altered), "{index}");
            assert_eq!(open(&key(1), VOLUME, root, sealed[..index].into()), Err(Fault::Altered), "{index}");
        }
        assert_eq!(open(&key(2), VOLUME, root, sealed.clone()), Err(Fault::Altered));
        assert_eq!(open(&key(1), VolumeId([2; 16]), root, sealed.clone()), Err(Fault::Foreign));
        assert_eq!(open(&key(1), VOLUME, BlockId::new(5, 0, 9), sealed.clone()), Err(Fault::Altered));
        assert_eq!(open(&key(1), VOLUME, BlockId::new(5, 3, 9), sealed), Err(Fault::EarlierRoot(root)));
    }
}
