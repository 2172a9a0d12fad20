//! Attestation keys and their signatures, as in the TPM 2.0 Library, part 2.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use strongroom_protocol::Blob;

use crate::error::EmulatorError;

pub(crate) const TPM_RH_ENDORSEMENT: u32 = 0x4000_000b;
pub(crate) const TPM_ALG_SHA256: u16 = 0x000b;
const TPM_ALG_RSA: u16 = 0x0001;
const TPM_ALG_NULL: u16 = 0x0010;
const TPM_ALG_RSASSA: u16 = 0x0014;
const TPM_ALG_ECDSA: u16 = 0x0018;
const TPM_ALG_ECC: u16 = 0x0023;
const TPM_ECC_NIST_P256: u16 = 0x0003;
/// fixedTPM, fixedParent, sensitiveDataOrigin, userWithAuth, noDA, restricted and sign.
const RESTRICTED_SIGNING_KEY: u32 = 0x0005_0472;
pub(crate) const RSA_BYTES: usize = 256;

pub(crate) enum AttestationKey {
    Ecc(EcdsaKeyPair),
    /// Azure's are of this kind.
    Rsa(RsaKeyPair),
}

impl AttestationKey {
    pub(crate) fn new_ecc() -> Result<Self, EmulatorError> {
        Ok(Self::Ecc(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?))
    }

    pub(crate) fn new_rsa() -> Result<Self, EmulatorError> {
        Ok(Self::Rsa(RsaKeyPair::generate(KeySize::Rsa2048)?))
    }

    /// TPMT_PUBLIC.
    pub(crate) fn public_area(&self) -> Blob {
        match self {
            Self::Rsa(key) => rsa_public_area(key.public_key().modulus().big_endian_without_leading_zero()),
            Self::Ecc(key) => {
                let (x, y) = key.public_key().as_ref()[1..].split_at(32);
                let parameters = words(&[TPM_ALG_ECDSA, TPM_ALG_SHA256, TPM_ECC_NIST_P256, TPM_ALG_NULL]);
                public_area(TPM_ALG_ECC, &[parameters, sized(x), sized(y)].concat())
            }
        }
    }

    /// TPMT_SIGNATURE.
    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, EmulatorError> {
        match self {
            Self::Ecc(key) => {
                let signature = key.sign(&SystemRandom::new(), message)?;
                let (r, s) = signature.as_ref().split_at(32);
                Ok([words(&[TPM_ALG_ECDSA, TPM_ALG_SHA256]), sized(r), sized(s)].concat())
            }
            Self::Rsa(key) => {
                let mut signature = [0; RSA_BYTES];
                key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature)?;
                Ok([words(&[TPM_ALG_RSASSA, TPM_ALG_SHA256]), sized(&signature)].concat())
            }
        }
    }
}

/// Ends with the modulus. Without one it is a template.
pub(crate) fn rsa_public_area(modulus: &[u8]) -> Blob {
    let usual_exponent = vec![0; 4];
    let parameters = words(&[TPM_ALG_RSASSA, TPM_ALG_SHA256, RSA_BYTES as u16 * 8]);
    public_area(TPM_ALG_RSA, &[parameters, usual_exponent, sized(modulus)].concat())
}

fn public_area(algorithm: u16, from_scheme_on: &[u8]) -> Blob {
    let (no_policy, no_cipher) = (sized(&[]), words(&[TPM_ALG_NULL]));
    let kind = words(&[algorithm, TPM_ALG_SHA256]);
    [&kind, &RESTRICTED_SIGNING_KEY.to_be_bytes()[..], &no_policy, &no_cipher, from_scheme_on].concat().into()
}

fn words(words: &[u16]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

/// A TPM2B.
pub(crate) fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}
