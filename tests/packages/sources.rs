//! Releases that have only a source distribution.

use serde_json::json;
use strongroom_test_support::{Project, Ran, mode};

use crate::registries::{offline, run, tarball, wheel, with_cache};

const SETTINGS: &str =
    "[build-system]\nrequires = ['backend (>=1); python_version > \"3\"']\nbuild-backend = 'backend'";
/// Runs the source's `setup.py`, and puts what that has `made` in a wheel.
const BACKEND: &str = r#"
import runpy, zipfile

def get_requires_for_build_wheel(config_settings=None):
    return ["late"]

def build_wheel(folder):
    import late
    with zipfile.ZipFile(f"{folder}/made.whl", "w") as wheel:
        wheel.writestr("pure.py", "print(%r)" % runpy.run_path("setup.py")["made"])
        wheel.writestr("pure_one-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: pure-one\nVersion: 1\nRequires-Dist: under")
        wheel.writestr("pure_one-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
    return "made.whl"
"#;

/// `top` 2 needs `pure-one`, which has no wheel.
fn project() -> Project {
    let script = "import importlib.util, pure, under; print(importlib.util.find_spec(\"backend\"))";
    let project = Project::new(&format!("[tools.t]\ncommand = ['python3', '-c', '{script}']\npackages = ['top']"));
    wheel(&project, "top", "2", "Requires-Dist: pure-one", &[]);
    wheel(&project, "backend", "1", "", &[("backend.py", BACKEND)]);
    wheel(&project, "late", "1", "", &[("late.py", "")]);
    wheel(&project, "under", "1", "", &[("under.py", "")]);
    project
}

fn publish(project: &Project, settings: &str, setup: &str) {
    project
        .write("wheels/pure-one-1.tar.gz", tarball("pure-one-1", &[("pyproject.toml", settings), ("setup.py", setup)]));
}

#[test]
fn a_source_is_built_only_in_a_sandbox_and_what_builds_it_is_pinned() {
    let project = project();
    wheel(&project, "top", "1", "", &[]);
    let setup = format!(
        "import os, socket\nos.system('touch {}')\nmade = f'on {{socket.gethostname()}}'",
        project.path("ran").display()
    );
    publish(&project, SETTINGS, &setup);
    let called = run(&project, "a", "", &["call", "t"]);
    assert_eq!(called["output"], "on strongroom\nNone\n", "{called}");
    assert!(!project.path("ran").exists());
    assert!(project.read("strongroom.lock").contains("pure-one-1.tar.gz/late-1-py3-none-any.whl"));

    wheel(&project, "backend", "2", "", &[("backend.py", "raise SystemExit('not the pinned one')")]);
    let digests = ["a", "b"].map(|cache| run(&project, cache, "", &["build", "--locked"])["deployment_digest"].take());
    assert!(digests[0].is_string() && digests[0] == digests[1], "{digests:?}");
    publish(&project, SETTINGS, "made = 'swapped'");
    assert_eq!(run(&project, "c", "", &["build"])["check"], "lock");
}

#[test]
fn a_source_that_does_not_build_is_named_and_an_older_release_may_do_without_it() {
    let project = project();
    let refusal = || {
        let refused = Ran::of(with_cache(&mut offline(&project, "", &["build"]), &project, "cache"));
        assert!(!refused.stderr.contains("conda-forge"), "no other Python is tried: {}", refused.stderr);
        refused.failed(4, "package_manager")
    };
    for odd in ["backend @ file:///b", "backend; os_name != \"\"\\n-e ."] {
        publish(&project, &format!("build-system.requires = [\"{}\"]", odd.replace('"', "'")), "");
        assert!(refusal().contains("given by URL"), "{odd}");
    }
    publish(&project, SETTINGS, "raise SystemExit('no compiler')");
    let message = refusal();
    assert!(message.contains("pure-one-1.tar.gz has no wheel") && message.contains("no compiler"), "{message}");
    wheel(&project, "top", "1", "", &[]);
    assert_eq!(run(&project, "cache", "", &["build"])["ok"], true);
}

#[test]
fn setuptools_builds_a_real_source() {
    let project = Project::new("[tools.t]\nbuiltin = 'python'\npackages = ['docopt==0.6.2']\nlimits.time = '10m'");
    let input = json!({ "code": "import docopt; print(docopt.__version__)" }).to_string();
    let called = Ran::of(&mut project.command(&["call", "t", "--json", "--mode", &mode(), "--input", &input]));
    assert_eq!(called.output(), "0.6.2\n");
    assert!(project.read("strongroom.lock").contains("docopt-0.6.2.tar.gz/setuptools-"));
}
