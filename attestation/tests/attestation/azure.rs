use aws_lc_rs::digest::{SHA384, digest};
use strongroom_attestation::azure::{HclReport, VerifiedAzure};
use strongroom_attestation::snp::{Roots, Verifier};
use strongroom_attestation::tpm::{AttestationKey, Quote};
use strongroom_attestation::{Admission, Check, Policy, Refusal, Timestamp};

use crate::corpus::{Case, case, cases_with};
use crate::fake_amd::FakeAmd;
use crate::support::{OLD_HOST, failed, flipped, with_its_waivers};

pub(crate) const AZURE: &str = "azure/genoa-v3-trustee-227a64";

fn verify(vm: &Case, hcl: &[u8], quoted: &Case) -> Result<VerifiedAzure, Refusal> {
    let claims =
        HclReport::parse(hcl)?.verify(&Verifier::new(Roots::amd()), &vm.certificates(&["vek.der"]), vm.valid_at())?;
    let quote = Quote::parse(&quoted.read("attest.bin"), &quoted.read("sig.bin"))?;
    claims.verify_quote(&quote, &quoted.nonce(), Some(&quote.parse_pcrs(&quoted.read("pcrs.bin"))?), None)
}

#[test]
fn every_real_hcl_report_binds_its_published_key_and_quote() {
    for case in cases_with("hcl-report.bin") {
        let bytes = case.read("hcl-report.bin");
        let hcl = HclReport::parse(&bytes).unwrap();
        assert_eq!(hcl.report().as_bytes()[..], case.read("report.bin"));
        if case.optional("vek.der").is_some() {
            let claims =
                hcl.verify(&Verifier::new(Roots::amd()), &case.certificates(&["vek.der"]), case.valid_at()).unwrap();
            let expect = |file| claims.expect_key(&AttestationKey::parse(&case.read(file)).unwrap());
            expect("ak.pem").unwrap();
            assert_eq!(failed(expect("../../tpm-quote/keylime/ak.pem")), [Check::AttestationKey]);
        }
        if case.optional("attest.bin").is_some() {
            let shown = serde_json::to_value(verify(&case, &bytes, &case).unwrap()).unwrap();
            assert_eq!(shown["quote"]["pcrs"], case.expected("quote")["pcrs"]);
            assert_eq!(shown["vm_configuration"], case.expected("vm_configuration"));
        }
    }
}

#[test]
fn changed_claims_and_another_machines_quote_are_refused() {
    let (Some(vm), Some(other)) = (case(AZURE), case("tpm-quote/azure-trusted-launch")) else { return };
    let hcl = vm.read("hcl-report.bin");
    let vm_id = hcl.windows(10).position(|window| window == b"vmUniqueId").unwrap();
    assert_eq!(failed(verify(&vm, &flipped(&hcl, vm_id), &vm)), [Check::ReportData]);
    assert_eq!(failed(verify(&vm, &hcl, &other)), [Check::QuoteSignature]);
}

#[test]
fn the_tdx_wrapper_is_refused_by_name() {
    for case in cases_with("hcl-report-tdx.bin") {
        assert!(HclReport::parse(&case.read("hcl-report-tdx.bin")).unwrap_err().to_string().contains("Intel TDX"));
    }
}

#[test]
fn claims_count_only_from_vmpl_0() {
    let Some(amd) = FakeAmd::new() else { return };
    let claims = br#"{"keys":[{"kid":"HCLAkPub","n":"AQAB","e":"AQAB"}]}"#;
    let verify = |vmpl| {
        let report = amd.sign(&[(0x30, &[vmpl]), (0x50, digest(&SHA384, claims).as_ref()), (0x80, &[0; 16])]);
        let sizes = [0, 1, 2, 2, claims.len() as u32].map(u32::to_le_bytes).concat();
        let hcl = HclReport::parse(&[&b"HCLA"[..], &[0; 28], report.as_bytes(), &sizes, claims].concat()).unwrap();
        hcl.verify(&amd.verifier(), &amd.all_certificates(), Timestamp::now())
    };
    verify(0).unwrap();
    assert_eq!(failed(verify(2)), [Check::Vmpl]);
}

