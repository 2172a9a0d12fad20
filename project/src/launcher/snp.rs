//! Platform `snp`: the measured files of a `vm` or `hardware` build as they are now on disk, and their launch.

use std::path::Path;
use std::sync::Arc;

use strongroom_emulator::Emulator;
use strongroom_host::Boot;
use strongroom_host::qemu::{Image, Machine};
use strongroom_local::{files, note};
use strongroom_measurements::{Firmware, LaunchDigest, MeasureError, Payload, Vcpus, explain};
use strongroom_protocol::boot::{Reference, files as names};
use strongroom_protocol::{Check, Digest, Failure};

use super::launch::Launch;

const MAX_FILE_BYTES: usize = 1 << 30;
/// Linux reads no more on x86.
const MAX_CMDLINE_BYTES: usize = 2047;

pub(super) fn boot(launch: &Launch) -> Result<(Boot, Option<Arc<Emulator>>), Failure> {
    let image = GuestImage::read(&launch.folder, &launch.reference, launch.cmdline.clone())?;
    // The broker alone decides, and tells the host only the check's name.
    for difference in &image.differences {
        note(format_args!("warning: this launch will not measure as reference.json says: {difference}"));
    }
    let emulator = launch.reference.mode.is_emulated().then(|| Emulator::for_snp_vm(image.launch_digest, launch.fault));
    Ok((Boot::Qemu(image.machine.into()), emulator.transpose()?.map(Arc::new)))
}

pub struct GuestImage {
    pub machine: Machine,
    pub launch_digest: LaunchDigest,
    /// How these inputs differ from the ones in the reference. Empty if they do not.
    pub differences: Vec<String>,
}

impl GuestImage {
    /// `cmdline` is apart from the folder, as a fault may have changed it.
    pub fn read(folder: &Path, reference: &Reference, cmdline: String) -> Result<Self, Failure> {
        let (firmware_image, firmware) = read_firmware(&folder.join(names::FIRMWARE))?;
        let [kernel, initrd] = [names::KERNEL, names::INITRD].map(|name| read_payload(&folder.join(name)));
        let (kernel, initrd) = (kernel?, initrd?);
        let payload = Payload::new(&kernel, &initrd, &cmdline);
        let vcpu_type = reference.vcpu_type.parse().map_err(unmeasurable)?;
        let vcpus = Vcpus::new(reference.vcpus, vcpu_type).map_err(unmeasurable)?;
        let launch_digest = firmware.launch_digest(Some(&payload), vcpus).map_err(unmeasurable)?;

        let mut differences = Vec::new();
        let expected = expected_digest(reference)?;
        if launch_digest != expected {
            let inputs = [&firmware_image[..], &kernel, &initrd, cmdline.as_bytes()];
            differences.extend(changed_files(reference, inputs).into_iter().map(|(_, text)| text));
            let others = explain(&firmware, Some(&payload), vcpus, expected, None).map_err(unmeasurable)?;
            differences.extend(others.iter().map(ToString::to_string));
        }
        let machine = Machine {
            mode: reference.mode,
            tpm: reference.tpm,
            vcpus: reference.vcpus,
            vcpu_type: vcpu_type.to_string(),
            memory_mib: reference.memory_mib,
            image: Image::Snp {
                hashes_table: payload.hashes_table(),
                hashes_table_address: firmware.hashes_table_address().map_err(unmeasurable)?,
                kernel,
                initrd,
                cmdline,
            },
            firmware: firmware_image,
        };
        Ok(Self { machine, launch_digest, differences })
    }
}

/// Given the firmware, kernel, initrd and command line: the name of each that is not the reference's, and a sentence.
pub fn changed_files(reference: &Reference, contents: [&[u8]; 4]) -> Vec<(&'static str, String)> {
    let inputs = [("firmware", "firmware"), ("kernel", "kernel"), ("initrd", "initrd"), ("cmdline", "command line")];
    let changed = |((input, words), bytes): ((&'static str, &str), &[u8])| {
        let is_changed = reference.inputs.get(input).is_some_and(|built| *built != Digest::of(bytes));
        is_changed.then(|| (input, format!("the {words} differs from the one that was built")))
    };
    inputs.into_iter().zip(contents).filter_map(changed).collect()
}

pub fn expected_digest(reference: &Reference) -> Result<LaunchDigest, Failure> {
    let digest = reference.launch_digest.as_deref().unwrap_or_default().parse();
    digest.map_err(|error| files::unreadable(names::REFERENCE.as_ref(), error))
}

pub fn read_firmware(path: &Path) -> Result<(Vec<u8>, Firmware), Failure> {
    let image = files::read(path, Firmware::MAX_BYTES)?;
    let firmware = Firmware::parse(&image).map_err(|error| files::unreadable(path, error))?;
    Ok((image, firmware))
}

pub fn read_payload(path: &Path) -> Result<Vec<u8>, Failure> {
    files::read(path, MAX_FILE_BYTES)
}

pub fn read_cmdline(path: &Path) -> Result<String, Failure> {
    String::from_utf8(files::read(path, MAX_CMDLINE_BYTES)?).map_err(|error| files::unreadable(path, error))
}

pub fn unmeasurable(error: MeasureError) -> Failure {
    Failure::usage(Check::Input, error)
}
