//! The emulated chip's keys and certificates, made once for each user.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair, RsaKeyPair,
};
use serde::{Deserialize, Serialize};
use strongroom_local::user_cache;
use strongroom_protocol::{Blob, from_versioned_json, random};

use crate::endorsement::Endorsement;
use crate::error::EmulatorError;

const VERSION: u32 = 1;
const IDENTITY_FILE: &str = "identity.json";
const ROOT_FILE: &str = "root.pem";
const LOCK_FILE: &str = "lock";

/// Keys are PKCS #8.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Identity {
    version: u32,
    root_key: Blob,
    signer_key: Blob,
    chip_key: Blob,
    attestation_key: Blob,
    #[serde(with = "hex")]
    pub(crate) chip_id: [u8; 64],
    pub(crate) endorsement: Endorsement,
}

/// The path of the emulated ARK as a PEM file. Makes the keys if need be.
pub fn root_certificate() -> Result<PathBuf, EmulatorError> {
    let root = pem::Pem::new("CERTIFICATE", Identity::load()?.endorsement.ark.0);
    let text = pem::encode_config(&root, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF));
    let path = folder()?.join(ROOT_FILE);
    if fs::read(&path).ok().as_deref() != Some(text.as_bytes()) {
        replace(&path, text.as_bytes())?;
    }
    Ok(path)
}

impl Identity {
    pub(crate) fn load() -> Result<Self, EmulatorError> {
        let folder = folder()?;
        let path = folder.join(IDENTITY_FILE);
        if let Some(identity) = Self::read(&path)? {
            return Ok(identity);
        }
        // Of the processes that start together, one makes the keys and the others wait for them.
        let lock = folder.join(LOCK_FILE);
        let _held =
            File::create(&lock).and_then(|file| file.lock().map(|()| file)).map_err(EmulatorError::file(&lock))?;
        if let Some(identity) = Self::read(&path)? {
            return Ok(identity);
        }
        let identity = Self::generate()?;
        replace(&path, &serde_json::to_vec(&identity).expect("an identity can be encoded"))?;
        Ok(identity)
    }

    /// A damaged file counts as none. One that a later release wrote is left for that release.
    fn read(path: &Path) -> Result<Option<Self>, EmulatorError> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(EmulatorError::file(path))?,
        };
        let version = || serde_json::from_slice::<serde_json::Value>(&bytes).ok()?["version"].as_u64();
        match from_versioned_json::<Self>(&bytes, VERSION) {
            Err(cause) if version() > Some(VERSION.into()) => {
                Err(EmulatorError::Keys { path: path.to_owned(), cause: cause.to_string() })
            }
            parsed => Ok(parsed.ok().filter(Self::has_sound_keys)),
        }
    }

    fn has_sound_keys(&self) -> bool {
        self.root_key().is_ok()
            && self.signer_key().is_ok()
            && self.chip_key().is_ok()
            && self.attestation_key().is_ok()
    }

    fn generate() -> Result<Self, EmulatorError> {
        let rsa = || RsaKeyPair::generate(KeySize::Rsa4096);
        let (root, signer) = std::thread::scope(|scope| {
            let signer = scope.spawn(rsa);
            (rsa(), signer.join().expect("key generation does not panic"))
        });
        let (root, signer) = (root?, signer?);
        let chip = EcdsaKeyPair::generate(&ECDSA_P384_SHA384_FIXED_SIGNING)?;
        let chip_id = random();
        Ok(Self {
            version: VERSION,
            root_key: root.as_der()?.as_ref().into(),
            signer_key: signer.as_der()?.as_ref().into(),
            chip_key: chip.to_pkcs8v1()?.as_ref().into(),
            attestation_key: EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?.to_pkcs8v1()?.as_ref().into(),
            chip_id,
            endorsement: Endorsement::issue(&root, &signer, &chip, &chip_id)?,
        })
    }

    pub(crate) fn root_key(&self) -> Result<RsaKeyPair, EmulatorError> {
        Ok(RsaKeyPair::from_pkcs8(&self.root_key)?)
    }

    pub(crate) fn signer_key(&self) -> Result<RsaKeyPair, EmulatorError> {
        Ok(RsaKeyPair::from_pkcs8(&self.signer_key)?)
    }

    pub(crate) fn chip_key(&self) -> Result<EcdsaKeyPair, EmulatorError> {
        Ok(EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_FIXED_SIGNING, &self.chip_key)?)
    }

    pub(crate) fn attestation_key(&self) -> Result<EcdsaKeyPair, EmulatorError> {
        Ok(EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &self.attestation_key)?)
    }
}

fn folder() -> Result<PathBuf, EmulatorError> {
    user_cache("emulator").map_err(EmulatorError::Cache)
}

/// Readers take no lock, so a file must appear whole. It is readable by its owner alone.
fn replace(path: &Path, bytes: &[u8]) -> Result<(), EmulatorError> {
    let replaced = tempfile::NamedTempFile::new_in(folder()?).and_then(|mut file| {
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        Ok(file.persist(path)?)
    });
    replaced.map(drop).map_err(EmulatorError::file(path))
}
