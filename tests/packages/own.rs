//! Packages for one's own tools, and beside a server.

use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;

use serde_json::{Value, json};
use strongroom_test_support::{Project, Ran, installed, mode};

use crate::registries::{NODE_SERVER, PYTHON_SERVER, npm_package, npm_registry, offline, run, wheel};

#[test]
fn a_tools_own_scripts_find_both_kinds_of_package_and_their_programs() {
    if !installed("npm") {
        return;
    }
    let project = Project::new(
        "[tools.t]\ncommand = ['sh', '/tool/all.sh']\nfiles = 'tool'\nlimits.time = '10m'\n\
         packages = ['snake@latest']\nnpm_packages = ['@a/common', 'modern@latest']\nenv.PATH = '/usr/bin:/own'",
    );
    project.write(
        "tool/all.sh",
        "set -e; python3 /tool/a.py; node /tool/b.cjs; node /tool/in/c.mjs; hiss; shout; echo ${PATH##*:}",
    );
    project.write("tool/a.py", "import snake; snake.main()");
    project.write("tool/b.cjs", "console.log(require('@a/common'))");
    project.write("tool/in/c.mjs", "import said from 'modern'; console.log(said)");
    let entry = ("INFO/entry_points.txt", "[console_scripts]\nhiss = snake:main");
    wheel(&project, "snake", "1", "", &[("snake.py", "def main(): print('hiss')"), entry]);
    let for_libc = |libc: &str| npm_package(json!({ "name": libc, "libc": [libc] }), "");
    let common = json!({ "name": "@a/common", "optionalDependencies": { "glibc": "1", "musl": "1" } });
    let found = "module.exports = require('fs').readdirSync(`${__dirname}/../..`).filter((name) => /glibc|musl/.test(name)).join()";
    let registry = npm_registry(
        Mutex::new(vec![
            npm_package(common, found),
            npm_package(
                json!({ "name": "modern", "type": "module", "dependencies": { "loud": "1" } }),
                "export default 'esm'",
            ),
            npm_package(
                json!({ "name": "loud", "bin": { "shout": "index.js" } }),
                "#!/usr/bin/env node\nconsole.log('HEY')",
            ),
            for_libc("glibc"),
            for_libc("musl"),
        ])
        .into(),
    );
    let called = Ran::of(&mut offline(&project, &registry, &["call", "t", "--mode", &mode()]));
    assert_eq!(called.output(), "hiss\nglibc\nesm\nhiss\nHEY\n/own\n");
}

#[test]
fn packages_beside_a_pypi_server_are_resolved_with_it() {
    let project = Project::new("[servers.s]\npypi = 'demo@1'\npackages = ['helper<2']\nfiles = 'tool'");
    project.write("tool/description", "a tool");
    let entry = ("INFO/entry_points.txt", "[console_scripts]\nserve = demo:main");
    let files = [("demo.py", "def main():\n    import helper, server"), ("server.py", PYTHON_SERVER), entry];
    wheel(&project, "demo", "1", "Requires-Dist: helper", &files);
    wheel(&project, "demo", "2", "", &[]);
    for version in ["1", "2"] {
        let module = format!("import os; os.environ['HELPER'] = '{version}'");
        let entry = ("INFO/entry_points.txt", "[console_scripts]\nother = helper:main");
        wheel(&project, "helper", version, "", &[("helper.py", &module), entry]);
    }
    let called = run(&project, "cache", "", &["call", "s__state"]);
    let state: Value = serde_json::from_str(called["output"].as_str().unwrap_or_else(|| panic!("{called}"))).unwrap();
    assert_eq!(state["env"]["HELPER"], "1");

    project.replace("strongroom.toml", "'helper<2'", "'helper<2', 'helper>=2'");
    assert_eq!(run(&project, "cache", "", &["build"])["check"], "package_manager");
}

#[test]
fn an_npm_server_finds_the_packages_beside_it_and_may_be_one_of_their_programs() {
    if !installed("npm") {
        return;
    }
    let project = Project::new("[servers.s]\nnpm = 'plain'\nnpm_packages = ['top', 'dependency']\nbin = 'serve'");
    let top = json!({ "name": "top", "bin": { "serve": "index.js" }, "scripts": { "postinstall": "touch made" } });
    let published = vec![
        npm_package(json!({ "name": "plain" }), ""),
        npm_package(top, NODE_SERVER),
        npm_package(json!({ "name": "dependency" }), "module.exports = 'undeclared'"),
    ];
    let called = run(&project, "cache", &npm_registry(Mutex::new(published).into()), &["call", "s__read"]);
    assert_eq!(called["output"], "undeclared", "{called}");
}

#[test]
fn what_is_not_a_package_a_version_or_an_image_is_refused() {
    for (keys, fault) in [
        ("packages = ['a @ https://a.test/a.whl']", "tools.t.packages"),
        ("packages = ['--index-url=x']", "tools.t.packages"),
        ("npm_packages = ['github:a/b']", "tools.t.npm_packages"),
        ("python = 3.10", "a version in quotes"),
        ("python = '3'", "tools.t.python"),
        ("node = 'lts'", "tools.t.node"),
        ("java = '21'\nroot = { dir = '.' }", "`java` adds to a Debian root"),
        ("image = 'Upper'", "an image's name"),
        ("image = 'a'\nroot = { dir = '.' }", "cannot stand together"),
        ("workdir = 'tool'", "its whole path"),
    ] {
        let message =
            Project::new(&format!("[tools.t]\ncommand = ['true']\n{keys}")).run_json("build").failed(2, "manifest");
        assert!(message.contains(fault), "{message}");
    }
}

#[test]
fn package_managers_get_their_own_settings_and_no_other_variable() {
    for (source, program) in [("pypi", "python3"), ("npm", "npm")] {
        let project = Project::new(&format!("[servers.s]\n{source} = 'demo'"));
        project.write(program, format!("#!/bin/sh\nenv > {:?}\nexit 1", project.path("seen")));
        std::fs::set_permissions(project.path(program), PermissionsExt::from_mode(0o755)).unwrap();
        project.write("npmrc", "//registry.test/:_authToken=${REGISTRY_TOKEN}");
        let mut command = project.line("build --json");
        command.env("PATH", format!("{}:/usr/bin:/bin", project.folder().display()));
        command.env("npm_config_userconfig", project.path("npmrc")).env("PIP_INDEX_URL", "own");
        command.env("REGISTRY_TOKEN", "own").env("VAULT_TOKEN", "canary").env("ANY_NAME", "canary");
        Ran::of(&mut command).failed(4, "package_manager");
        let seen = project.read("seen");
        assert!(seen.matches("=own").count() == 1 && !seen.contains("canary"), "{seen}");
    }
}
