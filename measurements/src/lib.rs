//! Predicts what an AMD SEV-SNP guest will measure, under QEMU or from a unified kernel image, and explains a mismatch.
//!
//! The crate does no I/O: files arrive as bytes.
//!
//! ```no_run
//! use strongroom_measurements::{Firmware, Payload, Vcpus};
//!
//! let firmware = Firmware::parse(&std::fs::read("firmware.fd")?)?;
//! let payload = Payload::new(&std::fs::read("kernel")?, &std::fs::read("initrd")?, "panic=-1");
//! let vcpus = Vcpus::new(2, "EPYC-v4".parse()?)?;
//! println!("{}", firmware.launch_digest(Some(&payload), vcpus)?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

// What Strongroom's emulator measures. These two are internal, and may change in any release.
#[doc(hidden)]
pub mod paravisor;
#[doc(hidden)]
pub mod process;

mod authenticode;
mod bytes;
mod error;
mod explain;
mod firmware;
mod launch;
mod payload;
mod pcr;
mod pe;
mod reviewed;
mod unified;
mod vcpu;

pub use error::MeasureError;
pub use explain::{Difference, explain};
pub use firmware::Firmware;
pub use launch::LaunchDigest;
pub use payload::Payload;
pub use pcr::{Event, replay};
pub use reviewed::WithdrawnFirmware;
pub use unified::UnifiedImage;
pub use vcpu::{VcpuType, Vcpus};
