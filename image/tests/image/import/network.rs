use serde_json::json;

use super::{Home, command, imported};

#[test]
fn a_known_service_gets_its_upstreams_from_the_servers_settings() {
    for (line, env, expected) in [
        ("x", json!({ "FIGMA_API_KEY": "canary" }), vec!["api.figma.com s"]),
        ("x", json!({ "GH_TOKEN": "canary", "GITHUB_HOST": "https://github.com" }), vec!["api.github.com s"]),
        ("x", json!({ "GH_TOKEN": "canary", "GITHUB_HOST": "ghe.test" }), vec!["ghe.test s"]),
        ("x", json!({ "OPENAI_API_KEY": "canary", "OPENAI_BASE_URL": "https://llm.test/v1" }), vec!["llm.test s"]),
        ("x", json!({ "GH_PAT": "canary" }), vec!["api.github.com s"]),
        ("x", json!({ "MY_TODOIST_KEY": "canary" }), vec!["api.todoist.com s"]),
        ("x", json!({ "WORK_TOKEN": "glpat-canary" }), vec!["gitlab.com s"]),
        ("@a/notion-server", json!({ "API_KEY": "canary" }), vec!["api.notion.com s"]),
        ("x --token ${GITHUB_TOKEN}", json!({}), vec!["api.github.com s"]),
        ("x", json!({ "DEEPL_AUTH_KEY": "canary:fx" }), vec!["api-free.deepl.com s"]),
        (
            "x",
            json!({ "DD_API_KEY": "canary1", "DD_APP_KEY": "canary2", "DD_SITE": "datadoghq.eu" }),
            vec!["api.datadoghq.eu s s-2"],
        ),
        ("x", json!({ "SLACK_APP_TOKEN": "canary1", "SLACK_BOT_TOKEN": "canary2" }), vec!["slack.com s-2"]),
        ("x", json!({ "SENTRY_AUTH_TOKEN": "canary" }), vec!["sentry.io s", "de.sentry.io s", "us.sentry.io s"]),
        ("sentry-mcp --token canary --host=errors.test", json!({}), vec!["errors.test s"]),
        (
            "x",
            json!({ "GITLAB_TOKEN": "canary", "GITLAB_API_URL": "${URL:-https://git.test/api/v4}" }),
            vec!["git.test s"],
        ),
        (
            "x",
            json!({ "JIRA_API_TOKEN": "canary", "JIRA_URL": "https://a.test", "JIRA_EMAIL": "ada@a.test" }),
            vec!["a.test s"],
        ),
        (
            "x",
            json!({ "JIRA_PERSONAL_TOKEN": "canary1", "JIRA_URL": "https://j.test", "CONFLUENCE_PERSONAL_TOKEN": "canary2", "CONFLUENCE_URL": "https://c.test" }),
            vec!["c.test s", "j.test s-2"],
        ),
        (
            "awslabs.dynamodb-mcp-server",
            json!({ "AWS_PROFILE": "a", "AWS_REGION": "eu-west-1" }),
            vec!["dynamodb.eu-west-1.amazonaws.com s-2 s"],
        ),
        ("x", json!({ "GH_TOKEN": "canary", "GITHUB_ENTERPRISE_URL": "https://ghe.test" }), vec!["ghe.test s"]),
        ("x", json!({ "GITLAB_TOKEN": "canary", "GITLAB_API_V4_URL": "https://git.test/api/v4" }), vec!["git.test s"]),
        (
            "x",
            json!({ "GH_ENTERPRISE_TOKEN": "canary1", "GITHUB_TOKEN": "canary2", "GITHUB_ENTERPRISE_URL": "https://ghe.test" }),
            vec!["ghe.test s", "api.github.com s-2"],
        ),
        (
            "x",
            json!({ "GH_TOKEN": "canary", "GITHUB_AUTH_URL": "https://idp.test" }),
            vec!["api.github.com s", "idp.test "],
        ),
        ("x", json!({ "PINECONE_API_KEY": "canary" }), vec!["api.pinecone.io s"]),
        ("@mondaydotcomorg/monday-api-mcp -t eyJcanary", json!({}), vec!["api.monday.com s"]),
        ("@clerk/agent-toolkit -p local-mcp --secret-key=canary", json!({}), vec!["api.clerk.com s"]),
        ("@upstash/context7-mcp", json!({}), vec!["context7.com "]),
        ("acme-fetch", json!({}), vec!["* ", "* "]),
    ] {
        assert_eq!(command(&format!("npx {line}"), env.clone()).granted("s"), expected, "{line} {env}");
    }
}

