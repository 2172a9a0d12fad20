//! Applies the policy to genuine evidence, and words the result.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;
use strongroom_attestation::snp::{Roots, VerifiedReport};
use strongroom_attestation::tpm::VerifiedQuote;
use strongroom_attestation::{Admission, InputError, Policy, Refusal, Timestamp};
use strongroom_protocol::Failure;

use super::input;
use crate::outcome::{CommandResult, Outcome};

/// Why a verification ended early.
pub(super) enum Stop {
    Refused(Refusal),
    Failed(Failure),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Stop {
    pub(super) fn into_result(self) -> CommandResult {
        match self {
            Self::Refused(refusal) => Ok(refused(Outcome::default(), "the evidence does not verify", &refusal)),
            Self::Failed(failure) => Err(failure),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Judging")]
pub(super) struct Judging {
    /// Judge what is running by this policy; without one, only show that the evidence is genuine
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Print a starting policy that pins this evidence and waives nothing
    #[arg(long, conflicts_with = "policy")]
    pub(super) suggest_policy: bool,
    /// Check certificates as of this time, such as 2025-01-31T12:00:00Z, and not now
    #[arg(long, value_name = "RFC3339")]
    at: Option<Timestamp>,
    /// Trust this emulator's root certificate in place of AMD's
    #[arg(long, value_name = "FILE")]
    emulated_root: Option<PathBuf>,
}

/// Evidence that has verified, and how to show it.
pub(super) struct Genuine<'a, Json> {
    pub(super) report: Option<&'a VerifiedReport>,
    pub(super) quote: Option<&'a VerifiedQuote>,
    pub(super) text: String,
    pub(super) json: &'a Json,
}

impl Judging {
    pub(super) fn time(&self) -> Timestamp {
        self.at.unwrap_or_else(Timestamp::now)
    }

    pub(super) fn has_policy(&self) -> bool {
        self.policy.is_some() || self.suggest_policy
    }

    pub(super) fn roots(&self) -> Result<Roots, Failure> {
        super::certificates::roots(self.emulated_root.as_deref())
    }

    pub(super) fn conclude(
        &self,
        Genuine { report, quote, text, json }: Genuine<impl Serialize>,
        admit: impl FnOnce(&Policy) -> Result<Admission, Refusal>,
    ) -> Result<Outcome, Stop> {
        if self.suggest_policy {
            return Ok(suggested(&Policy::suggest(report, quote), json));
        }
        let shown = |verdict: &str| {
            Outcome::text(format!("{text}\n{verdict}"))
                .with_json(json)
                .with_json(json!({ "judged": self.policy.is_some() }))
        };
        let Some(path) = &self.policy else {
            return Ok(shown(
                "What is running has NOT been judged: give --policy, or start one with --suggest-policy.",
            ));
        };
        let policy = input::parse("--policy", path, |bytes| {
            Policy::from_toml(str::from_utf8(bytes).map_err(|_| InputError::Policy("it is not UTF-8 text".into()))?)
        })?;
        Ok(match admit(&policy) {
            Ok(admission) => {
                let scope = if report.is_some() { "it" } else { "its PCRs" };
                let waived = if admission.waived().is_empty() { "." } else { ", but only by waiving:" };
                shown(&format!("The policy accepts {scope}{waived}{}", list(admission.waived()))).with_json(&admission)
            }
            Err(refusal) => refused(shown(""), "the evidence is genuine, but the policy refuses it", &refusal),
        })
    }
}

pub(super) fn suggested(policy: &str, evidence: impl Serialize) -> Outcome {
    Outcome::text(policy).with_json(evidence).with_json(json!({ "judged": false, "policy": policy }))
}

fn refused(outcome: Outcome, summary: &str, refusal: &Refusal) -> Outcome {
    let message = format!("{summary}{}", list(refusal.failures()));
    outcome.with_json(refusal).with_failure(Failure::refused(refusal.check().into(), message))
}

fn list(failures: &[strongroom_attestation::Failure]) -> String {
    let entry = |strongroom_attestation::Failure { check, expected, actual, remedy, .. }: &_| {
        format!("\n  {check}\n    expected  {expected}\n    actual    {actual}\n    remedy    {remedy}")
    };
    failures.iter().map(entry).collect()
}

/// One line of a result.
pub(super) fn row(label: impl ToString, value: impl ToString) -> String {
    format!("  {:<14}{}\n", label.to_string(), value.to_string())
}
