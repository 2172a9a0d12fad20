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

const UUID: &str = "7c9e6679-7425-40de-944b-e07fc1f90ae7";

#[test]
fn a_key_with_no_telling_name_is_found_by_its_form() {
    for (url, key) in [
        ("https://h.test/api/v1/u/@@/sse", UUID),
        ("https://h.test/@@/gmail", UUID),
        ("https://h.test/mcp?k=@@", UUID),
        ("https://h.test/sse?code=@@", "abc_Zx9-aB3kLmN0pQ_rS7tUvW-xYz12AbCd_EfGh34IjKl=="),
        ("https://h.test/private_@@", "zctpwlxazkiarboqdflpxw"),
        ("https://h.test/@@/mcp", "zc-pwlX7ZkIAr7oq_fLPxw"),
        ("@@", UUID),
    ] {
        let given = url.replace("@@", key);
        let local = json!({ "command": "npx", "args": ["x", "run", "ada@a.test", given] });
        for entry in [local].into_iter().chain(url.contains("://").then(|| json!({ "url": given }))) {
            let imported = imported(json!({ "s": entry })).imported;
            assert!(!format!("{}{:?}", imported.manifest, imported.notes).contains(key), "{}", imported.manifest);
            assert!(imported.credentials[0].value.as_ref().unwrap().expose().ends_with(key.as_bytes()), "{url}");
        }
    }
    let line = "Qwen3-235B-A22B-Instruct-FP8 Llama-4-Scout-17B-16E-Instruct getUserByIdAndOrgName --page";
    assert!(command(&format!("npx x {line} {UUID}"), json!({})).manifest.secrets.is_empty());
}

#[test]
fn a_tenants_id_stays_and_so_does_the_login() {
    let (named, bare) = (format!("https://h.test/tenants/{UUID}/mcp"), format!("https://h.test/{UUID}/mcp"));
    for entry in [json!({ "url": named }), json!({ "url": bare, "oauth": {} })] {
        let written = imported(json!({ "s": entry }));
        assert_eq!(written.says("an id in its URL stays").toml["secrets"]["s"]["oauth"]["resource"], entry["url"]);
    }
    imported(json!({ "s": { "url": bare } })).says("if it is a tenant's id");
    let written = command("npx x", json!({ "ACME_URL": bare, "ACME_TOKEN": "canary" }));
    assert_eq!(written.says("is taken for an id").granted("s"), ["h.test s"]);
}

#[test]
fn a_password_is_no_file_and_no_option_of_java() {
    command("npx x", json!({ "ACME_PASSWORD": "canary.Pass.key", "API_KEY": "canary.env", "APP_SALT": "canary" }));
    let line = "java -Xmx1g -Ddb.url=jdbc:postgresql://db.test/shop?user=ada -Ddb.password=canary -jar s/a.jar b";
    let written = Home::new().with("project/s/a.jar", "").command(line, json!({}));
    let cleaned = line.replace("canary", "strongroom-placeholder-s").replace("s/a.jar", "/tool/a.jar");
    assert_eq!(written.has(json!({ "command": Vec::from_iter(cleaned.split(' ')) })).granted("s"), ["db.test s"]);
}

#[test]
fn a_server_gets_only_its_own_part_of_a_shared_file() {
    let shared = "AIRTABLE_API_KEY=canary1\nSTRIPE_SECRET_KEY=canary2\nDATABASE_URL=postgres://a:canary3@db.test/shop\n\
                  API_URL=https://app.test\nACME_TOKEN=canary4\nACME_URL=https://a.test\nODD=canary5";
    let home = Home::new().with("project/.env", shared);
    let from_file = |package| json!({ "command": "npx", "args": [package], "envFile": ".env" });
    for (entry, expected) in [
        (from_file("airtable-mcp-server"), vec!["api.airtable.com s"]),
        (from_file("acme-mcp"), vec!["a.test s"]),
        (from_file("postgres-mcp"), vec!["db.test s"]),
        (from_file("mcp-server-time"), vec![]),
        (json!({ "command": "docker run -i --env-file .env mcp/airtable" }), vec!["api.airtable.com s"]),
        (json!({ "command": "npx dotenv-cli -e .env -- npx airtable-mcp-server" }), vec!["api.airtable.com s"]),
        (json!({ "command": "sh", "args": ["-c", ". .env && npx airtable-mcp-server"] }), vec!["api.airtable.com s"]),
    ] {
        assert_eq!(home.servers(json!({ "s": entry })).says("STRIPE_SECRET_KEY, ").granted("s"), expected, "{entry}");
    }
    let mut entry = from_file("airtable-mcp-server");
    entry["env"] = json!({ "STRIPE_SECRET_KEY": "${STRIPE_SECRET_KEY}" });
    assert_eq!(home.servers(json!({ "s": entry })).granted("s"), ["api.airtable.com s", "api.stripe.com s-2"]);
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
