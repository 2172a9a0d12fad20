//! `[machine]`: the virtual machine, as far as it is measured.

use std::path::PathBuf;

use strongroom_measurements::VcpuType;
use strongroom_protocol::Digest;
use strongroom_protocol::boot::{Platform, Tpm};

use super::node::{Node, Read};

pub struct Machine {
    pub platform: Platform,
    pub vcpus: u32,
    pub vcpu_type: String,
    pub memory_mib: u64,
    pub firmware: Option<Firmware>,
    pub kernel: Option<PathBuf>,
    pub runtime: Option<PathBuf>,
    pub tpm: Tpm,
}

pub struct Firmware {
    pub path: PathBuf,
    /// The owner's word for firmware that is not on the reviewed list.
    pub sha256: Option<Digest>,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            platform: Platform::default(),
            vcpus: 2,
            vcpu_type: "EPYC-v4".into(),
            memory_mib: 2048,
            firmware: None,
            kernel: None,
            runtime: None,
            tpm: Tpm::default(),
        }
    }
}

/// QEMU's models whose L3 cache claims "complex indexing", which no EPYC has, so that the security processor refuses
/// their CPUID table. A name without a version means version 1. Each row's first name has the same launch digest.
const UNLAUNCHABLE_VCPU_TYPES: [(&str, &[&str]); 3] = [
    ("EPYC-v4", &["EPYC", "EPYC-v1", "EPYC-v2", "EPYC-v3", "EPYC-IBPB"]),
    ("EPYC-Rome-v3", &["EPYC-Rome", "EPYC-Rome-v1", "EPYC-Rome-v2"]),
    ("EPYC-Milan-v2", &["EPYC-Milan", "EPYC-Milan-v1"]),
];

impl Machine {
    /// Emulation takes any type, and an SNP host does not.
    pub fn check_vcpu_type_for_snp(&self) -> Result<(), String> {
        let given = &self.vcpu_type;
        let is_among = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(given));
        match UNLAUNCHABLE_VCPU_TYPES.iter().find(|(_, refused)| is_among(refused)) {
            None => Ok(()),
            Some((working, _)) => Err(format!(
                "an SEV-SNP host refuses to launch QEMU's `{given}`; write `vcpu_type = \"{working}\"` under [machine]"
            )),
        }
    }
}

pub(super) fn read(node: &Node) -> Read<Machine> {
    let table = node.table(&["platform", "vcpus", "vcpu_type", "memory", "firmware", "kernel", "runtime", "tpm"])?;
    let defaults = Machine::default();
    let memory = table.optional("memory", |memory| memory.size(128 << 20..=4 << 40))?;
    let machine = Machine {
        platform: table.optional("platform", Node::deserialize)?.unwrap_or(defaults.platform),
        vcpus: table.optional("vcpus", |vcpus| vcpus.integer(1..=255))?.unwrap_or(defaults.vcpus),
        vcpu_type: table
            .optional("vcpu_type", |kind| kind.parse::<VcpuType>().and(kind.string()))?
            .unwrap_or(defaults.vcpu_type),
        memory_mib: memory.map_or(defaults.memory_mib, |bytes| bytes.div_ceil(1 << 20)),
        firmware: table.optional("firmware", firmware)?,
        kernel: table.optional("kernel", Node::path)?,
        runtime: table.optional("runtime", Node::path)?,
        tpm: table.optional("tpm", Node::deserialize)?.unwrap_or(defaults.tpm),
    };
    if machine.platform == Platform::Azure && machine.tpm == Tpm::None {
        return Err(table.required("tpm")?.error("on azure only the TPM's quote covers the image, so it is required"));
    }
    Ok(machine)
}

fn firmware(node: &Node) -> Read<Firmware> {
    if !node.is_table() {
        return Ok(Firmware { path: node.path()?, sha256: None });
    }
    let table = node.table(&["path", "sha256"])?;
    Ok(Firmware { path: table.required("path")?.path()?, sha256: table.optional("sha256", Node::parse)? })
}
