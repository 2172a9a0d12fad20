//! A software security processor and TPM signer. It measures what is really started, and signs in AMD's and the TCG's
//! formats under a root that is made on this machine.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

#![forbid(unsafe_code)]

mod azure;
mod certificates;
mod endorsement;
mod error;
mod fault;
mod identity;
mod report;
mod snp;
mod tpm;
mod tpm_key;

use std::fs::File;
use std::path::Path;

use strongroom_measurements::{LaunchDigest, process};
use strongroom_protocol::boot::Platform;
use strongroom_protocol::emulation::{MAX_MESSAGE_BYTES, SignerRequest};
use strongroom_protocol::evidence::{Binding, Quote, Report};
use strongroom_protocol::wire::{self, WireError};
use strongroom_protocol::{Blob, Digest};
use tokio::io::{AsyncRead, AsyncWrite};

pub use error::EmulatorError;
pub use fault::{Fault, UnknownFault};
pub use identity::root_certificate;
use report::SecurityProcessor;
use tpm::Tpm;
use tpm_key::AttestationKey;

/// Signs evidence for one guest.
pub struct Emulator {
    platform: Platform,
    processor: SecurityProcessor,
    tpm: Option<Tpm>,
    fault: Option<Fault>,
}

impl Emulator {
    /// For a guest that is the program `runtime`, started with `cmdline`.
    pub fn for_process(
        runtime: &Path,
        cmdline: &str,
        platform: Platform,
        fault: Option<Fault>,
    ) -> Result<Self, EmulatorError> {
        let digest = File::open(runtime).and_then(Digest::of_reader).map_err(EmulatorError::file(runtime))?;
        let measured = process::predict(&digest.0, cmdline);
        let (processor, key) = match platform {
            Platform::Snp => (snp::processor(measured.launch_digest, fault)?, snp::attestation_key()?),
            Platform::Azure => (azure::processor(fault)?, AttestationKey::new_rsa()?),
        };
        Ok(Self { platform, processor, tpm: Some(Tpm::new(key, measured.log, fault)), fault })
    }

    /// For a guest under QEMU, which has a TPM of its own. `launched` is the digest of what QEMU is given.
    pub fn for_snp_vm(launched: LaunchDigest, fault: Option<Fault>) -> Result<Self, EmulatorError> {
        Ok(Self { platform: Platform::Snp, processor: snp::processor(launched, fault)?, tpm: None, fault })
    }

    /// For a guest under QEMU, whose TPM must be given to [`Self::provision`] before it boots.
    pub fn for_azure_vm(fault: Option<Fault>) -> Result<Self, EmulatorError> {
        Ok(Self { platform: Platform::Azure, processor: azure::processor(fault)?, tpm: None, fault })
    }

    /// Does to a started TPM what Azure's paravisor does: puts in an attestation key, and a report that vouches for it.
    pub async fn provision(&self, tpm: impl AsyncRead + AsyncWrite + Unpin) -> Result<(), EmulatorError> {
        let mut tpm = azure::Vtpm(tpm);
        let key = tpm.make_attestation_key().await.map_err(EmulatorError::Provisioning)?;
        let report = azure::hcl_report(&self.processor, &key, self.fault)?;
        tpm.store_and_shut_down(&report).await.map_err(EmulatorError::Provisioning)
    }

    /// Answers the one request of a connection.
    pub async fn serve(&self, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<(), EmulatorError> {
        match wire::receive(&mut stream, MAX_MESSAGE_BYTES).await? {
            SignerRequest::AttestationKey => wire::send(&mut stream, &self.attestation_key()?).await?,
            SignerRequest::Report(binding) => wire::send(&mut stream, &self.report(&binding)?).await?,
            SignerRequest::Quote(binding) => wire::send(&mut stream, &self.quote(&binding)?).await?,
            SignerRequest::Azure(service) => {
                azure::serve(service, &self.processor.endorsement, stream).await.map_err(WireError::from)?;
            }
        }
        Ok(())
    }

    /// A TPMT_PUBLIC.
    pub fn attestation_key(&self) -> Result<Blob, EmulatorError> {
        Ok(self.tpm()?.key.public_area())
    }

    pub fn report(&self, binding: &Binding) -> Result<Report, EmulatorError> {
        let bytes = match self.platform {
            Platform::Azure => azure::hcl_report(&self.processor, &self.attestation_key()?, self.fault)?,
            Platform::Snp => snp::report(&self.processor, self.spoiled(binding), self.fault)?,
        };
        Ok(Report { bytes: bytes.into(), certificates: self.processor.endorsement.table() })
    }

    pub fn quote(&self, binding: &Binding) -> Result<Quote, EmulatorError> {
        match self.platform {
            Platform::Azure => self.tpm()?.quote(&self.spoiled(binding)),
            Platform::Snp => self.tpm()?.quote(binding),
        }
    }

    fn spoiled(&self, binding: &Binding) -> Binding {
        let mut binding = binding.clone();
        self.fault.inspect(|fault| fault.spoil(&mut binding));
        binding
    }

    fn tpm(&self) -> Result<&Tpm, EmulatorError> {
        self.tpm.as_ref().ok_or(EmulatorError::NoTpm)
    }
}
