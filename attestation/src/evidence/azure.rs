//! On Azure the report dates from boot, so only the quote holds the challenge.

use jiff::Timestamp;

use super::{Challenge, Presented, QuoteParts, Verified};
use crate::azure::HclReport;
use crate::snp::Verifier;
use crate::{InputError, Refusal};

pub(super) fn verify(
    hcl: &HclReport,
    presented: &Presented<'_>,
    verifier: &Verifier,
    challenge: &Challenge,
    at: Timestamp,
) -> Result<Verified, Refusal> {
    let claims = hcl.verify(verifier, &presented.certificates, at)?;
    let reason = "there is none, and on Azure only a quote shows that evidence is fresh".into();
    let sent = presented.quote.ok_or(InputError::Malformed { what: "quote", reason })?;
    let QuoteParts { key, quote, pcrs, log } = sent.parse()?;
    claims.expect_key(&key)?;
    claims.verify_quote(&quote, &challenge.quote_nonce, Some(&pcrs), log.as_ref()).map(Verified::Azure)
}
