use std::os::unix::fs::symlink;

use serde_json::json;

use super::{Home, command, imported};

#[test]
fn finds_the_package_behind_each_launcher() {
    for (line, keys) in [
        ("npx -y @scope/server@latest a", json!({ "npm": "@scope/server", "args": ["a"], "lifetime": "session" })),
        (
            "/opt/bin/npx -p pack@1.2 -p more pack -- a",
            json!({ "npm": "pack@1.2", "bin": "pack", "npm_packages": ["more"], "args": ["a"] }),
        ),
        ("cmd /c npx.cmd -y server", json!({ "npm": "server" })),
        ("npm --silent exec -y server a", json!({ "npm": "server", "args": ["a"] })),
        ("pnpm --silent dlx server", json!({ "npm": "server" })),
        ("op run --account canary -- npx -y server -- node", json!({ "npm": "server", "args": ["node"] })),
        ("mise exec node@22 -- npx -y server", json!({ "npm": "server" })),
        ("ssh h.test -- npx server", json!({ "npm": null })),
        (
            "docker run -i -eA=1 -ite B=2 -w/a a/b -eC",
            json!({ "image": "a/b", "env": { "A": "1", "B": "2" }, "args": ["-eC"] }),
        ),
        ("docker run -i -eAPI_TOKEN a/b stdio", json!({ "image": "a/b", "args": ["stdio"] })),
        ("'npx -y server a'", json!({ "npm": "server", "args": ["a"] })),
        ("bash -lc 'export A=1 && env B=2 pnpm dlx server'", json!({ "npm": "server", "env": { "A": "1", "B": "2" } })),
        (
            "uvx --python 3.12 time@1.0 --zone=UTC",
            json!({ "pypi": "time==1.0", "python": "3.12", "args": ["--zone=UTC"] }),
        ),
        ("uvx --with 'a>1,<2,b[x,y]' --with=c x", json!({ "packages": ["a>1,<2", "b[x,y]", "c"] })),
        ("uv tool run --from=pack[cli] tool.exe", json!({ "pypi": "pack[cli]", "bin": "tool" })),
        ("uv run --with server serve a", json!({ "packages": ["server"], "command": ["serve", "a"] })),
        (
            "python -m mcp_server_fetch",
            json!({ "packages": ["mcp-server-fetch"], "command": ["python3", "-m", "mcp_server_fetch"] }),
        ),
        ("python3 -m stranger", json!({ "packages": null, "command": ["python3", "-m", "stranger"] })),
    ] {
        command(line, json!({})).has(keys);
    }
}

