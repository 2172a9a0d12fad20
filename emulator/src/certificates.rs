//! Writes certificates and revocation lists in the shape that AMD's key service gives them (AMD publication 57230).

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{EcdsaKeyPair, KeyPair, RSA_PSS_SHA384, RsaKeyPair};
use yasna::models::ObjectIdentifier;
use yasna::tags::TAG_UTCTIME;
use yasna::{DERWriter, Tag, construct_der};

use crate::error::EmulatorError;
use crate::report::Tcb;

const ROOT_NAME: &str = "ARK-Genoa";
const SIGNER_NAME: &str = "SEV-Genoa";
const CHIP_NAME: &str = "SEV-VCEK";
const ORGANISATION: &str = "Strongroom emulator";

const ROOT_SERIAL: u64 = 0x2_0000;
/// As on real Genoa, the first signing certificate stands revoked, and its successor has the same name.
pub(crate) const REVOKED_SIGNER_SERIAL: u64 = 0x2_0001;
pub(crate) const SIGNER_SERIAL: u64 = 0x2_0002;

/// Fixed dates, so that neither a wrong clock nor an old cache makes the chain or its revocation list stale.
const NOT_BEFORE: &str = "200101000000Z";
const NOT_AFTER: &str = "491231235959Z";

const RSA_PSS: &[u64] = &[1, 2, 840, 113549, 1, 1, 10];
const MGF1: &[u64] = &[1, 2, 840, 113549, 1, 1, 8];
const SHA384: &[u64] = &[2, 16, 840, 1, 101, 3, 4, 2, 2];
const ORGANISATION_NAME: &[u64] = &[2, 5, 4, 10];
const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const SUBJECT_KEY_ID: &[u64] = &[2, 5, 29, 14];
const KEY_USAGE: &[u64] = &[2, 5, 29, 15];
const BASIC_CONSTRAINTS: &[u64] = &[2, 5, 29, 19];
const CRL_NUMBER: &[u64] = &[2, 5, 29, 20];
const AUTHORITY_KEY_ID: &[u64] = &[2, 5, 29, 35];
const AMD: &[u64] = &[1, 3, 6, 1, 4, 1, 3704, 1];

type Der = Vec<u8>;

/// The ARK.
pub(crate) fn root(key: &RsaKeyPair) -> Result<Der, EmulatorError> {
    let certificates_and_lists = construct_der(|w| w.write_bitvec_bytes(&[0b0000_0110], 7));
    let extensions = vec![
        extension(KEY_USAGE, true, &certificates_and_lists),
        extension(SUBJECT_KEY_ID, false, &construct_der(|w| w.write_bytes(&key_id(key)))),
        extension(BASIC_CONSTRAINTS, true, &sequence(&[construct_der(|w| w.write_bool(true))])),
    ];
    certificate(key, ROOT_NAME, ROOT_SERIAL, ROOT_NAME, key.public_key().as_der()?.as_ref(), &extensions)
}

/// The ASK.
pub(crate) fn signer(root: &RsaKeyPair, key: &RsaKeyPair, serial: u64) -> Result<Der, EmulatorError> {
    let certificates_only = construct_der(|w| w.write_bitvec_bytes(&[0b0000_0100], 6));
    let extensions = vec![
        extension(SUBJECT_KEY_ID, false, &construct_der(|w| w.write_bytes(&key_id(key)))),
        authority_key_id(root),
        extension(BASIC_CONSTRAINTS, true, &sequence(&[construct_der(|w| w.write_bool(true)), integer(0)])),
        extension(KEY_USAGE, true, &certificates_only),
    ];
    certificate(root, ROOT_NAME, serial, SIGNER_NAME, key.public_key().as_der()?.as_ref(), &extensions)
}

/// The VCEK.
pub(crate) fn chip(signer: &RsaKeyPair, key: &EcdsaKeyPair, id: &[u8], tcb: Tcb) -> Result<Der, EmulatorError> {
    let amd = |arcs: &[u64], value: &[u8]| extension(&[AMD, arcs].concat(), false, value);
    let levels = [(1, tcb.boot_loader), (2, tcb.tee), (4, 0), (5, 0), (6, 0), (7, 0), (3, tcb.snp), (8, tcb.microcode)];
    let mut extensions = vec![amd(&[1], &integer(0)), amd(&[2], &construct_der(|w| w.write_ia5_string("Genoa")))];
    extensions.extend(levels.map(|(arc, level)| amd(&[3, arc], &integer(level.into()))));
    // AMD writes the hardware id bare, with no DER around it.
    extensions.push(amd(&[4], id));
    certificate(signer, SIGNER_NAME, 0, CHIP_NAME, key.public_key().as_der()?.as_ref(), &extensions)
}

