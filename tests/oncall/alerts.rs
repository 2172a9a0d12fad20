//! The rules in deploy/prometheus, under the real `promtool`, and against what a broker serves.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Command;

use strongroom_test_support::{Ran, program, repository};

use crate::rig::{ADMISSION, Site};
use crate::shows;
use crate::webhooks::add_webhook;

const RULES: &str = include_str!("../../deploy/prometheus/alerts.yml");
const RULE_TESTS: &str = include_str!("../../deploy/prometheus/alerts.test.yml");
const MANUAL: &str = include_str!("../../docs/on-call.md");

fn words<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    words.filter(|word| word.len() > prefix.len() && word.starts_with(prefix)).collect()
}

#[test]
fn the_rules_pass_their_tests_and_the_manual_explains_each() {
    let Some(promtool) = program("promtool") else { return };
    for line in ["check rules alerts.yml", "test rules alerts.test.yml"] {
        let mut command = Command::new(&promtool);
        Ran::of(command.args(line.split(' ')).current_dir(repository().join("deploy/prometheus"))).succeeded();
    }
    let alerts = words(RULES, "Strongroom");
    assert!(!alerts.is_empty());
    assert_eq!((&words(RULE_TESTS, "Strongroom"), &words(MANUAL, "Strongroom")), (&alerts, &alerts));
}

#[test]
fn a_broker_serves_each_metric_that_the_rules_name_and_promtool_reads_them() {
    let Some(promtool) = program("promtool") else { return };
    let site = Site::new();
    add_webhook(&site, "oncall", &format!("http://{}:1/", site.ip), "");
    let _running = site.deploy();
    // A metric with a label appears with its first count.
    let broker = format!("[broker]\nurls = ['{}']\nkeys = ['{}']", site.at(ADMISSION), site.broker_key);
    site.write("vm.toml", format!("version = 1\ndeployment = 'acme'\nworkload = 'none'\nmode = 'process'\n{broker}"));
    assert_eq!(site.run("exec --config vm.toml -- true").code, Some(3));
    shows(&site, "approvals_waiting 0");

    let metrics = site.get("/metrics").1;
    let served = words(&metrics, "strongroom_broker_");
    let missing = Vec::from_iter(words(RULES, "strongroom_broker_").into_iter().filter(|name| !served.contains(name)));
    assert!(missing.is_empty(), "{missing:?} in {metrics}");
    for family in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE strongroom_broker_")?.split(' ').next()) {
        assert!(MANUAL.contains(&format!("`{family}`")), "the manual lacks {family}");
    }
    for bound in ["0.001", "1", "+Inf"] {
        assert!(metrics.contains(&format!("admission_seconds_bucket{{le=\"{bound}\"}}")), "{metrics}");
    }
    site.write("metrics", &metrics);
    let checked =
        Command::new(promtool).args(["check", "metrics"]).stdin(File::open(site.path("metrics")).unwrap()).output();
    assert!(checked.as_ref().unwrap().status.success(), "{checked:?}");
}
