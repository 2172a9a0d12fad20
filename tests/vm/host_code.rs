//! Tables and devices that a dishonest host offers the real kernel, outside of what is measured.

use std::fs;
use std::sync::OnceLock;

use rustix::process::Signal;
use strongroom_test_support::{Daemon, Ran, WAIT_TIMEOUT, installed, wait_up_to};

use crate::host::Host;
use crate::marker::{self, laid_out};
use crate::owner::Owner;

/// Writes `A` to QEMU's debug port as soon as an interpreter loads it.
const TABLE: &str = r#"
DefinitionBlock ("", "SSDT", 2, "HOST", "MARKER", 1) {
    OperationRegion (PORT, SystemIO, 0xE9, 1)
    Field (PORT, ByteAcc, NoLock, Preserve) { MARK, 8 }
    MARK = 0x41
}
"#;

/// Devices that the kernel has a built-in driver for.
const DEVICES: &str =
    "-device nvme,serial=host -device virtio-serial-pci -device pcie-root-port,chassis=1 -device pci-serial";

/// An MADT with two vCPUs, and an entry that has Linux wake the second by writing to an address of the host's choice.
fn madt_with_wake_up_entry() -> Vec<u8> {
    let mut madt = laid_out(
        88,
        &[
            (0, b"APIC\x58\0\0\0\x05\0HOST  "),
            (36, &0xfee0_0000_u32.to_le_bytes()),
            (44, &[0, 8, 0, 0, 1, 0, 0, 0]),
            (52, &[0, 8, 1, 1, 1, 0, 0, 0]),
            (60, &[1, 12, 0, 0, 0, 0, 0xc0, 0xfe]),
            (72, &[0x10, 16]),
            (80, &0x81_0000_u64.to_le_bytes()),
        ],
    );
    madt[9] = madt.iter().fold(0, |sum: u8, byte| sum.wrapping_sub(*byte));
    madt
}

/// The script of QEMU's table loader: allocate two files, and patch the first to point at the second.
fn table_loader() -> Vec<u8> {
    let allocate = |name| laid_out(128, &[(0, &[1]), (4, name), (60, &[16]), (64, &[1])]);
    let point = laid_out(128, &[(0, &[2]), (4, b"opt/root"), (60, b"opt/madt"), (120, &[8])]);
    [allocate(b"opt/root"), allocate(b"opt/madt"), point].concat()
}

/// The real kernel, modules and command line, with `inspector.c` as init.
fn inspected_host() -> Option<Host> {
    let owner = Owner::new()?;
    owner.write("inspector.c", include_str!("inspector.c"));
    Ran::of(&mut owner.program("cc", "-static -s -o inspector inspector.c")).succeeded();
    owner.extend("runtime = \"inspector\"");
    owner.build("vm");
    let [kernel, initrd] = ["dist/kernel", "dist/initrd"].map(|name| fs::read(owner.path(name)).unwrap());
    Host::booting(&kernel, &initrd, &owner.read("dist/cmdline"))
}

fn inspect(host: &Host, more: &str) -> String {
    let qemu = Daemon::start(host.qemu(more));
    let look = || Some(host.console()).filter(|console| console.contains("inspected"));
    wait_up_to(WAIT_TIMEOUT, || qemu.stderr() + &host.console(), look)
}

/// What follows `before` in each line that has it.
fn after<'a>(console: &'a str, before: &str) -> Vec<&'a str> {
    console.lines().filter_map(|line| Some(line.split_once(before)?.1)).collect()
}

/// The driver of each `gcm(aes)` that the kernel has.
fn gcm_drivers(console: &str) -> Vec<&str> {
    let lines = Vec::from_iter(console.lines());
    let pairs = lines.windows(2).filter(|pair| pair[0].starts_with("name") && pair[0].ends_with(": gcm(aes)"));
    pairs.filter_map(|pair| pair[1].rsplit(' ').next()).collect()
}

/// The console of one boot that is offered a MADT, SMBIOS and more devices. Two tests share it.
fn console_with_extras() -> Option<&'static str> {
    static CONSOLE: OnceLock<Option<String>> = OnceLock::new();
    let boot = || {
        let host = inspected_host()?;
        host.write("madt", madt_with_wake_up_entry());
        host.write("root", [0; 8]);
        host.write("loader", table_loader());
        // Without ACPI of its own, QEMU passes on ours.
        let acpi = "-M acpi=off -fw_cfg name=etc/table-loader,file=loader -fw_cfg name=opt/root,file=root \
                    -fw_cfg name=opt/madt,file=madt";
        Some(inspect(&host, &format!("{acpi} -smbios type=1,manufacturer=HOST {DEVICES} -m 3G -cpu EPYC-v4")))
    };
    CONSOLE.get_or_init(boot).as_deref()
}

