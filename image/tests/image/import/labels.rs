use serde_json::{Value, json};

use super::{Home, command, imported};

#[test]
fn an_upstream_is_labelled_if_its_service_is_known() {
    for (line, env, expected) in [
        ("x", json!({ "GH_TOKEN": "canary", "GITHUB_HOST": "ghe.test" }), "private,untrusted"),
        ("x", json!({ "TAVILY_API_KEY": "canary" }), "untrusted,outward"),
        ("x", json!({ "OPENAI_API_KEY": "canary" }), ""),
        ("x postgres://app:canary@db.test/shop", json!({}), "private"),
        ("wikipedia-mcp", json!({}), "untrusted"),
        ("x", json!({ "ACME_TOKEN": "canary", "ACME_URL": "https://acme.test" }), ""),
    ] {
        let written = command(&format!("npx {line}"), env);
        assert_eq!(written.manifest.upstreams["s"].labels.to_string(), expected, "{}", written.imported.manifest);
    }
}

#[test]
fn a_server_that_keeps_the_owners_data_is_private() {
    for line in ["npx @modelcontextprotocol/server-memory", "docker run -i mcp/memory", "uvx office-word-mcp-server"] {
        command(line, json!({})).has(json!({ "labels": ["private"] }));
    }
    command("uvx mcp-server-time", json!({})).has(json!({ "labels": null }));
}

#[test]
fn the_owners_folders_and_state_are_private_and_settings_are_not() {
    let home = Home::new().with("project/docs/a.md", "").with("project/shop.db", "x").with("project/a.json", "{}");
    for (arguments, expected) in
        [("./docs", "private"), ("--db-path shop.db", "private"), ("--config ./a.json", ""), ("--cache-dir docs", "")]
    {
        let written = home.command(&format!("npx x {arguments}"), json!({}));
        assert_eq!(written.manifest.volumes["s"].labels.to_string(), expected, "{arguments}");
    }
}

#[test]
fn a_remote_server_is_known_by_its_name_or_its_domain() {
    for (name, url, expected) in [
        ("s", "https://mcp.notion.com/mcp", json!(["private"])),
        ("s", "https://mcp.exa.ai/mcp", json!(["untrusted", "outward"])),
        ("github", "https://api.githubcopilot.com/mcp/", json!(["private", "untrusted"])),
        ("fetch", "https://acme.test/mcp", json!(["untrusted", "outward"])),
        ("wikipedia", "https://acme.test/mcp", json!(["untrusted"])),
        ("s", "https://acme.test/mcp", Value::Null),
    ] {
        assert_eq!(imported(json!({ name: { "url": url } })).toml["servers"][name]["labels"], expected, "{name} {url}");
    }
}

#[test]
fn every_recipe_says_where_its_labels_come_from() {
    let recipes: Value = toml::from_str(include_str!("../../../src/import/recipes.toml")).unwrap();
    for (name, recipe) in recipes.as_object().unwrap() {
        let sources = ["labels", "services", "hosts", "open_web", "cannot"];
        assert!(sources.iter().any(|key| recipe.get(key).is_some()), "{name}");
        assert!(recipe["hosts"].as_array().into_iter().flatten().all(|host| host["labels"].is_array()), "{name}");
    }
}
