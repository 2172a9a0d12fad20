use std::path::PathBuf;

use strongroom_attestation::azure::HclReport;
use strongroom_attestation::snp::Verifier;
use strongroom_attestation::{Hex, Policy};

use super::certificates::Sources;
use super::quote::{self, QuoteFiles};
use super::verdict::{Genuine, Judging, Stop, row, suggested};
use super::{input, snp};
use crate::outcome::Outcome;

const EXAMPLES: &str = "\
Example, in the VM and then anywhere:
  tpm2_nvread -C o 0x01400001 -o hcl.bin
  tpm2_quote -c 0x81000003 -l sha256:2,4,9,11,12 -q \"$NONCE\" -m quote.msg -s quote.sig -o quote.pcrs
  strongroom verify azure --hcl hcl.bin --fetch --attest quote.msg --signature quote.sig \\
      --pcrs quote.pcrs --nonce \"$NONCE\"";

/// Check an Azure confidential VM: from AMD's root, through the paravisor's claims, to the vTPM's quote
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The HCL report, from the vTPM's NV index 0x01400001
    #[arg(long, value_name = "FILE")]
    hcl: PathBuf,
    #[command(flatten)]
    files: QuoteFiles,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    judging: Judging,
}

pub(super) fn run(Args { hcl, files, sources, judging }: Args) -> Result<Outcome, Stop> {
    let hcl = input::parse("--hcl", &hcl, HclReport::parse)?;
    let (quote, pcrs, log) = files.read()?;
    let verifier = Verifier::new(judging.roots()?);
    let certificates = sources.gather(hcl.report(), verifier.roots())?;
    let claims = hcl.verify(&verifier, &certificates, judging.time())?;
    let verified = claims.verify_quote(&quote, &files.nonce.0, pcrs.as_ref(), log.as_ref())?;
    if judging.suggest_policy {
        return Ok(suggested(&Policy::suggest_azure(&verified), &verified));
    }

    let (report, quote) = (verified.snp(), verified.quote());
    let text = format!(
        "{}{}{}\nGenuine quote, by the key that the report binds\n{}",
        snp::describe(report),
        row("ID key", Hex(report.report().id_key_digest())),
        row("TPM persisted", verified.tpm_persisted().map_or("not stated".into(), |kept| kept.to_string())),
        quote::describe(quote)
    );
    let genuine = Genuine { report: Some(report), quote: Some(quote), text, json: &verified };
    judging.conclude(genuine, |policy| policy.admit_azure(&verified))
}
