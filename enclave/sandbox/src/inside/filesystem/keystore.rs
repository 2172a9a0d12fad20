//! A trust store for Java, in PKCS #12 (RFC 7292). It has no MAC, so it opens with any password or none.

use yasna::models::ObjectIdentifier;
use yasna::{DERWriter, Tag};

const DATA: &[u64] = &[1, 2, 840, 113549, 1, 7, 1];
const CERTIFICATE_BAG: &[u64] = &[1, 2, 840, 113549, 1, 12, 10, 1, 3];
const X509_CERTIFICATE: &[u64] = &[1, 2, 840, 113549, 1, 9, 22, 1];
const FRIENDLY_NAME: &[u64] = &[1, 2, 840, 113549, 1, 9, 20];
/// Java passes over a certificate that lacks this attribute.
const TRUSTED_KEY_USAGE: &[u64] = &[2, 16, 840, 1, 113894, 746875, 1, 1];
const ANY_KEY_USAGE: &[u64] = &[2, 5, 29, 37, 0];

/// `certificate` is DER.
pub(super) fn trusting(certificate: &[u8]) -> Vec<u8> {
    let bags = yasna::construct_der(|writer| writer.write_sequence(|bags| write_bag(bags.next(), certificate)));
    let safes = yasna::construct_der(|writer| writer.write_sequence(|safes| write_typed(safes.next(), DATA, &bags)));
    yasna::construct_der(|writer| {
        writer.write_sequence(|store| {
            store.next().write_u8(3);
            write_typed(store.next(), DATA, &safes);
        })
    })
}

fn write_bag(writer: DERWriter, certificate: &[u8]) {
    writer.write_sequence(|bag| {
        write_id(bag.next(), CERTIFICATE_BAG);
        bag.next().write_tagged(Tag::context(0), |value| write_typed(value, X509_CERTIFICATE, certificate));
        bag.next().write_set_of(|attributes| {
            write_attribute(attributes.next(), FRIENDLY_NAME, |name| name.write_bmp_string("strongroom"));
            write_attribute(attributes.next(), TRUSTED_KEY_USAGE, |usage| write_id(usage, ANY_KEY_USAGE));
        });
    });
}

fn write_typed(writer: DERWriter, kind: &[u64], bytes: &[u8]) {
    writer.write_sequence(|typed| {
        write_id(typed.next(), kind);
        typed.next().write_tagged(Tag::context(0), |value| value.write_bytes(bytes));
    });
}

fn write_attribute(writer: DERWriter, kind: &[u64], value: impl FnOnce(DERWriter)) {
    writer.write_sequence(|attribute| {
        write_id(attribute.next(), kind);
        attribute.next().write_set_of(|values| value(values.next()));
    });
}

fn write_id(writer: DERWriter, id: &[u64]) {
    writer.write_oid(&ObjectIdentifier::from_slice(id));
}
