//! Platform `snp`: firmware, kernel and initrd as files, all under the launch digest.

use std::collections::BTreeMap;

use strongroom_measurements::{Firmware, LaunchDigest, MeasureError, Payload, Vcpus, WithdrawnFirmware};
use strongroom_protocol::boot::{Mode, files};
use strongroom_protocol::{Digest, Failure};

use super::{Linux, Pcrs, read};
use crate::build::Output;
use crate::{Manifest, disk, prebuilt};

/// With more, QEMU moves memory above 1 TiB, where the firmware does not look for it.
const MAX_MEMORY_GIB: u64 = 960;

pub(super) fn check(manifest: &Manifest, mode: Mode) -> Result<(), Failure> {
    if manifest.machine.memory_mib > MAX_MEMORY_GIB << 10 {
        return Err(manifest.error(format!("on platform `snp`, `memory` is at most {MAX_MEMORY_GIB}GiB")));
    }
    firmware(manifest, mode).map(drop)
}

/// Adds to `inputs` what is measured.
pub(super) fn build(
    manifest: &Manifest,
    mode: Mode,
    linux: &Linux,
    output: &Output,
    inputs: &mut BTreeMap<String, Digest>,
) -> Result<(LaunchDigest, Pcrs), Failure> {
    let (machine, (image, firmware)) = (&manifest.machine, firmware(manifest, mode)?);
    let unmeasurable = |error: MeasureError| manifest.error(error.to_string());
    let payload = Payload::new(&linux.kernel, &linux.initrd, &linux.cmdline);
    let vcpus = machine.vcpu_type.parse().and_then(|kind| Vcpus::new(machine.vcpus, kind)).map_err(unmeasurable)?;
    let launch_digest = firmware.launch_digest(Some(&payload), vcpus).map_err(unmeasurable)?;
    let pcrs = payload.pcrs().map_err(unmeasurable)?;
    inputs.insert("firmware".into(), Digest::of(&image));
    for (name, bytes) in [(files::FIRMWARE, &image), (files::KERNEL, &linux.kernel), (files::INITRD, &linux.initrd)] {
        output.write(name, bytes)?;
    }
    output.remove(files::DISK)?;
    Ok((launch_digest, pcrs))
}

fn firmware(manifest: &Manifest, mode: Mode) -> Result<(Vec<u8>, Firmware), Failure> {
    let path = prebuilt::firmware(&manifest.machine)?;
    let image = read(&path)?;
    let firmware = Firmware::parse(&image).and_then(|firmware| firmware.hashes_table_address().map(|_| firmware));
    let firmware = firmware.map_err(|error| disk::unreadable(&path, error))?;
    let (path, digest) = (path.display(), Digest::of(&image));
    if mode == Mode::Hardware {
        WithdrawnFirmware::check(&digest.0)
            .map_err(|error| Failure::refused("firmware", format!("{path}: {error}")))?;
    }
    match manifest.machine.firmware.as_ref().and_then(|firmware| firmware.sha256) {
        Some(named) if named != digest => {
            Err(Failure::refused("firmware", format!("{path} has the digest {digest}, and the manifest names {named}")))
        }
        None if mode == Mode::Hardware && !firmware.is_reviewed() => Err(Failure::refused(
            "firmware",
            format!(
                "{path} is not on the reviewed list, and stock OVMF builds run code that the launch digest does not \
                 cover; use the firmware that `scripts/setup` builds or, if you have reviewed this one, write \
                 `firmware = {{ path = \"{path}\", sha256 = \"{digest}\" }}` under [machine]"
            ),
        )),
        _ => Ok((image, firmware)),
    }
}
