//! An added service of each form of credential, through the whole stack.

use std::net::TcpListener;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use strongroom_image::services;
use strongroom_test_support::api::{Api, respond};
use strongroom_test_support::postgres::Postgres;
use strongroom_test_support::{Daemon, Project, installed, mode, present};

use crate::{MANIFEST, add_tool, aim, command, manifest};

const SCRIPT: &str = r#"
json='Content-Type: application/json'
send() { curl --silent --output /dev/null --write-out '%{http_code} ' "$@"; }
send https://api.github.com/user/repos -H "Authorization: token $GITHUB_TOKEN"
send https://api.anthropic.com/v1/models -H "x-api-key: $ANTHROPIC_API_KEY"
send https://api.pagerduty.com/incidents
send https://api.datadoghq.com/api/v1/validate
send https://api.twilio.com/2010-04-01/Accounts/AC1/Calls.json -u "acme:$TWILIO_AUTH_TOKEN"
send "https://maps.googleapis.com/maps/api/geocode/json?address=a&key=$GOOGLE_MAPS_API_KEY"
send https://api.tavily.com/map -H "$json" -d "{\"api_key\": \"$TAVILY_API_KEY\", \"url\": \"a\"}"
send https://api.pushover.net/1/users/validate.json -d "token=$PUSHOVER_TOKEN&user=u"
send "https://api.telegram.org/bot$TELEGRAM_BOT_TOKEN/getMe"
dynamodb() {
    send https://dynamodb.eu-west-1.amazonaws.com/ -H "X-Amz-Target: DynamoDB_20120810.$1" -H "$json" -d '{}' \
        --aws-sigv4 aws:amz:eu-west-1:dynamodb -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY"
}
dynamodb GetItem
dynamodb PutItem
send "https://api.telegram.org/bot$TELEGRAM_BOT_TOKEN/sendMessage?text=a"
"#;

/// What the owner has in a variable.
fn value(variable: &str) -> String {
    format!("canary{}", variable.replace('_', "").to_lowercase())
}

/// Adds the services, and sets their variables. Returns a tool's lines for their placeholders too.
fn with_services(mut project: Project, names: &[&str]) -> (Project, String) {
    let mut placeholders = String::new();
    for name in names {
        let added = project.run_json(&command(services::find(name).unwrap())).succeeded().json();
        for (variable, secret) in
            added["variables"].as_array().unwrap().iter().zip(added["secrets"].as_array().unwrap())
        {
            let variable = variable.as_str().unwrap();
            project = project.env(variable, value(variable));
            placeholders += &format!("env.{variable}.placeholder = {secret}\n");
        }
    }
    (project, placeholders)
}

#[test]
fn each_place_in_a_request_gets_its_credential() {
    if !installed("curl") {
        return;
    }
    let names = "github anthropic pagerduty datadog twilio google-maps tavily pushover telegram aws-dynamodb";
    let (project, placeholders) = with_services(Project::new(""), &Vec::from_iter(names.split(' ')));
    let hosts = Vec::from_iter(manifest(&project).upstreams.into_values().map(|upstream| upstream.origin.host));
    let api = Api::start(&Vec::from_iter(hosts.iter().map(String::as_str)));
    aim(&project, api.address, &api.ca);
    project.write("tool/script", SCRIPT);
    add_tool(&project, "t", &["sh", "/tool/script"], &["dash", "curl"], &format!("files = 'tool'\n{placeholders}"));
    let _stack = project.up(&mode());
    assert_eq!(project.call("t", &json!({})).output(), "200 ".repeat(10) + "403 403 ");

    let [github, anthropic, pagerduty, datadog, twilio, maps, tavily, pushover, telegram, dynamodb] =
        &api.seen("/")[..]
    else {
        panic!("{:?}", api.seen("/"));
    };
    assert_eq!(github.header("authorization"), format!("Bearer {}", value("GITHUB_TOKEN")));
    assert_eq!(anthropic.header("x-api-key"), value("ANTHROPIC_API_KEY"));
    assert_eq!(pagerduty.header("authorization"), format!("Token token={}", value("PAGERDUTY_USER_API_KEY")));
    assert_eq!(
        ["dd-api-key", "dd-application-key"].map(|name| datadog.header(name)),
        ["DD_API_KEY", "DD_APP_KEY"].map(value)
    );
    let login = STANDARD.encode(format!("acme:{}", value("TWILIO_AUTH_TOKEN")));
    assert_eq!(twilio.header("authorization"), format!("Basic {login}"));
    assert_eq!(maps.target, format!("/maps/api/geocode/json?address=a&key={}", value("GOOGLE_MAPS_API_KEY")));
    let body: Value = serde_json::from_slice(&tavily.body).unwrap();
    assert_eq!(body, json!({ "url": "a", "api_key": value("TAVILY_API_KEY") }));
    assert_eq!(pushover.body, format!("token={}&user=u", value("PUSHOVER_TOKEN")));
    assert_eq!(telegram.target, format!("/bot{}/getMe", value("TELEGRAM_BOT_TOKEN")));
    let signature = dynamodb.header("authorization");
    assert!(
        signature.starts_with(&format!("AWS4-HMAC-SHA256 Credential={}/", value("AWS_ACCESS_KEY_ID"))),
        "{signature}"
    );
    assert!(signature.contains("/eu-west-1/dynamodb/aws4_request"), "{signature}");
}