#[test]
fn the_kernel_sees_no_table_of_the_hosts_and_drives_no_extra_device() {
    let Some(console) = console_with_extras() else { return };
    let tables = after(console, "] ACPI: ").into_iter().filter(|line| line.get(4..7) == Some(" 0x"));
    let tables = Vec::from_iter(tables.map(|line| (&line[..4], line.contains("STRONG"))));
    assert_eq!(tables, ["RSDP", "XSDT", "FACP", "DSDT", "HPET", "APIC"].map(|name| (name, true)));
    assert!(console.contains("Brought up 1 node, 2 CPUs"), "{console}");
    assert!(console.contains("DMI not present") && !console.contains("HOST"), "{console}");
    assert!(console.contains("[mem 0x0000000100000000-0x000000013fffffff] usable"), "{console}");

    // A kernel that gains a built-in driver, or renames one that the command line names, fails here.
    assert_eq!(after(console, "/sys/bus/pci/drivers/"), ["virtio-pci"]);
    assert_eq!(after(console, "/sys/bus/virtio/drivers/"), ["vmw_vsock_virtio_transport"]);
}

#[test]
fn linux_neither_reuses_nor_calls_the_firmwares_memory() {
    let Some(console) = console_with_extras() else { return };
    let address = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    let usable = after(console, "BIOS-e820: [mem ").into_iter().filter_map(|range| range.split_once("] usable"));
    let usable = usable.map(|(range, _)| range.split_once('-').unwrap());
    let usable = Vec::from_iter(usable.map(|(first, last)| address(first)..=address(last)));
    assert!(!usable.is_empty(), "{console}");
    // The first page tables and stack, and then the two volumes of drivers.
    for page in (0x80_0000..0x100_0000).step_by(4096) {
        assert!(!usable.iter().any(|range| range.contains(&page)), "{page:#x} is in {usable:x?}");
    }
    let kept = (3 << 30) - usable.iter().map(|range| range.end() + 1 - range.start()).sum::<u64>();
    assert!(kept < 64 << 20, "the firmware keeps {} MiB", kept >> 20);

    let shown = after(console, "/sys/firmware/efi/");
    assert!(shown.contains(&"systab") && !shown.contains(&"runtime-map"), "{shown:?}");
}

#[test]
fn report_requests_use_the_processors_aes_or_none() {
    let Some(console) = console_with_extras() else { return };
    let drivers = gcm_drivers(console);
    assert!(!drivers.is_empty() && drivers.iter().all(|driver| driver.contains("aesni")), "{drivers:?}");
    // This module would make a `gcm(aes)` from the generic AES on demand.
    assert!(!console.contains("-gcm.ko"), "{console}");
}

#[test]
#[ignore = "one more boot"]
fn a_host_that_hides_the_processors_aes_gets_no_other() {
    let Some(host) = inspected_host() else { return };
    let console = inspect(&host, "-cpu EPYC-v4,aes=off");
    assert_eq!(gcm_drivers(&console), [""; 0]);
    assert!(after(&console, "not loaded ").iter().any(|module| module.contains("aesni_intel")), "{console}");
}

/// Launches with an ACPI table, an option ROM, a shim and more, all of which would leave a mark.
fn launch_with_extras(change: impl FnOnce(&Owner), judge: impl FnOnce(&Owner, &Daemon)) {
    let Some(owner) = Owner::new().filter(|_| installed("iasl")) else { return };
    owner.write("table.asl", TABLE);
    assert!(owner.program("iasl", "table.asl").output().unwrap().status.success());
    owner.write("rom", marker::option_rom(b'R'));
    owner.write("shim", marker::program(b'S'));
    owner.build("vm");
    let broker = owner.push();
    change(&owner);
    let extras = format!(
        "-debugcon file:project/marks -acpitable file=project/table.aml -device e1000,romfile=project/rom \
         -shim project/shim -fw_cfg name=opt/ovmf/X-PciMmio64Mb,string=0 -smbios type=11,value=HOST {DEVICES}"
    );
    let launcher = Daemon::start(owner.with_qemu(owner.launch(&broker), r#"ln -s "$PROJECT" project"#, &extras));
    judge(&owner, &launcher);
    assert_eq!(owner.read("marks"), "");
    launcher.end(Signal::KILL);
}

#[test]
fn an_enclave_serves_as_usual_whatever_the_host_adds() {
    launch_with_extras(
        |_| (),
        |owner, launcher| assert_eq!(owner.call(&launcher.line_with("ready: ")), "has the secret\n"),
    );
}

#[test]
#[ignore = "one more boot"]
fn init_refuses_a_kernel_that_has_started_its_acpi_interpreter() {
    launch_with_extras(
        |owner| owner.replace("dist/cmdline", "acpi_init", "renamed_init"),
        |_, launcher| drop(launcher.logged("error [acpi]")),
    );
}

#[test]
fn the_launcher_shows_why_the_firmware_refused() {
    let Some(owner) = Owner::new() else { return };
    owner.build("vm");
    let broker = owner.push();
    let mut launch = owner.with_qemu(owner.launch(&broker), "echo >>initrd", "");
    launch.env_remove("STRONGROOM_LOG");
    let launcher = Daemon::start(launch);
    assert_eq!(launcher.wait().code(), Some(4));
    launcher.logged("the firmware refuses to boot: the initrd does not match its hash");
}
