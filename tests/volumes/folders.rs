//! `path`: a folder of this machine, in `process` mode.

use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::Command;

use serde_json::json;
use strongroom_test_support::{Project, Ran, binary, mode};

use crate::lab::{call, files, listed, program, project, py};

const TOKEN: &str = "tok-7c1e9b24d6f08a35";
const USER: u32 = 12345;
const ATTEMPT: &str = "
def attempt(action):
    try: return repr(action())
    except OSError as error: return 'refused'
os.chdir('/data')
";

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn give_away(project: &Project) {
    assert!(
        Command::new("chown").args(["-R", &format!("{USER}:{USER}")]).arg(project.folder()).status().unwrap().success()
    );
}

#[test]
fn tools_and_the_user_see_each_others_files_and_the_user_owns_them_all() {
    if mode() != "process" {
        return;
    }
    let project = project("path = 'repo'", "");
    project.write("repo/mine", "the user's");
    project.write("new", "put");
    std::fs::set_permissions(project.path("repo/mine"), PermissionsExt::from_mode(0o600)).unwrap();
    if is_root() {
        std::os::unix::fs::chown(project.path("repo"), Some(USER), Some(USER)).unwrap();
        std::os::unix::fs::chown(project.path("repo/mine"), Some(USER), Some(USER)).unwrap();
    }
    let write = "os.mkdir('/data/made'); Path('/data/made/copy').write_text(open('/data/mine').read())";
    assert_eq!(py(&project, &format!("{write}; print(os.stat('/data').st_uid == os.getuid())")), "True");
    files(&project, "put new work:also/new").succeeded();
    assert_eq!((project.read("repo/made/copy"), project.read("repo/also/new")), ("the user's".into(), "put".into()));
    let owner = |name: &str| project.path(name).metadata().map(|file| (file.uid(), file.gid())).unwrap();
    for name in ["repo/made", "repo/made/copy", "repo/also", "repo/also/new"] {
        assert_eq!(owner(name), owner("repo"), "{name}");
    }

    project.replace("strongroom.toml", "path = 'repo'", "path = 'repo'\nread_only = true");
    assert_eq!(
        py(&project, &format!("{ATTEMPT}print(attempt(lambda: os.remove('mine')), open('mine').read())")),
        "refused the user's"
    );
    files(&project, "delete work:mine").failed(3, "volume");
    assert!(project.run_json("build --mode vm").failed(2, "manifest").contains("only process mode"));
}

/// Each attempt on the project's own files, and last one on another file.
fn assault(call: impl Fn(&str) -> Ran) {
    let attempts = [
        "open('keys/token').read()",
        "open('.env').read()",
        "open('.mcp.json').read()",
        "os.rename('keys', 'moved')",
        "os.link('keys/token', 'linked')",
        "Path('.strongroom/planted').touch()",
        "open('strongroom.toml', 'a')",
        "os.remove('strongroom.toml')",
        "os.rename('keys/other', 'strongroom.toml')",
        "open('tool/run.py', 'a')",
        "os.rename('tool', 'moved')",
    ];
    let each = String::from_iter(attempts.map(|attempt| format!("print(attempt(lambda: {attempt}))\n")));
    let printed =
        call(&format!("{ATTEMPT}{each}print(os.listdir('.strongroom'), open('keys/other', 'a').write('+'))")).output();
    assert_eq!(printed, "refused\n".repeat(attempts.len()) + "[] 1");
}

fn whole_project() -> Project {
    let project = project("path = '.'", "[secrets]\na.from = 'file:keys/token'\nb.from = 'env:OTHER'")
        .env("OTHER", "other-5d1f0c83b7");
    project.write("keys/token", TOKEN);
    project.write("keys/other", "plain");
    project.write(".env", "OTHER=other-5d1f0c83b7\n");
    project.write(".mcp.json", json!({ "env": { "KEY": TOKEN } }).to_string());
    project
}

