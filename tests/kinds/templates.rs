//! Pythons that are copied from a template: what two copies have in common, and which programs are started afresh.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::processes::family;
use strongroom_test_support::{Daemon, Project, mode, wait_until};

use crate::answers::{Answer, run_code};

/// Prints the moment at which `state` was imported, by which copies of one template know each other.
const ORIGIN: &str = "import state; print(state.IMPORTED)";
const STATE: &str = r#"
import ctypes, faulthandler, mmap, os, random, signal, sys, time
IMPORTED = time.time_ns()
LIST, BUFFER, BLOCK = [], bytearray(b"a" * (1 << 20)), mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE)
BLOCK[:4] = b"kept"
OWN, SEEDED = random.Random(), random.Random(7)
SOURCE = open(__file__, "rb", buffering=0)
SOURCE.seek(3)
os.mkdir("/tmp/cache")
with open("/tmp/cache/fonts", "w") as file:
    file.write("from the import")
os.chdir("/tmp/cache")
os.umask(0o077)
signal.signal(signal.SIGUSR1, lambda *_: print("caught"))
faulthandler.enable()
print("a banner" * 20_000), print("a warning" * 20_000, file=sys.stderr), ctypes.CDLL(None).printf(b"from C")
"#;

fn up(keys: &str, modules: &[(&str, &str)]) -> (Project, Daemon) {
    let manifest = format!(
        "machine.memory = '3GiB'\n[tools.python]\nbuiltin = 'python'\nfiles = 'tool'\nlimits.time = '10m'\n{keys}"
    );
    let project = Project::new(&manifest);
    [("state", STATE)]
        .iter()
        .chain(modules)
        .for_each(|(name, source)| project.write(&format!("tool/{name}.py"), source));
    let stack = project.up(&mode());
    (project, stack)
}

fn copied(keys: &str, modules: &[(&str, &str)]) -> (Project, Daemon) {
    let (project, stack) = up(keys, modules);
    assert_eq!(project.templates(1), json!({ "python": { "used": true } }));
    (project, stack)
}

fn output(project: &Project, code: &str) -> String {
    run_code(project, "python", code).output()
}

#[test]
fn a_copy_goes_on_from_the_imports_and_keeps_what_it_changes_to_itself() {
    let (project, _stack) = copied("preload = ['state']", &[]);
    assert_eq!(output(&project, ORIGIN), output(&project, ORIGIN));
    assert!(project.run(&["status"]).ok().contains("python starts from a template"));

    let look_and_change = r#"
import os, signal, state, sys
print(state.LIST, set(state.BUFFER), state.BLOCK[:4], state.SOURCE.tell(), hasattr(sys, "left"))
print(os.getcwd(), os.listdir(), open("fonts").read(), oct(os.umask(0)))
signal.raise_signal(signal.SIGUSR1), state.ctypes.CDLL(None).fflush(None)
state.LIST.append(1); state.BUFFER[:] = b"b" * len(state.BUFFER); state.BLOCK[:4] = b"lost"; state.SOURCE.read(); sys.left = 1
open("fonts", "w").write("changed"); open("left", "w")
"#;
    let expected = "[] {97} b'kept' 3 False\n/tmp/cache ['fonts'] from the import 0o77\ncaught\n";
    assert_eq!([(); 3].map(|()| output(&project, look_and_change)), [expected; 3]);
}

