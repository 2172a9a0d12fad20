//! Unmodified SDKs that look at a credential before they send it. Each fails with a placeholder that has no shape.

use std::path::Path;

use serde_json::json;
use strongroom_test_support::api::{Api, Seen, respond};
use strongroom_test_support::{Project, Ran, mode, tool};

use crate::{add_tool, aim};

const VALUE: &str = "canary-7f3a9c1e5b";

/// Runs `command` with the service's placeholder, and then with a plain one. Returns the request that the first made,
/// and the result of the second.
fn with_and_without_shape(service: &str, host: &str, packages: &Path, command: [&str; 3]) -> (Seen, Ran) {
    let answer = r#"{"ok": true, "result": {"id": 1, "is_bot": true, "first_name": "a"}}"#;
    let api = Api::with_routes(&[host], move |_| respond(200, &[("content-type", "application/json")], answer));
    let project = Project::new("");
    let added = project.run(&["add", service, "--json"]).succeeded().json();
    let project = project.env(added["variables"][0].as_str().unwrap(), VALUE);
    aim(&project, api.address, &api.ca);
    let interpreter = if command[0] == "node" { "nodejs" } else { command[0] };
    for (name, shape) in [("shaped", ""), ("plain", ", shape = '*'")] {
        let key = format!("KEY = {{ placeholder = '{service}'{shape} }}");
        let lines = format!("files = {packages:?}\nenv = {{ PYTHONPATH = '/tool', NODE_PATH = '/tool', {key} }}");
        add_tool(&project, name, &command, &[interpreter], &lines);
    }
    let _stack = project.up(&mode());
    project.call("shaped", &json!({})).succeeded();
    let plain = project.call("plain", &json!({}));
    let [seen] = &api.seen("/")[..] else { panic!("{:?}", api.seen("/")) };
    assert_eq!(plain.code, Some(1), "{plain:?}");
    (seen.clone(), plain)
}

fn python_packages() -> Option<std::path::PathBuf> {
    let python = tool("shape-clients/lib")?.read_dir().unwrap().next().unwrap().unwrap();
    Some(python.path().join("site-packages"))
}

#[test]
fn deepls_sdk_picks_the_free_host_by_the_placeholders_ending() {
    let Some(packages) = python_packages() else { return };
    let code = "import deepl, os; deepl.http_client.max_network_retries = 0; \
                deepl.DeepLClient(os.environ['KEY'], verify_ssl=os.environ['SSL_CERT_FILE']).get_usage()";
    let (seen, plain) = with_and_without_shape("deepl-free", "api-free.deepl.com", &packages, ["python3", "-c", code]);
    assert_eq!((seen.path(), seen.header("authorization")), ("/v2/usage", format!("DeepL-Auth-Key {VALUE}")));
    assert!(plain.stderr.contains("api.deepl.com"), "{plain:?}");
}

#[test]
fn a_telegram_client_finds_a_bots_id_in_the_placeholder() {
    let Some(packages) = python_packages() else { return };
    let code = "import telebot, os; telebot.TeleBot(os.environ['KEY'], threaded=False).get_me()";
    let (seen, plain) = with_and_without_shape("telegram", "api.telegram.org", &packages, ["python3", "-c", code]);
    assert_eq!(seen.target, format!("/bot{VALUE}/getMe"));
    assert!(plain.stderr.contains("Token must contain a colon"), "{plain:?}");
}

#[test]
fn mapboxs_sdk_parses_the_placeholder() {
    let Some(packages) = tool("shape-clients-npm/node_modules") else { return };
    let code = "require('@mapbox/mapbox-sdk/services/geocoding-v6')({ accessToken: process.env.KEY })\
                .forwardGeocode({ query: 'Paris' }).send()";
    let (seen, plain) = with_and_without_shape("mapbox", "api.mapbox.com", &packages, ["node", "-e", code]);
    assert_eq!(seen.target, format!("/search/geocode/v6/forward?q=Paris&access_token={VALUE}"));
    assert!(plain.stderr.contains("Invalid token"), "{plain:?}");
}

#[test]
fn no_placeholder_is_taken_for_a_leak_even_where_the_secrets_are_dummies() {
    let dummies =
        ["0".repeat(32), "x".repeat(30), "deadbeef".repeat(4), "0123456789".into(), "xoxb-placeholder".into()];
    let mut project =
        Project::new("[tools.t]\ncommand = ['true']\nenv.HEX = { placeholder = 's0', shape = '{64 hex}' }");
    let shaped = strongroom_image::services::all().iter().filter(|service| service.shape_in(&[]).is_some());
    for (index, service) in shaped.enumerate() {
        project.extend(&format!("env.{}.placeholder = 's{index}'", service.variables[0]));
        let secret = format!("\nsecrets.s{index}.from = 'env:V{index}'\n[tools.t]");
        project.replace(crate::MANIFEST, "\n[tools.t]", &secret);
        project = project.env(&format!("V{index}"), &dummies[index % dummies.len()]);
    }
    project.run(&["build", "--out", "out"]).succeeded();
    assert!(project.read("out/deployment.json").contains("xoxb-strongroom-placeholder-s"));
}
