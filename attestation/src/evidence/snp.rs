//! On plain SEV-SNP the report holds the challenge, and so does the quote if there is one.

use jiff::Timestamp;

use super::{Challenge, NotFresh, Presented, QuoteBytes, QuoteParts, Verified};
use crate::Refusal;
use crate::snp::{Report, ReportData, Verifier};
use crate::tpm::VerifiedQuote;

pub(super) fn verify(
    report: &Report,
    presented: &Presented<'_>,
    verifier: &Verifier,
    challenge: &Challenge,
    at: Timestamp,
) -> Result<Verified, NotFresh> {
    let expected = ReportData::Exactly(&challenge.report_data);
    let report = verifier.verify(report, &presented.certificates, expected, at)?;
    match presented.quote.map(|quote| verify_quote(quote, challenge)).transpose() {
        Ok(quote) => Ok(Verified::Snp(report, quote)),
        Err(refusal) => Err(NotFresh { refusal, report: Some(report.into()) }),
    }
}

fn verify_quote(sent: QuoteBytes<'_>, challenge: &Challenge) -> Result<VerifiedQuote, Refusal> {
    let QuoteParts { key, quote, pcrs, log } = sent.parse()?;
    quote.verify(&key, &challenge.quote_nonce, Some(&pcrs), log.as_ref())
}