pub(crate) fn revocation_list(root: &RsaKeyPair) -> Result<Der, EmulatorError> {
    let revoked = sequence(&[sequence(&[integer(REVOKED_SIGNER_SERIAL), time(NOT_BEFORE)])]);
    let extensions = explicit(0, &sequence(&[authority_key_id(root), extension(CRL_NUMBER, false, &integer(1))]));
    let version_2 = integer(1);
    signed(root, &[version_2, algorithm(), name(ROOT_NAME), time(NOT_BEFORE), time(NOT_AFTER), revoked, extensions])
}

fn certificate(
    issuer_key: &RsaKeyPair,
    issuer: &str,
    serial: u64,
    subject: &str,
    public_key: &[u8],
    extensions: &[Der],
) -> Result<Der, EmulatorError> {
    let version_3 = explicit(0, &integer(2));
    let validity = sequence(&[time(NOT_BEFORE), time(NOT_AFTER)]);
    let extensions = explicit(3, &sequence(extensions));
    signed(
        issuer_key,
        &[
            version_3,
            integer(serial),
            algorithm(),
            name(issuer),
            validity,
            name(subject),
            public_key.into(),
            extensions,
        ],
    )
}

fn signed(key: &RsaKeyPair, fields: &[Der]) -> Result<Der, EmulatorError> {
    let body = sequence(fields);
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PSS_SHA384, &SystemRandom::new(), &body, &mut signature)?;
    Ok(sequence(&[body, algorithm(), construct_der(|w| w.write_bitvec_bytes(&signature, 8 * signature.len()))]))
}

/// RSASSA-PSS with SHA-384, MGF1 and a salt of 48 bytes.
fn algorithm() -> Der {
    let hash = sequence(&[oid(SHA384), construct_der(|w| w.write_null())]);
    let mask = sequence(&[oid(MGF1), hash.clone()]);
    sequence(&[oid(RSA_PSS), sequence(&[explicit(0, &hash), explicit(1, &mask), explicit(2, &integer(48))])])
}

fn name(common_name: &str) -> Der {
    sequence(&[(ORGANISATION_NAME, ORGANISATION), (COMMON_NAME, common_name)].map(|(kind, text)| {
        let attribute = sequence(&[oid(kind), construct_der(|w| w.write_utf8_string(text))]);
        construct_der(|w| w.write_set_of(|set| set.next().write_der(&attribute)))
    }))
}

fn extension(kind: &[u64], critical: bool, value: &[u8]) -> Der {
    let critical = if critical { construct_der(|w| w.write_bool(true)) } else { Der::new() };
    sequence(&[oid(kind), critical, construct_der(|w| w.write_bytes(value))])
}

fn authority_key_id(key: &RsaKeyPair) -> Der {
    extension(AUTHORITY_KEY_ID, false, &sequence(&[implicit(Tag::context(0), &key_id(key))]))
}

/// RFC 7093, method 1.
fn key_id(key: &RsaKeyPair) -> Vec<u8> {
    digest(&SHA256, key.public_key().as_ref()).as_ref()[..20].to_vec()
}

fn sequence(items: &[Der]) -> Der {
    construct_der(|w| w.write_sequence(|sequence| sequence.next().write_der(&items.concat())))
}

fn explicit(tag: u64, item: &[u8]) -> Der {
    construct_der(|w| w.write_tagged(Tag::context(tag), |w| w.write_der(item)))
}

fn implicit(tag: Tag, contents: &[u8]) -> Der {
    construct_der(|w| w.write_tagged_implicit(tag, |w: DERWriter<'_>| w.write_bytes(contents)))
}

fn time(text: &str) -> Der {
    implicit(TAG_UTCTIME, text.as_bytes())
}

fn integer(value: u64) -> Der {
    construct_der(|w| w.write_u64(value))
}

fn oid(arcs: &[u64]) -> Der {
    construct_der(|w| w.write_oid(&ObjectIdentifier::from_slice(arcs)))
}
