//! Each place that a credential can go in.

use serde_json::{Value, json};
use strongroom_test_support::api::{self, Api, Seen};
use strongroom_test_support::{Mischief, Pending, Project, Tap, contains, wait_until};

use crate::lab::{Lab, activity, shell};

const KEY: &str = "k3y+4f9a/1c7e\"2b8d:6035";
const ENCODED: &str = "k3y%2B4f9a%2F1c7e%222b8d%3A6035";
const APP: &str = "app-b3e81d5a90c7f264";
const HOSTS: [&str; 7] = ["two.test", "query.test", "path.test", "json.test", "form.test", "user.test", "aws.test"];
const MANIFEST: &str = r#"
secrets = { key.from = "env:KEY", app.from = "env:APP" }

[upstreams]
two = { url = "https://two.test", @, auth = [{ type = "header", name = "Authorization", prefix = "Token token=", secret = "key" }, { type = "header", name = "App-Key", secret = "app" }] }
query = { url = "https://query.test", @, auth = { type = "query", name = "api_key", secret = "key" } }
json = { url = "https://json.test", @, auth = { type = "json", name = "api_key", secret = "key" } }
form = { url = "https://form.test", @, auth = { type = "form", name = "token", secret = "key" } }
user = { url = "https://user.test", @, auth = { type = "basic", password = "X", secret = "app" } }
path = { url = "https://path.test", @, auth = [{ type = "path", prefix = "/bot", secret = "key" }, { type = "path", prefix = "/v2/", secret = "app" }] }
aws = { url = "https://aws.test", @, auth = { type = "sigv4", key_id = "app", secret = "key" } }
"#;
const AS_JSON: &str = "-H 'Content-Type: application/json'";

fn echo(request: &Seen) -> api::Response {
    match request.path() {
        "/endless" => api::usual(request),
        _ => api::respond(
            200,
            &[],
            format!("{} {:?} {}", request.target, request.headers, String::from_utf8_lossy(&request.body)),
        ),
    }
}

fn start() -> (Api, Tap, Lab) {
    let api = Api::with_routes(&HOSTS, echo);
    let tap = Tap::before(api.address);
    let manifest = MANIFEST.replace('@', &format!("dial = '{}', ca = 'ca.pem', allow = ['* /**']", tap.address));
    let uses = "uses = ['two', 'query', 'json', 'form', 'user', 'path', 'aws']\nenv.KEY.placeholder = 'key'";
    let project = Project::new(&(manifest + &shell("sh", uses))).env("KEY", KEY).env("APP", APP);
    project.write("ca.pem", &api.ca);
    (api, tap, Lab::start(project))
}

