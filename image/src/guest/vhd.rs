//! The disk for Azure: a fixed-size VHD with an EFI system partition, and a partition that is a tar archive.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use gpt::mbr::ProtectiveMBR;
use gpt::partition::Partition;
use gpt::{GptConfig, partition_types};
use strongroom_protocol::azure::FILES_PARTITION;
use strongroom_protocol::boot::files;
use strongroom_protocol::{Digest, Failure};
use uuid::Uuid;

use crate::output::Output;
use crate::{disk, progress};

const SECTOR: u64 = 512;
/// Azure takes only whole mebibytes. One at each end holds the partition table and its copy.
const MIB: u64 = 1 << 20;

/// The same image and files give the same bytes.
pub(super) fn write(image: &[u8], output: &Output) -> Result<(), Failure> {
    let _progress = progress::begin("writing the disk", 0);
    let path = output.path(files::DISK);
    let written = disk::staged(&path).and_then(|mut staged| {
        fill(staged.as_file_mut(), image, output)?;
        Ok(staged.persist(&path)?)
    });
    written.map(drop).map_err(|error| disk::unwritable(&path, error))
}

fn fill(disk: &mut File, image: &[u8], output: &Output) -> io::Result<()> {
    let system = super::fat::system_partition(image, MIB as usize);
    disk.write_all_at(&system, MIB)?;
    let files_start = disk.seek(SeekFrom::Start(MIB + system.len() as u64))?;
    let mut archive = tar::Builder::new(&mut *disk);
    for name in output.served() {
        let (file, mut header) = (File::open(output.path(&name))?, tar::Header::new_ustar());
        header.set_size(file.metadata()?.len());
        header.set_mode(0o444);
        archive.append_data(&mut header, name, file)?;
    }
    let files_end = archive.into_inner()?.stream_position()?.next_multiple_of(MIB);
    let size = files_end + MIB;
    disk.set_len(size)?;

    let digest = Digest::of(image);
    let id = |part: u8| {
        let Digest(bytes) = Digest::of(&[&digest.0[..], &[part]].concat());
        uuid::Builder::from_random_bytes(std::array::from_fn(|index| bytes[index])).into_uuid()
    };
    let partition = |number: u8, part_type_guid, name: &str, start: u64, end: u64| {
        let (first_lba, last_lba) = (start / SECTOR, end / SECTOR - 1);
        (
            number.into(),
            Partition { part_type_guid, part_guid: id(number), first_lba, last_lba, flags: 0, name: name.into() },
        )
    };
    let partitions = BTreeMap::from([
        partition(1, partition_types::EFI, "system", MIB, files_start),
        partition(2, partition_types::LINUX_FS, FILES_PARTITION, files_start, files_end),
    ]);
    let sectors = u32::try_from(size / SECTOR - 1).unwrap_or(u32::MAX);
    ProtectiveMBR::with_lb_size(sectors).overwrite_lba0(disk).map_err(io::Error::other)?;
    let mut table =
        GptConfig::new().writable(true).create_from_device(&mut *disk, Some(id(0))).map_err(io::Error::other)?;
    table.update_partitions(partitions).and_then(|()| table.write()).map_err(io::Error::other)?;
    disk.write_all_at(&footer(size, id(3)), size)
}

/// As in Microsoft's "Virtual Hard Disk Image Format Specification".
fn footer(size: u64, id: Uuid) -> Vec<u8> {
    let (features, version, no_dynamic_header, created, fixed) = (2u32, 0x1_0000u32, u64::MAX, 0u32, 2u32);
    // With the largest geometry, a reader takes the size from the size field.
    let (cylinders, heads_and_sectors) = (u16::MAX, [16, 255]);
    let with_checksum = |checksum: u32| {
        let fields = [
            &b"conectix"[..],
            &features.to_be_bytes(),
            &version.to_be_bytes(),
            &no_dynamic_header.to_be_bytes(),
            &created.to_be_bytes(),
            b"strm",
            &version.to_be_bytes(),
            b"Wi2k",
            &size.to_be_bytes(),
            &size.to_be_bytes(),
            &cylinders.to_be_bytes(),
            &heads_and_sectors,
            &fixed.to_be_bytes(),
            &checksum.to_be_bytes(),
            id.as_bytes(),
        ];
        let mut footer = fields.concat();
        footer.resize(SECTOR as usize, 0);
        footer
    };
    with_checksum(!with_checksum(0).into_iter().map(u32::from).sum::<u32>())
}
