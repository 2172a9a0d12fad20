//! The checks that run under every policy. No key loosens one: only a waiver that names it does.

use super::Policy;
use crate::snp::{GuestPolicyBit, Product, Report, Revocation, Signer, VerifiedReport};
use crate::{Check, Failure, Hex};

/// AMD replaces a list about when it falls due, so a cached one is often a little late.
pub(super) const CRL_GRACE_DAYS: u16 = 7;
/// The firmware's version in bits 0 to 15, and the bits up to `PageSwapDisabled`.
const KNOWN_POLICY_BITS: u64 = (1 << (GuestPolicyBit::PageSwapDisabled as u8 + 1)) - 1;
const ALWAYS_SET_POLICY_BIT: u64 = 1 << 17;

pub(super) fn check_isolation(report: &Report) -> impl Iterator<Item = Failure> {
    let forbidden = |check, bit: GuestPolicyBit, remedy| {
        let expected = format!("guest policy bit {} clear", bit as u8);
        report.has_policy(bit).then(|| Failure::new(check, expected, "set", remedy))
    };
    let readable = "the host can read this guest's memory: launch it without debug";
    let exportable = "an agent can export this guest's memory: launch it without one";
    [
        forbidden(Check::Debug, GuestPolicyBit::Debug, readable),
        forbidden(Check::MigrationAgent, GuestPolicyBit::MigrationAgent, exportable),
        check_policy_is_understood(report.guest_policy()),
    ]
    .into_iter()
    .flatten()
}

/// The host chooses these bits, and newer firmware may give one of them a power such as debugging.
fn check_policy_is_understood(guest_policy: u64) -> Option<Failure> {
    let has_unknown_bits = guest_policy & !KNOWN_POLICY_BITS != 0;
    let lacks_fixed_bit = guest_policy & ALWAYS_SET_POLICY_BIT == 0;
    let expected = "a guest policy with bit 17 set and no bit above 25";
    let remedy = "launch the guest with bits that this release knows, upgrade, or waive this check";
    (has_unknown_bits || lacks_fixed_bit)
        .then(|| Failure::new(Check::GuestPolicy, expected, format!("{guest_policy:#x}"), remedy))
}

/// Whoever owns a Milan can read its root seed, and then sign any report at any TCB (arXiv 2605.12990). No floor stops
/// that. A pin leaves only the owners of the pinned chips able to.
pub(super) fn check_forgeable(policy: &Policy, verified: &VerifiedReport) -> Option<Failure> {
    if verified.product() != Product::Milan {
        return None;
    }
    let (is_pinned, holder) = match verified.signer() {
        Signer::Vcek => {
            let chip = verified.chip().unwrap_or_default();
            let is_pinned = policy.chips.iter().flatten().any(|Hex(pinned)| pinned == chip);
            (is_pinned, format!("Milan chip {}", Hex(chip)))
        }
        Signer::Vlek => {
            let provider = verified.cloud_provider();
            let is_pinned = policy.cloud_providers.iter().flatten().any(|pinned| Some(pinned.as_str()) == provider);
            (is_pinned, format!("a Milan VLEK of {:?}", provider.unwrap_or_default()))
        }
    };
    let expected = "Genoa or later, or a Milan that the policy pins";
    let remedy = "a Milan's owner can forge its reports: use a newer processor, list a chip whose owner you trust in \
                  chips (for a VLEK, its holder in cloud_providers), or waive this check";
    (!is_pinned).then(|| Failure::new(Check::ForgeableChip, expected, holder, remedy))
}

/// Without this a host could hide a revocation by withholding the list, or by sending an old one.
pub(super) fn check_crl(verified: &VerifiedReport, grace_days: u16, remedy: &'static str) -> Option<Failure> {
    let actual = match verified.revocation() {
        Revocation::Current { .. } => return None,
        Revocation::Stale { next_update } => {
            if verified.verified_at().duration_since(next_update).as_hours() < 24 * i64::from(grace_days) {
                return None;
            }
            format!("one that was due for replacement at {next_update}")
        }
        Revocation::Unchecked => "none".into(),
    };
    let expected = format!("a revocation list at most {grace_days} days overdue");
    Some(Failure::new(Check::CrlFreshness, expected, actual, remedy))
}
