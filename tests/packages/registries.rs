//! PyPI and npm, as registries that the tests make.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use strongroom_test_support::Project;
use tar::EntryType;

use crate::archives::{gzip, tar};
use crate::web;

pub(crate) const PYTHON_SERVER: &str = include_str!("../mcp/fixtures/server.py");
pub(crate) const NODE_SERVER: &str = r#"#!/usr/bin/env node
const tools = [{ name: "read", inputSchema: { type: "object" } }, { name: "odd", inputSchema: { type: 5 } }];
const text = require("dependency") + require("fs").readFileSync(`${__dirname}/made`);
require("readline").createInterface(process.stdin).on("line", (line) => {
  const { id, method } = JSON.parse(line);
  const result = method === "tools/list" ? { tools } : { content: [{ type: "text", text }] };
  if (id) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
});"#;

/// A command with no index but the test's.
pub(crate) fn offline(project: &Project, registry: &str, arguments: &[&str]) -> Command {
    let mut command = project.command(arguments);
    let wheels = url::Url::from_file_path(project.path("wheels")).unwrap();
    command.arg("--json").env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", wheels.as_str());
    command.env("npm_config_registry", registry).env("npm_config_cache", project.path("npm"));
    command
}

/// Makes the command use a cache of the project's, and pin nothing of Debian's.
pub(crate) fn with_cache<'a>(command: &'a mut Command, project: &Project, cache: &str) -> &'a mut Command {
    // The emulator's keys are slow to make.
    std::fs::create_dir_all(project.path(cache)).unwrap();
    let _ = symlink(strongroom_local::user_cache("emulator").unwrap(), project.path(cache).join("emulator"));
    command.env("STRONGROOM_CACHE", project.path(cache)).env("STRONGROOM_DEBIAN_KEYRING", "/absent");
    command.env("npm_config_cache", project.path(cache).join("npm"))
}

/// Runs with nothing cached, and with no index but the test's.
pub(crate) fn run(project: &Project, cache: &str, registry: &str, arguments: &[&str]) -> Value {
    let output = with_cache(&mut offline(project, registry, arguments), project, cache).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

pub(crate) fn wheel(project: &Project, name: &str, version: &str, requires: &str, files: &[(&str, &str)]) {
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

/// Each package's description and tarball.
pub(crate) type Published = Arc<Mutex<Vec<(Value, Vec<u8>)>>>;

pub(crate) fn npm_registry(published: Published) -> String {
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

pub(crate) fn npm_package(description: Value, index: &str) -> (Value, Vec<u8>) {
    npm_package_of(description, &[("index.js", index)])
}

pub(crate) fn npm_package_of(mut description: Value, files: &[(&str, &str)]) -> (Value, Vec<u8>) {
    description["version"] = "1.0.0".into();
    let tarball = tarball("package", &[&[("package.json", &*description.to_string())], files].concat());
    (description, tarball)
}

pub(crate) fn tarball(top: &str, files: &[(&str, &str)]) -> Vec<u8> {
    let files = Vec::from_iter(files.iter().map(|(path, text)| (format!("{top}/{path}"), text.as_bytes())));
    gzip(&tar(&Vec::from_iter(files.iter().map(|(path, bytes)| (&**path, EntryType::Regular, *bytes)))))
}
