//! What a dishonest host can tell the firmware. `K` is the mark of the hashed kernel, and no other mark may appear.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;

use strongroom_test_support::{Daemon, WAIT_TIMEOUT, installed, wait_until, wait_up_to};

use crate::host::{Host, TPM};
use crate::marker::{self, laid_out};

#[test]
fn an_option_rom_does_not_run() {
    let Some(host) = Host::new() else { return };
    host.write("rom", marker::option_rom(b'R'));
    for aperture in ["", "-fw_cfg name=opt/ovmf/X-PciMmio64Mb,string=0"] {
        assert_eq!(host.boot(&format!("-device e1000,romfile=rom {aperture}")), "K", "{aperture}");
    }
}

#[test]
fn a_shim_or_a_disk_does_not_run() {
    let Some(host) = Host::new() else { return };
    fs::create_dir_all(host.path("disk/EFI/BOOT")).unwrap();
    host.write("disk/EFI/BOOT/BOOTX64.EFI", marker::program(b'D'));
    host.write("shim", marker::program(b'S'));
    let disk =
        "-drive if=none,id=disk,format=raw,readonly=on,file=fat:disk -device virtio-blk-pci,drive=disk,bootindex=1";
    assert_eq!(host.boot(&format!("-shim shim {disk}")), "K");
}

/// QEMU traces what the guest asks for. A firmware that gains an input fails here, until the threat model lists it.
#[test]
fn the_firmware_reads_only_the_listed_fw_cfg_items_and_pci_devices() {
    let Some(host) = Host::new().filter(|_| installed("swtpm")) else { return };
    let _tpm = Daemon::start(host.program("swtpm", "socket --tpm2 --tpmstate dir=. --ctrl type=unixio,path=tpm"));
    wait_until("swtpm's socket", || host.path("tpm").exists());
    let offered = format!("{TPM} -device e1000,romfile= -fw_cfg name=opt/ovmf/X-PciMmio64Mb,string=0");
    assert_eq!(host.boot(&format!("{offered} -trace fw_cfg_select -trace pci_cfg_read -D trace")), "K");

    let trace = host.read("trace");
    let words_after = |before| trace.lines().filter_map(move |line| line.split_once(before)?.1.split(' ').next());
    assert_eq!(BTreeSet::from_iter(words_after("pci_cfg_read ")), ["ICH9-LPC", "mch"].into());
    let keys = BTreeSet::from_iter(words_after(" key 0x").map(|key| u16::from_str_radix(key, 16).unwrap()));
    let (fixed, files): (Vec<_>, Vec<_>) = keys.into_iter().partition(|&key| key < 0x20);
    // The signature, the features, the number of vCPUs, a size and data each for the initrd and the command line, and
    // the list of files.
    assert_eq!(fixed, [0x00, 0x01, 0x05, 0x0b, 0x12, 0x14, 0x15, 0x19]);
    assert_eq!(files.len(), 1, "the kernel is the only file");
}

#[test]
fn a_file_swapped_after_it_was_hashed_is_refused() {
    let swaps = [
        ("kernel", marker::program(b'X'), "the kernel does not match its hash"),
        ("initrd", b"another initrd".into(), "the initrd does not match its hash"),
        ("initrd", Vec::new(), "the initrd does not match its hash"),
        ("cmdline", b"nr_cpus=1".into(), "the command line does not match its hash"),
        ("hashes", vec![0; 176], "the command line does not match its hash"),
    ];
    for (name, bytes, reason) in swaps {
        let Some(host) = Host::new() else { return };
        host.write(name, bytes);
        let verdict = host.boot("");
        assert!(verdict.starts_with(reason), "{name}: {verdict}");
    }
}

#[test]
fn a_kernel_that_the_table_leaves_out_is_refused() {
    let Some(host) = Host::new() else { return };
    let mut table = fs::read(host.path("hashes")).unwrap();
    // The table's length. The kernel's entry is the last.
    table[16] -= 50;
    host.write("hashes", table);
    assert!(host.boot("").starts_with("the kernel does not match its hash"));
}

