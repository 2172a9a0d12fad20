//! Encryption at rest. It authenticates too, so whoever can write to the database cannot admit an enclave.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use strongroom_protocol::{random, wire};
use zeroize::Zeroizing;

use super::StoreError;

const FORMAT: u8 = 1;
const SALT_BYTES: usize = 32;

pub struct StorageKey(Zeroizing<[u8; 32]>);

impl StorageKey {
    pub fn generate() -> Self {
        Self(Zeroizing::new(random()))
    }

    /// Reads 64 hex digits.
    pub fn from_file_bytes(bytes: &[u8]) -> Option<Self> {
        let mut key = Zeroizing::new([0; 32]);
        let digits = strongroom_local::files::without_bom(bytes).trim_ascii();
        hex::decode_to_slice(digits, &mut *key).ok().map(|()| Self(key))
    }

    pub fn expose_hex(&self) -> Zeroizing<String> {
        Zeroizing::new(hex::encode(*self.0))
    }

    /// Each value gets a key of its own, as the head is sealed at every commit, too often for random nonces.
    fn derive(&self, salt: &[u8]) -> (LessSafeKey, Nonce) {
        let secret = Salt::new(HKDF_SHA256, salt).extract(&*self.0);
        let key = secret.expand(&[b"strongroom store 1"], &AES_256_GCM).expect("HKDF can make 32 bytes");
        (LessSafeKey::new(UnboundKey::from(key)), Nonce::assume_unique_for_key([0; NONCE_LEN]))
    }

    fn open(&self, place: &str, sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (salt, ciphertext) = sealed.strip_prefix(&[FORMAT])?.split_at_checked(SALT_BYTES)?;
        let (key, nonce) = self.derive(salt);
        let mut buffer = Zeroizing::new(ciphertext.to_vec());
        let length = key.open_in_place(nonce, Aad::from(place), &mut buffer).ok()?.len();
        buffer.truncate(length);
        Some(buffer)
    }
}

/// `current` seals. The others only open, which lets brokers move to a new key one at a time.
pub struct StorageKeys {
    pub current: StorageKey,
    pub others: Vec<StorageKey>,
}

impl StorageKeys {
    /// `place` names the row, so that a value cannot be moved to another.
    pub(super) fn seal(&self, place: &str, value: &impl Serialize) -> Vec<u8> {
        let salt: [u8; SALT_BYTES] = random();
        let (key, nonce) = self.current.derive(&salt);
        let mut buffer = Zeroizing::new(wire::encode(value));
        let tag = key.seal_in_place_separate_tag(nonce, Aad::from(place), &mut buffer).expect("the value fits");
        [&[FORMAT][..], &salt, &buffer, tag.as_ref()].concat()
    }

    pub(super) fn open<T: DeserializeOwned>(&self, place: &str, sealed: &[u8]) -> Result<T, StoreError> {
        let mut keys = std::iter::once(&self.current).chain(&self.others);
        let plain = keys.find_map(|key| key.open(place, sealed)).ok_or_else(|| StoreError::Key(place.into()))?;
        wire::decode(&plain).map_err(|_| StoreError::Unreadable(place.into()))
    }

    pub(super) fn is_current(&self, place: &str, sealed: &[u8]) -> bool {
        self.current.open(place, sealed).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys() -> StorageKeys {
        StorageKeys { current: StorageKey::generate(), others: Vec::new() }
    }

    #[test]
    fn a_value_opens_only_whole_in_its_place_and_under_its_key() {
        let keys = keys();
        let sealed = keys.seal("here", &"canary");
        assert_eq!(keys.open::<String>("here", &sealed).unwrap(), "canary");
        assert!(keys.open::<String>("there", &sealed).is_err());
        assert!(self::keys().open::<String>("here", &sealed).is_err());
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 1;
            assert!(keys.open::<String>("here", &changed).is_err());
            assert!(keys.open::<String>("here", &sealed[..index]).is_err());
        }
    }

    #[test]
    fn a_key_file_is_read_as_people_save_it() {
        let hex = StorageKey::generate().expose_hex();
        let saved = format!("\u{feff}{}\r\n", hex.to_uppercase());
        assert_eq!(StorageKey::from_file_bytes(saved.as_bytes()).unwrap().expose_hex(), hex);
        assert!(StorageKey::from_file_bytes(&hex.as_bytes()[2..]).is_none());
    }
}
