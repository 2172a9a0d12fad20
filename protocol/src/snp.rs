//! What the parts agree on for platform `snp`, where a launcher starts the guest under QEMU.

/// The SNP guest policy of every launch: SMT allowed, and the bit that is always set.
pub const GUEST_POLICY: u32 = 0x3_0000;

/// The name of this platform's runtime.
pub const RUNTIME: &str = "strongroom-enclave";
/// Stands in that runtime's file and in no other, so that a build can refuse the wrong one.
pub const RUNTIME_MARK: &str = "Strongroom's init for platform `snp`";
