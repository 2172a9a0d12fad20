//! A lasting volume's tree comes back as it was, whoever wrote to it and how.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::json;
use strongroom_test_support::{Project, mode, wait_for, wait_until};

use crate::lab::{AT_DATA, agent, ask, call, files, listed, program, project, py};

const LASTING: &str = "lifetime = 'lasting'\nsize = '32MiB'";
const MAKE: &str = "
import random
os.chdir('/data'); random.seed(1)
os.makedirs('a/b/empty'); Path('a/large').write_bytes(random.randbytes(700_000)); Path('a/nothing').touch()
for n in range(700): Path(f'a/b/{n}').write_text(str(n % 9))
os.link('a/large', 'again'); os.symlink('/etc//passwd', 'link'); os.symlink('x' * 300, 'long'); os.mkfifo('pipe')
with open('holes', 'wb') as file:
    for n in range(30): file.seek(n << 35); file.write(b'%d' % n)
    file.truncate(1 << 41)
open(b'odd\\xff\\n' + b'n' * 200, 'w').write('odd')
os.mkdir(b'\\xe9t\\xe9'); open(b'\\xe9t\\xe9/' + b'x' * 100, 'w').write('summer')
os.makedirs('shut/in'); Path('shut/in/closed').write_text('closed'); os.chmod('shut/in/closed', 0); os.chmod('shut', 0o100)
os.chmod('a/large', 0o751); os.utime('a/b', ns=(1, -1_234_567_890_123)); os.utime('link', (5, 6), follow_symlinks=False)
";
const DESCRIBE: &str = "
import hashlib, stat
def describe(path):
    s = os.lstat(path); line = [path, oct(s.st_mode), s.st_mtime_ns]
    if stat.S_ISLNK(s.st_mode): line.append(os.readlink(path))
    if stat.S_ISREG(s.st_mode):
        os.chmod(path, 0o400); file = open(path, 'rb'); os.chmod(path, s.st_mode)
        line += [s.st_size, s.st_blocks, s.st_nlink, hashlib.md5(file.read(1 << 20) + os.pread(file.fileno(), 9, 29 << 35)).hexdigest()]
    print(ascii(line))
    if stat.S_ISDIR(s.st_mode):
        os.chmod(path, 0o500)
        for name in sorted(os.listdir(path)): describe(f'{path}/{name}')
        os.chmod(path, s.st_mode)
for name in sorted(os.listdir('/data')): describe('/data/' + name)
";

#[test]
fn modes_links_times_holes_and_empty_folders_come_back_and_a_seed_does_not() {
    let project = project(&format!("{LASTING}\nfrom = 'seed'"), "");
    project.write("seed/kept", "kept");
    project.write("seed/gone", "gone");
    let up = project.up(&mode());
    py(&project, MAKE);
    files(&project, "delete work:gone").succeeded();
    let before = py(&project, DESCRIBE);
    assert!(before.contains("/data/kept") && before.lines().count() > 700);
    call(&project, "py", "Path('/data/failed').write_text('all the same'); exit(3)").failed(1, "exit_status");
    up.end(Signal::KILL);

    let _up = project.up(&mode());
    assert_eq!(py(&project, "print(open('/data/failed').read()); os.remove('/data/failed')"), "all the same");
    assert_eq!(py(&project, DESCRIBE), before);

    project.run(&["volumes", "export", "work", "work.tar"]).succeeded();
    let check = "mkdir out && tar -xf work.tar -C out 2>/dev/null && cd out && chmod -R u+rwX . && \
                 stat -c '%s %h' again holes && readlink link && readlink long | wc -c && cat shut/in/closed odd* */xx* && dd if=holes bs=1 skip=996432412672 count=2";
    let unpacked = project.program("sh", "-c").arg(check).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&unpacked.stdout),
        "700000 2\n2199023255552 1\n/etc//passwd\n301\nclosedoddsummer29"
    );
}

#[test]
fn writes_that_change_no_time_are_stored_too() {
    let project = project(LASTING, &program("servers.live", &format!("{AT_DATA}\nlifetime = 'session'")));
    let up = project.up(&mode());
    let mut agent = agent(&project, "");
    ask(&mut agent, "py", "for name in 'abcd': Path('/data', name).write_text(name * 10)");
    let map = "import mmap
def mapped(name):
    file = os.open('/data/' + name, os.O_RDWR | os.O_NOATIME); view = mmap.mmap(file, 0); os.close(file); view[0]
    return view
";
    ask(&mut agent, "live__run", &format!("{map}held = mapped('a')"));
    ask(&mut agent, "py", &format!("{map}mapped('b')[:3] = b'new'"));
    ask(
        &mut agent,
        "py",
        "was = os.stat('/data/c'); open('/data/c', 'r+').write('new'); os.utime('/data/c', ns=(0, was.st_mtime_ns))",
    );
    ask(&mut agent, "py", "os.truncate('/data/d', 3); os.truncate('/data/d', 10)");
    ask(&mut agent, "live__run", "held[:3] = b'new'");
    up.end(Signal::KILL);
    drop(agent);

    let _up = project.up(&mode());
    let read = py(&project, "print(*(Path('/data', name).read_text().replace('\\0', '0') for name in 'abcd'))");
    assert_eq!(read, "newaaaaaaa newbbbbbbb newccccccc ddd0000000");
}

