//! The command lines of QEMU and its daemons. All run in one private folder, so sockets have short relative names, and
//! no path of the user's is ever part of a comma-separated option.

use std::path::Path;

use strongroom_protocol::boot::{GUEST_POLICY, Mode, Tpm, files};

use super::accelerator::Accelerator;
use super::{Image, Machine, link, monitor, network, requirements};

pub(super) const QEMU: &str = "qemu-system-x86_64";
pub(super) const SWTPM: &str = "swtpm";
pub(super) const VSOCK_DAEMON: &str = "vhost-device-vsock";
pub(super) const HASHES_TABLE: &str = "hashes.bin";

const TPM_SOCKET: &str = "tpm.sock";
const VHOST_SOCKET: &str = "vhost.sock";
/// Where every EPYC with SNP has it. Only a dry run on another processor uses this.
const USUAL_C_BIT: u32 = 51;

pub(super) struct Daemon {
    pub(super) words: Vec<String>,
    /// Appears when the daemon is ready for QEMU.
    pub(super) socket: &'static str,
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

pub(super) fn tpm_for_paravisor() -> Daemon {
    let socket = "paravisor.sock";
    let line = format!(
        "{SWTPM} socket --tpm2 --tpmstate dir=. --server type=unixio,path={socket} --flags not-need-init,startup-clear"
    );
    Daemon { words: split(&line).collect(), socket }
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
    let file = |name| folder.join(name).display().to_string();
    let mut whole_words = vec![("-cpu", cpu.into()), ("-bios", file(files::FIRMWARE))];
    let tpm_device = match &machine.image {
        Image::Snp { cmdline, hashes_table_address, .. } => {
            options.extend(snp_options(on_hardware, *hashes_table_address, address.cid));
            whole_words.extend([
                ("-kernel", file(files::KERNEL)),
                ("-initrd", file(files::INITRD)),
                ("-append", cmdline.clone()),
            ]);
            "tpm-tis"
        }
        Image::Azure { added_words, upstreams, .. } => {
            options.extend([
                // The network starts a pipe, in a session of its own, for each connection.
                "-sandbox on,obsolete=deny".into(),
                // OVMF cannot read FAT from a read-only disk, so writes go to a copy that is thrown away.
                format!("-drive if=none,id=disk,format=vpc,snapshot=on,file={}", files::DISK),
                "-device virtio-scsi-pci -device scsi-hd,drive=disk,bootindex=0".into(),
                "-device virtio-net-pci,netdev=net,romfile=".into(),
            ]);
            whole_words.push(("-netdev", network::options(upstreams, address.forwarded)));
            let added =
                format!("type=11,value=io.systemd.stub.kernel-cmdline-extra={}", added_words.replace(',', ",,"));
            whole_words.extend((!added_words.is_empty()).then_some(("-smbios", added)));
            "tpm-crb"
        }
    };
    if machine.tpm == Tpm::Required {
        options.push(format!(
            "-chardev socket,id=tpm,path={TPM_SOCKET} -tpmdev emulator,id=tpm0,chardev=tpm -device {tpm_device},tpmdev=tpm0"
        ));
    }
    let whole_words = whole_words.into_iter().flat_map(|(option, value)| [option.into(), value]);
    options.iter().flat_map(|line| split(line)).chain(whole_words).collect()
}

fn snp_options(on_hardware: bool, hashes_table_address: u64, cid: u32) -> [String; 3] {
    let sandbox = "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny".into();
    // A confidential guest's devices reach its memory only through bounce buffers, which these two properties select.
    let virtio = "disable-legacy=on,iommu_platform=on";
    if on_hardware {
        let c_bit = requirements::c_bit().unwrap_or(USUAL_C_BIT);
        let snp = format!("cbitpos={c_bit},reduced-phys-bits=1,kernel-hashes=on,policy={GUEST_POLICY:#x}");
        [
            sandbox,
            format!("-object sev-snp-guest,id=sev0,{snp}"),
            format!("-device vhost-vsock-pci,guest-cid={cid},{virtio}"),
        ]
    } else {
        [
            sandbox,
            format!("-device loader,file={HASHES_TABLE},addr={hashes_table_address:#x},force-raw=on"),
            format!("-chardev socket,id=vsock,path={VHOST_SOCKET} -device vhost-user-vsock-pci,chardev=vsock,{virtio}"),
        ]
    }
}

fn split(line: &str) -> impl Iterator<Item = String> {
    line.split(' ').map(String::from)
}
