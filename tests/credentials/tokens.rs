//! A tool whose library asks for its own token, and what an API can echo of federated keys.

use serde_json::{Value, json};
use strongroom_test_support::Project;
use strongroom_test_support::api::{Api, Response, Seen, respond};

use crate::lab::{Lab, shell};

const TOKEN: &str = "minted-4f9a1c7e2b8d6035";
const AWS_KEYS: [&str; 3] =
    ["ASIA7Q2M5XW9R4TZ8N3B", "c9Jr2Vx7LqPz4Ke8Ty1Wn6Bd3Hs5Fg0Ma9Uo2i", "session-b3e81d5a90c7f264"];
const MANIFEST: &str = r#"
[secrets]
apart.oauth = { token_url = "https://login.test/token", @, client_id = "a", client_secret = "env:CLIENT_SECRET" }
beside.oauth = { token_url = "https://a.api.test/oauth/token", @, client_id = "b", client_secret = "env:CLIENT_SECRET" }
role.federate = { with = "aws", role = "arn:aws:iam::1:role/a", url = "https://login.test/sts", @ }

[upstreams]
apart = { url = "https://api.test", @, auth = { type = "bearer", secret = "apart" }, allow = ["* /**"] }
beside = { url = "https://*.api.test", @, auth = { type = "bearer", secret = "beside" }, allow = ["* /**"] }
aws = { url = "https://aws.test", @, auth = { type = "sigv4", secret = "role" }, allow = ["GET /"] }
"#;

fn answer(request: &Seen) -> Response {
    let [id, key, token] = AWS_KEYS;
    let body = match request.path() {
        "/token" | "/oauth/token" => {
            json!({ "access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600 }).to_string()
        }
        "/sts" => format!(
            "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>{id}</AccessKeyId>\
             <SecretAccessKey>{key}</SecretAccessKey><SessionToken>{token}</SessionToken>\
             <Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult>\
             </AssumeRoleWithWebIdentityResponse>"
        ),
        _ => ["authorization", "x-amz-security-token"].map(|name| request.header(name)).join(" "),
    };
    respond(200, &[], body)
}

fn start() -> (Api, Lab) {
    let api = Api::with_routes(&["login.test", "api.test", "*.api.test", "aws.test"], answer);
    let manifest = MANIFEST.replace('@', &format!("dial = '{}', ca = 'ca.pem'", api.address));
    let tools = shell("sh", "uses = ['apart', 'beside', 'aws']") + &shell("other", "uses = ['aws']");
    let project = Project::new(&(manifest + &tools)).env("CLIENT_SECRET", "client-5d1f08c3a7e2");
    project.write("ca.pem", &api.ca);
    (api, Lab::start(project))
}

#[test]
fn a_tool_that_asks_the_token_url_gets_an_inert_token_that_works() {
    let (api, lab) = start();
    for (token_url, host) in
        [("https://login.test/token", "api.test"), ("https://a.api.test/oauth/token", "a.api.test")]
    {
        let answer = lab.as_the_tool_sees("sh", &format!("curl -sSf -d grant_type=from-the-tool {token_url}"));
        let answer: Value = serde_json::from_str(&answer).unwrap();
        let inert = answer["access_token"].as_str().unwrap();
        assert!(inert.contains("placeholder") && answer["token"] == inert && answer["expires_in"] == 3600, "{answer}");
        lab.sh(&format!("curl -sSf --oauth2-bearer {inert} https://{host}/data"));
        assert_eq!(api.seen("/data").pop().unwrap().header("authorization"), format!("Bearer {TOKEN}"));
    }
    assert!(api.seen("token").iter().all(|seen| !strongroom_test_support::contains(&seen.body, "from-the-tool")));
    assert_eq!(lab.denials("curl -s -d a https://login.test/register"), ["host"]);
    assert_eq!(
        crate::lab::activity(&lab.run("other", "curl -s -d a https://login.test/token")).denials[0].check,
        "host"
    );
}

#[test]
fn each_part_of_federated_keys_is_masked_alone() {
    let (api, lab) = start();
    let echoed = lab.as_the_tool_sees("sh", "curl -sSf --aws-sigv4 aws:amz:eu-west-1:sqs -u a:b https://aws.test/");
    let sent = api.seen("").into_iter().find(|seen| seen.header("host") == "aws.test").unwrap();
    assert!(sent.header("authorization").contains(AWS_KEYS[0]) && sent.header("x-amz-security-token") == AWS_KEYS[2]);
    let seen = echoed + &lab.sandbox_and_logs("sh");
    assert!(seen.contains("/eu-west-1/sqs/aws4_request") && AWS_KEYS.iter().all(|part| !seen.contains(part)));
}