/// The sizes of the files under a folder.
fn stored(folder: &Path) -> BTreeMap<PathBuf, u64> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let sizes = entries.flat_map(|entry| match entry.metadata() {
        Ok(file) if file.is_file() => [(entry.path(), file.len())].into(),
        _ => stored(&entry.path()),
    });
    sizes.collect()
}

#[test]
fn only_what_changed_is_written_and_small_blocks_do_not_pile_up() {
    let project = project(LASTING, "");
    let up = project.up(&mode());
    let (mut agent, folder) = (agent(&project, ""), project.path(".strongroom/volumes"));
    let mut written_by = |code: &str| {
        let before = stored(&folder);
        ask(&mut agent, "py", code);
        stored(&folder).iter().filter(|(path, _)| !before.contains_key(*path)).map(|(_, size)| size).sum::<u64>()
    };
    assert!(written_by("Path('/data/a').write_bytes(os.urandom(12 << 20))") > 12 << 20);
    assert_eq!(written_by("Path('/data/a').read_bytes()"), 0);
    assert!(
        (1024..300 << 10).contains(&written_by("os.pwrite(os.open('/data/a', os.O_WRONLY), b'x' * 1024, 5_000_000)"))
    );
    assert!(written_by("os.rename('/data/a', '/data/b')") < 16 << 10);
    written_by("os.remove('/data/b')");

    for number in 0..80 {
        agent.text("strongroom__put_file", json!({ "path": format!("{number:03}"), "text": number.to_string() }));
    }
    wait_until("old blocks to go", || stored(&folder).len() < 70);
    up.end(Signal::KILL);
    let _up = project.up(&mode());
    assert_eq!(
        py(&project, "print(sum(int(path.read_text()) == int(path.name) for path in Path('/data').iterdir()))"),
        "80"
    );
}

#[test]
fn a_tree_that_cannot_be_stored_fails_its_call_and_gives_way_to_the_stored_one() {
    let project = project(LASTING, &program("servers.live", &format!("{AT_DATA}\nlifetime = 'session'")));
    let _up = project.up(&mode());
    let mut agent = agent(&project, "");
    ask(&mut agent, "live__run", "Path('/data/state').write_text('stored')");
    let deep = |levels| format!("os.makedirs('/data' + '/d' * {levels}, exist_ok=True)");
    py(&project, &deep(256));
    call(&project, "py", &format!("os.remove('/data/state'); {}", deep(257))).failed(1, "volume_path");
    assert_eq!(ask(&mut agent, "live__run", "print(at_start)"), "stored", "its server has been started afresh");
    let links = "for n in range(300): os.symlink('a' * 4095, f'/data/{n}')";
    assert!(call(&project, "py", links).failed(1, "volume_path").contains("symbolic links"));
    assert_eq!(listed(&project, "work").len(), 257);

    py(&project, "Path('/data/large').write_bytes(os.urandom(100_000))");
    project.replace("strongroom.toml", "32MiB", "64KiB");
    assert!(call(&project, "py", "").failed(1, "volume_size").contains("raise that again"));
    project.replace("strongroom.toml", "64KiB", "1MiB");
    assert_eq!(py(&project, "print(os.path.getsize('/data/large'))"), "100000");
}

#[test]
fn a_call_that_is_approved_after_a_take_over_is_committed() {
    let project = project(LASTING, &program("tools.wary", &format!("{AT_DATA}\nask = true")));
    let code = json!({ "code": "open('/data/ledger', 'a').write('paid')" });
    assert!(project.call("wary", &code).failed(3, "approval_timeout").contains("`strongroom up`"));

    let up = project.up(&mode());
    py(&project, "Path('/data/ledger').touch()");
    let mut agent = agent(&project, "");
    let call = agent.begin_call("wary", code);
    let waiting =
        wait_for("the request", || project.run_json("status").json()["deployments"][0]["approvals"].get(0).cloned());
    project.run_json("volumes hand-over work").succeeded();
    wait_until("the enclave to hear of it", || files(&project, "list work").code == Some(0));
    project.run(&["approve", waiting["id"].as_str().unwrap()]).succeeded();
    assert_ne!(agent.answer(call)["result"]["isError"], true);
    up.end(Signal::KILL);
    assert_eq!(project.run(&["files", "get", "work:ledger", "-"]).ok(), "paid");
}

#[test]
#[ignore = "needs a guest, whose memory is known"]
fn idle_volumes_are_closed_to_make_room_and_lose_nothing() {
    let names = ["a", "b", "c", "d"];
    let tables = names.map(|name| {
        format!(
            "[volumes.{name}]\nlifetime = 'lasting'\nsize = '128MiB'\n[tools.{name}]\nmounts = {{ '/data' = '{name}' }}\n\
             command = ['sh', '-c', 'cat /data/mark || (echo {name} > /data/mark; head -c 100M /dev/zero > /data/ballast)']\n\
             root.debian = ['dash', 'coreutils']\nlimits.time = '10m'\n"
        )
    });
    let project = Project::new(&format!("[machine]\nmemory = '900MiB'\n{}", tables.concat()));
    let _up = project.up("vm");
    let round = || names.map(|name| project.call(name, &json!({})).output()).concat();
    assert_eq!([round(), round()], ["", "a\nb\nc\nd\n"]);
    let openings = project.run(&["audit", "export"]).ok().matches("volume_opened").count();
    assert!(openings > names.len(), "none was closed");
}