#[test]
fn a_policy_must_pin_both_the_paravisor_and_the_guest() {
    let Some(vm) = case(AZURE) else { return };
    let verified = verify(&vm, &vm.read("hcl-report.bin"), &vm).unwrap();
    let admit = |report, quote| with_its_waivers(&Policy::suggest(report, quote)).admit_azure(&verified);
    admit(Some(verified.snp()), Some(verified.quote())).unwrap();
    assert_eq!(failed(admit(Some(verified.snp()), None)), [Check::PcrValue]);
    assert_eq!(admit(None, Some(verified.quote())).unwrap_err().check(), Check::Measurement);
}

fn every_quoted_vm() -> Vec<VerifiedAzure> {
    let quoted = cases_with("hcl-report.bin").into_iter().filter(|vm| vm.optional("attest.bin").is_some());
    quoted.map(|vm| verify(&vm, &vm.read("hcl-report.bin"), &vm).unwrap()).collect()
}

/// With the VM's own PCRs, as a broker adds those of a build.
fn admit(text: &str, vm: &VerifiedAzure) -> Result<Admission, Refusal> {
    let mut policy = Policy::from_toml(text).unwrap();
    policy.allow_pcrs(vm.quote().pcrs());
    policy.admit_azure(vm)
}

#[test]
fn a_suggested_policy_with_named_waivers_admits_every_vm_under_the_same_id_key() {
    let (all, mut other_paravisors, mut other_keys) = (every_quoted_vm(), 0, 0);
    for (own, other) in all.iter().flat_map(|own| all.iter().map(move |other| (own, other))) {
        let suggested = Policy::suggest_azure(own);
        assert!(!Policy::from_toml(&suggested).unwrap().pins_pcrs());
        assert!(failed(admit(&suggested, own)).contains(&Check::CrlFreshness));
        let verdict = admit(&format!("{suggested}waive = ['forgeable_chip', {OLD_HOST}]"), other);
        let (own, other) = (own.snp().report(), other.snp().report());
        if own.id_key_digest() == other.id_key_digest() {
            verdict.unwrap();
            other_paravisors += usize::from(own.measurement() != other.measurement());
        } else {
            assert_eq!(failed(verdict), [Check::IdKey]);
            other_keys += 1;
        }
    }
    assert!(all.is_empty() || (other_paravisors > 0 && other_keys > 0));
}

#[test]
fn a_tenant_is_never_told_to_update_the_host_or_launch_another_paravisor() {
    let another = "ab".repeat(48);
    for vm in every_quoted_vm() {
        let refusal = admit(&format!("measurements = ['{another}']\nid_keys = ['{another}']"), &vm).unwrap_err();
        for check in [Check::Measurement, Check::IdKey, Check::TcbFloor, Check::Mitigations] {
            let failure = refusal.failures().iter().find(|failure| failure.check == check).unwrap();
            assert!(failure.remedy.contains("Microsoft"), "{failure}");
        }
    }
}

#[test]
fn tpm_persisted_needs_the_paravisors_own_claim() {
    let mut claims = std::collections::BTreeSet::new();
    for vm in every_quoted_vm() {
        claims.insert(vm.tpm_persisted());
        for wanted in [true, false] {
            let waivers = format!("waive = ['forgeable_chip', {OLD_HOST}]");
            let text = format!("{}{waivers}\ntpm_persisted = {wanted}", Policy::suggest_azure(&vm));
            match admit(&text, &vm) {
                verdict if vm.tpm_persisted() == Some(wanted) => drop(verdict.unwrap()),
                verdict => assert_eq!(failed(verdict), [Check::TpmPersisted]),
            }
            assert_eq!(failed(Policy::from_toml(&text).unwrap().admit_snp(vm.snp(), None)), [Check::TpmPersisted]);
        }
    }
    assert!(claims.is_empty() || claims == [None, Some(true)].into());
}