#[test]
fn a_copy_is_a_whole_process() {
    let (project, _stack) = copied("preload = ['state']", &[]);
    let code = r#"
import concurrent.futures as futures, ctypes, mmap, os, sqlite3, state, subprocess, sys, threading, time
state.BUFFER.extend(bytes(32 << 20))
print(state.BUFFER.count(b"a"), state.BUFFER.count(0), len([str(n) for n in range(500_000)]))
try:
    state.BLOCK.madvise(mmap.MADV_DONTNEED)
    assert state.BLOCK[:4] == bytes(4)
except OSError:
    pass
sys.setrecursionlimit(100_000)
nested = []
for _ in range(1000):
    nested = [nested]
print(len(repr(nested)), list(futures.ThreadPoolExecutor(2).map(abs, [-1, -2])), sqlite3.connect(":memory:").execute("select 3").fetchone())
print(subprocess.run([sys.executable, "-c", "print(4)"], capture_output=True, text=True).stdout.strip(), time.time_ns() > state.IMPORTED)
print(os.getpid(), threading.get_native_id(), time.clock_gettime(time.pthread_getcpuclockid(threading.get_ident())) > 0)
"#;
    assert_eq!(output(&project, code), "1048576 33554432 500000\n2002 [1, 2] (3,)\n4 True\n2 2 True\n");
    run_code(&project, "python", "import ctypes; ctypes.string_at(8)").fails("exit_status", "Segmentation fault");
}

#[test]
fn no_two_copies_draw_the_same_random_numbers() {
    // Each source has been used, or at least set up, in the template.
    let used = "import multiprocessing, numpy.random, secrets, ssl, tempfile, uuid\nssl.create_default_context()\ntempfile.TemporaryFile().close()";
    let keys = "packages = ['pandas==2.3.3', 'matplotlib==3.10.7', 'openpyxl==3.1.5']\npreload = ['state', 'used', 'pandas', 'matplotlib.pyplot']";
    let (project, stack) = copied(keys, &[("used", used)]);
    let draw = r#"
import json, multiprocessing, numpy, os, pandas, random, secrets, ssl, state, tempfile, uuid
# A child that forks before anything has drawn must not have the template's id.
if os.fork() == 0:
    with open("/tmp/child", "w") as file:
        file.write(ssl.RAND_bytes(16).hex())
    os._exit(0)
os.wait()
print(json.dumps([state.IMPORTED, state.SEEDED.random(), (numpy.eye(300) @ numpy.ones(300)).sum(), {
    "random": random.random(), "own": state.OWN.random(), "numpy": numpy.random.rand(),
    "generator": numpy.random.default_rng().random(), "pandas": pandas.Series(range(1000)).sample(9).tolist(),
    "ssl": ssl.RAND_bytes(16).hex(), "ssl in a child": open("/tmp/child").read(), "uuid": str(uuid.uuid4()),
    "secrets": secrets.token_hex(), "tempfile": tempfile.mktemp(), "key": multiprocessing.current_process().authkey.hex(),
}]))"#;
    let copies = [(); 4].map(|()| serde_json::from_str::<(u64, f64, f64, Value)>(&output(&project, draw)).unwrap());
    assert!(copies.iter().all(|copy| (copy.0, copy.1, copy.2) == (copies[0].0, copies[0].1, 300.0)));
    for source in copies[0].3.as_object().unwrap().keys() {
        assert_eq!(BTreeSet::from_iter(copies.iter().map(|copy| copy.3[source].to_string())).len(), 4, "{source}");
    }
    let plotted = output(&project, "import matplotlib.pyplot as plt; plt.plot([1, 2])");
    assert!(plotted.contains("image/png"), "{plotted:.200}");

    drop(stack);
    project.write("tool/used.py", "import numpy\nDRAWN = numpy.random.rand()");
    let _stack = project.up(&mode());
    assert!(project.templates(1)["python"]["reason"].as_str().unwrap().contains("from `numpy.random`"));
}

#[test]
fn a_server_that_is_made_at_import_has_its_own_key_in_each_copy() {
    let app = "from mcp.server.mcpserver import MCPServer\nfrom mcp.server.request_state import *\n\
        PLAIN, OWN, GIVEN = MCPServer('a'), RequestStateSecurity.ephemeral(), RequestStateSecurity(keys=['k' * 32])";
    let (project, _stack) = copied("packages = ['mcp-server-time']\npreload = ['app']", &[("app", app)]);
    let open_elsewhere = |name| {
        let token = output(&project, &format!("import app; print(app.{name}.codec.seal(b'state'), end='')"));
        run_code(&project, "python", &format!("import app; print(app.{name}.codec.unseal('{token}'))"))
    };
    assert_eq!(open_elsewhere("GIVEN").output(), "b'state'\n");
    open_elsewhere("OWN").fails("exit_status", "unknown key");
}

