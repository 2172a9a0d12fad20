//! Packages from npm.

use std::path::Path;
use std::sync::Mutex;

use serde_json::json;
use strongroom_test_support::{Project, installed};

use crate::registries::{NODE_SERVER, Published, npm_package, npm_registry, run};
use crate::web;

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
