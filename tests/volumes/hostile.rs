//! What a tool leaves in a volume cannot lead the files' tools out of it, or hold them up.

use serde_json::json;
use strongroom_protocol::deployment::file_tools::{DELETE, GET, PUT};
use strongroom_test_support::mode;

use crate::lab::{AT_DATA, agent, ask, files, listed, program, project, py};

#[test]
fn links_pipes_modes_holes_and_odd_names_are_each_refused_or_shown_safely() {
    let project = project("size = '16MiB'", "");
    project.write("outside/secret", "of this machine");
    let outside = project.path("outside");
    let _up = project.up(&mode());
    py(
        &project,
        &format!(
            "os.chdir('/data'); os.mkdir('in'); Path('in/file').write_text('inside')
os.symlink({outside:?}, 'absolute'); os.symlink('../../../..' + {outside:?}, 'up'); os.symlink('loop', 'loop')
os.symlink('../in/file', 'in/near'); os.symlink({outside:?} + '/secret', 'aimed'); os.mkfifo('pipe')
os.makedirs('shut/more'); Path('closed').touch(mode=0); os.chmod('shut', 0)
Path('holes').touch(); os.truncate('holes', 1 << 60); open(b'odd\\xff\\x1b[2J\\n', 'w').close()
for _ in range(2000): os.mkdir('d'); os.chdir('d')
os.chmod('/data', 0)"
        ),
    );
    let mut agent = agent(&project, "");
    assert_eq!(
        ask(&mut agent, "py", "print(open('/data/in/file').read())"),
        "inside",
        "the top folder is opened again"
    );
    for path in [
        "absolute/secret",
        "up/secret",
        "aimed",
        "../outside/secret",
        "loop",
        "pipe",
        "closed",
        "shut/more",
        "in",
        "in/file/x",
    ] {
        agent.error(GET, json!({ "path": path }), "volume_path");
    }
    for path in ["absolute/new", "up/new", "in/../../new", "in", "", "a\0b"] {
        agent.error(PUT, json!({ "path": path, "text": "" }), "volume_path");
    }
    for path in ["absolute/secret", "d", "/"] {
        agent.error(DELETE, json!({ "path": path, "recursive": true }), "volume_path");
    }
    assert_eq!(agent.call(GET, json!({ "path": "in/near" }))["content"][0]["resource"]["text"], "inside");
    files(&project, "get work:holes got").failed(1, "volume_size");
    assert!(!project.path("got").exists());

    let listing = project.run(&["files", "list", "work"]).ok();
    assert!(listing.contains("link  absolute\n") && listing.contains("other  pipe\n") && !listing.contains(['\x1b']));
    assert_eq!(listing.lines().count(), 12 + 257);

    for path in ["aimed", "pipe"] {
        agent.text(PUT, json!({ "path": path, "text": "replaced" }));
    }
    for path in ["absolute", "shut"] {
        agent.text(DELETE, json!({ "path": path, "recursive": true }));
    }
    assert_eq!((project.read("outside/secret"), outside.read_dir().unwrap().count()), ("of this machine".into(), 1));
    assert!(!listed(&project, "work").contains(&"shut".into()));
}

#[test]
fn a_folder_that_turns_into_a_link_meanwhile_leads_nowhere() {
    let project = project("", &program("servers.live", &format!("{AT_DATA}\nlifetime = 'session'")));
    project.write("outside/file", "of this machine");
    let outside = project.path("outside");
    let _up = project.up(&mode());
    let mut agent = agent(&project, "");
    let swap = format!(
        "import ctypes, threading, time
os.chdir('/data'); os.mkdir('a'); os.symlink({outside:?}, 'b'); libc = ctypes.CDLL(None)
def swap():
    for _ in range(1_000_000): libc.renameat2(-100, b'a', -100, b'b', 2); time.sleep(0.0002)
threading.Thread(target=swap, daemon=True).start()"
    );
    ask(&mut agent, "live__run", &swap);
    for _ in 0..40 {
        agent.call(PUT, json!({ "path": "a/file", "text": "ours" }));
        assert!(!agent.call(GET, json!({ "path": "a/file" })).to_string().contains("of this machine"));
        agent.call(DELETE, json!({ "path": "a/file" }));
    }
    assert_eq!(project.read("outside/file"), "of this machine");
}
