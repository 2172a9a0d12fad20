use std::collections::BTreeMap;
use std::fmt::Write;

use strongroom_protocol::{Check, wire};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/checks.md");
const MARK: &str = "<!-- The rest of this page is made from protocol/src/check/list.rs. -->\n";

fn tables() -> String {
    let mut text = String::new();
    for group in Check::GROUPS {
        write!(text, "\n## {}\n\n| Check | Fails when |\n|---|---|\n", group.title).unwrap();
        for (check, fails_when) in group.checks {
            writeln!(text, "| `{check}` | {fails_when} |").unwrap();
        }
    }
    text
}

#[test]
fn the_manual_has_every_check() {
    let manual = std::fs::read_to_string(MANUAL).unwrap();
    let (written, made) = manual.split_once(MARK).unwrap();
    if std::env::var_os("STRONGROOM_UPDATE_MANUAL").is_some() {
        return std::fs::write(MANUAL, [written, MARK, &tables()].concat()).unwrap();
    }
    assert!(made == tables(), "docs/checks.md is out of date; run this test with STRONGROOM_UPDATE_MANUAL=1");
    for check in Check::ON_EVIDENCE {
        assert!(written.contains(&format!("`{check}`")), "{check}");
    }
}

#[test]
fn only_the_names_that_the_manual_points_out_stand_for_two_checks() {
    let mut counts = BTreeMap::<_, usize>::new();
    Check::all().for_each(|check| *counts.entry(check.name()).or_default() += 1);
    counts.retain(|_, count| *count > 1);
    assert_eq!(Vec::from_iter(counts.into_keys()), ["connections", "host", "output", "revoked", "runtime"]);
}

#[test]
fn every_check_crosses_a_link_as_itself() {
    for check in Check::all() {
        assert_eq!(wire::decode::<Check>(&wire::encode(&check)).unwrap(), check);
        assert_eq!(serde_json::to_value(check).unwrap(), check.name());
    }
}

#[cfg(feature = "verifier")]
#[test]
fn every_check_of_the_verifier_is_known() {
    for check in strongroom_attestation::Check::ALL {
        assert_eq!(Check::from(*check).name(), check.name());
    }
}
