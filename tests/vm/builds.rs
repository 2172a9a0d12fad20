//! What `build` writes for a virtual machine, and what it refuses.

use std::fs;

use strongroom_protocol::Digest;
use strongroom_test_support::{Ran, prebuilt};

use crate::layers;
use crate::owner::Owner;

fn failure(owner: &Owner, mode: &str) -> (i32, String) {
    let ran = owner.run_json(&format!("build --mode {mode} --out dist"));
    let [check, message] = ["check", "message"].map(|field| ran.json()[field].as_str().unwrap_or_default().to_owned());
    (ran.code.unwrap(), format!("{check}: {message}"))
}

/// `scripts/check-reproducible` does the same for the runtime and the firmware.
#[test]
fn two_builds_in_different_folders_with_different_caches_give_the_same_bytes() {
    let (Some(first), Some(second)) = (Owner::new(), Owner::new()) else { return };
    for name in ["agent.pub", "broker/broker.pub"] {
        fs::copy(first.path(name), second.path(name)).unwrap();
    }
    [&first, &second].into_iter().for_each(layers::add_tools);
    first.build("vm");
    let mut build = second.line("build --mode vm --out dist --locked");
    Ran::of(build.env("STRONGROOM_CACHE", second.path("cache"))).succeeded();
    let differences = first.program("diff", "--recursive --brief dist").arg(second.path("dist")).output().unwrap();
    assert!(differences.status.success(), "{differences:?}");
    let mut names = Vec::from_iter(first.path("dist").read_dir().unwrap().map(|entry| entry.unwrap().file_name()));
    names.sort();
    let expected = "archives cmdline declared.json deployment.json firmware.fd initrd kernel reference.json";
    assert_eq!(names.join(" ".as_ref()), expected);
}

#[test]
fn hardware_takes_unreviewed_firmware_only_by_its_digest() {
    let Some(owner) = Owner::new() else { return };
    fs::copy(prebuilt("firmware.fd").unwrap(), owner.path("own.fd")).unwrap();
    owner.edit("own.fd", |bytes| bytes[0x3_0000] ^= 1);
    let digest = Digest::of(&fs::read(owner.path("own.fd")).unwrap());
    owner.extend("firmware = { path = \"own.fd\" }");
    owner.build("vm");
    let (code, message) = failure(&owner, "hardware");
    assert!(code == 3 && message.starts_with("firmware: ") && message.contains(&digest.to_string()), "{message}");

    owner.replace("strongroom.toml", "\"own.fd\"", &format!("\"own.fd\", sha256 = \"{digest}\""));
    owner.build("hardware");
    owner.edit("own.fd", |bytes| bytes[0x3_0001] ^= 1);
    assert!(matches!(failure(&owner, "vm"), (3, message) if message.contains("and the manifest names")));
}

#[test]
fn the_firmware_that_debian_12_builds_is_on_the_reviewed_list() {
    let Some(owner) = Owner::new() else { return };
    let compiler = owner.program("gcc", "--version").output().unwrap().stdout;
    if String::from_utf8_lossy(&compiler).contains("Debian 12.2.0-14+deb12u1") {
        owner.build("hardware");
    }
}

#[test]
fn unfit_parts_are_refused_with_the_reason() {
    let Some(owner) = Owner::new() else { return };
    let manifest = owner.read("strongroom.toml");
    for (line, code, reason) in [
        ("firmware = \"probe.c\"", 2, "not an OVMF image"),
        ("memory = \"961GiB\"", 2, "at most 960GiB"),
        ("kernel = \"probe.c\"", 2, "not an EFI program"),
        ("runtime = \"probe.c\"", 2, "not an x86-64 ELF program"),
        (&format!("runtime = {:?}", prebuilt("strongroom-enclave-azure").unwrap()), 2, "another platform than `snp`"),
        ("runtime = \"/bin/bash\"", 2, "which a guest does not have"),
    ] {
        owner.write("strongroom.toml", manifest.replace("memory = \"512MiB\"", ""));
        owner.extend(line);
        let (actual, message) = failure(&owner, "vm");
        assert!(actual == code && message.contains(reason), "{line}: {actual} {message}");
    }
}
