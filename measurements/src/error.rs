use crate::Vcpus;

/// Why a measurement cannot be predicted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MeasureError {
    /// The firmware is not an OVMF image that SEV-SNP can launch. Holds the reason.
    #[error("the firmware is not an OVMF image for SEV-SNP: {0}")]
    Firmware(&'static str),
    /// The firmware has no page for the hashes of kernel, initrd and command line.
    #[error(
        "the firmware has no kernel-hashes section, so its launch digest cannot cover a kernel; \
         use an AmdSevX64 build of OVMF"
    )]
    NoKernelHashes,
    /// The kernel is not a PE image, so the firmware would neither measure nor start it.
    #[error("the kernel is not an EFI program; use a bzImage built with CONFIG_EFI_STUB")]
    Kernel,
    /// The image is not one whose PCRs can be predicted. Holds the reason.
    #[error("the unified kernel image cannot be measured: {0}")]
    UnifiedImage(&'static str),
    /// The number of vCPUs is out of range.
    #[error("a guest has 1 to {max} vCPUs, not {0}", max = Vcpus::MAX)]
    VcpuCount(u32),
    /// No such vCPU type is known.
    #[error("`{0}` is not a known vCPU type; use EPYC-v4, EPYC-Rome-v3, EPYC-Milan-v2, EPYC-Genoa or EPYC-Turin")]
    VcpuType(String),
    /// The text is not a launch digest.
    #[error("a launch digest is 96 hex digits")]
    LaunchDigest,
}
