//! What a guest is started with, and what a build tells the launcher and the broker about it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use crate::Digest;

/// Names inside a build's output folder.
pub mod files {
    pub const FIRMWARE: &str = "firmware.fd";
    pub const KERNEL: &str = "kernel";
    pub const INITRD: &str = "initrd";
    pub const CMDLINE: &str = "cmdline";
    pub const DISK: &str = "disk.vhd";
    pub const DEPLOYMENT: &str = "deployment.json";
    pub const REFERENCE: &str = "reference.json";

    pub fn archive(digest: &crate::Digest) -> String {
        format!("archives/{digest}.tar")
    }

    pub fn layer(digest: &crate::Digest) -> String {
        format!("archives/{digest}.squashfs")
    }
}

/// Folders of the initrd. Init loads the kernel modules in each by the order of their names.
pub mod modules {
    pub const VSOCK: &str = "/modules/vsock";
    pub const LAYERS: &str = "/modules/layers";
    pub const SNP: &str = "/modules/snp";
    pub const HYPER_V: &str = "/modules/hyper-v";
    pub const VIRTIO: &str = "/modules/virtio";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Emulated, with no VM, root or hardware.
    #[default]
    Process,
    /// Emulated, with the real image under QEMU.
    Vm,
    Hardware,
}

impl Mode {
    pub fn is_emulated(self) -> bool {
        self != Self::Hardware
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    #[default]
    Snp,
    Azure,
}

/// Whether a quote goes with the report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tpm {
    #[default]
    Required,
    None,
}

macro_rules! spelled_as_in_serde {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }

        impl FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                Self::deserialize(text.into_deserializer())
            }
        }
    )*};
}

spelled_as_in_serde!(Mode, Platform, Tpm);

/// Every setting that the runtime takes. They stand on the measured command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BootSettings {
    pub deployment: Digest,
    pub mode: Mode,
    pub platform: Platform,
    pub tpm: Tpm,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the command line needs exactly one valid `strongroom.{0}=`; use the `cmdline` file that `build` wrote")]
pub struct CmdlineError(&'static str);

impl fmt::Display for BootSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { deployment, mode, platform, tpm } = self;
        write!(f, "strongroom.deployment={deployment} strongroom.mode={mode} ")?;
        write!(f, "strongroom.platform={platform} strongroom.tpm={tpm}")
    }
}

impl FromStr for BootSettings {
    type Err = CmdlineError;

    /// Reads a whole kernel command line, and passes over the words that are the kernel's.
    fn from_str(cmdline: &str) -> Result<Self, CmdlineError> {
        Ok(Self {
            deployment: setting(cmdline, "deployment")?,
            mode: setting(cmdline, "mode")?,
            platform: setting(cmdline, "platform")?,
            tpm: setting(cmdline, "tpm")?,
        })
    }
}

pub(crate) fn setting<T: FromStr>(cmdline: &str, name: &'static str) -> Result<T, CmdlineError> {
    let prefix = format!("strongroom.{name}=");
    let mut values = cmdline.split_ascii_whitespace().filter_map(|word| word.strip_prefix(&prefix));
    match (values.next(), values.next()) {
        (Some(value), None) => value.parse().map_err(|_| CmdlineError(name)),
        _ => Err(CmdlineError(name)),
    }
}

/// `reference.json`: what a correct boot of one build measures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    pub version: u32,
    /// The deployment's name.
    pub name: String,
    pub deployment_digest: Digest,
    pub mode: Mode,
    pub platform: Platform,
    pub tpm: Tpm,
    /// Hex. On `azure` the report measures the paravisor: this is the emulator's, and is absent for hardware.
    pub launch_digest: Option<String>,
    pub vcpus: u32,
    pub vcpu_type: String,
    pub memory_mib: u64,
    /// Bank, then index, then value.
    pub pcrs: BTreeMap<String, BTreeMap<u32, Digest>>,
    /// The digest of each measured input by its name, so that a mismatch can be traced to one.
    pub inputs: BTreeMap<String, Digest>,
}

impl Reference {
    pub const VERSION: u32 = 1;
}
