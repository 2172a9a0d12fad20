//! Evidence in an Azure confidential VM: the paravisor's report and a quote from its vTPM, and the chip's certificates
//! from the metadata service.

use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use strongroom_local::note;
use strongroom_protocol::azure::Endpoints;
use strongroom_protocol::boot::{Mode, Platform};
use strongroom_protocol::evidence::{Binding, Evidence, Report};
use strongroom_protocol::{Blob, Check, Failure};

use super::vtpm::Vtpm;

/// The kernel's resource manager, which lets other programs use the TPM too.
const DEVICE: &str = "/dev/tpmrm0";
const METADATA_TIME: Duration = Duration::from_secs(10);
const MAX_METADATA_BYTES: usize = 64 << 10;

/// `[azure]` in the configuration.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    device: Option<PathBuf>,
    metadata: Option<SocketAddr>,
}

pub(super) struct Azure {
    tpm: Vtpm,
    attestation_key: Blob,
    /// Read once. It vouches for the key, and the quote makes the evidence fresh.
    report: Report,
}

impl Azure {
    pub(super) async fn open(settings: Settings, mode: Mode) -> Result<Self, Failure> {
        let device = settings.device.unwrap_or(DEVICE.into());
        let mut tpm = Vtpm::open(&device).map_err(|error| {
            let remedy = "give the VM a vTPM, and run `exec` as root or in the group `tss`";
            Failure::unavailable(Check::Tpm, format!("cannot open the TPM {}: {error}; {remedy}", device.display()))
        })?;
        let absent = |error| {
            let remedy = "create the VM with `--security-type ConfidentialVM`, and set no owner's password on its TPM";
            Failure::unavailable(Check::Tpm, format!("the TPM gives no HCL report and key ({error}); {remedy}"))
        };
        let (bytes, attestation_key) = (tpm.hcl_report().map_err(absent)?, tpm.attestation_key().map_err(absent)?);
        let metadata = settings.metadata.unwrap_or(Endpoints::of(mode).metadata.into());
        let certificates = certificates(metadata).await.unwrap_or_else(|error| {
            let root = std::iter::successors(Some(&*error), |&error| error.source()).last().unwrap_or(&*error);
            note(format_args!("warning: {metadata} gave no certificates ({root}), so the broker must find them"));
            Blob::default()
        });
        Ok(Self { tpm, attestation_key, report: Report { bytes, certificates } })
    }

    pub(super) fn attestation_key(&self) -> Blob {
        self.attestation_key.clone()
    }

    /// Blocks.
    pub(super) fn evidence(&mut self, binding: &Binding) -> Result<Evidence, Failure> {
        let quote = self.tpm.quote(self.attestation_key(), &binding.quote_nonce());
        let quote =
            quote.map_err(|error| Failure::unavailable(Check::Tpm, format!("the TPM gave no quote: {error}")))?;
        Ok(Evidence { platform: Platform::Azure, report: self.report.clone(), quote: Some(quote) })
    }
}

/// This chip's VCEK and AMD's chain, as PEM.
async fn certificates(metadata: SocketAddr) -> Result<Blob, Box<dyn Error>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Certification {
        vcek_cert: String,
        certificate_chain: String,
    }

    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).tls_certs_only([]);
    let request = client.build()?.get(format!("http://{metadata}/metadata/THIM/amd/certification"));
    let mut response = request.header("metadata", "true").timeout(METADATA_TIME).send().await?.error_for_status()?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > MAX_METADATA_BYTES {
            return Err(format!("its answer is longer than {MAX_METADATA_BYTES} bytes").into());
        }
    }
    let Certification { vcek_cert, certificate_chain } = serde_json::from_slice(&body)?;
    Ok(format!("{vcek_cert}\n{certificate_chain}").into_bytes().into())
}
