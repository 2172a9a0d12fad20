use std::path::Path;

use serde_json::{Value, json};
use strongroom_image::Manifest;
use strongroom_image::import::{Imported, import};
use strongroom_image::manifest::{Runs, SecretSource, ServerSource};
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::EnvValue;

fn import_text(text: &str) -> Result<Imported, Failure> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), text).unwrap();
    import(file.path(), "acme")
}

fn imported(servers: Value) -> (Manifest, Imported) {
    let imported = import_text(&format!("\u{feff}{}", json!({ "mcpServers": servers }))).unwrap();
    assert!(!format!("{}{:?}", imported.manifest, imported.notes).contains("canary"), "{}", imported.manifest);
    let manifest = Manifest::parse(Path::new("strongroom.toml"), imported.manifest.as_bytes());
    (manifest.unwrap_or_else(|failure| panic!("{failure}\n{}", imported.manifest)), imported)
}

#[test]
fn finds_the_package_behind_each_launcher() {
    let launches = [
        ("npx -y @scope/server@latest a", "npm @scope/server  a"),
        ("/opt/node/bin/npx --yes -p pack@1.2 tool -- a", "npm pack@1.2 tool a"),
        ("cmd /c npx.cmd -y server", "npm server  "),
        ("pnpm dlx server --flag", "npm server  --flag"),
        ("uvx --python 3.12 mcp-server-time@1.0 --zone=UTC", "pypi mcp-server-time==1.0  --zone=UTC"),
        ("uv tool run --from=pack[cli] tool", "pypi pack[cli] tool "),
        ("python3 -m server", "command python3,-m,server  "),
    ];
    for (launch, expected) in launches {
        let words: Vec<_> = launch.split(' ').collect();
        let (manifest, _) = imported(json!({ "s": { "command": words[0], "args": words[1..] } }));
        let Runs::Server(server) = &manifest.programs["s"].runs else { panic!("not a server") };
        let source = match &server.source {
            ServerSource::Npm(package) => format!("npm {package}"),
            ServerSource::Pypi(package) => format!("pypi {package}"),
            ServerSource::Command(argv) => format!("command {}", argv.join(",")),
        };
        assert_eq!(format!("{source} {} {}", server.bin.as_deref().unwrap_or(""), server.args.join(",")), expected);
    }
}

#[test]
fn credentials_become_placeholders_wherever_they_stand() {
    let (manifest, imported) = imported(json!({
        "github": { "command": "npx", "args": ["gh"], "env": { "GITHUB_TOKEN": "ghp_canary1", "PORT": 80, "Q": "a\"\n[x]" } },
        "work github!": { "command": "npx", "args": ["gh"], "env": { "GITHUB_TOKEN": "ghp_canary2" } },
        "ref": { "command": "npx", "args": ["x"], "env": { "API_KEY": "${MINE:-canary}", "ZONE": "${TZ:-UTC}" } },
        "flags": { "command": "npx", "args": ["x", "--api-key", "canary", "--accessToken=canary", "https://h.test/?key=canary"] },
        "db": { "command": "npx", "args": ["pg", "postgresql://app:canary@db.test/shop"] },
    }));
    let github = &manifest.programs["github"];
    assert_eq!(github.env["GITHUB_TOKEN"], EnvValue::Text("ghp_strongroom-placeholder-github".into()));
    assert_eq!(
        (&github.env["PORT"], &github.env["Q"]),
        (&EnvValue::Text("80".into()), &EnvValue::Text("a\"\n[x]".into()))
    );
    assert!(github.uses.contains("github") && manifest.upstreams["github"].origin.host == "api.github.com");
    assert_eq!(manifest.secrets["github"], SecretSource::Env("GITHUB_TOKEN".into()));
    assert_eq!(manifest.secrets["work-github"], SecretSource::Env("GITHUB_TOKEN_2".into()));
    assert_eq!(manifest.secrets["ref"], SecretSource::Env("MINE".into()));
    assert_eq!(manifest.programs["ref"].env["ZONE"], EnvValue::Text("UTC".into()));
    assert!(manifest.programs["ref"].uses.is_empty(), "an API that is not known is never guessed");
    assert_eq!(manifest.upstreams["db"].service.secrets(), ["db"]);
    assert!(imported.variables.contains(&"FLAGS_API_KEY".into()), "{:?}", imported.variables);
}

/// Each upstream of the server, as its host and its secrets.
fn granted(manifest: &Manifest, server: &str) -> Vec<String> {
    let upstreams = manifest.programs[server].uses.iter().map(|name| &manifest.upstreams[name]);
    upstreams.map(|upstream| format!("{} {}", upstream.origin.host, upstream.service.secrets().join(" "))).collect()
}

