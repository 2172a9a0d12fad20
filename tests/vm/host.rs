//! A host that runs QEMU itself, and so can offer the guest anything.

use std::fs;
use std::ops::Deref;
use std::process::Command;

use strongroom_measurements::{Firmware, Payload};
use strongroom_test_support::processes::Process;
use strongroom_test_support::{Daemon, Project, WAIT_TIMEOUT, installed, prebuilt, wait_up_to};

use crate::marker;
use crate::owner::QEMU;

const MACHINE: &str = "-nodefaults -no-user-config -nic none -display none -no-reboot -accel tcg -cpu max,la57=off \
                       -M q35,vmport=off,smm=off,sata=off,smbus=off,i8042=off -m 256M -smp 2 \
                       -serial file:console -debugcon file:marks -kernel kernel -initrd initrd";
/// A TPM, whose control socket is the file `tpm`.
pub(crate) const TPM: &str =
    "-chardev socket,id=tpm,path=tpm -tpmdev emulator,id=tpm0,chardev=tpm -device tpm-tis,tpmdev=tpm0";
const REFUSAL: &str = "the firmware refuses to boot: ";

/// A folder with `firmware.fd`, `kernel`, `initrd`, `cmdline` and their `hashes`.
pub(crate) struct Host(Project);

impl Deref for Host {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.0
    }
}

impl Host {
    /// The kernel is the marker `K`, so a boot takes a second or two.
    pub(crate) fn new() -> Option<Self> {
        Self::booting(&marker::program(b'K'), b"an initrd", "nr_cpus=2")
    }

    pub(crate) fn booting(kernel: &[u8], initrd: &[u8], cmdline: &str) -> Option<Self> {
        let firmware = fs::read(prebuilt("firmware.fd").filter(|_| installed(QEMU))?).unwrap();
        let this = Self(Project::empty());
        this.write("firmware.fd", firmware);
        this.write("kernel", kernel);
        this.write("initrd", initrd);
        this.write("cmdline", cmdline);
        this.write("hashes", Payload::new(kernel, initrd, cmdline).hashes_table());
        Some(this)
    }

    /// A later option overrides an earlier one.
    pub(crate) fn qemu(&self, more: &str) -> Command {
        let firmware = Firmware::parse(&fs::read(self.path("firmware.fd")).unwrap()).unwrap();
        let hashes =
            format!("-device loader,file=hashes,addr={},force-raw=on", firmware.hashes_table_address().unwrap());
        let bios = if more.contains("if=pflash") { "" } else { "-bios firmware.fd" };
        let mut qemu = self.program(QEMU, "");
        qemu.args([MACHINE, &hashes, bios, more].into_iter().flat_map(str::split_whitespace));
        qemu.arg("-append").arg(self.read("cmdline"));
        ["console", "marks"].into_iter().for_each(|name| self.write(name, ""));
        qemu
    }

    pub(crate) fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("console")).unwrap()).into_owned()
    }

    /// Waits until the marker kernel has run or the firmware has refused, and returns the marks or the reason.
    pub(crate) fn verdict(&self, qemu: &Daemon) -> String {
        let look = || {
            let has_ended = Process::find(qemu.pid()).is_none();
            // In this order, as the firmware also refuses once the marker has returned.
            let (console, marks) = (self.console(), self.read("marks"));
            let reason = console.split_once(REFUSAL).and_then(|(_, rest)| rest.split_once('\r'));
            match reason {
                _ if marks.contains('K') => Some(marks),
                Some((reason, _)) => Some(marks + reason),
                None => has_ended.then(|| format!("{marks}QEMU ended without a verdict: {}", qemu.stderr())),
            }
        };
        wait_up_to(WAIT_TIMEOUT, || format!("a verdict: {}{}", qemu.stderr(), self.console()), look)
    }

    pub(crate) fn boot(&self, more: &str) -> String {
        self.verdict(&Daemon::start(self.qemu(more)))
    }
}