#[test]
fn a_script_brings_its_folder_and_its_dependencies() {
    let project = "[project]\ndependencies = ['mcp>=1', 'pywin32; sys_platform == \"win32\"']\nscripts = { serve = 'app.cli:main' }";
    let home = Home::new().with("py/pyproject.toml", project).with("py/src/app/cli.py", "");
    let home = home.with("project/one/s.py", "# /// script\n# dependencies = ['httpx']\n# ///\n");
    let home = home.with("js/package.json", r#"{ "dependencies": { "zod": "^3" } }"#).with("js/dist/main.js", "");
    let entry = ["python3", "-c", "import sys, app.cli; sys.exit(app.cli.main())", "a"];
    for (line, keys) in [
        (
            "uv --directory ~/py run serve a",
            json!({ "command": entry, "packages": ["mcp>=1"], "files": home.text("py") }),
        ),
        ("uv run --directory ~/py -m app.cli", json!({ "command": ["python3", "-m", "app.cli"], "workdir": "/tool" })),
        (
            "python ~/py/src/app/cli.py",
            json!({ "command": ["python3", "/tool/src/app/cli.py"], "packages": ["mcp>=1"] }),
        ),
        (
            "uv run --with mcp mcp run one/s.py",
            json!({ "command": ["mcp", "run", "/tool/s.py"], "packages": ["mcp", "httpx"], "files": "one" }),
        ),
        (
            "node ../js/dist/main.js a",
            json!({ "command": ["node", "/tool/dist/main.js", "a"], "npm_packages": ["zod@^3"] }),
        ),
        (
            "npx tsx ~/js/dist/main.js",
            json!({ "command": ["tsx", "/tool/dist/main.js"], "npm_packages": ["zod@^3", "tsx"] }),
        ),
    ] {
        home.command(line, json!({})).has(keys);
    }
    let home = home
        .with("lone.py", "")
        .with("project/.mcp.json", r#"{ "s": { "command": "python", "args": ["~/lone.py"] } }"#);
    assert!(home.try_file("project/.mcp.json").err().unwrap().message.contains("give its script a folder of its own"));
}

#[test]
fn an_installed_program_is_pinned_as_its_package() {
    let home = Home::new().with("lib/node_modules/@a/b/cli.js", "").with("venv/bin/serve", "").with("bin/README", "");
    let home =
        home.with("venv/lib/python3.12/site-packages/acme_mcp-1.2.dist-info/RECORD", "../../../bin/serve,sha256=x,1\n");
    symlink(home.path("lib/node_modules/@a/b/cli.js"), home.path("bin/b-mcp")).unwrap();
    home.command("b-mcp a", json!({})).has(json!({ "npm": "@a/b", "bin": "b-mcp", "args": ["a"] }));
    home.command("~/venv/bin/serve", json!({})).has(json!({ "pypi": "acme-mcp==1.2", "bin": "serve" }));
}

#[test]
fn a_private_package_never_becomes_the_public_one_of_its_name() {
    let home = Home::new()
        .with("project/package.json", r#"{ "devDependencies": { "linked": "workspace:*", "@a/open": "^1" } }"#)
        .with("project/node_modules/.bin/script", "")
        .with("project/node_modules/own/package.json", r#"{ "name": "own", "private": true }"#)
        .with("project/node_modules/own/x.js", "")
        .with("project/node_modules/@a/open/x.js", "")
        .with("project/.npmrc", "@acme:registry=https://npm.test/\n@set:registry=https://set.test/")
        .with("a/pyproject.toml", "[project]\ndependencies = ['lib']\n[tool.uv.sources]\nlib = { path = '../lib' }")
        .with("a/s.py", "")
        .with("b/requirements.txt", "--extra-index-url https://u:canary@p.test\nlib")
        .with("b/s.py", "")
        .with(".npmrc", "@set:registry=https://set.test");
    symlink("../@a/open/x.js", home.path("project/node_modules/.bin/open")).unwrap();
    home.command("npx open", json!({})).has(json!({ "npm": "@a/open", "bin": "open" }));
    home.command("npx @set/x", json!({ "UV_INDEX_URL": "https://u:canary@p.test" })).has(json!({ "uses": null }));
    for (line, env, reason) in [
        ("npx script", json!({}), "script is a package of your own"),
        ("npx -y linked", json!({}), "linked is a package of your own"),
        ("npx own", json!({}), "own is a package of your own"),
        ("node node_modules/own/x.js", json!({}), "own is a package of your own"),
        ("npx @acme/x", json!({}), ".npmrc names a registry"),
        ("npx --registry=https://npm.test x", json!({}), "--registry names a registry"),
        ("npx x", json!({ "npm_config_registry": "https://npm.test" }), "npm_config_registry names a registry"),
        ("uvx --index-url https://u:canary@p.test x", json!({}), "--index-url names a registry"),
        ("uvx x", json!({ "UV_DEFAULT_INDEX": "https://u:canary@p.test" }), "UV_DEFAULT_INDEX names a registry"),
        ("uv run ~/a/s.py", json!({}), "its dependency lib is not the registry's"),
        ("uv run ~/b/s.py", json!({}), "requirements.txt names a registry"),
        ("pipx run x", json!({ "PIP_EXTRA_INDEX_URL": "https://p.test" }), "PIP_EXTRA_INDEX_URL names a registry"),
    ] {
        let written = home.servers(json!({ "s": { "command": line, "env": env }, "kept": { "command": "npx x" } }));
        assert_eq!(written.says(reason).imported.servers, ["kept"]);
    }
}

#[test]
fn what_a_password_manager_would_fill_in_is_read_from_a_variable() {
    let written = command("op run -- npx x", json!({ "GITHUB_TOKEN": "op://vault/item/field" }));
    assert!(written.says("op is left out").imported.credentials[0].value.is_none());
}

#[test]
fn a_known_server_that_cannot_work_says_why() {
    let server = |package| json!({ "command": "npx", "args": [package] });
    let written = imported(json!({ "s": server("cclsp"), "a": server("expo-mcp"), "b": server("@salesforce/mcp") }));
    written
        .says("s: its sandbox lacks")
        .says("a: left out, as it works through")
        .says("b: left out, as it uses a login");
}

#[test]
fn a_container_gets_only_what_docker_would_give_it() {
    let home = Home::new().with("project/vars", "A=1\nB=1").with("project/docs/a", "");
    let line = "docker run -it --rm --name x -e GITHUB_TOKEN -e B=2 --env=ZONE --env-file vars -v ./docs:/docs:ro \
                --mount type=volume,src=state,dst=/state -v /var/run/docker.sock:/var/run/docker.sock -p 80:80 --network host \
                -w /docs --entrypoint serve ghcr.io/acme/server:1 stdio";
    let written = home.command(line, json!({ "GITHUB_TOKEN": "canary", "DOCKER_HOST": "x" }));
    written.has(json!({
        "image": "ghcr.io/acme/server:1", "command": ["serve", "stdio"], "workdir": "/docs",
        "mounts": { "/docs": "s", "/state": "s-2" },
        "env": { "A": "1", "B": "2", "ZONE": "CET", "GITHUB_TOKEN": { "placeholder": "s" } },
    }));
    assert_eq!(
        written.toml["volumes"],
        json!({ "s": { "path": "docs", "read_only": true, "labels": ["private"] }, "s-2": { "lifetime": "lasting" } })
    );
    written.says("--network is left out").says("-p is left out").says("docker.sock is not mounted");
    command("docker run -p 9000:8000 a/b", json!({}))
        .has(json!({ "listen": "http://127.0.0.1:8000/mcp", "command": null }));
}

#[test]
fn a_remote_server_keeps_its_credential_in_its_place() {
    let (url, bearer) = ("https://h.test/mcp", json!({ "type": "bearer", "secret": "s" }));
    let shim = |line: &str| json!({ "command": line, "env": { "AUTH": "Bearer canary" } });
    for (entry, keys) in [
        (
            json!({ "type": "sse", "url": url, "headers": { "Authorization": "Bearer canary", "X-Team": "a", "Accept": "b" } }),
            json!({ "url": url, "auth": bearer, "transport": "sse", "headers": { "X-Team": "a" } }),
        ),
        (
            json!({ "httpUrl": url, "headers": { "X-Api-Key": "${SET_TOKEN}" } }),
            json!({ "auth": { "type": "header", "name": "X-Api-Key", "secret": "s" } }),
        ),
        (
            json!({ "serverUrl": "https://h.test/mcp?apiKey=canary&a=b" }),
            json!({ "url": "https://h.test/mcp?a=b", "auth": { "type": "query", "name": "apiKey", "secret": "s" } }),
        ),
        (
            json!({ "url": "https://h.test/s/canary0123456789abcdef0123/mcp" }),
            json!({ "url": "https://h.test/s/-/mcp", "auth": { "type": "path", "prefix": "/s/", "secret": "s" } }),
        ),
        (
            json!({ "url": "https://ada:canary@h.test/mcp" }),
            json!({ "url": url, "auth": { "type": "basic", "user": "ada", "secret": "s" } }),
        ),
        (json!({ "url": "http://localhost:3000/mcp" }), json!({ "auth": null })),
        (
            shim("npx -y mcp-remote@latest https://h.test/mcp --header Authorization:${AUTH}"),
            json!({ "url": url, "auth": bearer, "npm": null }),
        ),
        (
            shim("uvx mcp-proxy -H Authorization 'Bearer canary' https://h.test/mcp"),
            json!({ "url": url, "auth": bearer }),
        ),
        (
            shim("npx supergateway --sse https://h.test/mcp --oauth2Bearer canary"),
            json!({ "auth": bearer, "transport": "sse" }),
        ),
    ] {
        imported(json!({ "s": entry })).has(keys);
    }
    let plain = json!({ "url": "http://h.test/mcp", "headers": { "Authorization": "Bearer canary" } });
    imported(json!({ "s": { "url": url }, "plain": plain }))
        .says("plain: left out, as the gateway sends a credential only over TLS");
}

#[test]
fn a_remote_server_with_no_credential_may_be_logged_in_to() {
    let url = "https://h.test/mcp";
    let oauth =
        |entry| imported(json!({ "s": entry })).says("strongroom login s").toml["secrets"]["s"]["oauth"].clone();
    assert_eq!(oauth(json!({ "url": url })), json!({ "resource": url, "optional": true }));
    let client = json!({ "clientId": "app", "clientSecret": "canary", "scopes": ["a"], "callbackPort": 8080 });
    let expected = json!({
        "resource": url, "client_id": "app", "client_secret": "env:S_CLIENT_SECRET", "scopes": ["a"],
        "redirect_url": "http://localhost:8080/callback",
    });
    assert_eq!(oauth(json!({ "url": url, "oauth": client })), expected);
}
