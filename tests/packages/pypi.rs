//! Packages from PyPI.

use serde_json::{Value, json};
use strongroom_test_support::Project;

use crate::registries::{PYTHON_SERVER, run, wheel};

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
fn a_wheel_stays_in_its_folder() {
    let project = Project::new("[servers.s]\npypi = 'source'");
    wheel(&project, "source", "2", "", &[("../../../../escaped", "")]);
    let refused = run(&project, "cache", "", &["build"]);
    assert!(refused["message"].as_str().unwrap().contains("`..`"), "{refused}");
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
fn a_server_that_crashes_with_the_newest_sdk_is_pinned_with_the_older_one() {
    let project = Project::new("[servers.s]\npypi = 'demo'\npackages = ['zed']\nfiles = 'tool'");
    project.write("tool/description", "a tool");
    let files = [
        ("demo/__init__.py", "def main():\n    from mcp import old\n    import demo.server"),
        ("demo/server.py", PYTHON_SERVER),
        ("INFO/entry_points.txt", "[console_scripts]\ndemo = demo:main\n"),
    ];
    wheel(&project, "demo", "1", "Requires-Dist: mcp>=1", &files);
    wheel(&project, "zed", "1", "", &[]);
    wheel(&project, "mcp", "1.9", "", &[("mcp.py", "old = 1")]);
    wheel(&project, "mcp", "2.0", "", &[("mcp.py", "")]);
    for arguments in [&["lock"][..], &["lock", "--update"], &["lock"], &["build", "--locked"]] {
        let ran = run(&project, "cache", "", arguments);
        assert_eq!(ran["ok"], true, "{ran}");
        assert!(
            project.read("strongroom.lock").contains("mcp-1.9") && !project.read("strongroom.lock").contains("mcp-2")
        );
    }
    project.replace("strongroom.toml", "'zed'", "'mcp>=2'");
    assert_eq!(run(&project, "cache", "", &["lock"])["check"], "exit_status", "the manifest's own wish counts");
}
