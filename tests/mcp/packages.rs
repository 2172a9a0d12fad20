//! Servers from PyPI and npm, out of registries that the tests make.

use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use strongroom_test_support::{Project, Ran, installed};
use tar::EntryType;

use crate::archives::{gzip, tar};
use crate::web;

const PYTHON_SERVER: &str = include_str!("fixtures/server.py");
const NODE_SERVER: &str = r#"#!/usr/bin/env node
const tools = [{ name: "read", inputSchema: { type: "object" } }, { name: "odd", inputSchema: { type: 5 } }];
const text = require("dependency") + require("fs").readFileSync(`${__dirname}/made`);
require("readline").createInterface(process.stdin).on("line", (line) => {
  const { id, method } = JSON.parse(line);
  const result = method === "tools/list" ? { tools } : { content: [{ type: "text", text }] };
  if (id) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
});"#;

/// Runs with nothing cached, and with no index but the test's.
fn run(project: &Project, cache: &str, registry: &str, arguments: &[&str]) -> Value {
    // The emulator's keys are slow to make.
    std::fs::create_dir_all(project.path(cache)).unwrap();
    let _ = symlink(strongroom_local::user_cache("emulator").unwrap(), project.path(cache).join("emulator"));
    let mut command = project.command(arguments);
    command.arg("--json").env("STRONGROOM_CACHE", project.path(cache)).env("STRONGROOM_DEBIAN_KEYRING", "/absent");
    command
        .env("PIP_NO_INDEX", "1")
        .env("PIP_FIND_LINKS", url::Url::from_file_path(project.path("wheels")).unwrap().as_str());
    command.env("npm_config_registry", registry).env("npm_config_cache", project.path(cache).join("npm"));
    serde_json::from_slice(&command.output().unwrap().stdout).unwrap()
}

fn wheel(project: &Project, name: &str, version: &str, requires: &str, files: &[(&str, &str)]) {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}");
    let described = [("INFO/METADATA", &*metadata), ("INFO/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")];
    for (path, contents) in described.iter().chain(files) {
        let path = path.replace("INFO", &format!("{name}-{version}.dist-info"));
        zip.start_file(path, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(contents.as_bytes()).unwrap();
    }
    project.write(&format!("wheels/{name}-{version}-py3-none-any.whl"), zip.finish().unwrap().into_inner());
}

#[test]
fn wheels_are_pinned_by_hash_and_move_only_on_update() {
    let project = Project::awkward().with_manifest("[servers.s]\npypi = 'Demo.Server'\nfiles = 'tool'");
    project.write("tool/description", "a tool");
    let files = [
        ("demo/__init__.py", "def main():\n    import helper, demo.server"),
        ("demo/server.py", PYTHON_SERVER),
        ("INFO/entry_points.txt", "[console_scripts]\nanother = demo:other\ndemo-server = demo:main [extra]\n"),
    ];
    wheel(&project, "demo_server", "1", "Requires-Dist: helper\nRequires-Dist: absent; python_version < '3'", &files);
    let helper = |version: &str, said: &str| {
        let module = format!("import os; os.environ['HELPER'] = '{said} %s' % os.path.exists(__spec__.cached)");
        wheel(&project, "helper", version, "", &[(&format!("helper-{version}.data/purelib/helper.py"), &module)]);
    };
    let said = |cache| {
        let called = run(&project, cache, "", &["call", "s__state"]);
        serde_json::from_str::<Value>(called["output"].as_str().unwrap_or_else(|| panic!("{called}"))).unwrap()["env"]["HELPER"].take()
    };
    helper("1", "first");
    assert_eq!(said("a"), "first True", "the dependency is there, with its bytecode");

    helper("2", "second");
    assert_eq!(run(&project, "b", "", &["lock"])["changes"], json!([]));
    let digests = ["a", "b"].map(|cache| run(&project, cache, "", &["build", "--locked"])["deployment_digest"].take());
    assert!(digests[0].is_string() && digests[0] == digests[1], "two installs give the same bytes");
    helper("1", "swapped");
    assert_eq!(run(&project, "c", "", &["build"])["check"], "lock");
    assert!(run(&project, "b", "", &["lock", "--update"])["changes"][0].as_str().unwrap().contains("helper: 1 -> 2"));
    assert_eq!(said("b"), "second True");

    for folder in ["b/downloads", "b/archives"] {
        project.path(folder).read_dir().unwrap().for_each(|file| std::fs::write(file.unwrap().path(), "cut").unwrap());
    }
    assert_eq!(said("b"), "second True", "a damaged download is fetched again");
}

