//! The real Node, Python, Java and Chromium, from this machine's mirrors.

use std::sync::Mutex;

use serde_json::{Value, json};
use strongroom_test_support::{Project, Ran, installed, mode};

use crate::registries::{PYTHON_SERVER, npm_package, npm_package_of, npm_registry, offline, wheel};
use crate::web;

const LIMITS: &str = "limits = { time = '20m', cpu = 2.0, memory = '1GiB', processes = 512, open_files = 4096 }";

fn call(project: &Project, registry: &str, tool: &str) -> String {
    Ran::of(&mut offline(project, registry, &["call", tool, "--mode", &mode()])).output()
}

#[test]
fn a_package_gets_the_node_that_it_declares() {
    if !installed("npm") {
        return;
    }
    let project = Project::new(&format!("[tools.t]\ncommand = ['modern']\nnpm_packages = ['modern']\n{LIMITS}"));
    let script = "#!/usr/bin/env node\nrequire('node:sqlite');\n\
                  console.log(parseInt(process.versions.node), new Intl.NumberFormat('de').format(1.5))";
    let modern = json!({ "name": "modern", "bin": "index.js", "engines": { "node": "^24.1" } });
    assert_eq!(call(&project, &npm_registry(Mutex::new(vec![npm_package(modern, script)]).into()), "t"), "24 1,5\n");
}

#[test]
fn a_server_gets_the_python_of_its_newest_release_and_keeps_it() {
    let project = Project::new(&format!("[servers.s]\npypi = 'demo'\nfiles = 'tool'\n{LIMITS}"));
    project.write("tool/description", "a tool");
    let main = "import ctypes, os, sqlite3, ssl, sys, zoneinfo\n\
                os.environ['SEEN'] = f'{sys.version_info[:2]} {zoneinfo.ZoneInfo(\"Asia/Tokyo\")} {os.path.exists(ssl.__cached__)}'\n\
                def main(): import server";
    let entry = ("INFO/entry_points.txt", "[console_scripts]\ndemo = demo:main");
    wheel(&project, "demo", "1", "", &[]);
    wheel(
        &project,
        "demo",
        "2",
        "Requires-Python: ==3.12.*",
        &[("demo.py", main), ("server.py", PYTHON_SERVER), entry],
    );
    let wheels = project.path("wheels");
    let index = web::serve(move |path| {
        match path {
        "/demo/" => Some(
            "<a href='/demo-1-py3-none-any.whl'>1</a><a href='/demo-2-py3-none-any.whl' data-requires-python='==3.12.*'>2</a>".into(),
        ),
        file => std::fs::read(wheels.join(&file[1..])).ok(),
    }
    });
    let project = project.env("PIP_INDEX_URL", format!("http://{index}/"));
    let seen = || {
        let state: Value =
            serde_json::from_str(&project.run_json(&format!("call s__state --mode {}", mode())).output()).unwrap();
        state["env"]["SEEN"].clone()
    };
    assert_eq!(seen(), "(3, 12) Asia/Tokyo True");
    let lock = project.read("strongroom.lock");
    let mut without_mirrors = offline(&project, "", &["build", "--locked", "--mode", &mode()]);
    Ran::of(without_mirrors.env("STRONGROOM_CONDA_MIRROR", "http://127.0.0.1:1")).succeeded();
    assert_eq!(project.read("strongroom.lock"), lock);
}

#[test]
fn a_python_is_picked_by_its_key_or_by_a_wheel_that_no_other_fits() {
    for key in ["python = '3.12'", "packages = ['narrow']"] {
        let command = "command = ['python3', '-c', 'import sys; print(sys.version_info[:2])']";
        let project = Project::new(&format!("[tools.t]\n{command}\n{key}\n{LIMITS}"));
        wheel(&project, "narrow", "1", "", &[]);
        let [any, narrow] = ["py3-none-any", "cp312-cp312-manylinux2014_x86_64"]
            .map(|tags| project.path(&format!("wheels/narrow-1-{tags}.whl")));
        std::fs::rename(any, narrow).unwrap();
        assert_eq!(call(&project, "", "t"), "(3, 12)\n");
    }
}

#[test]
#[ignore = "downloads a compiler where this machine has none"]
fn an_add_on_is_compiled_in_a_sandbox() {
    let source = "#include <node_api.h>\n#include <uv.h>\n\
                  NAPI_MODULE_INIT() { napi_value answer; napi_create_int32(env, 42, &answer); return answer; }";
    let files = [
        ("binding.gyp", "{'targets': [{'target_name': 'addon', 'sources': ['addon.cc']}]}"),
        ("addon.cc", source),
        ("index.js", "console.log(require('./build/Release/addon.node'))"),
    ];
    let registry = npm_registry(Mutex::new(vec![npm_package_of(json!({ "name": "native" }), &files)]).into());
    for root in ["", "root = { debian = [] }"] {
        let command = "command = ['node', '-e', 'require(\"native\")']";
        let project = Project::new(&format!("[tools.t]\n{command}\nnpm_packages = ['native']\n{root}\n{LIMITS}"));
        assert_eq!(call(&project, &registry, "t"), "42\n");
    }
}

#[test]
#[ignore = "downloads three releases of Java"]
fn java_runs_from_a_root_that_was_never_configured() {
    for (keys, version) in
        [("java = '25'", "25"), ("java = '17'", "17"), ("root.debian = ['default-jre-headless']", "21")]
    {
        let project = Project::new(&format!("[tools.t]\ncommand = ['java', '--version']\n{keys}\n{LIMITS}"));
        let said = call(&project, "", "t");
        assert!(said.starts_with(&format!("openjdk {version}")), "{said}");
    }
}
