use serde_json::json;

use super::{Home, imported};

const CLOCK: &str = r#"{ "command": "uvx", "args": ["clock", "a/*,}"] }"#;

#[test]
fn every_clients_spelling_gives_the_same_manifest() {
    let import = |name: &str, bytes: &[u8]| Home::new().with(name, bytes).file(name).imported.manifest;
    let plain = format!(r#"{{ "mcpServers": {{ "s": {CLOCK} }} }}"#);
    let expected = import("a.json", plain.as_bytes());
    for text in [
        "\u{feff}{\r\n // mine\r\n \"servers\": { /* one */ \"s\": @, }, }",
        r#"{ "editor.tabSize": 2, "mcp": { "servers": { "s": @ } } }"#,
        r#"{ "s": @, "$schema": "x" }"#,
        r#"{ "projects": { "/a": { "mcpServers": { "s": @ } }, "/b": { "mcpServers": { "s": @ } }, "/c": {} } }"#,
        r#"{ "mcpServers": { "s": @, "t": { "command": "x", "disabled": true }, "u": @ }, "mcp": { "excluded": ["u"] } }"#,
        r#"{ "context_servers": { "s": { "command": { "path": "uvx", "args": ["clock", "a/*,}"] } } } }"#,
        r#"{ "mcp": { "s": { "type": "local", "command": ["uvx", "clock", "a/*,}"] } } }"#,
    ] {
        assert_eq!(import("a.json", text.replace('@', CLOCK).as_bytes()), expected, "{text}");
    }
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let wide = Vec::from_iter(format!("\u{feff}{plain}").encode_utf16().flat_map(unit));
        assert_eq!(import("a.json", &wide), expected);
    }
    assert_eq!(import("config.toml", b"[mcp_servers.s]\ncommand = 'uvx'\nargs = ['clock', 'a/*,}']"), expected);
}

#[test]
fn inside_one_of_claudes_projects_the_others_are_left_out() {
    let (home, server) = (Home::new(), json!({ "command": "uvx", "args": ["x"] }));
    let projects = json!({ home.text("project"): { "mcpServers": { "own": server } }, "/other": { "mcpServers": { "no": server } } });
    let home = home.with(".claude.json", json!({ "mcpServers": { "all": server }, "projects": projects }).to_string());
    assert_eq!(home.file(".claude.json").says("project /other are left out").imported.servers, ["all", "own"]);
}

#[test]
fn a_plug_in_runs_from_its_own_folder() {
    let servers = json!({ "s": { "command": "node", "args": ["${CLAUDE_PLUGIN_ROOT}/server/main.js"] } });
    for description in
        [json!({ "mcpServers": servers }), json!({ "mcpServers": "./.mcp.json" }), json!({ "name": "p" })]
    {
        let home = Home::new().with("p/server/main.js", "").with("p/.mcp.json", servers.to_string());
        let home = home.with("p/.claude-plugin/plugin.json", description.to_string());
        let expected = json!({ "command": ["node", "/tool/main.js"], "files": home.text("p/server") });
        home.file("p/.claude-plugin/plugin.json").has(expected);
    }
}

#[test]
fn references_are_filled_in_unless_they_stand_for_a_credential() {
    let inputs = json!([{ "id": "pat", "password": true }, { "id": "team", "default": "blue" }, { "id": "org-name" }]);
    let env = json!({
        "GITHUB_TOKEN": "${input:pat}", "TEAM": "${input:team}", "ORG": "${input:org-name}", "A": "${env:ZONE}/${NO:-x}",
        "B": "$ZONE", "C": "%ZONE%", "OTHER": "${env:SET_TOKEN}", "DB": "${SET_URL}", "NAME": "${workspaceFolderBasename}",
    });
    let server = json!({ "command": "uvx", "args": ["x"], "env": env, "envFile": "${workspaceFolder}/vars" });
    let home = Home::new()
        .with("project/vars", "\u{feff}# c\r\nexport D = 'a #b'\r\nE=e # c\r\nTEAM=red\r\nF_KEY=\"canary\nmore\"\r\n");
    let home =
        home.with("project/.vscode/mcp.json", json!({ "inputs": inputs, "servers": { "s": server } }).to_string());
    let written = home.file("project/.vscode/mcp.json");
    let plain = written.server()["env"]
        .as_object()
        .unwrap()
        .iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", value.as_str()?)));
    let expected = "A=CET/x B=CET C=CET D=a #b DB=postgres://app:strongroom-placeholder-s-2@db.test/shop E=e NAME=project TEAM=blue";
    assert_eq!(Vec::from_iter(plain).join(" "), expected);
    assert_eq!(written.variables(), ["F_KEY", "GITHUB_TOKEN", "SET_TOKEN", "S_PASSWORD"]);
    assert!(written.says("${ORG_NAME} has no value here").imported.private_files.contains(&home.path("project/vars")));
}

#[test]
fn says_what_it_left_out() {
    let written = imported(json!({
        "s": { "command": "uvx", "args": ["x"], "disabledTools": ["a"], "env": { "HTTPS_PROXY": "http://u:canary@p.test" } },
        "git": { "command": "uvx", "args": ["--from", "git+https://canary@h.test/x", "x"] },
        "odd": { "command": "uvx", "env": "canary" },
        "number": 7,
        "piped": { "command": "sh", "args": ["-c", "TOKEN=$(cat canary) x"] },
        "refused": { "command": "docker", "args": ["run", "-i", "Not An Image"] },
        "strongroom": { "command": "strongroom", "args": ["mcp"] },
    }));
    assert_eq!(written.imported.servers, ["s"]);
    for name in ["git", "odd", "number", "piped", "refused", "strongroom"] {
        written.says(&format!("{name}: left out, as "));
    }
    written.says("`disabledTools` is left out").says("HTTPS_PROXY is left out").says("s: has no network");
}

#[test]
fn an_unreadable_configuration_is_refused_without_quoting_it() {
    let (deep, many) = ("[".repeat(100_000), String::from_iter((0..513).map(|n| format!("\"s{n}\": {CLOCK},"))));
    let many = format!("{{ {many} }}");
    for text in [
        "",
        "[]",
        "{}",
        r#"{"mcpServers": {}}"#,
        r#"{"a": canary}"#,
        r#"{"mcpServers": {"a": {"env": "canary"}}}"#,
        &deep,
        &many,
    ] {
        let failure = Home::new().with("a.json", text).try_file("a.json").err().unwrap();
        assert!(failure.check.name() == "input" && !failure.message.contains("canary"), "{failure}");
    }
}
