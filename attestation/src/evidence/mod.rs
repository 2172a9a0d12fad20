//! All that one machine presents, and the proof that it answers a challenge.

mod azure;
mod snp;

use jiff::Timestamp;

use crate::azure::{HclReport, VerifiedAzure};
use crate::snp::{Certificates, Report, VerifiedReport, Verifier};
use crate::tpm::{AttestationKey, EventLog, Pcrs, Quote, VerifiedQuote};
use crate::{InputError, Refusal};

/// What fresh evidence must hold. It must come from a nonce that the verifier chose for this one check.
#[derive(Clone, Debug)]
pub struct Challenge {
    /// `REPORT_DATA`, on a platform whose reports are made on request.
    pub report_data: [u8; 64],
    /// The quote's nonce.
    pub quote_nonce: Vec<u8>,
}

/// A TPM quote as it was sent.
#[derive(Clone, Copy, Debug)]
pub struct QuoteBytes<'a> {
    /// TPMT_PUBLIC.
    pub attestation_key: &'a [u8],
    /// TPMS_ATTEST.
    pub attest: &'a [u8],
    /// TPMT_SIGNATURE.
    pub signature: &'a [u8],
    /// The quoted values, in selection order.
    pub pcrs: &'a [u8],
    /// May be empty.
    pub event_log: &'a [u8],
}

/// One machine's evidence, parsed and not yet trusted.
#[derive(Clone, Debug)]
pub struct Presented<'a> {
    report: AnyReport,
    /// What the host sent. Add to it from AMD's key service before verifying.
    pub certificates: Certificates,
    quote: Option<QuoteBytes<'a>>,
}

#[derive(Clone, Debug)]
enum AnyReport {
    Snp(Box<Report>),
    Azure(Box<HclReport>),
}

/// Evidence from a genuine machine that answers a [`Challenge`]. Only [`Presented::verify`] makes one.
///
/// The machine may be running anything. [`crate::admit`] judges that.
#[derive(Clone, Debug)]
pub struct Fresh(pub(crate) Verified);

#[derive(Clone, Debug)]
pub(crate) enum Verified {
    Snp(VerifiedReport, Option<VerifiedQuote>),
    Azure(VerifiedAzure),
}

/// Why evidence is not genuine, or not fresh.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{refusal}")]
pub struct NotFresh {
    /// Every check that failed.
    pub refusal: Refusal,
    /// Set if only the quote is at fault.
    pub(crate) report: Option<Box<VerifiedReport>>,
}

impl From<Refusal> for NotFresh {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, report: None }
    }
}

impl<'a> Presented<'a> {
    /// An SEV-SNP report, the host's certificates, which may be empty, and a quote if the guest has a TPM.
    pub fn snp(report: &[u8], certificates: &[u8], quote: Option<QuoteBytes<'a>>) -> Result<Self, InputError> {
        Self::new(AnyReport::Snp(Report::parse(report)?.into()), certificates, quote)
    }

    /// The same from an Azure VM, with an HCL report. Without a quote it will not verify.
    pub fn azure(report: &[u8], certificates: &[u8], quote: Option<QuoteBytes<'a>>) -> Result<Self, InputError> {
        Self::new(AnyReport::Azure(HclReport::parse(report)?.into()), certificates, quote)
    }

    fn new(report: AnyReport, certificates: &[u8], quote: Option<QuoteBytes<'a>>) -> Result<Self, InputError> {
        let certificates = (!certificates.is_empty()).then(|| Certificates::parse(certificates)).transpose()?;
        Ok(Self { report, certificates: certificates.unwrap_or_default(), quote })
    }

    /// The SNP report, for looking up its certificate.
    pub fn report(&self) -> &Report {
        match &self.report {
            AnyReport::Snp(report) => report,
            AnyReport::Azure(hcl) => hcl.report(),
        }
    }

    /// Checks that all of it is genuine, and that it answers the challenge.
    pub fn verify(&self, verifier: &Verifier, challenge: &Challenge, at: Timestamp) -> Result<Fresh, NotFresh> {
        let verified = match &self.report {
            AnyReport::Snp(report) => snp::verify(report, self, verifier, challenge, at)?,
            AnyReport::Azure(hcl) => azure::verify(hcl, self, verifier, challenge, at)?,
        };
        Ok(Fresh(verified))
    }
}

impl Fresh {
    /// On Azure this measures the paravisor, and not the guest.
    pub fn report(&self) -> &VerifiedReport {
        match &self.0 {
            Verified::Snp(report, _) => report,
            Verified::Azure(azure) => azure.snp(),
        }
    }

    /// The quote, if the machine has a TPM.
    pub fn quote(&self) -> Option<&VerifiedQuote> {
        match &self.0 {
            Verified::Snp(_, quote) => quote.as_ref(),
            Verified::Azure(azure) => Some(azure.quote()),
        }
    }

    /// All that an Azure VM presented. `None` on another platform.
    pub fn azure(&self) -> Option<&VerifiedAzure> {
        match &self.0 {
            Verified::Snp(..) => None,
            Verified::Azure(azure) => Some(azure),
        }
    }
}

struct QuoteParts {
    key: AttestationKey,
    quote: Quote,
    pcrs: Pcrs,
    log: Option<EventLog>,
}

impl QuoteBytes<'_> {
    fn parse(self) -> Result<QuoteParts, InputError> {
        let quote = Quote::parse(self.attest, self.signature)?;
        let log = (!self.event_log.is_empty()).then(|| EventLog::parse(self.event_log)).transpose()?;
        let key = AttestationKey::parse(self.attestation_key)?;
        Ok(QuoteParts { key, pcrs: quote.parse_pcrs(self.pcrs)?, quote, log })
    }
}
