//! One enclave writes at a time.

use rustix::process::Signal;
use strongroom_test_support::{Daemon, Mischief, Tap, wait_until};

use crate::lab::{Lab, files_in, is_root};
use crate::rig::{ADMISSION, LAUNCHER};

const SECOND: u16 = LAUNCHER + 1;

#[test]
fn a_new_build_takes_the_volume_over_and_the_earlier_one_sees_its_writes() {
    let lab = Lab::new();
    let _running = lab.deploy();
    lab.sh("echo one >> log");
    lab.replace("strongroom.toml", "time = '10m'", "time = '9m'");
    lab.build_and_push("");
    let _second = Daemon::ready(lab.launcher(SECOND, "blocks"));
    assert_eq!(lab.attempt_at(SECOND, "agent", "echo two >> log; cat log").output(), "one\ntwo\n");
    assert_eq!(lab.sh_soon(LAUNCHER, "cat log"), "one\ntwo\n");
}

#[test]
fn a_writer_that_has_not_heard_of_a_take_over_can_neither_commit_nor_remove() {
    let lab = Lab::new();
    let _broker = lab.serve();
    lab.build_and_push("");
    let tap = Tap::before(lab.at(ADMISSION));
    let mut first = lab.launcher(LAUNCHER, "blocks");
    first.args(["--broker", &tap.address.to_string()]);
    let (first, second) = (Daemon::ready(first), Daemon::ready(lab.launcher(SECOND, "blocks")));
    lab.sh("head -c 2000000 /dev/urandom > shared; sha256sum shared > sum; echo first > file");

    tap.set(Mischief::Stall);
    lab.attempt_at(SECOND, "agent", "echo second > file").output();
    let folder = lab.folder_of("agent");
    let version = lab.listed("agent")["version"].take();
    let before = files_in(&folder);
    std::thread::scope(|scope| {
        let stale = scope.spawn(|| lab.attempt("agent", "rm shared; echo stale > file"));
        let has_written = || files_in(&folder).keys().any(|name| is_root(name) && !before.contains_key(name));
        wait_until("the stale writer's root", || has_written() || stale.is_finished());
        tap.set(Mischief::None);
        stale.join().unwrap().failed(4, "volume_taken");
    });
    assert_eq!(lab.listed("agent")["version"], version);

    first.end(Signal::TERM);
    second.end(Signal::TERM);
    let _third = lab.launch();
    assert_eq!(lab.sh("sha256sum --quiet -c sum; cat file"), "second\n");
}
