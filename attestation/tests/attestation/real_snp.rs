//! Reports that hardware signed, under AMD's own roots.

use aws_lc_rs::digest::{SHA256, digest};
use sev::certs::snp::builtin::{genoa, milan, turin};
use sev::certs::snp::{Certificate, Verifiable};
use strongroom_attestation::snp::{
    Certificates, Product, Report, ReportData, Revocation, Roots, Signer, VerifiedReport, Verifier,
};
use strongroom_attestation::{Admission, Check, Policy, Refusal};

use crate::corpus::{Case, case, cases_with};
use crate::support::{OLD_HOST, failed, flipped, with_its_waivers};

pub(crate) const GENOA: &str = "snp/genoa-v3-veraison-8d8bfb";
const VLEK: &str = "snp/milan-v2-vlek-trustee-affb92";

fn verify(case: &Case, files: &[&str]) -> Result<VerifiedReport, Refusal> {
    let report = Report::parse(&case.read("report.bin")).unwrap();
    Verifier::new(Roots::amd()).verify(&report, &case.certificates(files), ReportData::Unchecked, case.valid_at())
}

#[test]
fn every_real_report_verifies_with_its_confirmed_facts() {
    let facts = "product report_version signer measurement report_data host_data debug vmpl guest_svn family_id image_id \
        id_key_digest author_key_digest report_id chip_id reported_tcb current_tcb committed_tcb launch_tcb \
        current_firmware committed_firmware";
    for case in cases_with("vek.der") {
        let verified = verify(&case, &["vek.der", "chain.pem"]).unwrap_or_else(|error| panic!("{case:?}: {error}"));
        let (shown, expected) = (serde_json::to_value(&verified).unwrap(), case.expected("snp"));
        for fact in facts.split_whitespace() {
            assert_eq!(shown[fact], expected[fact], "{fact} of {case:?}");
        }
        let report = verified.report();
        assert_eq!(expected["policy"], report.guest_policy());
        assert_eq!(expected["platform_info"], report.platform_info());
        assert_eq!(expected["current_mit_vector"].as_u64(), report.current_mitigations());
        assert_eq!(expected["vek"]["hwid"].as_str(), verified.chip().map(hex::encode).as_deref());
        assert_eq!(expected["vek"]["csp_id"].as_str(), verified.cloud_provider());
        assert!(report.possible_products().contains(&verified.product()) && !verified.is_emulated());
    }
}

#[test]
fn a_suggested_policy_waives_nothing_and_with_its_waivers_admits_only_its_own_launch() {
    let all: Vec<_> =
        cases_with("vek.der").iter().map(|case| verify(case, &["vek.der", "chain.pem"]).unwrap()).collect();
    for own in &all {
        let suggested = Policy::suggest(Some(own), None);
        // None of these comes with a revocation list.
        assert!(failed(Policy::from_toml(&suggested).unwrap().admit_snp(own, None)).contains(&Check::CrlFreshness));
        assert!(!suggested.contains("\nwaive") && !suggested.contains("\nchips"), "{suggested}");
        let policy = with_its_waivers(&suggested);
        policy.admit_snp(own, None).unwrap();
        for other in all.iter().filter(|other| other.report().measurement() != own.report().measurement()) {
            assert_eq!(policy.admit_snp(other, None).unwrap_err().check(), Check::Measurement);
        }
    }
}

#[test]
fn milan_is_admitted_only_from_a_pinned_chip_or_provider_or_under_its_waiver() {
    for case in cases_with("vek.der") {
        let verified = verify(&case, &["vek.der", "chain.pem"]).unwrap();
        let admit = |lines: &str, waiver: &str| {
            let vmpl = verified.report().vmpl();
            let text = format!("{lines}\nvmpl = {vmpl}\nwaive = ['debug', {OLD_HOST}, {waiver}]");
            let mut policy = Policy::from_toml(&text).unwrap();
            policy.allow_measurement(verified.report().measurement());
            policy.admit_snp(&verified, None)
        };
        let is_waived =
            |admission: Admission| admission.waived().iter().any(|failure| failure.check == Check::ForgeableChip);
        if verified.product() != Product::Milan {
            assert!(!is_waived(admit("", "").unwrap()));
            continue;
        }
        assert_eq!(failed(admit("", "")), [Check::ForgeableChip], "{case:?}");
        assert_eq!(failed(admit("products = ['Milan']", "")), [Check::ForgeableChip]);
        assert!(is_waived(admit("", "'forgeable_chip'").unwrap()));
        let own = match verified.chip() {
            Some(chip) => format!("chips = ['{}']", hex::encode(chip)),
            None => format!("cloud_providers = ['{}']", verified.cloud_provider().unwrap()),
        };
        assert!(!is_waived(admit(&own, "").unwrap()));
        for other in [format!("chips = ['{}']", "ab".repeat(64)), "cloud_providers = ['another']".into()] {
            assert!(failed(admit(&other, "")).contains(&Check::ForgeableChip), "{case:?} under {other}");
        }
    }
}