/// QEMU gives an ELF kernel's size as the span of its segments, and 8 KiB as the size of its setup part.
fn kernel_whose_sizes_wrap() -> Vec<u8> {
    const LOAD: u64 = 1;
    const NOTE: u64 = 4;
    let segment = |kind, address: u64| [kind, 0x100, address, address, 24, 24, 4].map(u64::to_le_bytes).concat();
    let segments = [segment(LOAD, 0x10_0000), segment(LOAD, 0x10_0000 + 0xffff_f000 - 24), segment(NOTE, 0)];
    laid_out(
        0x2000,
        &[
            (0, b"\x7fELF\x02\x01\x01"),
            // An x86-64 program whose three segments are listed after this header.
            (16, &[2, 0, 62, 0, 1]),
            (32, &[64]),
            (52, &[64, 0, 56, 0, 3]),
            (64, &segments.concat()),
            // The note with a PVH entry point, without which QEMU takes no ELF file.
            (0x100, b"\x04\0\0\0\x08\0\0\0\x12\0\0\0Xen\0\0\0\x10"),
        ],
    )
}

#[test]
fn sizes_that_wrap_or_pass_their_limit_are_refused() {
    let Some(host) = Host::booting(&kernel_whose_sizes_wrap(), b"an initrd", "") else { return };
    assert!(host.boot("").starts_with("there is no kernel"), "{}", host.console());

    let with_line = |length| Host::booting(&marker::program(b'K'), b"", &"x".repeat(length)).unwrap().boot("");
    assert_eq!(with_line((64 << 10) - 1), "K");
    assert_eq!(with_line(64 << 10), "the kernel, initrd or command line is over its size limit");

    let host = Host::new().unwrap();
    fs::File::create(host.path("initrd")).unwrap().set_len(240 << 20).unwrap();
    assert_eq!(host.boot(""), "the kernel and initrd do not fit in memory");
}

#[test]
fn an_unfit_machine_is_refused() {
    let Some(host) = Host::new() else { return };
    for (change, verdict) in [
        ("-m 128M", "K"),
        ("-m 127M", "the memory below 4 GiB is not between 128 and 2816 MiB"),
        ("-smp 3", "K"),
        ("-smp 1", "fewer vCPUs have started than the command line's nr_cpus"),
        ("-cpu max,tcg-cpuid=off", "the hypervisor is neither KVM nor QEMU's emulator"),
        ("-M pc", "the machine is not a q35"),
    ] {
        assert_eq!(host.boot(change), verdict, "{change}");
    }
}

/// Writes these registers of the CMOS before the first instruction runs.
fn boot_with_cmos(host: &Host, registers: &[(u8, u8)]) -> String {
    let qemu = Daemon::start(host.qemu("-S -monitor unix:monitor,server=on,wait=off"));
    let mut monitor = wait_up_to(WAIT_TIMEOUT, || qemu.stderr(), || UnixStream::connect(host.path("monitor")).ok());
    for (register, value) in registers {
        writeln!(monitor, "o /b 0x70 {register}\no /b 0x71 {value}").unwrap();
    }
    writeln!(monitor, "cont").unwrap();
    host.verdict(&qemu)
}

#[test]
fn the_cmos_cannot_ask_for_a_resume_or_misplace_memory() {
    let Some(host) = Host::new() else { return };
    assert_eq!(boot_with_cmos(&host, &[(0x0f, 0xfe)]), "K");
    assert_eq!(boot_with_cmos(&host, &[(0x35, 0xfe)]), "the memory below 4 GiB is not between 128 and 2816 MiB");
    // The first ends memory at 1 TiB, where the emulated processor's addresses end, and the second 64 KiB later.
    assert_eq!(boot_with_cmos(&host, &[(0x5d, 0xff)]), "K");
    let too_much = boot_with_cmos(&host, &[(0x5d, 0xff), (0x5b, 1)]);
    assert_eq!(too_much, "there is more memory than the processor can address");
}

/// Stock firmware that finds flash takes its variables from there, and writes its own at every boot.
#[test]
fn flash_is_not_used_for_variables() {
    let Some(host) = Host::new() else { return };
    let before = fs::read(host.path("firmware.fd")).unwrap();
    assert_eq!(host.boot("-drive if=pflash,format=raw,file=firmware.fd"), "K");
    assert!(fs::read(host.path("firmware.fd")).unwrap() == before, "the firmware wrote to its flash");
}
