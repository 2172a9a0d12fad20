//! Every service's rules, through the matching that the gateway uses.

use std::collections::BTreeMap;

use strongroom_image::Manifest;
use strongroom_image::manifest::origin_of;
use strongroom_image::services::{self, Service};
use strongroom_protocol::deployment::{Http, Record};
use strongroom_protocol::rules::{Request, Rule, decide, upstream_for};
use strongroom_test_support::Project;
use url::{Position, Url};

use crate::{command, manifest};

/// A manifest that has only this service. `None` if `add` refuses, as nothing there only reads.
fn added(service: &Service, options: &str) -> Option<Manifest> {
    let project = Project::new("");
    let ran = project.run_json(&format!("{} {options}", command(service)));
    if ran.code != Some(0) {
        assert!(ran.failed(2, "usage").contains("only reads; add --write"), "{ran:?}");
        return None;
    }
    Some(manifest(&project))
}

/// `allow`, `ask` or `deny`, for a request as `samples.txt` writes it.
fn decision(manifest: &Manifest, service: &Service, request: &str) -> &'static str {
    let mut words = request.splitn(3, ' ');
    let (method, url, rest) = (words.next().unwrap(), words.next().unwrap(), words.next().unwrap_or_default());
    let url = Url::parse(&format!("https://{}", manifest.upstreams[&service.name].origin)).unwrap().join(url).unwrap();
    let (headers, body): (&[(&str, &[u8])], &str) = match rest {
        "" => (&[], ""),
        json if json.starts_with('{') => (&[("content-type", b"application/json")], json),
        form if form.contains('=') => (&[("content-type", b"application/x-www-form-urlencoded")], form),
        target => (&[("content-type", b"application/x-amz-json-1.0"), ("x-amz-target", target.as_bytes())], "{}"),
    };
    let origin = origin_of(&url).unwrap();
    let upstreams = manifest.upstreams.iter().map(|(name, upstream)| (name.as_str(), upstream));
    let Ok((name, upstream)) = upstream_for(upstreams, &origin) else { return "deny" };
    let target = &url[Position::BeforePath..];
    let aws_service = service.name.strip_prefix("aws-");
    let asked = Request { host: &origin.host, aws_service, method, target, headers, body: Some(body.as_bytes()) };
    match decide(name, upstream.service.http().unwrap(), asked) {
        Ok(granted) if granted.needs_approval => "ask",
        Ok(_) => "allow",
        Err(denied) => {
            assert!(["allow", "credential_action"].contains(&denied.check().name()), "{request}: {denied}");
            "deny"
        }
    }
}

fn samples() -> BTreeMap<&'static str, Vec<&'static str>> {
    let lines = include_str!("samples.txt").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.split_once(" | ").unwrap()).map(|(name, rest)| (name, rest.split(" | ").collect())).collect()
}

/// A request that the rule matches, if it looks only at the method and the path.
fn instance(host: &str, rule: &Rule) -> Option<String> {
    let text = rule.to_string().replace("**", "x").replace('*', "x");
    (text.matches(' ').count() == 1).then(|| text.replace(' ', &format!(" https://{host}")))
}

fn instances(manifest: &Manifest, rules: fn(&Http) -> &Vec<Rule>) -> Vec<String> {
    let mut all = Vec::new();
    for upstream in manifest.upstreams.values() {
        let rules = upstream.service.http().into_iter().flat_map(rules);
        all.extend(rules.filter_map(|rule| instance(&upstream.origin.to_string(), rule)));
    }
    all
}

#[test]
fn every_service_reads_and_writes_only_when_told_to() {
    let samples = samples();
    assert!(services::all().len() >= 60);
    assert!(samples.keys().eq(services::all().iter().map(|service| &service.name)), "each service needs its samples");
    for service in services::all() {
        let (name, [read, write, withheld @ ..]) = (&service.name, &samples[&*service.name][..]) else { panic!() };
        let (reading, writing) = (added(service, ""), added(service, "--write").unwrap());
        assert!(
            !service.source.is_empty() && writing.upstreams.values().all(|upstream| !upstream.origin.is_wildcard())
        );
        if writing.upstreams[name].service.http().is_none() {
            assert_eq!((*read, writing.upstreams[name].service.secrets()), ("-", vec![name.as_str()]));
            continue;
        }
        let (granted, write) = write.split_once(' ').unwrap();
        assert_eq!(decision(&writing, service, write), granted, "{name}: {write}");
        let waives = |manifest: &Manifest| manifest.upstreams.values().any(|upstream| upstream.record == Record::After);
        assert_eq!(waives(&writing), service.runs_work(), "{name}");
        let Some(reading) = reading else {
            assert_eq!(*read, "-", "{name}");
            continue;
        };
        assert_eq!(decision(&reading, service, write), "deny", "{name}: {write}");
        assert!(!waives(&reading), "{name}");

        let (granted, read) = read.strip_prefix("ask ").map_or(("allow", *read), |read| ("ask", read));
        for manifest in [&reading, &writing] {
            assert_eq!(decision(manifest, service, read), granted, "{name}: {read}");
            for request in withheld {
                assert_eq!(decision(manifest, service, request), "deny", "{name}: {request}");
            }
        }

        // No reading rule is wide enough for a listed write, and no writing rule makes a read wait.
        for request in instances(&writing, |http| &http.ask) {
            assert_ne!(decision(&reading, service, &request), "allow", "{name}: {request}");
        }
        for request in instances(&reading, |http| &http.allow) {
            assert!(["GET", "HEAD", "OPTIONS", "POST"].contains(&request.split(' ').next().unwrap()), "{request}");
            assert_eq!(decision(&writing, service, &request), "allow", "{name}: {request}");
        }
    }
}

#[test]
fn a_self_hosted_service_has_its_rules_under_the_given_path() {
    for (name, url, read) in [
        ("gitlab", "https://git.test", "https://git.test/api/v4/user"),
        ("gitlab", "https://git.test:8443/api/v4/", "https://git.test:8443/api/v4/user"),
        ("gitlab", "https://acme.test/git/api/v4", "https://acme.test/git/api/v4/user"),
        ("github", "https://git.test/api/v3", "https://git.test/api/v3/user"),
        ("azure-devops", "https://tfs.test/tfs/Main", "https://tfs.test/tfs/Main/_apis/projects"),
        ("sentry", "https://errors.test", "https://errors.test/api/0/organizations/"),
        ("aws-logs", "https://logs.test", "https://logs.test/ Logs_20140328.GetLogEvents"),
    ] {
        let project = Project::new("");
        project.run_json(&format!("add {name} --url {url}")).succeeded();
        let manifest = manifest(&project);
        let method = if name == "aws-logs" { "POST" } else { "GET" };
        assert_eq!(decision(&manifest, services::find(name).unwrap(), &format!("{method} {read}")), "allow", "{url}");
        assert_eq!(manifest.upstreams.len(), 1, "the vendor's other hosts must not get this credential");
    }
}
