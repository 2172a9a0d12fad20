use strongroom_attestation::snp::{ReportData, VerifiedReport};
use strongroom_attestation::{Check, Policy};

use crate::fake_amd::{FakeAmd, MEASUREMENT, PSS, TCB, TCB_OFFSETS, extensions, in_days};
use crate::support::failed;

/// These lines, with the usual measurement added as a broker adds it.
fn policy(lines: &str) -> Policy {
    let mut policy = Policy::from_toml(lines).unwrap();
    policy.allow_measurement(MEASUREMENT);
    policy
}

fn refusals(lines: &str, report: &VerifiedReport) -> Vec<Check> {
    let refusal = policy(lines).admit_snp(report, None).err();
    refusal.iter().flat_map(|refusal| refusal.failures()).map(|failure| failure.check).collect()
}

#[test]
fn the_defaults_refuse_each_unsafe_launch_and_a_waiver_shows_in_the_admission() {
    let Some(amd) = FakeAmd::new() else { return };
    assert!(policy("").admit_snp(&amd.verify(&[]).unwrap(), None).unwrap().waived().is_empty());
    let changes: [(usize, &[u8], Check); 13] = [
        (0x00a, &[0b0001], Check::GuestPolicy),
        (0x00b, &[0b0100], Check::GuestPolicy),
        (0x00f, &[0x80], Check::GuestPolicy),
        (0x00a, &[0b1011], Check::Debug),
        (0x00a, &[0b0111], Check::MigrationAgent),
        (0x03e, &[0x1a], Check::TcbFloor),
        (0x1e7, &[0x55], Check::TcbFloor),
        (0x1f6, &[0x1a, 0xff], Check::TcbFloor),
        (0x18a, &[9], Check::TcbFloor),
        (0x1f8, &[1], Check::Mitigations),
        (0x200, &[1], Check::Mitigations),
        (0x000, &[3], Check::Mitigations),
        (0x040, &[0x05], Check::AliasCheck),
    ];
    for (offset, bytes, check) in changes {
        let report = amd.verify(&[(offset, bytes)]).unwrap();
        assert_eq!(refusals("", &report), [check], "at {offset:#x}");
        let admission = policy(&format!("waive = ['{check}']")).admit_snp(&report, None).unwrap();
        assert_eq!(admission.waived().iter().map(|failure| failure.check).collect::<Vec<_>>(), [check]);
    }
}

#[test]
fn a_refusal_lists_every_failed_check_with_expected_actual_and_remedy() {
    let Some(amd) = FakeAmd::new() else { return };
    let report = amd.verify(&[(0x90, &[0xab; 48]), (0x0a, &[0b1011]), (0x30, &[2])]).unwrap();
    assert_eq!(refusals("", &report), [Check::Measurement, Check::Debug, Check::Vmpl]);
    let refusal = policy("").admit_snp(&report, None).unwrap_err();
    let first = &refusal.failures()[0];
    assert_eq!([&first.expected, &first.actual], [&"11".repeat(48), &"ab".repeat(48)]);
    assert!(first.remedy.contains("approved image"));
}

#[test]
fn each_key_accepts_its_own_value_and_refuses_another() {
    let Some(amd) = FakeAmd::new() else { return };
    let report = amd.verify(&[(0x04, &[2]), (0xc0, &[0x22; 32]), (0xe0, &[0x33; 48]), (0x110, &[0x44; 48])]).unwrap();
    let list = |byte: &str, size| format!("['{}']", byte.repeat(size));
    let keys = [
        ("host_data", list("22", 32), list("23", 32), Check::HostData),
        ("host_data", list("22", 32), "[]".into(), Check::HostData),
        ("id_keys", list("33", 48), list("44", 48), Check::IdKey),
        ("author_keys", list("44", 48), list("33", 48), Check::AuthorKey),
        ("chips", list("04", 64), list("04", 8), Check::Chip),
        ("min_guest_svn", "2".into(), "3".into(), Check::GuestSvn),
        ("products", "['Milan', 'Genoa']".into(), "['Turin']".into(), Check::Product),
        ("signers", "['VCEK']".into(), "['VLEK']".into(), Check::Signer),
        ("vmpl", "0".into(), "1".into(), Check::Vmpl),
        ("guest_policy.smt", "true".into(), "false".into(), Check::GuestPolicy),
        ("guest_policy.single_socket", "false".into(), "true".into(), Check::GuestPolicy),
        ("guest_policy_value", "0x30000".into(), "0x30001".into(), Check::GuestPolicy),
        ("platform_info.ecc", "true".into(), "false".into(), Check::PlatformInfo),
        ("pcrs.sha256", "{}".into(), format!("{{ 4 = {} }}", list("00", 32)), Check::PcrValue),
    ];
    for (key, own, other, check) in keys {
        assert_eq!(refusals(&format!("{key} = {own}"), &report), [], "{key}");
        assert_eq!(refusals(&format!("{key} = {other}"), &report), [check], "{key}");
    }

    let admit = |lines: &str| Policy::from_toml(lines).unwrap().admit_snp(&report, None);
    admit(&format!("id_keys = {}", list("33", 48))).unwrap();
    assert_eq!(failed(admit(&format!("host_data = {}", list("22", 32)))), [Check::Measurement]);
    assert_eq!(failed(admit("measurements = []")), [Check::Measurement]);
}