#[test]
fn a_known_service_gets_no_upstream_where_something_would_be_guessed() {
    for (env, remedy) in [
        (json!({ "DATADOG_API_KEY": "canary" }), "`strongroom add datadog`"),
        (json!({ "JIRA_API_TOKEN": "canary", "JIRA_URL": "https://a.test" }), "`strongroom add atlassian`"),
        (json!({ "NOTION_TOKEN": "canary", "BASE_URL": "${URL}" }), "`strongroom add notion`"),
        (json!({ "OPENAI_API_KEY": "canary", "API_URL": "https://other.test" }), "`strongroom add openai`"),
        (json!({ "OPENAI_API_KEY": "canary", "LLM_BASE_URL": "https://llm.test" }), "is for https://llm.test or"),
        (json!({ "GITLAB_TOKEN": "canary", "GITLAB_WORK_URL": "https://git.test" }), "is for https://git.test or"),
        (json!({ "GH_ENTERPRISE_TOKEN": "canary" }), "`strongroom add github`"),
        (json!({ "N8N_API_KEY": "canary" }), "`strongroom add n8n`"),
        (json!({ "AWS_SECRET_ACCESS_KEY": "canary" }), "`strongroom add`"),
        (json!({ "SLACK_SIGNING_SECRET": "canary" }), "is sent nowhere yet"),
        (json!({ "GITLAB_TOKEN": "canary", "GITLAB_API_URL": "${URL}" }), "`strongroom add gitlab`"),
        (json!({ "GITLAB_TOKEN": "canary", "GITLAB_API_URL": "http://git.test" }), "as that has no TLS"),
        (json!({ "GITLAB_TOKEN": "canary-1234", "GITLAB_API_URL": "https://git.test/canary-1234" }), "add gitlab`"),
    ] {
        assert!(command("npx x", env.clone()).says(remedy).manifest.upstreams.is_empty(), "{env}");
    }
}

#[test]
fn another_services_token_goes_only_to_the_address_beside_it() {
    for (line, env, expected) in [
        ("x", json!({ "ACME_TOKEN": "canary", "ACME_URL": "https://a.test/api" }), vec!["a.test s"]),
        (
            "x",
            json!({ "ACME_API_KEY": "canary", "ACME_HOST": "a.test", "DOCS_URL": "https://d.test" }),
            vec!["a.test s", "d.test "],
        ),
        ("x --token canary --url https://a.test", json!({}), vec!["a.test s"]),
        ("acme-mcp", json!({ "ACME_TOKEN": "canary", "BASE_URL": "https://a.test" }), vec!["a.test s"]),
        ("x https://a.test/?key=canary", json!({}), vec!["a.test s"]),
        ("x", json!({ "SUPABASE_KEY": "canary", "SUPABASE_URL": "https://a.supabase.co" }), vec!["a.supabase.co s"]),
        ("x", json!({ "ACME_TOKEN": "canary", "OTHER_URL": "https://o.test" }), vec!["o.test "]),
        (
            "x",
            json!({ "TOKEN": "canary", "A_URL": "https://a.test", "B_URL": "https://b.test" }),
            vec!["a.test ", "b.test "],
        ),
        ("x --url https://site.test", json!({ "OPENAI_API_KEY": "canary" }), vec!["api.openai.com s", "site.test "]),
        ("x", json!({ "ACME_TOKEN": "canary", "ACME_URL": "http://a.test" }), vec!["a.test "]),
        ("x", json!({ "OTEL_ENDPOINT": "https://t.test", "HOST": "0.0.0.0" }), vec![]),
        ("acme-fetch", json!({ "ACME_TOKEN": "canary" }), vec![]),
        ("acme-mcp", json!({ "ACME_API_KEY": "canary", "ACME_DOCS_URL": "https://d.test" }), vec!["d.test "]),
        ("acme-mcp", json!({ "ACME_AUTH_TOKEN": "canary", "ACME_AUTH_URL": "https://i.test" }), vec!["i.test "]),
        ("acme-mcp", json!({ "ACME_API_KEY": "canary", "ACME_FEED_URL": "https://f.test" }), vec!["f.test "]),
        (
            "x",
            json!({ "ACME_KEY": "canary", "ACME_ADDRESS": "https://w.test", "ACME_API_URL": "https://a.test" }),
            vec!["a.test s", "w.test "],
        ),
        ("x", json!({ "ACME_HOST": "a.test", "ACME_PORT": 9243, "ACME_PASSWORD": "canary" }), vec!["a.test s"]),
        ("x", json!({ "ACME_HOST": "a.test", "ACME_PORT": 1521, "ACME_PASSWORD": "canary" }), vec![]),
        ("x", json!({ "ACME_HOST": "127.0.0.1", "ACME_PORT": 27124, "ACME_KEY": "canary" }), vec!["127.0.0.1 s"]),
        ("x", json!({ "ACME_MCP_HOST": "127.0.0.1", "HOST": "localhost", "ACME_KEY": "canary" }), vec![]),
    ] {
        assert_eq!(command(&format!("npx {line}"), env.clone()).granted("s"), expected, "{line} {env}");
    }
    let written =
        command("npx x", json!({ "ACME_USER": "ada", "ACME_PASSWORD": "canary", "ACME_URL": "https://a.test" }));
    assert_eq!(
        written.says("which is a guess").toml["upstreams"]["s"]["auth"],
        json!({ "type": "basic", "user": "ada", "secret": "s" })
    );
}

