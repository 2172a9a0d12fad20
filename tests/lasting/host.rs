//! The host can lose a volume, but not read it, change it or turn it back.

use std::collections::BTreeSet;

use strongroom_test_support::{contains, wait_for, wait_until};

use crate::lab::{Files, Lab, files_in, is_root, replace_files};

#[test]
fn the_hosts_files_show_no_content_no_name_and_no_equality() {
    let lab = Lab::new();
    let _running = lab.deploy();
    for caller in ["agent", "other"] {
        lab.attempt(caller, "yes canary-content | head -c 2500000 > canary-name; cp canary-name twin").output();
    }
    let files = Files::from_iter(["agent", "other"].into_iter().flat_map(|caller| files_in(&lab.folder_of(caller))));
    assert!(files.values().map(Vec::len).sum::<usize>() > 2 * 2_500_000);
    let mut samples = BTreeSet::new();
    for (name, bytes) in &files {
        assert!(["canary", "notes", "agent"].iter().all(|word| !name.contains(word) && !contains(bytes, word)));
        // The content repeats every 15 bytes, and each copy is the same.
        assert!(bytes.chunks_exact(1024).skip(1).all(|chunk| samples.insert(&chunk[..16])), "{name}");
    }
}

#[test]
fn what_the_host_has_changed_swapped_turned_back_or_lost_is_refused_by_name_until_it_is_put_right() {
    let lab = Lab::new();
    let (_broker, launcher) = lab.deploy();
    lab.attempt("other", "echo theirs > file").output();
    lab.sh("echo first > file");
    let folder = lab.folder_of("agent");
    let first = files_in(&folder);
    lab.sh("echo second > file; head -c 100000 /dev/urandom > large");
    wait_until("the first root is removed", || files_in(&folder).keys().filter(|name| is_root(name)).count() == 1);
    drop(launcher);
    let (latest, theirs) = (files_in(&folder), files_in(&lab.folder_of("other")));
    let root_of = |files: &Files| files.iter().find(|(name, _)| is_root(name)).unwrap().1.clone();
    let root = latest.keys().find(|name| is_root(name)).unwrap();
    let largest = latest.iter().max_by_key(|(_, bytes)| bytes.len()).unwrap().0;
    let with = |name: &String, change: &dyn Fn(&mut Vec<u8>)| {
        let mut files = latest.clone();
        change(files.get_mut(name).unwrap());
        files
    };
    let without_largest = Files::from_iter(latest.clone().into_iter().filter(|(name, _)| name != largest));

    let _launcher = lab.launch();
    for (files, check) in [
        (with(root, &|bytes| bytes[100] ^= 1), "volume_altered"),
        (with(largest, &|bytes| bytes[50_000] ^= 1), "volume_altered"),
        (with(largest, &|bytes| bytes.truncate(9000)), "volume_altered"),
        (with(largest, &|bytes| bytes.resize(5 << 20, 0)), "volume_altered"),
        (with(largest, &|bytes| *bytes = root_of(&latest)), "volume_altered"),
        (with(root, &|bytes| *bytes = root_of(&theirs)), "volume_foreign"),
        (theirs.clone(), "volume_foreign"),
        (with(root, &|bytes| *bytes = root_of(&first)), "volume_rolled_back"),
        (first.clone(), "volume_rolled_back"),
        (without_largest, "volume_storage"),
        (Files::new(), "volume_storage"),
    ] {
        replace_files(&folder, &files);
        let message = lab.attempt("agent", "echo over > file").failed(3, check);
        assert!(message.contains("`strongroom volumes ") && message.contains("notes --caller agent"), "{message}");
        assert!(files_in(&folder) == files, "a refusal changes nothing");
    }
    assert_eq!(lab.attempt("other", "cat file").output(), "theirs\n");
    replace_files(&folder, &latest);
    assert_eq!(lab.sh("cat file"), "second\n");
}

#[test]
fn only_the_owner_can_accept_an_earlier_version_and_then_only_that_one() {
    let lab = Lab::new();
    let (_broker, launcher) = lab.deploy();
    let copies = ["one", "two", "three"].map(|word| {
        lab.sh(&format!("echo {word} > file"));
        let folder = lab.folder_of("agent");
        wait_until("one root is left", || files_in(&folder).keys().filter(|name| is_root(name)).count() == 1);
        (lab.listed("agent")["version"].take(), files_in(&folder))
    });
    drop(launcher);
    let (_launcher, folder, second) = (lab.launch(), lab.folder_of("agent"), &copies[1].0);
    replace_files(&folder, &copies[1].1);
    let message = lab.attempt("agent", "true").failed(3, "volume_rolled_back");
    assert!(message.contains(&format!("volumes accept notes --caller agent --version {second}`")), "{message}");
    lab.volumes("accept notes");
    lab.attempt("agent", "true").failed(3, "volume_rolled_back");

    lab.volumes(&format!("accept notes --version {second}"));
    replace_files(&folder, &copies[0].1);
    lab.attempt("agent", "true").failed(3, "volume_rolled_back");
    replace_files(&folder, &copies[1].1);
    assert_eq!(lab.sh("cat file; echo four > file"), "two\n");
    lab.logged("volume_adopted", |entry| entry["volume_version"] == *second);

    // The third version is now of two commits, and a root names one.
    wait_until("one root is left", || files_in(&folder).keys().filter(|name| is_root(name)).count() == 1);
    let kept = files_in(&folder);
    let root = kept.keys().find(|name| is_root(name)).unwrap();
    lab.logged("volume_committed", |entry| entry["root"] == **root);
    lab.volumes(&format!("accept notes --root {root}"));
    replace_files(&folder, &copies[2].1);
    let refused = wait_for("a refusal", || Some(lab.attempt("agent", "true")).filter(|ran| ran.code != Some(4)));
    assert!(refused.failed(3, "volume_rolled_back").contains(root));
    replace_files(&folder, &kept);
    assert_eq!(lab.sh("cat file"), "four\n");
}

#[test]
fn a_write_that_the_host_cannot_store_is_not_answered_and_not_kept() {
    let lab = Lab::new();
    let _running = lab.deploy();
    lab.sh("echo kept > file");
    let folder = lab.folder_of("agent");
    std::fs::rename(&folder, lab.path("aside")).unwrap();
    std::fs::write(&folder, "in the way").unwrap();
    lab.attempt("agent", "echo lost > file").failed(4, "volume_storage");
    std::fs::remove_file(&folder).unwrap();
    std::fs::rename(lab.path("aside"), &folder).unwrap();
    assert_eq!(lab.sh("cat file"), "kept\n");

    lab.run("launch dist --listen 127.0.0.1:0 --volumes agent.key --json").failed(4, "volume_storage");
}
