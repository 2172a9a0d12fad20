use strongroom_emulator::Fault;
use strongroom_protocol::Digest;
use strongroom_protocol::boot::{BootSettings, Mode, Platform, Tpm};

#[test]
fn names_parse_and_a_slip_gets_the_nearest() {
    for &fault in Fault::ALL {
        assert_eq!(fault.to_string().parse(), Ok(fault));
    }
    assert!("replayed_nonce".parse::<Fault>().unwrap_err().to_string().contains("`replayed-nonce`"));
    assert!("".parse::<Fault>().is_err());
}

#[test]
fn only_faults_that_can_happen_are_offered() {
    let offered = |mode, tpm| Fault::applicable(mode, Platform::Snp, tpm);
    assert_eq!(Fault::applicable(Mode::Process, Platform::Azure, Tpm::Required), Fault::ALL);
    assert_eq!([offered(Mode::Process, Tpm::Required), vec![Fault::OtherParavisor]].concat(), Fault::ALL);
    assert!(offered(Mode::Hardware, Tpm::Required).is_empty());
    assert!(!offered(Mode::Process, Tpm::None).contains(&Fault::OtherAttestationKey));
    assert!(!offered(Mode::Vm, Tpm::Required).contains(&Fault::OtherPcr));
    assert!(offered(Mode::Vm, Tpm::None).len() >= 12);
}

#[test]
fn tampering_changes_what_is_launched() {
    let approved = b"{}".to_vec();
    let settings =
        BootSettings { deployment: Digest::of(&approved), mode: Mode::Vm, platform: Platform::Snp, tpm: Tpm::Required };
    for fault in Fault::applicable(settings.mode, settings.platform, settings.tpm) {
        let (mut cmdline, mut deployment) = (settings.to_string(), approved.clone());
        fault.tamper(&mut cmdline, &mut deployment);
        let consistent = cmdline.parse::<BootSettings>().unwrap().deployment == Digest::of(&deployment);
        let expected = match fault.check(Platform::Snp).name() {
            "measurement" => (true, false, true),
            "deployment" => (true, true, true),
            "deployment_digest" => (false, true, false),
            _ => (false, false, true),
        };
        assert_eq!((cmdline != settings.to_string(), deployment != approved, consistent), expected, "{fault}");
    }
}

#[test]
fn the_manual_lists_each_fault_with_its_check() {
    let manual = include_str!("../../../docs/faults.md");
    for &fault in Fault::ALL {
        let [on_snp, on_azure] = [Platform::Snp, Platform::Azure].map(|platform| fault.check(platform));
        let checks =
            if on_snp == on_azure { format!("`{on_snp}`") } else { format!("`{on_snp}`; on `azure`, `{on_azure}`") };
        assert!(manual.contains(&format!("| `{fault}` | {checks} |")), "{fault}");
    }
}