#[test]
fn a_copy_cannot_reach_its_template_or_another_copy() {
    let (project, stack) = copied("preload = ['state']\nwarm = 2", &[]);
    let attempts = r#"
import errno, mmap, os
image = "/proc/self/exe"
def outcome(attempt):
    try:
        return attempt() or "done"
    except OSError as error:
        return errno.errorcode[error.errno]
print(*map(outcome, [
    lambda: os.open(image, os.O_WRONLY), lambda: os.truncate(image, 0), lambda: os.chmod(image, 0o777), lambda: os.utime(image),
    lambda: os.setxattr(image, "user.note", b"hello"),
    lambda: mmap.mmap(os.open(image, os.O_RDONLY), 4096, mmap.MAP_SHARED, mmap.PROT_WRITE),
]))
print([name for name in os.listdir("/proc") if name.isdigit()], outcome(lambda: os.kill(30001, 0)))
print([line for line in open("/proc/self/maps") if line.split()[1].endswith("s") and "gconv" not in line])
"#;
    let said = output(&project, attempts);
    let (on_image, rest) = said.split_once('\n').unwrap();
    // Which of the file's mode, its file system and its being executed is looked at first differs between kernels.
    assert!(on_image.split(' ').all(|outcome| ["EROFS", "EACCES", "ETXTBSY"].contains(&outcome)), "{on_image}");
    assert_eq!((on_image.split(' ').count(), rest), (6, "['1', '2'] ESRCH\n[]\n"));

    if mode() == "process" {
        let pythons = || {
            let read = |pid, name| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
            let all = family(stack.pid()).into_iter().map(|process| process.pid);
            Vec::from_iter(all.filter(|pid| read(*pid, "comm") == "python3\n"))
        };
        // The template's own process has gone, and only the two that wait are left.
        wait_until("two waiting copies", || pythons().len() == 2);
        for kind in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"] {
            let namespace = |pid| std::fs::read_link(format!("/proc/{pid}/ns/{kind}")).unwrap();
            assert_eq!(
                BTreeSet::from_iter(pythons().into_iter().chain([stack.pid()]).map(namespace)).len(),
                3,
                "{kind}"
            );
        }
    }
}

