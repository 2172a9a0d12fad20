use std::fs;

use sev::certs::snp::{Certificate, Chain, Verifiable, ca};
use sev::firmware::guest::AttestationReport;
use sev::parser::ByteParser;
use strongroom_emulator::{Fault, root_certificate};
use strongroom_protocol::evidence::Report;

use crate::{installed, launch, prediction, run};

/// ARK, ASK, VCEK and CRL, found by the GUIDs that go-sev-guest documents.
fn table(report: &Report) -> [&[u8]; 4] {
    ["c0b406a4a8034952", "4ab7b379bbac4fe4", "63da758de6644564", "92f81bc358114d3d"].map(|guid| {
        let entry = report.certificates.chunks(24).find(|entry| hex::encode(entry).starts_with(guid)).unwrap();
        let word = |at: usize| u32::from_le_bytes(entry[at..at + 4].try_into().unwrap()) as usize;
        &report.certificates[word(16)..][..word(20)]
    })
}

fn report(fault: Option<Fault>) -> Report {
    let (emulator, binding) = launch(fault);
    emulator.report(&binding).unwrap()
}

/// What OpenSSL says of the chain and its revocation list, under the user's emulated root.
fn openssl_verdict(fault: Option<Fault>) -> String {
    let (folder, report) = (tempfile::tempdir().unwrap(), report(fault));
    let [_, ask, vcek, crl] = table(&report);
    for (name, label, der) in [("ask", "CERTIFICATE", ask), ("vcek", "CERTIFICATE", vcek), ("crl", "X509 CRL", crl)] {
        fs::write(folder.path().join(name), pem::encode(&pem::Pem::new(label, der))).unwrap();
    }
    fs::copy(root_certificate().unwrap(), folder.path().join("ark")).unwrap();
    let verdicts = ["-untrusted ask vcek", "-crl_check -CRLfile crl ask"]
        .map(|rest| run(folder.path(), &format!("openssl verify -check_ss_sig -CAfile ark {rest}")));
    verdicts
        .iter()
        .flat_map(|output| [&output.stdout, &output.stderr])
        .map(|text| String::from_utf8_lossy(text))
        .collect()
}

fn sev_verdict(report: &Report) -> std::io::Result<AttestationReport> {
    let [ark, ask, vek, _] = table(report).map(Certificate::from_der);
    let chain = Chain { ca: ca::Chain { ark: ark?, ask: ask? }, vek: vek? };
    let parsed = AttestationReport::from_bytes(&report.bytes)?;
    (&chain, &parsed).verify().map(|()| parsed)
}

#[test]
fn openssl_accepts_the_chain_and_refuses_a_revoked_or_foreign_one() {
    if installed("openssl") {
        assert_eq!(openssl_verdict(None), "vcek: OK\nask: OK\n");
        assert!(openssl_verdict(Some(Fault::RevokedChain)).contains("certificate revoked"));
        assert!(!openssl_verdict(Some(Fault::ForeignRoot)).contains("OK"));
    }
}

#[test]
fn sev_accepts_the_report_and_reads_what_was_launched() {
    let (emulator, binding) = launch(None);
    let report = sev_verdict(&emulator.report(&binding).unwrap()).unwrap();
    assert_eq!(report.version, 5);
    assert_eq!(report.report_data[..], binding.report_data());
    assert_eq!(report.measurement[..], prediction().launch_digest.0);
    assert_eq!([report.cpuid_fam_id, report.cpuid_mod_id, report.cpuid_step], [0x19, 0x11, 1].map(Some));
    assert!(report.reported_tcb.snp >= 0x1b && report.reported_tcb.microcode >= 0x56);
    assert!(report.plat_info.alias_check_complete() && !report.policy.debug_allowed() && report.vmpl == 0);
}

#[test]
fn only_the_bad_signature_fault_spoils_a_signature() {
    for &fault in Fault::ALL {
        assert_eq!(sev_verdict(&report(Some(fault))).is_err(), fault == Fault::BadSignature, "{fault}");
    }
}

#[test]
fn sev_sees_each_fault_in_its_field() {
    let read = |fault| sev_verdict(&report(Some(fault))).unwrap();
    assert!(read(Fault::Debug).policy.debug_allowed());
    assert!(read(Fault::MigrationAgent).policy.migrate_ma_allowed());
    assert_eq!(read(Fault::OtherVmpl).vmpl, 1);
    assert!(read(Fault::OldTcb).reported_tcb.snp < 0x17);
    for &fault in Fault::ALL {
        let bound = fault == Fault::BadSignature || read(fault).report_data[..] == launch(None).1.report_data();
        assert_eq!(bound, fault.check(strongroom_protocol::boot::Platform::Snp).name() != "report_data", "{fault}");
    }
}