#[test]
fn a_database_gets_its_upstream_however_it_is_named() {
    for (line, env, url) in [
        (
            "x postgresql+psycopg://ada:canary@db.test:5433/shop?sslmode=require",
            json!({}),
            "postgres://ada@db.test:5433/shop",
        ),
        ("x", json!({ "URL": "mysql://ada:canary@db.test/shop" }), "mysql://ada@db.test/shop"),
        ("x", json!({ "URL": "redis://:canary@cache.test/2" }), "rediss://cache.test/2"),
        ("x 'host=db.test user=ada password=canary dbname=shop'", json!({}), "postgres://ada@db.test/shop"),
        ("x postgres://ada@db.test/shop", json!({ "PGPASSWORD": "canary" }), "postgres://ada@db.test/shop"),
        (
            "x",
            json!({ "MYSQL_HOST": "db.test", "MYSQL_USER": "ada", "MYSQL_PASS": "canary", "MYSQL_DB": "shop" }),
            "mysql://ada@db.test/shop",
        ),
        (
            "x",
            json!({ "DB_HOST": "db.test", "DB_PORT": 5432, "DB_USER": "ada", "DB_PASSWORD": "canary", "DB_NAME": "shop" }),
            "postgres://ada@db.test:5432/shop",
        ),
        ("redis-mcp --host cache.test --password canary", json!({}), "rediss://cache.test/"),
    ] {
        let auth = json!({ "type": "password", "secret": "s" });
        let expected = json!({ "s": { "url": url, "auth": auth, "startup": true, "labels": ["private"] } });
        assert_eq!(command(&format!("npx {line}"), env).toml["upstreams"], expected);
    }
}

#[test]
fn a_further_upstream_shares_its_name_with_no_other_server() {
    let server = |variable: &str| json!({ "command": "x", "env": { variable: "${TOKEN}" } });
    let written = imported(json!({ "s": server("SENTRY_AUTH_TOKEN"), "s-us": server("NOTION_TOKEN") }));
    assert_eq!(written.granted("s-us-2"), ["api.notion.com s-us-2"]);
}

#[test]
fn a_token_among_the_arguments_is_sent_as_its_service_takes_it() {
    let written = command("npx mcp-server-neon start napi_canary1234567890abcdefghijklmnopq", json!({}));
    assert_eq!(written.toml["upstreams"]["s"]["auth"], json!({ "type": "bearer", "secret": "s" }));
}

#[test]
fn a_host_and_a_port_make_an_address() {
    let mut env = json!({ "CLICKHOUSE_HOST": "db.test", "CLICKHOUSE_USER": "ada", "CLICKHOUSE_PASSWORD": "canary" });
    let written = command("uvx mcp-clickhouse", env.clone());
    assert_eq!(written.says("all that its user may").toml["upstreams"]["s"]["url"], "https://db.test:8443");
    env["CLICKHOUSE_SECURE"] = json!("false");
    assert!(command("uvx mcp-clickhouse", env).says("as that has no TLS").manifest.upstreams.is_empty());
    let written = command("uvx mcp-obsidian", json!({ "OBSIDIAN_API_KEY": "canary" }));
    assert_eq!(written.says("as that upstream's `ca`").toml["upstreams"]["s"]["url"], "https://127.0.0.1:27124");
}

#[test]
fn a_databases_url_that_is_asked_for_is_not_taken_for_a_token() {
    let server = json!({ "command": "npx", "args": ["server-postgres", "${input:pg}"] });
    let file = json!({ "inputs": [{ "id": "pg", "password": true }], "servers": { "s": server } });
    let written = Home::new().with("project/mcp.json", file.to_string()).file("project/mcp.json");
    assert!(!written.says("set PG to it, and import again").imported.manifest.contains("bearer"));
}
