use strongroom_attestation::Check;
use strongroom_attestation::snp::Product;

use crate::fake_amd::{CHIP, FakeAmd, TCB};
use crate::support::failed;

#[test]
fn a_signed_report_that_disagrees_with_its_certificate_or_challenge_fails_that_one_check() {
    let Some(amd) = FakeAmd::new() else { return };
    let changes: [(usize, &[u8], Check); 11] = [
        (0x180, &[11], Check::CertificateTcb),
        (0x181, &[1], Check::CertificateTcb),
        (0x186, &[0x1c], Check::CertificateTcb),
        (0x187, &[0x57], Check::CertificateTcb),
        (0x1df, &[5], Check::CertificateChip),
        (0x189, &[1], Check::Product),
        (0x188, &[0x1b], Check::Product),
        (0x08f, &[0], Check::ReportData),
        (0x034, &[2], Check::ReportSignature),
        (0x048, &[7 << 2], Check::ReportSignature),
        (0x048, &[0b10], Check::ReportSignature),
    ];
    for (offset, bytes, check) in changes {
        assert_eq!(failed(amd.verify(&[(offset, bytes)])), [check], "at {offset:#x}");
    }
    assert!(amd.verify(&[(0x188, &[0x1b])]).unwrap_err().to_string().contains("1B/11/1 (an unknown product)"));
}

#[test]
fn new_bits_and_new_models_of_a_known_product_verify() {
    let Some(amd) = FakeAmd::new() else { return };
    let verified = amd.verify(&[(0x00f, &[0x80]), (0x047, &[0x80]), (0x189, &[0x60]), (0x208, &[1; 8])]).unwrap();
    let shown = serde_json::to_value(verified).unwrap();
    assert_eq!([&shown["guest_policy"], &shown["platform_info"]], ["0x8000000000030000", "0x8000000000000025"]);
}

#[test]
fn venice_is_named_and_never_taken_for_turin() {
    let Some(amd) = FakeAmd::new() else { return };
    amd.issue_authorities("Turin", "SEV-Turin");
    amd.issue_vcek(TCB, &CHIP);
    let product_failure = |model| {
        let refusal = amd.verify(&[(0x188, &[0x1a, model])]).err()?;
        refusal.failures().iter().find(|failure| failure.check == Check::Product).cloned()
    };
    let products = |model| amd.sign(&[(0x188, &[0x1a, model])]).possible_products();
    for turin in [0x02, 0x12, 0x58] {
        assert_eq!((product_failure(turin), products(turin)), (None, vec![Product::Turin]));
    }
    for venice in [0x50, 0x57, 0x90, 0xaf, 0xc0, 0xc7] {
        assert!(product_failure(venice).unwrap().actual.contains("(Venice)"));
        assert_eq!(products(venice), []);
    }
}

#[test]
fn the_chip_comes_from_the_certificate_bare_or_wrapped_even_if_the_report_masks_it() {
    let Some(amd) = FakeAmd::new() else { return };
    assert_eq!(amd.verify(&[(0x1a0, &[0; 64])]).unwrap().chip(), Some(&CHIP[..]));
    amd.issue_vcek(TCB, &[&[4, 64], &CHIP[..]].concat());
    assert_eq!(amd.verify(&[]).unwrap().chip(), Some(&CHIP[..]));
    for too_short in [&CHIP[..8], &[]] {
        amd.issue_vcek(TCB, too_short);
        assert_eq!(failed(amd.verify(&[(0x1a8, &[0; 56])])), [Check::CertificateChip]);
    }
}
