//! The command lines of QEMU and its daemons. All run in one private folder, so sockets have short relative names, and
//! no path of the user's is ever part of a comma-separated option.

use std::path::Path;

use strongroom_protocol::boot::{Mode, Tpm, files};

use super::accelerator::Accelerator;
use super::{Image, Machine, azure, link, monitor, snp};

pub(super) const QEMU: &str = "qemu-system-x86_64";
pub(super) const SWTPM: &str = "swtpm";
pub(super) const VSOCK_DAEMON: &str = "vhost-device-vsock";
pub(super) const HASHES_TABLE: &str = "hashes.bin";

const TPM_SOCKET: &str = "tpm.sock";
pub(super) const VHOST_SOCKET: &str = "vhost.sock";
pub(super) struct Daemon {
    pub(super) words: Vec<String>,
    /// Appears when the daemon is ready for QEMU.
    pub(super) socket: &'static str,
}

/// What a platform adds to QEMU's command line.
pub(super) struct Devices {
    /// Split at their spaces.
    pub(super) options: Vec<String>,
    /// Options whose values may have spaces.
    pub(super) whole_words: Vec<(&'static str, String)>,
    pub(super) tpm: &'static str,
}

pub(super) fn daemons(machine: &Machine) -> Vec<Daemon> {
    let daemon = |socket, line: String| Daemon { words: split(&line).collect(), socket };
    let tpm = format!("{SWTPM} socket --tpm2 --tpmstate dir=. --ctrl type=unixio,path={TPM_SOCKET} --terminate");
    let (cid, path) = (link::FIRST_CID, link::DAEMON_SOCKET);
    let vsock = format!("{VSOCK_DAEMON} --guest-cid {cid} --socket {VHOST_SOCKET} --uds-path {path}");
    let tpm = (machine.tpm == Tpm::Required).then(|| daemon(TPM_SOCKET, tpm));
    let needs_vsock = machine.mode != Mode::Hardware && matches!(machine.image, Image::Snp { .. });
    tpm.into_iter().chain(needs_vsock.then(|| daemon(VHOST_SOCKET, vsock))).collect()
}

pub(super) fn qemu(machine: &Machine, folder: &Path, accelerator: Accelerator, address: link::Address) -> Vec<String> {
    let Machine { vcpus, memory_mib, .. } = machine;
    let on_hardware = machine.mode == Mode::Hardware;
    let (accelerator, cpu) = match accelerator {
        Accelerator::Kvm if on_hardware => ("kvm", machine.vcpu_type.as_str()),
        Accelerator::Kvm => ("kvm", "host"),
        // A fifth level of page tables only slows an emulated processor.
        Accelerator::Tcg => ("tcg", "max,la57=off"),
    };
    let confidential = if on_hardware { ",confidential-guest-support=sev0" } else { "" };
    let mut options = vec![
        format!("{QEMU} -nodefaults -no-user-config -nic none -display none -no-reboot"),
        format!("-accel {accelerator} -smp {vcpus} -m {memory_mib}M"),
        format!("-machine q35,memory-backend=ram0,vmport=off,smm=off,sata=off,smbus=off,i8042=off{confidential}"),
        format!("-object memory-backend-memfd,id=ram0,size={memory_mib}M,share=on"),
        format!("-qmp unix:{},server=on,wait=off", monitor::SOCKET),
    ];
    options.extend((!on_hardware).then(|| "-serial stdio".into()));
    let mut whole_words = vec![("-cpu", cpu.into()), ("-bios", folder.join(files::FIRMWARE).display().to_string())];
    let devices = match &machine.image {
        Image::Snp { cmdline, hashes_table_address, .. } => {
            snp::devices(on_hardware, folder, cmdline, *hashes_table_address, address.cid)
        }
        Image::Azure { added_words, upstreams, .. } => azure::devices(added_words, upstreams, address),
    };
    options.extend(devices.options);
    whole_words.extend(devices.whole_words);
    let tpm_device = devices.tpm;
    if machine.tpm == Tpm::Required {
        options.push(format!(
            "-chardev socket,id=tpm,path={TPM_SOCKET} -tpmdev emulator,id=tpm0,chardev=tpm -device {tpm_device},tpmdev=tpm0"
        ));
    }
    let whole_words = whole_words.into_iter().flat_map(|(option, value)| [option.into(), value]);
    options.iter().flat_map(|line| split(line)).chain(whole_words).collect()
}

fn split(line: &str) -> impl Iterator<Item = String> {
    line.split(' ').map(String::from)
}