#[test]
fn a_known_service_gets_its_upstreams_from_the_servers_variables() {
    let cases = [
        (json!({ "FIGMA_API_KEY": "canary" }), vec!["api.figma.com s"]),
        (json!({ "GH_TOKEN": "canary", "GITHUB_HOST": "https://github.com" }), vec!["api.github.com s"]),
        (json!({ "OPENAI_API_KEY": "canary", "OPENAI_BASE_URL": "https://llm.test/v1" }), vec!["llm.test s"]),
        (json!({ "GH_PAT": "canary" }), vec!["api.github.com s"]),
        (json!({ "DATADOG_API_KEY": "canary1", "DATADOG_APP_KEY": "canary2" }), vec!["api.datadoghq.com s s-2"]),
        (json!({ "SLACK_APP_TOKEN": "canary1", "SLACK_BOT_TOKEN": "canary2" }), vec!["slack.com s-2"]),
        (json!({ "SENTRY_AUTH_TOKEN": "canary" }), vec!["sentry.io s", "de.sentry.io s", "us.sentry.io s"]),
        (json!({ "SENTRY_AUTH_TOKEN": "canary", "SENTRY_URL": "https://errors.test" }), vec!["errors.test s"]),
        (
            json!({ "GITLAB_TOKEN": "canary", "GITLAB_API_URL": "${URL:-https://git.test/api/v4}" }),
            vec!["git.test s s"],
        ),
        (
            json!({ "JIRA_API_TOKEN": "canary", "JIRA_URL": "https://a.test", "JIRA_USERNAME": "ada@a.test" }),
            vec!["a.test s"],
        ),
    ];
    for (env, expected) in cases {
        let (manifest, _) = imported(json!({ "s": { "command": "x", "env": env } }));
        assert_eq!(granted(&manifest, "s"), expected, "{env}");
    }
}

#[test]
fn a_known_service_gets_no_upstream_where_something_would_be_guessed() {
    for (env, remedy) in [
        (json!({ "DATADOG_API_KEY": "canary" }), "`strongroom add datadog`"),
        (json!({ "JIRA_API_TOKEN": "canary", "JIRA_URL": "https://a.test" }), "`strongroom add atlassian`"),
        (json!({ "GH_TOKEN": "canary", "GITHUB_HOST": "https://ghe.test" }), "`strongroom add github`"),
        (json!({ "NOTION_TOKEN": "canary", "BASE_URL": "${URL}" }), "`strongroom add notion`"),
        (json!({ "N8N_API_KEY": "canary" }), "`strongroom add n8n`"),
        (json!({ "DEEPL_AUTH_KEY": "canary" }), "`strongroom add deepl-free`"),
        (json!({ "AWS_SECRET_ACCESS_KEY": "canary" }), "`strongroom add`"),
        (json!({ "GITLAB_TOKEN": "canary", "GITLAB_API_URL": "${URL}" }), "`strongroom add gitlab`"),
        (json!({ "GITLAB_TOKEN": "canary", "GITLAB_API_URL": "http://git.test" }), "`strongroom add gitlab`"),
        (json!({ "GITLAB_TOKEN": "canary-1234", "GITLAB_API_URL": "https://git.test/canary-1234" }), "add gitlab`"),
    ] {
        let (manifest, imported) = imported(json!({ "s": { "command": "x", "env": env } }));
        assert!(manifest.upstreams.is_empty() && imported.notes.concat().contains(remedy), "{:?}", imported.notes);
    }
}

#[test]
fn a_url_of_mysql_or_redis_gets_its_upstream() {
    for (url, host) in
        [("mysql://ada:canary@db.test/shop", "db.test s"), ("rediss://:canary@cache.test", "cache.test s")]
    {
        let (manifest, _) = imported(json!({ "s": { "command": "x", "env": { "URL": url } } }));
        assert_eq!(granted(&manifest, "s"), [host]);
    }
}

#[test]
fn a_further_upstream_shares_its_name_with_no_other_server() {
    let server = |variable: &str| json!({ "command": "x", "env": { variable: "${TOKEN}" } });
    let (manifest, _) = imported(json!({ "s": server("SENTRY_AUTH_TOKEN"), "s-us": server("NOTION_TOKEN") }));
    assert_eq!(granted(&manifest, "s-us"), ["api.notion.com s-us-2"]);
}

#[test]
fn a_placeholder_among_the_arguments_has_its_services_shape() {
    let (manifest, _) = imported(json!({ "stripe": { "command": "npx", "args": ["x", "--api-key=sk_canary"] } }));
    let Runs::Server(server) = &manifest.programs["stripe"].runs else { panic!("not a server") };
    assert_eq!(server.args, ["--api-key=sk_strongroom-placeholder-stripe"]);
    assert_eq!(granted(&manifest, "stripe"), ["api.stripe.com stripe"]);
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
    let line = "-p 8080 -port 80 --url https://auth.acme.test:8443/a@b @scope/pack@1 git@host:a/b --key-file /tool/k \
                me@acme.test --max-tokens=5 -u root auth.acme.test:443 C:\\data";
    let (manifest, imported) = imported(
        json!({ "s": { "command": "npx", "args": Vec::from_iter(["x"].into_iter().chain(line.split(' '))) } }),
    );
    let Runs::Server(server) = &manifest.programs["s"].runs else { panic!("not a server") };
    assert_eq!((server.args.join(" "), imported.private_files), (line.into(), Vec::new()));
}

#[test]
fn says_which_servers_it_left_out() {
    let (manifest, imported) = imported(json!({
        "kept": { "command": "uvx", "args": ["x"] },
        "remote": { "url": "https://h.test/mcp", "headers": { "Authorization": "Bearer canary" } },
        "boxed": { "command": "docker", "args": ["run", "-e", "KEY=canary", "image"] },
        "git": { "command": "uvx", "args": ["--from", "git+https://canary@h.test/x", "x"] },
    }));
    assert_eq!(manifest.programs.keys().collect::<Vec<_>>(), ["kept"]);
    assert_eq!(imported.notes.iter().filter(|note| note.contains("left out")).count(), 3);
}

#[test]
fn an_unreadable_configuration_is_refused_without_quoting_it() {
    for text in ["", "[]", "{}", r#"{"mcpServers": {}}"#, r#"{"mcpServers": {"a": {"env": "canary"}}}"#] {
        let failure = import_text(text).err().unwrap();
        assert!(failure.check.name() == "input" && !failure.message.contains("canary"), "{failure}");
    }
}
