use strongroom_attestation::snp::{Roots, Verifier};
use strongroom_attestation::{Build, Challenge, Check, Expected, Policy, Presented, QuoteBytes, admit};

use crate::azure::AZURE;
use crate::corpus::case;
use crate::support::{failed, with_its_waivers};

/// An Azure VM's report and quote are also valid as plain SEV-SNP evidence, so only the platform differs here.
#[test]
fn a_build_admits_only_its_own_platforms_evidence() {
    let Some(vm) = case(AZURE) else { return };
    let [hcl, report, vek, key, attest, signature, pcrs] =
        ["hcl-report.bin", "report.bin", "vek.der", "ak.pem", "attest.bin", "sig.bin", "pcrs.bin"]
            .map(|file| vm.read(file));
    let quote =
        Some(QuoteBytes { attestation_key: &key, attest: &attest, signature: &signature, pcrs: &pcrs, event_log: &[] });
    let [as_azure, as_snp] = [Presented::azure(&hcl, &vek, quote), Presented::snp(&report, &vek, quote)].map(|sent| {
        let sent = sent.unwrap();
        let challenge = Challenge { report_data: sent.report().report_data(), quote_nonce: vm.nonce() };
        sent.verify(&Verifier::new(Roots::amd()), &challenge, vm.valid_at()).unwrap()
    });
    let policy = with_its_waivers(&Policy::suggest(Some(as_azure.report()), as_azure.quote()));
    let (launch, pcrs) = (as_azure.report().report().measurement(), as_azure.quote().unwrap().pcrs().clone());
    let guest_policy = u32::from_le_bytes(report[8..12].try_into().unwrap());
    let azure = Build::Azure { paravisor: Some(launch), pcrs: pcrs.clone() };
    let snp = Build::Snp { launch, guest_policy, pcrs };

    admit(&as_azure, Expected::Build(&azure), &policy).unwrap();
    admit(&as_snp, Expected::Build(&snp), &policy).unwrap();
    assert_eq!(failed(admit(&as_snp, Expected::Build(&azure), &policy)), [Check::InputFormat]);
    assert_eq!(failed(admit(&as_azure, Expected::Build(&snp), &policy)), [Check::InputFormat]);
}
