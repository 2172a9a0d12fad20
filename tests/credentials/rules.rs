//! Rules with conditions, as the gateway applies them and as `explain` reports them.

use strongroom_test_support::api::Api;
use strongroom_test_support::{Pending, Project, Ran, wait_for};

use crate::lab::{Lab, shell};

const MANIFEST: &str = r#"
[upstreams.api]
url = "https://api.test"
dial = "ADDRESS"
ca = "ca.pem"
encoded_slashes = true
allow = [
  "GET /projects/acme%2Fsite/issues",
  { request = "GET /search", query = { team = ["a"] } },
  { request = "POST /post", json = { "/channel" = ["C024", 7] } },
  { request = "POST /graphql", graphql = "query" },
  { request = "POST /", action = ["Dynamo_1.GetItem"] },
]
ask = [{ request = "POST /graphql", graphql = "mutation" }]
"#;

fn start() -> (Api, Lab) {
    let api = Api::start(&["api.test"]);
    let project =
        Project::new(&(MANIFEST.replace("ADDRESS", &api.address.to_string()) + &shell("sh", "uses = ['api']")));
    project.write("ca.pem", &api.ca);
    (api, Lab::start(project))
}

#[test]
fn explain_says_what_the_gateway_does() {
    let (api, lab) = start();
    let json = "-H 'Content-Type: application/json' -d";
    for (method, path, options, check) in [
        ("GET", "/projects/acme%2Fsite/issues", String::new(), None),
        ("GET", "/projects/acme/site/issues", String::new(), Some("allow")),
        ("GET", "/search?team=a", String::new(), None),
        ("GET", "/search?team=b", String::new(), Some("allow")),
        ("GET", "/search?team=a&team=b", String::new(), Some("ambiguous_fields")),
        ("POST", "/post", format!(r#"{json} '{{ "channel": "C024" }}'"#), None),
        ("POST", "/post", format!(r#"{json} '{{ "channel": "C025" }}'"#), Some("allow")),
        ("POST", "/post", format!(r#"{json} '{{ "channel": "C024", "channel": "C025" }}'"#), Some("ambiguous_fields")),
        ("POST", "/post", "-d channel=C024".into(), Some("ambiguous_fields")),
        ("POST", "/graphql", format!(r#"{json} '{{ "query": "{{ a }}" }}'"#), None),
        ("POST", "/graphql", format!(r#"{json} '{{ "query": "subscription {{ a }}" }}'"#), Some("allow")),
        ("POST", "/", format!("-H 'X-Amz-Target: Dynamo_1.GetItem' {json} {{}}"), None),
        ("POST", "/", format!("-H 'X-Amz-Target: Dynamo_1.PutItem' {json} {{}}"), Some("allow")),
    ] {
        let (before, request) = (api.seen("").len(), format!("'https://api.test{path}' {options}"));
        assert_eq!(lab.denials(&format!("curl -s {request}")), Vec::from_iter(check), "{request}");
        assert_eq!(api.seen("").len() - before, usize::from(check.is_none()), "{request}");
        assert_eq!(
            lab.project.run_json(&format!("explain sh {method} {request}")).json()["check"].as_str(),
            check,
            "{request}"
        );
    }
    assert_eq!(api.seen("/post")[0].body, r#"{ "channel": "C024" }"#);
    // The header is gone before the rules look, as it would be gone when the upstream does.
    let hidden =
        "curl -s --http1.1 -X POST -H 'X-Amz-Target: Dynamo_1.GetItem' -H 'Connection: x-amz-target' https://api.test/";
    assert_eq!(lab.denials(hidden), ["allow"]);
}

#[test]
fn a_mutation_waits_for_approval_and_is_sent_as_it_was_shown() {
    let (api, lab) = start();
    let body = r#"{"query":"mutation { close }"}"#;
    let explained = Ran::of(lab.project.line("explain sh POST https://api.test/graphql --body").arg(body)).ok();
    assert!(explained.contains(r#"approves: "POST /graphql graphql=mutation" in `ask`"#), "{explained}");

    let script = format!("curl -sSf --json '{body}' https://api.test/graphql");
    let input = serde_json::json!({ "script": hex::encode_upper(script) }).to_string();
    let call = Pending::start(&mut lab.project.command(&["call", "sh", "--json", "--input", &input]));
    let waiting = wait_for("the request waits", || {
        lab.project.run_json("status").json()["deployments"][0]["approvals"].get(0).cloned()
    });
    assert!(waiting.to_string().contains("mutation { close }") && api.seen("").is_empty(), "{waiting}");
    lab.project.run(&["approve", waiting["id"].to_string().trim_matches('"')]).succeeded();
    assert_eq!(call.finish().output(), "ok");
    assert_eq!(api.seen("/graphql")[0].body, body);
}

#[test]
fn a_rule_that_would_not_mean_what_it_says_is_refused_in_the_manifest() {
    let read = |rule: &str| {
        let upstream = format!("upstreams.api = {{ url = 'https://api.test', allow = [{rule}] }}");
        Project::new(&format!("{upstream}\ntools.t = {{ command = ['true'], uses = ['api'] }}"))
            .run_json("explain t GET https://api.test/")
    };
    read("{ request = 'GET /' }").succeeded();
    read("{ request = 'GET /', action = [] }").failed(3, "allow");
    for (rule, words) in [
        ("'GET /a%2Fb'", "encoded_slashes"),
        ("{ request = 'GET /', grapql = 'query' }", "graphql"),
        ("{ request = 'GET /', graphql = 'querry' }", "query"),
        ("{ request = 'GET /', json = { channel = ['a'] } }", "JSON pointer"),
        ("{ request = 'GET /', json = { '/a' = [['a']] } }", "text, a number"),
        ("{ request = 'GET /', query = {} }", "from 1 to"),
        ("{ request = 'GET /', query = { a = 'b' } }", "a list"),
        ("{ request = 'GET /', action = ['s3:GetObject'] }", "IAM's prefix"),
    ] {
        let message = read(rule).failed(2, "manifest");
        assert!(message.contains(words), "{message}");
    }
}