#[test]
fn only_the_declared_place_is_set_and_what_the_tool_put_there_is_gone() {
    let (api, _tap, lab) = start();
    let sent = |arguments: &str| {
        lab.sh(&format!("curl -sSf {arguments}"));
        api.seen("").pop().unwrap()
    };
    let seen = sent("https://two.test/ -H 'Authorization: own' -H 'App_Key: own' -H \"X-Other: $KEY\"");
    let headers = ["authorization", "app-key", "app_key", "x-other"].map(|name| seen.header(name));
    assert_eq!(headers, [&format!("Token token={KEY}"), APP, "", "strongroom-placeholder-key"]);
    assert_eq!(sent("https://user.test/ -u own:").header("authorization"), "Basic YXBwLWIzZTgxZDVhOTBjN2YyNjQ6WA==");

    assert_eq!(sent("https://query.test/a").target, format!("/a?api_key={ENCODED}"));
    let target = sent("\"https://query.test/a?API_KEY=own&q=$KEY&api%5fkey=own\"").target;
    assert_eq!(target, format!("/a?q=strongroom-placeholder-key&api_key={ENCODED}"));

    let target = sent("\"https://path.test/bot$KEY/get/bot$KEY?a\"").target;
    assert_eq!(target, format!("/bot{}/get/botstrongroom-placeholder-key?a", ENCODED.replace("%3A", ":")));
    assert_eq!(sent("https://path.test/v2/own").target, format!("/v2/{APP}"));

    let body = r#"{"api_key": "own", "in": {"api_key": "own"}, "n": 1.10, "apiKey": "own"}"#;
    let seen = sent(&format!("https://json.test/ {AS_JSON} -H 'Transfer-Encoding: chunked' -d '{body}'"));
    assert_eq!(seen.body, format!(r#"{{"api_key":{},"in":{{"api_key": "own"}},"n":1.10}}"#, json!(KEY)));
    let seen = sent(&format!("https://json.test/ {AS_JSON} -d ' {{ }} '"));
    assert_eq!(serde_json::from_slice::<Value>(&seen.body).unwrap(), json!({ "api_key": KEY }));

    assert_eq!(sent("https://form.test/ -d 'a=%&token=own'").body, format!("token={ENCODED}&a=%"));
    assert_eq!(sent("https://form.test/ -d ''").body, format!("token={ENCODED}"));
}

#[test]
fn a_request_without_the_place_is_not_sent() {
    let (api, _tap, lab) = start();
    for (arguments, check) in [
        ("https://json.test/", "credential_place"),
        ("https://json.test/ -d '{}'", "credential_place"),
        (&format!("https://json.test/ {AS_JSON} -d '[]'"), "credential_place"),
        (&format!(r#"https://json.test/ {AS_JSON} -d '{{"a":1,"a":2}}'"#), "credential_place"),
        (&format!("https://form.test/ {AS_JSON} -d '{{}}'"), "credential_place"),
        ("https://form.test/ -d _method=DELETE", "override"),
        ("https://form.test/ -H 'Content-Length: 16777217' -d a", "body_size"),
        ("https://path.test/file/bot1/a", "credential_place"),
        ("https://aws.test/", "aws_signature"),
        ("https://aws.test/ -H 'Authorization: AWS id:old'", "aws_signature"),
    ] {
        assert_eq!(lab.denials(&format!("curl -s {arguments}")), [check], "{arguments}");
    }
    assert_eq!(
        lab.denials(
            "head -c 16777217 /dev/zero | curl -s -H 'Transfer-Encoding: chunked' --data-binary @- https://form.test/"
        ),
        ["body_size"]
    );
    assert!(api.seen("").is_empty());
    lab.project.run_json("explain sh POST https://json.test/ -d {}").succeeded();
    for request in ["GET https://json.test/", "POST https://json.test/ -d [1]", "GET https://path.test/file"] {
        lab.project.run_json(&format!("explain sh {request}")).failed(3, "credential_place");
    }
    assert!(lab.denials("head -c 16777216 /dev/zero | tr '\\0' a | sed s/aa/a=/ | curl -sf -o /dev/null --data-binary @- https://form.test/").is_empty());
    assert_eq!(api.seen("").len(), 1);
}

#[test]
fn no_kind_of_credential_shows_anywhere_and_revoking_it_ends_its_use() {
    let (api, tap, lab) = start();
    let script = format!(
        "curl -sS https://two.test/ https://query.test/ https://user.test/ https://path.test/bot/a https://path.test/v2/a; \
         curl -sS -d a https://form.test/; curl -sS {AS_JSON} -d {{}} https://json.test/; \
         curl -sS --aws-sigv4 aws:amz:eu-west-1:sqs -u a:b -d Action=ListQueues https://aws.test/"
    );
    let echoed = lab.as_the_tool_sees("sh", &script);
    assert_eq!((api.seen("").len(), echoed.matches("user-agent").count()), (8, 8), "{echoed}");
    let ran = lab.run("sh", &script);
    let recorded = activity(&ran);
    assert_eq!(Vec::from_iter(recorded.secrets), ["app", "key"]);
    assert_eq!([&recorded.requests[3].path, &recorded.requests[4].path], ["/bot/a", "/v2/-"]);
    for place in [echoed.into_bytes(), ran.stdout.into_bytes(), lab.sandbox_and_logs("sh").into_bytes(), tap.seen()] {
        assert!([KEY, ENCODED, &KEY[..13], &ENCODED[..17], APP].iter().all(|secret| !contains(&place, secret)));
    }

    assert!(lab.project.run(&["audit", "export"]).ok().lines().any(|line| {
        let entry: Value = serde_json::from_str(line).unwrap();
        entry["host"] == "aws.test" && entry["secret"] == "key" && entry["other_secrets"] == json!(["app"])
    }));

    let input = json!({ "script": hex::encode_upper("curl -sS https://two.test/endless") }).to_string();
    let call = Pending::start(&mut lab.project.command(&["call", "sh", "--json", "--input", &input]));
    wait_until("the request is under way", || !api.seen("/endless").is_empty());
    lab.project.run(&["revoke", "secret", "app"]).succeeded();
    call.finish().failed(3, "revoked");
    lab.run("sh", &script).failed(3, "revoked");
}

#[test]
fn a_held_body_is_broken_off_when_its_secret_is_revoked() {
    const BYTES: usize = 16_000_000;
    let api = Api::start(&["form.test"]);
    let tap = Tap::before(api.address);
    let auth = "auth = { type = 'form', name = 'token', secret = 'app' }";
    let upstream =
        format!("url = 'https://form.test', dial = '{}', ca = 'ca.pem', allow = ['* /**'], {auth}", tap.address);
    let manifest = format!("secrets.app.from = 'env:APP'\nupstreams.form = {{ {upstream} }}\n");
    let project = Project::new(&(manifest + &shell("sh", "uses = ['form']"))).env("APP", APP);
    project.write("ca.pem", &api.ca);
    let lab = Lab::start(project);
    let script =
        format!("(printf a=; head -c {BYTES} /dev/zero | tr '\\0' a) | curl -sS --data-binary @- https://form.test/");
    tap.stall_after(100_000);
    let input = json!({ "script": hex::encode_upper(&script) }).to_string();
    let call = Pending::start(&mut lab.project.command(&["call", "sh", "--json", "--input", &input]));
    wait_until("the upload stalls", || tap.mischief() == Mischief::Stall);
    lab.project.run(&["revoke", "secret", "app"]).succeeded();
    call.finish().failed(3, "revoked");
    tap.set(Mischief::None);
    wait_until("the upload is over", || tap.open_connections() == 0);
    assert!(api.seen("").is_empty());

    lab.project.run(&["revoke", "secret", "app", "--undo"]).succeeded();
    wait_until("the same upload passes", || lab.run("sh", &script).code == Some(0));
    assert!(api.seen("")[0].body.len() > BYTES);
}

#[test]
fn an_auth_that_could_not_work_or_could_leak_is_refused_in_the_manifest() {
    let read = |url: &str, auth: &str| {
        let manifest = format!(
            "secrets.a.from = 'env:A'\nsecrets.role.federate = {{ with = 'aws', role = 'arn:aws:iam::1:role/a' }}\nupstreams.api = {{ url = '{url}', auth = {auth} }}\n"
        );
        Project::new(&format!("{manifest}tools.t = {{ command = ['true'], uses = ['api'] }}"))
            .run_json("explain t GET https://x.test/")
    };
    let bearer = "{ type = 'bearer', secret = 'a' }";
    read("https://*.api.test", bearer).failed(3, "host");
    for (url, auth, words) in [
        ("https://*", bearer, "takes no credential"),
        ("https://*.com", bearer, "takes no credential"),
        ("https://api.*.com", bearer, "takes no credential"),
        ("http://api.test", bearer, "without TLS"),
        ("https://a*.api.test", bearer, "whole labels"),
        ("https://api.test", &format!("[{bearer}, {{ type = 'basic', user = 'u', secret = 'a' }}]"), "the same place"),
        ("https://api.test", "{ type = 'query', name = '_method', secret = 'a' }", "a field's name"),
        ("https://api.test", "{ type = 'path', prefix = 'bot', secret = 'a' }", "up to the secret"),
        ("https://api.test", "{ type = 'bearer', prefix = 'Bot ', secret = 'a' }", "belongs to type"),
        ("https://api.test", "{ type = 'sigv4', secret = 'a' }", "`key_id` is missing"),
        ("https://api.test", "{ type = 'bearer', secret = 'role' }", "federated with AWS"),
        ("https://api.test", "{ type = 'sigv4', key_id = 'b', secret = 'a' }", "secret"),
    ] {
        let message = read(url, auth).failed(2, "manifest");
        assert!(message.contains(words), "{message}");
    }
}