#[test]
fn changing_any_signed_byte_is_refused() {
    for case in [GENOA, "snp/turin-v5-ms-tav-85da70", VLEK].into_iter().filter_map(case) {
        let (genuine, at) = (case.read("report.bin"), case.valid_at());
        let (verifier, certificates) = (Verifier::new(Roots::amd()), case.certificates(&["vek.der", "chain.pem"]));
        let verify = |bytes: &[u8]| verifier.verify(&Report::parse(bytes)?, &certificates, ReportData::Unchecked, at);
        verify(&genuine).unwrap();
        // The signed bytes, then both numbers of the signature with their padding.
        for offset in 0..672 + 2 * 72 {
            let checks = failed(verify(&flipped(&genuine, offset)));
            let expected = if offset < 4 { Check::ReportVersion } else { Check::ReportSignature };
            assert!(checks.contains(&expected), "byte {offset:#x} of {case:?}: {checks:?}");
        }
    }
}

#[test]
fn changing_any_byte_of_a_vcek_is_refused() {
    let Some(case) = case(GENOA) else { return };
    let genuine = case.read("vek.der");
    for offset in 0..genuine.len() {
        let endorsed =
            Certificates::parse(&flipped(&genuine, offset)).map(|vcek| Roots::amd().endorse(&vcek, Signer::Vcek));
        assert!(!matches!(endorsed, Ok(Ok(_))), "byte {offset:#x}");
    }
}

#[test]
fn the_revoked_genoa_ask_is_refused_and_the_good_one_is_not() {
    let Some(case) = case(GENOA) else { return };
    let [good, revoked, crl] =
        ["ask.pem", "ask-revoked.pem", "crl.der"].map(|file| format!("../../amd-roots/genoa/{file}"));
    assert_eq!(failed(verify(&case, &["vek.der", &revoked, &crl])), [Check::Revoked, Check::Chain]);
    assert_eq!(failed(verify(&case, &["vek.der", &revoked])), [Check::Chain]);
    for files in [&["vek.der", &good, &crl][..], &["vek.der", &revoked, &good, &crl], &["vek.der", &crl]] {
        let next_update = "2023-10-31T23:00:00Z".parse().unwrap();
        assert_eq!(verify(&case, files).unwrap().revocation(), Revocation::Stale { next_update });
    }
    assert_eq!(failed(verify(&case, &["vek.der", "../../amd-roots/milan/crl.der"])), [Check::CrlSignature]);
}

#[test]
fn a_vcek_needs_no_chain_and_a_vlek_needs_its_own() {
    let (Some(genoa), Some(vlek)) = (case(GENOA), case(VLEK)) else { return };
    assert_eq!(verify(&genoa, &["vek.der"]).unwrap().revocation(), Revocation::Unchecked);
    verify(&genoa, &["cert-table.bin"]).unwrap();
    assert_eq!(failed(verify(&genoa, &["vek.der", "../../amd-roots/milan/ask.pem"])), [Check::Chain]);
    assert_eq!(failed(verify(&vlek, &["vek.der"])), [Check::Chain]);
    assert_eq!(failed(verify(&vlek, &["vek.der", "../../amd-roots/milan/ask.pem"])), [Check::Chain]);
}

#[test]
fn another_chips_certificate_fails_every_check_that_it_should() {
    let Some(case) = case(GENOA) else { return };
    let checks = failed(verify(&case, &["../milan-v2-virtee-120d77/vek.der"]));
    assert_eq!(checks, [Check::Product, Check::CertificateTcb, Check::CertificateChip, Check::ReportSignature]);
}

/// A verification trusts the built-in ASKs without checking their signatures, so this test must.
#[test]
fn the_built_in_roots_have_their_fingerprints_and_signed_the_built_in_asks() {
    let products = [
        ("milan", milan::ARK, milan::ASK, "69d063b45344d26a2e94e1f4210de49ef555308287d4c174445c95639a540bcd"),
        ("genoa", genoa::ARK, genoa::ASK, "4c6598d19c18719c5dfd4a7d335f674e5bfe1d8f800cea2cf270c10d103db2f1"),
        ("turin", turin::ARK, turin::ASK, "1f084161a44bb6d93778a904877d4819cafa5d05ef4193b2ded9dd9c73dd3f6a"),
    ];
    for (product, ark, ask, fingerprint) in products {
        let ours =
            |role| std::fs::read(format!("{}/data/roots/{product}-{role}.pem", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert_eq!([ours("ark"), ours("ask")], [ark, ask]);
        assert_eq!(hex::encode(digest(&SHA256, pem::parse(ark).unwrap().contents())), fingerprint);
        (&Certificate::from_pem(ark).unwrap(), &Certificate::from_pem(ask).unwrap()).verify().unwrap();
        assert!(Roots::emulated(ark).unwrap_err().to_string().contains("AMD's own"));
    }
}
