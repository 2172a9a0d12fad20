//! AMD SEV-SNP attestation reports and the certificates that endorse them.

mod bundle;
mod certificates;
mod chain;
mod product;
mod report;
mod roots;
mod table;
mod tcb;
mod verified;
mod verifier;
mod x509;

pub use bundle::{Part, Subject};
pub use certificates::Certificates;
pub use chain::{Endorsement, Revocation};
pub use product::{Cpuid, Product};
pub use report::{GuestPolicyBit, PlatformBit, Report, Signer};
pub use roots::Roots;
pub(crate) use table::is_table;
pub use tcb::Tcb;
pub use verified::{ReportData, VerifiedReport};
pub use verifier::Verifier;

pub(crate) const REPORT_BYTES: usize = 0x4a0;
