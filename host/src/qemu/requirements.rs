//! What a machine needs to run a guest, each with its fix. `doctor` shows them all, and a launch stops at the first.

use std::arch::x86_64::__cpuid;
use std::path::Path;
use std::process::Command;

use rustix::fs::Access;
use strongroom_protocol::boot::{Mode, Platform, Tpm};
use strongroom_protocol::{Check, Failure};

use super::command::{QEMU, SWTPM, VSOCK_DAEMON};

/// Older ones change the kernel's header as they load it, so that the firmware refuses it.
const QEMU_MAJOR: u32 = 10;
const MEMORY_ENCRYPTION_LEAF: u32 = 0x8000_001f;
const SNP_SUPPORTED: u32 = 1 << 4;

pub struct Requirement {
    pub check: Check,
    /// What was found, or what is missing and how to get it.
    pub outcome: Result<String, String>,
}

pub fn of(mode: Mode, platform: Platform, tpm: Tpm) -> Vec<Requirement> {
    let mut all = match mode {
        Mode::Process => return Vec::new(),
        Mode::Vm if platform == Platform::Azure => vec![(Check::Qemu, qemu())],
        Mode::Vm => {
            let fix = "run `scripts/setup`, or `cargo install --locked vhost-device-vsock`";
            vec![(Check::Qemu, qemu()), (Check::VsockDaemon, version(VSOCK_DAEMON, fix))]
        }
        Mode::Hardware => {
            let mut all = vec![(Check::SnpCpu, processor())];
            all.extend(kernel_and_devices(Path::new("/")));
            all.extend([(Check::SnpFirmware, firmware()), (Check::SnpQemu, qemu().and_then(with_snp))]);
            all
        }
    };
    all.extend((tpm == Tpm::Required).then(|| (Check::Swtpm, version(SWTPM, "install the swtpm package"))));
    all.into_iter().map(|(check, outcome)| Requirement { check, outcome }).collect()
}

pub(super) fn insist(mode: Mode, platform: Platform, tpm: Tpm) -> Result<(), Failure> {
    of(mode, platform, tpm).into_iter().try_for_each(|Requirement { check, outcome }| {
        outcome.map(drop).map_err(|lack| Failure::unavailable(check, format!("`{mode}` mode cannot run here: {lack}")))
    })
}

/// The bit of a physical address that marks a page as encrypted, if this processor has SNP (CPUID Fn8000_001F).
pub(super) fn c_bit() -> Option<u32> {
    let leaf = (__cpuid(0x8000_0000).eax >= MEMORY_ENCRYPTION_LEAF).then(|| __cpuid(MEMORY_ENCRYPTION_LEAF))?;
    (leaf.eax & SNP_SUPPORTED != 0).then_some(leaf.ebx & 0x3f)
}

pub(super) fn can_use(device: &Path) -> bool {
    rustix::fs::access(device, Access::READ_OK | Access::WRITE_OK).is_ok()
}

fn processor() -> Result<String, String> {
    let lack = "this processor offers no SEV-SNP; use an AMD EPYC 7003 or later, and not from inside a VM";
    c_bit().map(|bit| format!("SEV-SNP, with C-bit {bit}")).ok_or(lack.into())
}

