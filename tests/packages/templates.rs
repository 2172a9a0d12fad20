//! Servers from PyPI are copied from a template, and those from npm start with a compile cache.

use std::sync::Mutex;

use serde_json::{Value, json};
use strongroom_test_support::{Daemon, Project, installed, mode};

use crate::registries::{npm_package_of, npm_registry, offline, wheel};

/// Its one tool returns what the server has noticed of its start.
const PYTHON: &str = r#"
import json, os, sys, time
IMPORTED = time.time_ns()
def main():
    if "--picky" in sys.argv and os.readlink("/proc/self/exe") == "/python":
        sys.exit(1)
    facts = [IMPORTED, sys.argv, sys.path[0], sys.modules["__main__"].__file__, "extra" in sys.modules]
    for line in sys.stdin:
        request = json.loads(line)
        result = {"tools": [{"name": "facts", "inputSchema": {"type": "object"}}], "content": [{"type": "text", "text": json.dumps(facts)}]}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"#;
const NODE: &str = r#"#!/usr/bin/env node
import { fork } from "node:child_process";
import { once } from "node:events";
import { readFileSync, readdirSync } from "node:fs";
import { createInterface } from "node:readline";
import { Worker } from "node:worker_threads";
import common from "./common.cjs";
const [ofWorker] = await once(new Worker(new URL("./worker.cjs", import.meta.url)), "message");
const [ofChild] = await once(fork(new URL("./worker.cjs", import.meta.url).pathname, { stdio: ["ignore", "ignore", "ignore", "ipc"] }), "message");
const facts = {
  url: import.meta.url, argv: process.argv.slice(1), flags: process.execArgv, ofWorker, ofChild, scratch: readdirSync("/tmp"),
  late: (await import("./late.js")).default, fromCommon: await common(), names: [typeof require, typeof module],
  place: new Error().stack.split("\n")[1],
};
const drawn = [Math.random(), readFileSync("/proc/self/cmdline", "utf8").includes("node-cache")];
createInterface(process.stdin).on("line", (line) => {
  const result = { tools: [{ name: "facts", inputSchema: { type: "object" } }], content: [{ type: "text", text: JSON.stringify([facts, ...drawn]) }] };
  const { id } = JSON.parse(line);
  if (id) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
});
setInterval(() => {}, 1000);"#;

fn up(project: &Project, registry: &str) -> Daemon {
    let mut command = offline(project, registry, &["lock"]);
    assert!(command.output().unwrap().status.success());
    Daemon::ready(offline(project, registry, &["up", "--mode", &mode()]))
}

fn facts(project: &Project, server: &str) -> Value {
    serde_json::from_str(&project.call(&format!("{server}__facts"), &json!({})).output()).unwrap()
}

#[test]
fn a_pypi_server_is_copied_after_its_imports_unless_that_could_change_it() {
    let project = Project::new(
        "[volumes.work]\n[servers]\ncopied = { pypi = 'stamp', args = ['-v'], preload = ['extra'] }\n\
         plain = { pypi = 'stamp', args = ['-v'], template = false }\nmounting = { pypi = 'stamp', mounts.'/data' = 'work' }\n\
         picky = { pypi = 'stamp', args = ['--picky'] }\nscript = { pypi = 'stamp', bin = 'script' }",
    );
    let entry = ("INFO/entry_points.txt", "[console_scripts]\nstamp = stamp:main");
    let script = ("stamp-1.data/scripts/script", "#!python\nimport stamp\nstamp.main()");
    wheel(&project, "stamp", "1", "", &[("stamp.py", PYTHON), ("extra.py", ""), entry, script]);
    let _stack = up(&project, "http://127.0.0.1:9");
    assert_eq!(project.templates(4)["copied"], json!({ "used": true }));

    let (copied, plain) = (facts(&project, "copied"), facts(&project, "plain"));
    assert_eq!(copied, facts(&project, "copied"));
    assert_eq!(copied.as_array().unwrap()[1..4], plain.as_array().unwrap()[1..4]);
    assert_eq!([&copied[4], &plain[4]], [true, false]);
    for (server, words) in
        [("mounting", "its volumes"), ("picky", "then started without"), ("script", "not an entry point")]
    {
        assert_ne!(facts(&project, server)[0], facts(&project, server)[0], "{server}");
        let has_reason = || project.templates(4)[server]["reason"].as_str().is_some_and(|it| it.contains(words));
        strongroom_test_support::wait_until(words, has_reason);
    }
}

#[test]
fn an_npm_server_sees_no_difference_with_its_cache() {
    if !installed("npm") {
        return;
    }
    let project = Project::new(
        "[servers]\ncached = { npm = 'm', args = ['-v'] }\nplain = { npm = 'm', args = ['-v'], template = false }",
    );
    let files = [
        ("index.js", NODE),
        ("late.js", "export default import.meta.url"),
        ("data.json", "[7]"),
        (
            "common.cjs",
            "module.exports = async () => [__filename, require('./data.json'), (await import('./late.js')).default]",
        ),
        (
            "worker.cjs",
            "const port = require('worker_threads').parentPort; port ? port.postMessage(1) : process.send(process.execArgv)",
        ),
    ];
    let package = npm_package_of(json!({ "name": "m", "type": "module", "bin": { "m": "index.js" } }), &files);
    let _stack = up(&project, &npm_registry(Mutex::new(vec![package]).into()));
    assert_eq!(project.templates(1), json!({ "cached": { "used": true } }));

    let [first, second, plain] = ["cached", "cached", "plain"].map(|server| facts(&project, server));
    assert_eq!([&first[0], &second[0]], [&plain[0]; 2]);
    assert_ne!(first[1], second[1]);
    assert_eq!([&first[2], &plain[2]], [true, false]);
}
