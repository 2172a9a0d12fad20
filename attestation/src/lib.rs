//! Verifies AMD SEV-SNP reports, TPM quotes and event logs against a policy.
//!
//! ```
//! use strongroom_attestation::snp::{Certificates, Report, ReportData, Roots, Verifier};
//! use strongroom_attestation::{Check, Policy};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let example = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/evidence");
//! # let read = |name| std::fs::read(example.join(name));
//! // The example's evidence is emulated. For hardware, trust `Roots::amd()`.
//! let verifier = Verifier::new(Roots::emulated(&read("root.pem")?)?);
//! let report = Report::parse(&read("report.hex")?)?;
//! let certificates = Certificates::parse(&read("certificates.pem")?)?;
//! let (challenge, now) = ([0x42; 64], "2027-01-01T00:00:00Z".parse()?);
//!
//! // Is it genuine, and an answer to our challenge?
//! let genuine = verifier.verify(&report, &certificates, ReportData::Exactly(&challenge), now)?;
//!
//! // Do we accept what is running?
//! let policy = Policy::from_toml(&format!("measurements = ['{}']", "11".repeat(48)))?;
//! assert!(policy.admit_snp(&genuine, None)?.waived().is_empty());
//!
//! // An empty policy admits nobody, and a refusal says why.
//! let refusal = Policy::default().admit_snp(&genuine, None).unwrap_err();
//! assert_eq!(refusal.check(), Check::Measurement);
//! # Ok(())
//! # }
//! ```
//!
//! | Evidence | Is it genuine? | Do we accept it? |
//! |---|---|---|
//! | SEV-SNP report | [`snp::Verifier::verify`] | [`Policy::admit_snp`] |
//! | TPM quote, PCR values, event log | [`tpm::Quote::verify`] | [`Policy::admit_quote`] |
//! | Azure HCL report and quote | [`azure::HclReport::verify`], [`azure::VerifiedHcl::verify_quote`] | [`Policy::admit_azure`] |
//!
//! Those also judge old evidence. To decide whether a machine gets something now, verify what it has [`Presented`]
//! against a [`Challenge`], and give the [`Fresh`] result to [`admit`].
//!
//! Parsers return an [`InputError`]. Checks return a [`Refusal`], which lists every failed [`Check`]. Only a check can
//! construct a `Verified…` type or an [`Admission`]. The crate does no I/O: the time and the certificates are arguments.
//!
//! Cryptography comes from `aws-lc-rs`, or from `ring` with `default-features = false, features = ["ring"]`.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod admission;
pub mod azure;
mod check;
mod crypto;
mod evidence;
mod hex_bytes;
mod identify;
mod input;
mod policy;
mod reader;
mod refusal;
pub mod snp;
pub mod tpm;

pub use admission::{Admitted, Build, Expected, admit};
pub use check::Check;
pub use evidence::{Challenge, Fresh, NotFresh, Presented, QuoteBytes};
pub use hex_bytes::Hex;
pub use input::InputError;
pub use jiff::Timestamp;
pub use policy::{Admission, Policy};
pub use refusal::{Failure, Refusal};