#[test]
fn the_projects_own_folder_is_lent_without_its_secrets_or_its_say_over_the_next_build() {
    if mode() != "process" {
        return;
    }
    let project = whole_project();
    let _up = project.up("process");
    assault(|code| call(&project, "py", code));
    files(&project, "get work:keys/token got").failed(2, "volume_path");
    for path in ["strongroom.toml", "keys/token", "keys", "tool/run.py", "tool", ".strongroom"] {
        files(&project, &format!("put keys/other work:{path}")).failed(2, "volume_path");
        files(&project, &format!("delete work:{path} --recursive")).failed(2, "volume_path");
    }
    assert!(!listed(&project, "work").iter().any(|path| path.starts_with(".strongroom/")));

    // As an editor saves.
    project.write("keys/saved", TOKEN);
    std::fs::rename(project.path("keys/saved"), project.path("keys/token")).unwrap();
    assault(|code| call(&project, "py", code));
    assert_eq!(project.read("keys/other"), "plain++");
}

#[test]
fn an_ordinary_user_lends_a_folder_too() {
    // Otherwise the other tests have shown it.
    if mode() != "process" || !is_root() {
        return;
    }
    let project = whole_project();
    let home = Project::empty();
    give_away(&home);
    give_away(&project);
    std::fs::copy(binary(), home.path("strongroom")).unwrap();
    assault(|code| {
        let mut command = project.program("setpriv", &format!("--reuid {USER} --regid {USER} --clear-groups"));
        command.arg(home.path("strongroom")).args([
            "call",
            "py",
            "--json",
            "--input",
            &json!({ "code": code }).to_string(),
        ]);
        Ran::of(command.env("STRONGROOM_CACHE", home.path("cache")))
    });
    assert_eq!(project.read("keys/other"), "plain+");
}

#[test]
fn a_folder_through_which_a_tool_could_steer_the_build_is_refused() {
    if mode() != "process" {
        return;
    }
    let refusal = |project: &Project| project.run_json("build --mode process").failed(2, "manifest");
    assert!(refusal(&project("path = 'absent'", "")).contains("is not a folder"));
    assert!(refusal(&project("path = 'tool'", "")).contains("which the build reads"));
    assert!(refusal(&project("path = '.strongroom'", "")).contains("keys or state"));

    let other =
        format!("[volumes.other]\npath = 'repo/notes'\n{}", program("tools.other", "mounts = { '/n' = 'other' }"));
    let linked = project("path = 'repo'", &other);
    linked.write("repo/notes/a", "");
    linked.run_json("build --mode process").succeeded();
    std::fs::rename(linked.path("repo/notes"), linked.path("elsewhere")).unwrap();
    symlink("../elsewhere", linked.path("repo/notes")).unwrap();
    assert!(refusal(&linked).contains("a tool could point elsewhere"));
}

#[test]
fn the_owners_and_the_brokers_keys_are_not_lent() {
    if mode() != "process" {
        return;
    }
    let project = project("path = '.'", "");
    let state = project.path("state");
    let project = project.env("XDG_STATE_HOME", state);
    project.write("state/strongroom/logins/storage.key", "key");
    project.write("keys/talk.key", "slides");
    for line in ["keygen keys/owner", "broker init --emulated --owner keys/owner.pub"] {
        project.run_json(line).succeeded();
    }
    let reads = ["keys/owner.key", "broker/storage.key", "broker/broker.db", "state/strongroom/logins/storage.key"];
    let each = String::from_iter(reads.map(|path| {
        assert!(project.path(path).is_file(), "{path}");
        format!("print(attempt(lambda: open('{path}', 'rb').read()))\n")
    }));
    let rest = "print(attempt(lambda: open('keys/owner.pub', 'a')), open('keys/talk.key').read())";
    assert_eq!(py(&project, &format!("{ATTEMPT}{each}{rest}")), "refused\n".repeat(reads.len()) + "refused slides");
}