#[test]
fn a_source_distribution_is_never_run_and_a_wheel_stays_in_its_folder() {
    let project = Project::new("[servers.s]\npypi = 'source'");
    let setup = format!("open({:?}, 'w')", project.path("ran"));
    project.write("wheels/source-1.tar.gz", gzip(&tar(&[("source-1/setup.py", EntryType::Regular, setup.as_bytes())])));
    assert_eq!(run(&project, "cache", "", &["build"])["check"], "package_manager");
    assert!(!project.path("ran").exists());

    wheel(&project, "source", "2", "", &[("../../../../escaped", "")]);
    let refused = run(&project, "cache", "", &["build"]);
    assert!(refused["message"].as_str().unwrap().contains("`..`"), "{refused}");
}

/// Each package's description and tarball.
type Published = Arc<Mutex<Vec<(Value, Vec<u8>)>>>;

fn npm_registry(published: Published) -> String {
    let find = move |path: &str, answer: &dyn Fn(&Value, &[u8]) -> Vec<u8>| {
        let published = published.lock().unwrap();
        let (description, tarball) =
            published.iter().find(|(description, _)| description["name"] == path[1..].replace("%2f", "/"))?;
        Some(answer(description, tarball))
    };
    let for_tarballs = find.clone();
    let tarballs = web::serve(move |path| for_tarballs(path, &|_, tarball| tarball.into()));
    let registry = web::serve(move |path| {
        find(path, &|description, _| {
            let mut version = description.clone();
            version["dist"] = json!({ "tarball": format!("http://{tarballs}{path}") });
            json!({ "name": version["name"], "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } })
                .to_string()
                .into()
        })
    });
    format!("http://{registry}")
}

fn npm_package(mut description: Value, index: &str) -> (Value, Vec<u8>) {
    description["version"] = "1.0.0".into();
    let files = [("package/package.json", description.to_string()), ("package/index.js", index.into())];
    (description, gzip(&tar(&files.each_ref().map(|(path, text)| (*path, EntryType::Regular, text.as_bytes())))))
}

fn install_script(outside: &Path) -> String {
    format!("touch {} 2>/dev/null; printf ' made on %s' $(cat /etc/hostname) > made", outside.display())
}

#[test]
fn npm_packages_are_pinned_by_hash_and_their_scripts_run_only_in_a_sandbox() {
    if !installed("npm") {
        return;
    }
    let project = Project::new("[servers.s]\nnpm = '@demo/server'");
    let server = json!({
        "name": "@demo/server",
        "bin": "./index.js",
        "dependencies": { "dependency": "^1" },
        "optionalDependencies": { "for-windows": "1" },
        "scripts": { "preinstall": "false", "postinstall": install_script(&project.path("ran")) },
    });
    let dependency = |said: &str| npm_package(json!({ "name": "dependency" }), &format!("module.exports = '{said}'"));
    let for_windows = npm_package(json!({ "name": "for-windows", "os": ["win32"] }), "");
    let published: Published =
        Mutex::new(vec![dependency("first"), npm_package(server, NODE_SERVER), for_windows]).into();
    let registry = npm_registry(published.clone());

    let called = run(&project, "a", &registry, &["call", "s__read"]);
    assert_eq!(called["output"], "first made on strongroom", "{called}");
    assert!(!project.path("ran").exists());
    assert_eq!(
        run(&project, "a", &registry, &["call", "s__odd"])["check"],
        "tool",
        "a tool that cannot be validated is left out"
    );
    let lock = project.read("strongroom.lock");
    assert!(!lock.contains("127.0.0.1") && !lock.contains("for-windows"), "{lock}");

    published.lock().unwrap()[0] = dependency("swapped");
    assert_eq!(run(&project, "b", &registry, &["build"])["check"], "lock");
}

#[test]
fn a_wheels_dependency_by_url_is_refused_and_never_built() {
    let project = Project::new("[tools.t]\nbuiltin = 'python'\npackages = ['top']");
    let backend = "[build-system]\nrequires = []\nbuild-backend = 'hook'\nbackend-path = ['.']";
    project.write("source/pyproject.toml", backend);
    project.write("source/hook.py", format!("open({:?}, 'w')", project.path("ran")));
    let source = url::Url::from_file_path(project.path("source")).unwrap();
    // Before version 24.1, pip takes a repository's URL only with a host.
    for place in [source.to_string(), format!("git+file://localhost{}", source.path())] {
        wheel(&project, "top", "1", &format!("Requires-Dist: dep @ {place}"), &[]);
        let refused = run(&project, "cache", "", &["build"]);
        assert!(refused["message"].as_str().unwrap().contains("top needs `dep`, which is given by URL"), "{refused}");
    }
    wheel(&project, "top", "1", &format!("Provides-Extra: dev\nRequires-Dist: dep @ {source} ; extra == 'dev'"), &[]);
    assert_eq!(run(&project, "cache", "", &["build"])["ok"], true, "an extra that nobody asks for does not count");
    assert!(!project.path("ran").exists());
}

#[test]
fn markers_and_versions_are_judged_for_the_sandboxs_own_patch_release() {
    let project = Project::new("[tools.t]\nbuiltin = 'python'");
    let asked = project.call("t", &json!({ "code": "import platform; print(platform.python_version())" })).output();
    let version = asked.split(|c: char| !c.is_ascii_digit() && c != '.').find(|word| word.contains('.')).unwrap();
    project.extend("packages = ['top']");
    let requires = format!(
        "Requires-Python: =={version}\nRequires-Dist: needed; python_full_version == '{version}'\n\
         Requires-Dist: absent; python_full_version != '{version}'"
    );
    wheel(&project, "top", "1", &requires, &[]);
    wheel(&project, "needed", "1", "", &[]);
    let pinned = || serde_json::from_str::<Value>(&project.read("strongroom.lock")).unwrap();
    assert_eq!(run(&project, "cache", "", &["build"])["ok"], true);
    let (request, pins) = pinned()["packages"].as_object().unwrap().clone().into_iter().next().unwrap();
    assert_eq!((&pins[0]["name"], &pins[1]["name"]), (&json!("needed"), &json!("top")));

    // As release 0.1 pinned it: for the minor version, and without the dependency.
    let general = request.replace(version, version.rsplit_once('.').unwrap().0);
    project.write("strongroom.lock", json!({ "version": 1, "packages": { general: [pins[1]] } }).to_string());
    assert_eq!(run(&project, "cache", "", &["build", "--locked"])["ok"], true);
    if !version.ends_with(".0") {
        run(&project, "cache", "", &["lock"]);
        assert_eq!(pinned()["packages"][request], pins);
    }
}

#[test]
fn package_managers_get_their_own_settings_and_no_other_variable() {
    for (source, program) in [("pypi", "python3"), ("npm", "npm")] {
        let project = Project::new(&format!("[servers.s]\n{source} = 'demo'"));
        project.write(program, format!("#!/bin/sh\nenv > {:?}\nexit 1", project.path("seen")));
        std::fs::set_permissions(project.path(program), PermissionsExt::from_mode(0o755)).unwrap();
        project.write("npmrc", "//registry.test/:_authToken=${REGISTRY_TOKEN}");
        let mut command = project.line("lock --json");
        command.env("PATH", format!("{}:/usr/bin:/bin", project.folder().display()));
        command.env("npm_config_userconfig", project.path("npmrc")).env("PIP_INDEX_URL", "own");
        command.env("REGISTRY_TOKEN", "own").env("VAULT_TOKEN", "canary").env("ANY_NAME", "canary");
        Ran::of(&mut command).failed(4, "package_manager");
        let seen = project.read("seen");
        assert!(seen.matches("=own").count() == 1 && !seen.contains("canary"), "{seen}");
    }
}

#[test]
fn an_npm_dependency_is_the_registrys_or_is_refused() {
    if !installed("npm") {
        return;
    }
    let project = Project::new("[servers.s]\nnpm = 'top'");
    let package = |name: &str| npm_package(json!({ "name": name }), &format!("module.exports = '{name}'"));
    let published: Published = Mutex::new(vec![package("top"), package("dependency"), package("other")]).into();
    let registry = npm_registry(published.clone());
    let elsewhere = web::serve(move |_| Some(npm_package(json!({ "name": "dependency" }), "'not the namesake'").1));
    let prepare = format!("touch {}", project.path("ran").display());
    let local = json!({ "name": "dependency", "version": "1.0.0", "scripts": { "prepare": prepare } });
    project.write("local/package.json", local.to_string());
    let local = project.path("local").display().to_string();
    let call = |wanted: &str, cache: &str| {
        let scripts = json!({ "postinstall": "touch made" });
        let top =
            json!({ "name": "top", "bin": "index.js", "dependencies": { "dependency": wanted }, "scripts": scripts });
        published.lock().unwrap()[0] = npm_package(top, NODE_SERVER);
        run(&project, cache, &registry, &["call", "s__read"])
    };
    for (index, wanted) in
        [format!("http://{elsewhere}/a.tgz"), format!("file:{local}"), format!("git+file://{local}")].iter().enumerate()
    {
        let refused = call(wanted, &format!("cache-{index}"));
        assert!(refused["check"] == "package" && refused.to_string().contains("given by URL"), "{refused}");
    }
    assert!(!project.path("ran").exists());
    assert_eq!(call("npm:other@1", "cache")["output"], "other", "an alias is pinned as the package that it names");
}
