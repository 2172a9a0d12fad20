//! A damaged cache mends itself.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use strongroom_local::user_cache;
use strongroom_protocol::Digest;
use strongroom_test_support::{Project, wait_until};

/// A project with a cache of its own, whose files are old enough for results to be remembered.
fn settled() -> Project {
    let project = Project::new("[tools.t]\ncommand = ['cat', '/tool/data']\nfiles = 'tool'");
    project.write("tool/data", "whole");
    // The emulator's keys are slow to make.
    std::fs::create_dir(project.path("cache")).unwrap();
    std::os::unix::fs::symlink(user_cache("emulator").unwrap(), project.path("cache/emulator")).unwrap();
    let written = SystemTime::now();
    wait_until("the files have settled", || written.elapsed().is_ok_and(|age| age > Duration::from_millis(2100)));
    let cache = project.path("cache");
    project.env("STRONGROOM_CACHE", cache)
}

fn files_in(project: &Project, folder: &str) -> Vec<PathBuf> {
    Vec::from_iter(project.path(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()))
}

/// Changes the first file's contents, and leaves the archive's size and time as they were.
fn rot(project: &Project, folder: &str) {
    let file = File::options().write(true).open(&files_in(project, folder)[0]).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(b"rot", 512).unwrap();
    file.set_modified(modified).unwrap();
}

#[test]
fn damage_to_any_part_is_mended_by_the_command_that_meets_it() {
    let project = settled();
    let call = || assert_eq!(project.run(&["call", "t"]).ok(), "whole");
    let build = || {
        project.run(&["build", "--out", "out"]).ok();
        let archive = &files_in(&project, "out/archives")[0];
        assert!(archive.ends_with(format!("{}.tar", Digest::of(&std::fs::read(archive).unwrap()))));
    };
    call();
    rot(&project, "cache/archives");
    call();
    rot(&project, "cache/archives");
    build();
    rot(&project, "out/archives");
    build();

    // Each memo here ends with a digest in quotes, and is still well formed with another digit.
    for memo in files_in(&project, "cache/memo") {
        let mut bytes = std::fs::read(&memo).unwrap();
        let digit = bytes.len() - 2;
        bytes[digit] = if bytes[digit] == b'0' { b'1' } else { b'0' };
        std::fs::write(memo, bytes).unwrap();
    }
    call();
    for path in [files_in(&project, "cache/memo"), files_in(&project, "cache/archives")].concat() {
        std::fs::remove_file(&path).and_then(|()| std::fs::create_dir(&path)).unwrap();
    }
    call();
    std::fs::remove_dir_all(project.path("cache/archives")).unwrap();
    project.write("cache/archives", "");
    call();
}

#[test]
fn what_a_killed_command_left_is_removed_and_what_is_in_use_is_not() {
    let project = settled();
    let names = ["cache/archives/.tmpLeft", ".strongroom/run-left", "cache/archives/.tmpBusy"];
    project.write(names[0], "half");
    project.write(&format!("{}/deployment.json", names[1]), "half");
    project.write(names[2], "half");
    let [.., busy] = names.map(|name| {
        let file = File::open(project.path(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_hours(1)).unwrap();
        file
    });
    busy.lock().unwrap();
    project.run(&["call", "t"]).ok();
    assert_eq!(names.map(|name| project.path(name).exists()), [false, false, true]);
}