fn kernel_and_devices(root: &Path) -> [(Check, Result<String, String>); 5] {
    let text = |path| std::fs::read_to_string(root.join(path)).unwrap_or_default();
    let judged = |holds: bool, found: &str, lack: &str| if holds { Ok(found.into()) } else { Err(lack.into()) };
    let device = |name, module| {
        let path = root.join("dev").join(name);
        match (path.exists(), can_use(&path)) {
            (_, true) => Ok(format!("/dev/{name}")),
            (true, false) => Err(format!(
                "this user cannot open /dev/{name}; join the group `kvm`, and install the udev rule 70-strongroom.rules"
            )),
            (false, _) => Err(format!("there is no /dev/{name}; run `modprobe {module}`")),
        }
    };
    // Linux drops the flag when the BIOS has left SNP off.
    let bios = judged(
        text("proc/cpuinfo").split_ascii_whitespace().any(|flag| flag == "sev_snp"),
        "SNP is enabled",
        "/proc/cpuinfo does not list `sev_snp`; in the BIOS enable SMEE, SEV-SNP, SNP memory coverage and the IOMMU",
    );
    let kernel = judged(
        text("sys/module/kvm_amd/parameters/sev_snp").trim() == "Y",
        "KVM can run SNP guests",
        "KVM cannot run SNP guests; use Linux 6.11 or later, with `kvm_amd.sev_snp=1` and without `iommu=pt`",
    );
    [
        (Check::SnpBios, bios),
        (Check::SnpKernel, kernel),
        (Check::KvmDevice, device("kvm", "kvm_amd")),
        (Check::SevDevice, device("sev", "ccp")),
        (Check::VsockDevice, device("vhost-vsock", "vhost_vsock")),
    ]
}

fn firmware() -> Result<String, String> {
    let lack = |cause: String| {
        format!("the SEV firmware does not answer ({cause}); install AMD's version 1.51 or later, and read `dmesg`")
    };
    let mut device = sev::firmware::host::Firmware::open().map_err(|error| lack(error.to_string()))?;
    let status = device.snp_platform_status().map_err(|error| lack(error.to_string()))?;
    let ((major, minor), tcb) = (status.version, status.reported_tcb_version);
    Ok(format!("SEV firmware {major}.{minor}.{}, SNP level {}, microcode {}", status.build_id, tcb.snp, tcb.microcode))
}

fn qemu() -> Result<String, String> {
    let fix = format!("install qemu-system-x86 {QEMU_MAJOR} or later (on Debian 12, from bookworm-backports)");
    let line = version(QEMU, &fix)?;
    let major = line.split(' ').find_map(|word| word.split_once('.')?.0.parse::<u32>().ok());
    if major >= Some(QEMU_MAJOR) { Ok(line) } else { Err(format!("{line} is too old; {fix}")) }
}

fn with_snp(version: String) -> Result<String, String> {
    match output(QEMU, &["-object", "help"]) {
        Some(objects) if objects.contains("sev-snp-guest") => Ok(version),
        _ => Err(format!("{version} was built without SEV-SNP; use your distribution's build")),
    }
}

fn version(program: &str, fix: &str) -> Result<String, String> {
    let text = output(program, &["--version"]).ok_or_else(|| format!("{program} is not on the PATH; {fix}"))?;
    Ok(text.split(['\n', ',', '(']).next().unwrap_or_default().trim_end().into())
}

fn output(program: &str, arguments: &[&str]) -> Option<String> {
    Some(String::from_utf8_lossy(&Command::new(program).args(arguments).output().ok()?.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use strongroom_protocol::Check;

    #[test]
    fn each_missing_part_of_an_snp_host_fails_its_own_requirement() {
        let parts = [
            (Check::SnpBios, "proc/cpuinfo", "flags\t: sev sev_es sev_snp\n"),
            (Check::SnpKernel, "sys/module/kvm_amd/parameters/sev_snp", "Y\n"),
            (Check::KvmDevice, "dev/kvm", ""),
            (Check::SevDevice, "dev/sev", ""),
            (Check::VsockDevice, "dev/vhost-vsock", ""),
        ];
        for missing in parts.map(|(name, ..)| Some(name)).into_iter().chain([None]) {
            let root = tempfile::tempdir().unwrap();
            for (_, path, text) in parts.iter().filter(|(name, ..)| Some(*name) != missing) {
                fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
                fs::write(root.path().join(path), text).unwrap();
            }
            let failed = super::kernel_and_devices(root.path()).into_iter().filter(|(_, outcome)| outcome.is_err());
            assert_eq!(failed.map(|(name, _)| name).collect::<Vec<_>>(), Vec::from_iter(missing));
        }
    }
}
