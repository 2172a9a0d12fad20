//! `builtin = "python"`.

use serde_json::json;
use strongroom_test_support::{Project, present, wait_until};

use crate::answers::{Answer, run_code};

const TOOLS: &str = r#"
[tools.python]
builtin = "python"
deny_imports = ["subprocess", "urllib.request"]
files = "modules"
limits = { time = "2m", output = "16MiB" }

[tools.brief]
builtin = "python"
limits = { time = "1s" }

[tools.warm]
builtin = "python"
warm = 1
"#;

fn project() -> Option<Project> {
    let project = present("/usr/bin/python3").map(|_| Project::new(TOOLS))?;
    project.write("modules/helper.py", "def fail():\n    raise KeyError('inside')\n");
    Some(project)
}

#[test]
fn code_runs_as_a_main_program_and_leaves_nothing_for_the_next_call() {
    let Some(project) = project() else { return };
    let _stack = project.up("process");
    let run = |code| run_code(&project, "python", code);
    assert_eq!(
        run("import sys; print(__name__, sys.argv, 'こんにちは', len(sys.stdin.read()))").output(),
        "__main__ ['-c'] こんにちは 0\n"
    );
    assert_eq!(run("print('é' * 5_000_000, end='')").output(), "é".repeat(5_000_000));

    let leave = "import builtins, os\nprint(hasattr(builtins, 'left'), os.listdir('/tmp'))\n\
                 builtins.left = open('/tmp/left', 'w')";
    assert_eq!([run(leave).output(), run(leave).output()], ["False []\n"; 2]);

    let late =
        "import atexit, threading\natexit.register(print, 'last')\nthreading.Timer(0.1, print, ['thread']).start()";
    assert_eq!(run(late).output(), "thread\nlast\n");
    assert_eq!(run("file = open('/dev/stdout', 'w'); file.write('unflushed')").output(), "unflushed");
    assert_eq!(run("print('before'); raise SystemExit").output(), "before\n");
    run("exit(7)").fails("exit_status", "status 7");
    run("exit('goodbye')").fails("exit_status", "goodbye");
    project.call("python", &json!({ "source": "" })).fails("input_schema", "code");

    let offline = run("import socket; socket.gethostbyname('api.test')");
    offline.fails("exit_status", "gaierror");
    assert_eq!(offline.json()["denials"][0]["subject"], "api.test");
    run_code(&project, "brief", "while True: pass").fails("time", "limits.time");
    run("block = b'x' * (1 << 30); import time; time.sleep(60)").fails("memory", "limits.memory");
}

#[test]
fn the_interpreter_has_started_before_its_call() {
    let Some(project) = project() else { return };
    let _stack = project.up("process");
    // Both count from the machine's boot, in hundredths of a second.
    let now = || std::fs::read_to_string("/proc/uptime").unwrap().split(' ').next().unwrap().replace('.', "");
    let started = "print(open('/proc/self/stat').read().split()[21], end='')";
    let was_waiting = || {
        let called: u64 = now().parse().unwrap();
        let answer = run_code(&project, "warm", started);
        answer.output().parse::<u64>().unwrap() < called
    };
    wait_until("a call that finds an interpreter waiting", was_waiting);
}

#[test]
fn a_traceback_shows_only_the_code_and_a_denied_import_says_why() {
    let Some(project) = project() else { return };
    let _stack = project.up("process");
    let run = |code| run_code(&project, "python", code);
    let failed = run(
        "import helper\ntry:\n    helper.fail()\nexcept KeyError as error:\n    raise ValueError('outer') from error",
    );
    failed.fails("exit_status", "    helper.fail()\n");
    failed.fails("exit_status", "ValueError: outer");
    let frames: Vec<_> = failed.stderr.lines().filter_map(|line| line.trim().strip_prefix("File ")).collect();
    assert_eq!(frames, [r#""<code>", line 3, in <module>"#, r#""<code>", line 5, in <module>"#]);
    run("x = (").fails("exit_status", "SyntaxError");

    for code in [
        "import subprocess",
        "__import__('subprocess')",
        "import importlib; importlib.import_module('subprocess')",
        "from urllib import request",
        "from urllib.request import urlopen",
    ] {
        let denied = run(code);
        denied.fails("exit_status", "ImportError: this tool's `deny_imports` does not allow");
        assert_eq!(denied.stderr.matches("File ").count(), 1, "{}", denied.stderr);
    }
    // asyncio imports subprocess itself.
    assert_eq!(run("import asyncio, urllib.parse; print('fine')").output(), "fine\n");
}

#[test]
fn a_misplaced_or_malformed_key_is_named() {
    for (keys, words) in [
        ("builtin = 'pyhton'", "python"),
        ("builtin = 'python'\ncommand = ['true']", "cannot stand together"),
        ("builtin = 'python'\npackages = ['./local']", "expected a package's name"),
        ("builtin = 'python'\ndeny_imports = ['os, sys']", "expected a module's name"),
        ("builtin = 'python'\npreload = ['os; sys']", "expected a module's name"),
        ("builtin = 'python'\npreload = ['os']\ntemplate = false", "drop this, or `template = false`"),
        ("command = ['true']\npreload = ['os']", "start from a template"),
        ("builtin = 'python'\nmax_rows = 1", "belongs to builtin = \"postgres\""),
        ("builtin = 'python'\ninput_schema = {}", "brings its own"),
        ("builtin = 'postgres'", "`uses` must name one upstream"),
        ("command = ['true']\nargs = ['x']", "belongs to a `wasm` tool"),
    ] {
        Project::new(&format!("[tools.tool]\n{keys}")).run_json("call tool").fails("manifest", words);
    }
}

#[test]
fn an_interpreter_that_cannot_start_says_why() {
    let Some(project) = project() else { return };
    project.extend("env = { PYTHONHOME = '/nowhere' }");
    run_code(&project, "warm", "pass").fails("exit_status", "encodings");
}