#[test]
fn a_vlek_is_judged_by_its_provider_and_never_passes_for_a_pinned_chip() {
    let Some(amd) = FakeAmd::new() else { return };
    amd.issue_authorities("Genoa", "SEV-VLEK-Genoa");
    let provider = "-addext 1.3.6.1.4.1.3704.1.5=ASN1:IA5STRING:cloud";
    amd.issue("chip", "SEV-VLEK", Some("ask"), &format!("{PSS} {} {provider}", extensions(TCB, &[])));
    let report = amd.verify(&[(0x48, &[1 << 2])]).unwrap();
    assert_eq!(refusals("cloud_providers = ['cloud']", &report), []);
    assert_eq!(refusals("cloud_providers = ['another']", &report), [Check::Signer]);
    assert_eq!(refusals(&format!("chips = ['{}']", "04".repeat(64)), &report), [Check::Chip]);
}

#[test]
fn floors_follow_the_stepping() {
    let Some(amd) = FakeAmd::new() else { return };
    let tcb = [10, 0, 0, 0, 0, 0, 0x1b, 0x51];
    amd.issue_vcek(tcb, &crate::fake_amd::CHIP);
    let verify = |change| amd.verify(&[&TCB_OFFSETS.map(|offset| (offset, &tcb[..]))[..], &[change]].concat()).unwrap();
    let (genoa, genoa_x, unnamed) = (verify((0x18a, &[1])), verify((0x18a, &[2])), verify((0x188, &[0; 3])));
    assert_eq!(refusals("", &genoa_x), []);
    assert_eq!(refusals("", &genoa), [Check::TcbFloor]);
    assert_eq!(refusals("", &unnamed), [Check::TcbFloor]);
}

fn own_floors(floor: &str) -> String {
    format!("tcb_floors = {{ dated = 2026-12-01, cpus = [{{ {floor} }}] }}")
}

#[test]
fn own_floors_raise_each_part_of_the_built_in_ones_and_lower_none() {
    let Some(amd) = FakeAmd::new() else { return };
    let current = amd.verify(&[]).unwrap();
    let (silent, lower) = ("product = 'Genoa'", "product = 'Genoa', cpuid = '19/11/1', snp = 1, microcode = 1");
    let old: [(usize, &[u8], Check); 4] = [
        (0x03e, &[0x1a], Check::TcbFloor),
        (0x03f, &[0x55], Check::TcbFloor),
        (0x200, &[1], Check::Mitigations),
        (0x040, &[0x05], Check::AliasCheck),
    ];
    for floors in [silent, lower].map(own_floors) {
        assert_eq!(refusals(&floors, &current), []);
        for (offset, bytes, check) in old {
            assert_eq!(refusals(&floors, &amd.verify(&[(offset, bytes)]).unwrap()), [check], "{floors} at {offset:#x}");
        }
    }
    for raised in ["bootloader = 11", "tee = 1", "snp = 0x1C", "microcode = 0x57"] {
        assert_eq!(refusals(&own_floors(&format!("{silent}, {raised}")), &current), [Check::TcbFloor], "{raised}");
    }
    assert_eq!(refusals(&own_floors("product = 'Genoa', mitigation_bits = [4]"), &current), [Check::Mitigations]);
    assert_eq!(refusals(&own_floors("product = 'Milan'"), &current), [Check::TcbFloor]);
}

#[test]
fn a_waiver_takes_away_the_built_in_check_and_leaves_the_policys_own() {
    let Some(amd) = FakeAmd::new() else { return };
    let lowered = format!("waive = ['tcb_floor']\n{}", own_floors("product = 'Genoa', snp = 0x18"));
    let admission = policy(&lowered).admit_snp(&amd.verify(&[(0x3e, &[0x18])]).unwrap(), None).unwrap();
    assert_eq!(admission.waived()[0].check, Check::TcbFloor);
    assert_eq!(refusals(&lowered, &amd.verify(&[(0x3e, &[0x17])]).unwrap()), [Check::TcbFloor]);
    let one_socket = "waive = ['guest_policy']\nguest_policy.single_socket = true";
    assert_eq!(refusals(one_socket, &amd.verify(&[]).unwrap()), [Check::GuestPolicy]);
    // Asking for a forbidden bit is no waiver.
    assert_eq!(refusals("guest_policy.debug = true", &amd.verify(&[(0x0a, &[0b1011])]).unwrap()), [Check::Debug]);
}