#[test]
fn a_program_that_cannot_be_copied_is_started_afresh_and_status_says_why() {
    let cases = [
        (
            "thread",
            "import threading, time\nthreading.Thread(target=time.sleep, args=[999], daemon=True).start()",
            "started a thread",
        ),
        ("child", "import subprocess\nKEPT = subprocess.Popen(['sleep', '999'])", "started another process"),
        ("connection", "import socket\nKEPT = socket.socket()", "has a connection open"),
        ("log", "KEPT = open('/tmp/log', 'w')", "has /tmp/log open"),
        ("shared", "import mmap\nKEPT = mmap.mmap(-1, 4096)", "mapped memory that it can share"),
        ("key", "import secrets\nKEY = secrets.token_hex()", "`key` draws a random value"),
        ("seed", "from random import seed\nseed(1)", "`seed` draws a random value or sets a seed"),
        ("own", "import random\nKEY = random.Random().getrandbits(128)", "`own` draws a random value"),
        ("nonce", "import ssl\nKEY = ssl.RAND_bytes(8)", "`nonce` draws a random value"),
        ("hook", "import os\nos.register_at_fork(after_in_child=lambda: os.write(1, b'x'))", "when it is forked"),
        ("writer", "import os\nos.makedirs('/tmp/work/cache', exist_ok=True)", "writes to a volume"),
        ("timer", "import signal\nsignal.alarm(9999)", "sets a timer"),
        (
            "streams",
            "import os\nos.dup2(os.open(os.devnull, os.O_RDONLY), 0) if os.getpid() > 2 else 0",
            "standard streams",
        ),
        ("large", "open('/tmp/large', 'wb').write(bytes(9 << 20))", "8 MiB to /tmp"),
        (
            "lookup",
            "import contextlib, socket\nwith contextlib.suppress(OSError): socket.gethostbyname('a.test')",
            "uses the network",
        ),
        ("blocked", "import ctypes\nctypes.CDLL(None).unshare(0)", "calls `unshare`"),
    ];
    let tool = |name| {
        format!(
            "[tools.{name}]\nbuiltin = 'python'\nfiles = 'tool'\nmounts.'/tmp/work' = 'work'\npreload = ['state', '{name}']\nlimits.time = '10m'\n"
        )
    };
    let others = "[volumes.work]\n[secrets.token]\nfrom = 'file:token'\n\
        [tools.revealed]\nbuiltin = 'python'\nenv.TOKEN.reveal = 'token'\nfiles = 'tool'\npreload = ['state']\n\
        [tools.missing]\nbuiltin = 'python'\npreload = ['absent']\nwarm = 0\n\
        [tools.unwanted]\nbuiltin = 'python'\nfiles = 'tool'\ntemplate = false\n";
    let project = Project::new(&(String::from_iter(cases.map(|case| tool(case.0))) + others));
    project.write("token", "tok-4f9a1c7e2b8d6035");
    project.write("tool/state.py", STATE);
    cases.iter().for_each(|(name, source, _)| project.write(&format!("tool/{name}.py"), source));
    let _stack = project.up(&mode());

    let templates = project.templates(cases.len() + 2);
    for (name, _, words) in cases.into_iter().chain([("revealed", "", "starts with a secret")]) {
        let reason = templates[name]["reason"].as_str().unwrap_or_default();
        assert!(templates[name]["used"] == false && reason.contains(words), "{name}: {}", templates[name]);
        let was_preloaded = format!("import sys; assert 'state' in sys.modules\n{ORIGIN}");
        assert_ne!(
            run_code(&project, name, &was_preloaded).output(),
            run_code(&project, name, &was_preloaded).output()
        );
    }
    assert!(project.run(&["status"]).ok().contains("thread is started afresh each time: it has started a thread"));
    assert!(templates["missing"]["reason"].as_str().unwrap().contains("No module named 'absent'"));
    run_code(&project, "missing", "pass").fails("exit_status", "No module named 'absent'");
    assert_eq!(
        run_code(&project, "unwanted", "import os; print(os.readlink('/proc/self/exe')[:5])").output(),
        "/usr/\n"
    );
}

#[test]
fn a_notebook_is_copied_and_only_the_copy_has_its_callers_volume() {
    let keys = "lifetime = 'session'\npreload = ['state', 'seen']\nenv.PYTHONPATH = '/data/lib'\nmounts.'/data' = 'work'\n[volumes.work]\nfrom = 'tool'";
    let (project, _stack) = copied(keys, &[("seen", "import os\nFILES = os.listdir('/data')"), ("lib/mine", "")]);
    let session = || Agent::start(project.command(&["mcp", "--mode", &mode()]));
    let cell = |agent: &mut Agent, code: &str| agent.text("python", json!({ "code": code }));
    let (mut first, mut second) = (session(), session());
    assert_eq!(cell(&mut first, "import mine, os, seen; x = 1; print(seen.FILES, len(os.listdir('/data')))"), "[] 3\n");
    assert_eq!(
        [cell(&mut first, "print('x' in dir())"), cell(&mut second, "print('x' in dir())")],
        ["True\n", "False\n"]
    );
    assert_eq!(cell(&mut first, ORIGIN), cell(&mut second, ORIGIN));
}

#[test]
#[ignore = "makes thousands of calls"]
fn a_template_is_replaced_under_load_and_no_call_fails() {
    let (project, _stack) = copied("preload = ['state']", &[]);
    let mut agent = Agent::start(project.command(&["mcp", "--mode", &mode()]));
    let mut origin = || agent.text("python", json!({ "code": ORIGIN }));
    let first = origin();
    let calls = (1..4000).find(|_| origin() != first).expect("a second template");
    assert!(calls > 1900, "{calls}");
}
