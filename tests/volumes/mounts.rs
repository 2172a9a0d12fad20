//! Who shares a volume, for how long, and how much it holds.

use serde_json::json;
use strongroom_test_support::mode;

use crate::lab::{AT_DATA, agent, ask, call, files, listed, program, project, py};

const CALLERS: &str = "
[callers.ada]
key = 'ada.pub'
tools = ['py', 'live__run']
[callers.bob]
key = 'bob.pub'
tools = ['py', 'live__run']
[callers.eve]
key = 'eve.pub'
tools = ['bare']
";

#[test]
fn a_callers_sandboxes_share_its_volume_live_and_no_other_caller_does() {
    let live = program("servers.live", "lifetime = 'session'\nwarm = 2\nmounts = { '/home/user/notes' = 'work' }");
    let project = project("from = 'seed'", &format!("{live}{}{CALLERS}", program("tools.bare", "")));
    project.write("seed/deep/first", "seeded");
    for caller in ["ada", "bob", "eve"] {
        project.run(&["keygen", caller]).succeeded();
    }
    let _up = project.up(&mode());
    let [mut ada, mut bob, mut eve] =
        ["ada", "bob", "eve"].map(|caller| agent(&project, &format!("--key {caller}.key")));

    assert_eq!(ask(&mut ada, "live__run", "held = open('/home/user/notes/deep/first'); print(held.read())"), "seeded");
    ask(&mut ada, "py", "open('/data/deep/first', 'a').write(' by ada')");
    assert_eq!(ask(&mut ada, "live__run", "print(held.read().strip())"), "by ada");
    assert_eq!(ask(&mut bob, "live__run", "print(open('/home/user/notes/deep/first').read())"), "seeded");
    assert_eq!(ask(&mut bob, "py", "print(open('/data/deep/first').read())"), "seeded");
    assert_eq!(ask(&mut eve, "bare", "print(os.path.exists('/data'))"), "False");
    assert_eq!(eve.tools(), ["bare"]);
    files(&project, "list work --key eve.key").failed(3, "volume");

    drop(ada);
    assert_eq!(project.line("files get work:deep/first - --key ada.key").output().unwrap().stdout, b"seeded by ada");

    project.run(&["revoke", "caller", "ada"]).succeeded();
    files(&project, "list work --key ada.key").failed(3, "revoked");
    project.run(&["revoke", "tool", "py"]).succeeded();
    files(&project, "list work --key bob.key").succeeded();
    project.run(&["revoke", "tool", "live"]).succeeded();
    files(&project, "list work --key bob.key").failed(3, "volume");
}

#[test]
fn a_server_for_each_call_starts_with_the_files_as_they_are_now() {
    let below_tmp = program("tools.low", "mounts = { '/tmp/a/b' = 'work' }\nworkdir = '/tmp/a/b/made'");
    let project = project("", &(program("servers.fresh", &format!("{AT_DATA}\nwarm = 2")) + &below_tmp));
    let _up = project.up(&mode());
    let mut agent = agent(&project, "");
    assert_eq!(ask(&mut agent, "fresh__run", "print(at_start); Path('/data/state').write_text('one')"), "nothing");
    assert_eq!(ask(&mut agent, "fresh__run", "print(at_start)"), "one");
    ask(&mut agent, "low", "Path('../state').write_text('two'); Path('here').touch()");
    assert_eq!(ask(&mut agent, "fresh__run", "print(at_start)"), "two");
    assert_eq!(listed(&project, "work"), ["made", "made/here", "state"]);

    let tools = agent.request("tools/list", json!({}));
    let description = |name: &str| {
        tools["result"]["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap()["description"]
            .to_string()
    };
    assert!(description("fresh__run").contains("/data (volume `work`)"));
    assert!(description("strongroom__put_file").contains("`work`, which tools see at /data or /tmp/a/b"));
}

#[test]
fn a_volume_holds_its_size_and_its_count_of_files_and_no_more() {
    let project = project("size = '1MiB'", "");
    let _up = project.up(&mode());
    py(&project, "Path('/data/a').write_bytes(bytes(1 << 20))");
    call(&project, "py", "Path('/data/b').write_bytes(bytes(8192))").failed(1, "volume_size");
    assert_eq!(py(&project, "print(os.path.getsize('/data/a'))"), "1048576", "a full volume can be read");
    py(&project, "os.remove('/data/a'); os.remove('/data/b')");

    project.write("large", vec![1; (1 << 20) + 1]);
    files(&project, "put large work:a").failed(1, "volume_size");
    assert!(listed(&project, "work").is_empty());

    py(&project, "for n in range(256 + 1024): Path(f'/data/{n}').touch()");
    call(&project, "py", "Path('/data/more').touch()").failed(1, "volume_size");
}

#[test]
fn a_volumes_pages_are_not_the_tools_memory_and_its_room_is_not_either() {
    let small = program("tools.small", &format!("{AT_DATA}\nlimits = {{ memory = '40MiB', time = '10m' }}"));
    let project = project("size = '200MiB'", &small);
    let _up = project.up(&mode());
    call(&project, "small", "with open('/data/a', 'wb') as file:\n for _ in range(64): file.write(bytes(1 << 20))")
        .succeeded();
    call(&project, "small", "import time; held = b'x' * (64 << 20); time.sleep(500)").failed(1, "memory");
    assert_eq!(call(&project, "small", "print(os.path.getsize('/data/a') >> 20)").output(), "64");
}

#[test]
fn a_volume_that_the_enclave_has_no_memory_for_is_refused() {
    let project = project("size = '1TiB'", "");
    let _up = project.up(&mode());
    assert!(call(&project, "py", "").failed(4, "volume_size").contains("[machine]"));
}