#[test]
fn an_unknown_stepping_needs_its_own_microcode_floor_and_keeps_its_products_others() {
    let Some(amd) = FakeAmd::new() else { return };
    let verify = |change| amd.verify(&[(0x18a, &[9]), change]).unwrap();
    let (current, old, unmitigated) = (verify((0, &[5])), verify((0x3e, &[0x1a])), verify((0x200, &[1])));
    let named = own_floors("product = 'Genoa', cpuid = '19/11/9', microcode = 3");
    assert_eq!(refusals(&named, &current), []);
    assert_eq!(refusals(&named, &old), [Check::TcbFloor]);
    assert_eq!(refusals("waive = ['tcb_floor']", &unmitigated), [Check::Mitigations]);
    for vague in ["product = 'Genoa', microcode = 3", "product = 'Genoa', cpuid = '19/11/9'"] {
        assert_eq!(refusals(&own_floors(vague), &current), [Check::TcbFloor], "{vague}");
    }
}

#[test]
fn every_guest_policy_bit_that_we_know_may_be_set() {
    let Some(amd) = FakeAmd::new() else { return };
    assert_eq!(refusals("", &amd.verify(&[(0x08, &[0xff, 0xff, 0b1111_0011, 0b11])]).unwrap()), []);
}

#[test]
fn a_revocation_list_must_be_present_and_at_most_a_grace_period_overdue() {
    let Some(amd) = FakeAmd::new() else { return };
    let verify = |certificates, days| {
        amd.verifier().verify(&amd.sign(&[]), &certificates, ReportData::Unchecked, in_days(days)).unwrap()
    };
    assert_eq!(refusals("", &verify(amd.certificates(&["chip", "ask"]), 0)), [Check::CrlFreshness]);
    assert_eq!(refusals("", &verify(amd.all_certificates(), 36)), []);
    let overdue = verify(amd.all_certificates(), 38);
    assert_eq!(refusals("", &overdue), [Check::CrlFreshness]);
    assert_eq!(refusals("crl_grace_days = 10", &overdue), [Check::CrlFreshness]);
    assert_eq!(refusals("crl_grace_days = 5", &verify(amd.all_certificates(), 36)), [Check::CrlFreshness]);
    let longer = "crl_grace_days = 10\nwaive = ['crl_freshness']";
    assert_eq!(refusals(longer, &overdue), []);
    assert_eq!(refusals(longer, &verify(amd.all_certificates(), 41)), [Check::CrlFreshness]);
    assert_eq!(refusals("waive = ['crl_freshness']", &overdue), []);
}

#[test]
fn a_mistake_in_a_policy_is_an_error_that_names_the_line_and_the_cause() {
    let mistakes = [
        ("measurments = []".into(), "unknown field `measurments`"),
        ("measurements = ['abcd']".into(), "4 digits and must have 96"),
        ("waive = ['measurement']".into(), "expected one of `debug`"),
        ("version = 2".into(), "version 1, not 2"),
        ("chips = ['abcd']".into(), "128 hex digits"),
        ("platform_info.smtt = true".into(), "unknown variant `smtt`"),
        ("pcrs.sha256.4 = ['00']".into(), "must have 32"),
        ("pcrs.sha256.04 = []".into(), "not a PCR's number"),
        ("pcrs.sha256.40 = ['00']".into(), "no PCR 40"),
        ("tcb_floors = { cpus = [] }".into(), "missing field `dated`"),
        (format!("id_keys = ['{}']", "00".repeat(48)), "matches any guest"),
    ];
    for (line, cause) in mistakes {
        let error = Policy::from_toml(&format!("vmpl = 0\n{line}")).unwrap_err();
        assert_eq!(error.check(), Check::PolicyFormat);
        assert!(error.to_string().contains("line 2") && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_policy_survives_toml_json_and_windows_editors() {
    let text = include_str!("../../examples/policy.toml");
    let policy = Policy::from_toml(text).unwrap();
    assert_eq!(Policy::from_toml(&policy.to_toml()).unwrap(), policy);
    assert_eq!(serde_json::from_value::<Policy>(serde_json::to_value(&policy).unwrap()).unwrap(), policy);
    assert_eq!(toml::from_str::<toml::Value>(text).unwrap().try_into::<Policy>().unwrap(), policy);
    assert_eq!(Policy::from_toml(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap(), policy);
}
