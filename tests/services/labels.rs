//! The labels that `add` writes.

use strongroom_image::services;
use strongroom_protocol::labels::Label;
use strongroom_test_support::{Project, repository};

use crate::{MANIFEST, manifest};

#[test]
fn each_upstream_gets_its_services_labels() {
    let project = Project::new("");
    for service in ["gitlab", "notion", "firecrawl", "huggingface", "openai", "sentry"] {
        project.run(&["add", service, "--write"]).succeeded();
    }
    let upstreams = manifest(&project).upstreams;
    for (upstream, expected) in [
        ("gitlab", "private,untrusted"),
        ("notion", "private"),
        ("firecrawl", "untrusted,outward"),
        ("sentry-us", "private,untrusted"),
        ("huggingface", "private,untrusted"),
        ("huggingface-router", ""),
        ("openai", ""),
    ] {
        assert_eq!(upstreams[upstream].labels.to_string(), expected, "{upstream}");
    }
    assert!(project.read(MANIFEST).contains("\nlabels = [\"private\", \"untrusted\"]\n"));
}

#[test]
fn every_service_states_its_labels_and_inherits_none() {
    let text = std::fs::read_to_string(repository().join("image/src/services/services.toml")).unwrap();
    for service in services::all() {
        let (_, entry) = text.split_once(&format!("\n[{}]\n", service.name)).unwrap();
        assert!(entry.split("\n\n").next().unwrap().contains("\nlabels = "), "{}", service.name);
    }
}

#[test]
fn a_service_that_fetches_any_url_is_untrusted_and_outward() {
    let fetches = |service: &&services::Service| service.note.as_ref().is_some_and(|note| note.contains("any URL"));
    let fetchers = Vec::from_iter(services::all().iter().filter(fetches));
    assert!(fetchers.len() >= 6);
    for service in fetchers {
        assert!(service.labels.has(Label::Untrusted) && service.labels.has(Label::Outward), "{}", service.name);
    }
}
