use proptest::prelude::*;
use serde_json::json;
use strongroom_image::manifest::SecretSource;
use strongroom_protocol::deployment::EnvValue;

use super::{Home, command, imported};

#[test]
fn credentials_become_placeholders_wherever_they_stand() {
    let written = imported(json!({
        "github": { "command": "npx", "args": ["gh"], "env": { "GITHUB_TOKEN": "ghp_canary1", "PORT": 80, "Q": "a\"\n[x]" } },
        "work github!": { "command": "npx", "args": ["gh"], "env": { "GITHUB_TOKEN": "ghp_canary2" } },
        "ref": { "command": "npx", "args": ["x"], "env": { "API_KEY": "${MINE:-canary}", "ZONE": "${TZ:-UTC}" } },
        "flags": { "command": "npx", "args": ["x", "--api-key", "canary", "--accessToken=canary"] },
    }));
    let (manifest, text) = (&written.manifest, |text: &str| EnvValue::Text(text.into()));
    let github = &manifest.programs["github"];
    assert_eq!(github.env["GITHUB_TOKEN"], text("ghp_strongroom-placeholder-github"));
    assert_eq!((&github.env["PORT"], &github.env["Q"]), (&text("80"), &text("a\"\n[x]")));
    assert_eq!(manifest.secrets["work-github"], SecretSource::Env("GITHUB_TOKEN_2".into()));
    assert_eq!(manifest.programs["ref"].env["ZONE"], text("UTC"));
    assert!(manifest.programs["ref"].uses.is_empty(), "an API that is not known is never guessed");
    assert_eq!(written.variables(), ["FLAGS_ACCESS_TOKEN", "FLAGS_API_KEY", "GITHUB_TOKEN", "GITHUB_TOKEN_2", "MINE"]);
    written.says("ref: MINE is sent nowhere yet; fill in [upstreams.ref]");
}

#[test]
fn only_the_credential_inside_a_value_changes() {
    for value in [
        "--token=@@",
        "Authorization: Bearer @@",
        "X-Api-Key:@@",
        "postgresql://app:@@@db.test:5433/shop?sslmode=require",
        "https://h.test/v1?team=a&api_key=@@&page=2",
        "host=db.test password=@@ dbname=shop user=app",
        "Server=db;Uid=sa;Pwd = @@;",
        r#"{"Authorization": "Bearer @@", "Version": "1"}"#,
        r#"{"db": {"url": "mysql://app:@@@db.test/shop"}, "size": 3}"#,
    ] {
        for (given, variable) in [("canary", None), ("${SET_TOKEN}", Some("SET_TOKEN"))] {
            let written = imported(json!({ "s": { "command": "npx", "args": ["x", value.replacen("@@", given, 1)] } }));
            written.has(json!({ "args": [value.replacen("@@", "strongroom-placeholder-s", 1)] }));
            let [credential] = &written.imported.credentials[..] else { panic!("{value}") };
            match variable {
                None => assert_eq!(credential.value.as_ref().unwrap().expose(), b"canary", "{value}"),
                Some(variable) => assert!(credential.variable == variable && credential.value.is_none(), "{value}"),
            }
        }
    }
    let written = command("npx x postgres://app:p%40ss-canary@db.test/shop", json!({}));
    assert_eq!(written.imported.credentials[0].value.as_ref().unwrap().expose(), b"p@ss-canary");
    assert_eq!(written.imported.credentials[0].origin, "s: only the password in an argument");
}

#[test]
fn a_placeholder_among_the_arguments_has_its_services_shape() {
    let written = command("npx stripe-server --api-key=sk_canary", json!({}));
    assert_eq!(
        written.has(json!({ "args": ["--api-key=sk_strongroom-placeholder-s"] })).granted("s"),
        ["api.stripe.com s"]
    );
}

#[test]
fn a_password_is_copied_in_no_form() {
    let values = [
        "host=db user=app password=canary",
        "Server=db;Uid=sa;Pwd = canary;",
        "mongodb://app:canary@h1:27017,h2:27017/db",
        "postgres://app:12#canary@db/shop",
        "postgres://app:x@y/canary@db/shop",
        "postgres://app:pw@db/shop?sslpassword=canary",
        "redis://:canary@cache",
        "mongodb://first.last:4711@h1:1,h2:2/canary",
        "jdbc:oracle:thin:app/canary@db:1521/x",
        "app:canary@tcp(db:3306)/app",
        r#"{"db": {"clientSecret": "canary"}}"#,
        "X-Api-Key: canary",
        "mysql -u root -pcanary",
        "server --password canary",
        "${DSN:-user=a password=canary}",
    ];
    for value in values {
        imported(json!({ "s": { "command": "x", "args": [value, "--db", value], "env": { "DB": value } } }));
    }
    for name in ["DB_PW", "PGPASS", "SSH_PASSPHRASE", "dbPassword2", "VAULT_SECRET_ID", "SLACK_WEBHOOK_URL"] {
        imported(json!({ "s": { "command": "x", "env": { name: "canary" } } }));
    }
    for line in ["-p canary", "-pcanary", "-a canary", "-u app:canary", "--password -canary", "--db.password canary=1"]
    {
        imported(json!({ "s": { "command": "x", "args": Vec::from_iter(line.split(' ')) } }));
    }
    imported(json!({
        "a": { "command": "x", "args": ["canary-1234"] },
        "b": { "command": "x", "env": { "PASSWORD": "canary-1234" } },
        "c": { "command": "x --password=canary" },
    }));
}

#[test]
fn ordinary_settings_stay_as_they_are() {
    let line = "-p 8080 -port 80 --url https://auth.acme.test:8443/a@b @scope/pack@1 git@host:a/b --endpoint /mcp -a envvar \
                me@acme.test --max-tokens=5 -u root auth.acme.test:443 --header X-Team:blue";
    let env =
        json!({ "JIRA_PROJECT_KEY": "SHOP", "USE_AUTH": "maybe", "ACCOUNT_ID": "0123456789abcdef0123456789abcdef" });
    let written = command(&format!("npx x {line}"), env.clone());
    written.has(json!({ "args": Vec::from_iter(line.split(' ')), "env": env }));
    assert!(written.imported.private_files.is_empty() && written.manifest.volumes.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: prop::test_runner::RngSeed::Fixed(15), ..Default::default() })]

    #[test]
    fn any_entry_costs_only_itself_and_leaks_no_known_token(
        program in "npx|uvx|uv|docker|node|python|sh|cmd|env|é",
        words in prop::collection::vec(
            "(run|-e|-v|-c|-p|--with|--header|mcp-remote|https://|postgres://|h\\.test|canary-1234|\\$\\{|[-=:@/?&#;{}\"' .~é\n]|[a-zA-Z_]{1,5}){1,6}",
            0..6,
        ),
    ) {
        let (last, first) = (words.last().cloned().unwrap_or_default(), words.first().cloned().unwrap_or_default());
        let written = Home::new().servers(json!({
            "kept": { "command": "npx", "args": ["x"], "env": { "TOKEN": "canary-1234" } },
            "local": { "command": program, "args": words, "env": { &first: last } },
            "remote": { "url": format!("https://h.test/{first}"), "headers": { &first: last } },
        }));
        prop_assert!(written.manifest.programs.contains_key("kept"));
    }
}