#[test]
fn an_oauth_service_gets_a_token_that_is_minted_from_the_clients_secret() {
    if !installed("curl") {
        return;
    }
    let api = Api::with_routes(&["api.box.com"], |request| match request.path() {
        "/oauth2/token" => {
            let token = json!({ "access_token": "minted-4f9a1c7e", "token_type": "bearer", "expires_in": 3600 });
            respond(200, &[("content-type", "application/json")], token.to_string())
        }
        _ => respond(200, &[], "ok"),
    });
    let (project, placeholders) = with_services(Project::new(""), &["box"]);
    aim(&project, api.address, &api.ca);
    project.replace(MANIFEST, "\ntoken_url", &format!("\ndial = '{}'\nca = 'ca.pem'\ntoken_url", api.address));
    add_tool(&project, "t", &["curl", "-sSf", "https://api.box.com/2.0/users/me"], &["curl"], &placeholders);
    let _stack = project.up(&mode());
    assert_eq!(project.call("t", &json!({})).output(), "ok");

    assert_eq!(api.seen("/2.0/users/me")[0].header("authorization"), "Bearer minted-4f9a1c7e");
    let form = String::from_utf8(api.seen("/oauth2/token")[0].body.to_vec()).unwrap();
    let secret = format!("client_secret={}", value("BOX_CLIENT_SECRET"));
    for field in ["grant_type=client_credentials", "client_id=acme", "box_subject_id=acme", &secret] {
        assert!(form.split('&').any(|sent| sent == field), "{form}");
    }
}

#[test]
fn a_cluster_is_shown_the_client_certificate() {
    if !installed("curl") || !installed("openssl") {
        return;
    }
    let [server, client] =
        ["cluster.acme.example", "the-agent"].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    let project = Project::new("")
        .env("KUBE_CLIENT_KEY_DATA", client.signing_key.serialize_pem())
        .env("KUBE_CLIENT_CERT_DATA", client.cert.pem());
    project.run_json(&command(services::find("kubernetes-certificate").unwrap())).succeeded();
    project.write("server.pem", server.cert.pem() + &server.signing_key.serialize_pem());
    project.write("client.pem", client.cert.pem());
    // It lets in only this client, and answers with a page about the connection.
    let line = "s_server -www -accept 127.0.0.1:0 -cert server.pem -Verify 1 -verify_return_error -CAfile client.pem";
    let cluster = Daemon::start(project.program("openssl", line));
    aim(&project, cluster.line_with("ACCEPT").trim_start_matches("ACCEPT "), &server.cert.pem());
    add_tool(&project, "t", &["curl", "-sSf", "https://cluster.acme.example:6443/version"], &["curl"], "");
    let _stack = project.up(&mode());
    assert!(project.call("t", &json!({})).output().contains("DNS:the-agent"));
}

#[test]
fn a_database_is_logged_in_to_with_the_password() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let access = "hostssl all agent 127.0.0.1/32 scram-sha-256";
    let Some(server) = present("/usr/bin/python3").and_then(|_| Postgres::start(address, "db.test", access)) else {
        return;
    };
    server.ask(&format!("CREATE ROLE agent LOGIN PASSWORD '{}'", value("PGPASSWORD")));
    let project = Project::new("").env("PGPASSWORD", value("PGPASSWORD"));
    project.run_json("add postgres --url postgres://agent@db.test/postgres").succeeded();
    aim(&project, address, &std::fs::read_to_string(server.certificate()).unwrap());
    project.extend("[tools.sql]\nbuiltin = 'postgres'\nuses = ['postgres']\nlimits.time = '10m'");
    let _stack = project.up(&mode());
    assert!(project.call("sql", &json!({ "sql": "SELECT 'I am ' || current_user" })).output().contains("I am agent"));
}
