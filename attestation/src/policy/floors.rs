//! The oldest firmware that is accepted, by processor.

use std::sync::LazyLock;

use jiff::civil::Date;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::snp::{Cpuid, PlatformBit, Product, Tcb, VerifiedReport};
use crate::{Check, Failure};

const UPDATE: &str = "update the host's firmware and relaunch the guest, or waive this check";
const UPDATE_OR_LOWER: &str = "update the host's firmware and relaunch the guest, or lower the policy's tcb_floors";

/// They are second-hand: a third party's reading of AMD's bulletins.
static BUILT_IN: LazyLock<TcbFloors> = LazyLock::new(|| {
    toml::from_str(include_str!("../../data/tcb-floors.toml")).expect("the built-in floors are valid")
});

/// A dated table of minimum firmware levels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TcbFloors {
    #[serde(deserialize_with = "date")]
    dated: Date,
    #[serde(default)]
    source: String,
    cpus: Vec<Floor>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Floor {
    product: Product,
    /// Left out, the floor is for the whole product.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cpuid: Option<Cpuid>,
    #[serde(default)]
    fmc: u8,
    #[serde(default)]
    bootloader: u8,
    #[serde(default)]
    tee: u8,
    #[serde(default)]
    snp: u8,
    #[serde(default)]
    microcode: u8,
    #[serde(default)]
    mitigation_bits: Vec<u8>,
    #[serde(default)]
    alias_check: bool,
}

/// The floors that ship with this release. They hold whatever a policy's `own` table says.
pub(super) fn check_built_in(verified: &VerifiedReport, own: Option<&TcbFloors>) -> Vec<Failure> {
    let floors = BUILT_IN.applying_to(verified);
    if !floors.is_empty() {
        return BUILT_IN.check_against(&floors, verified, UPDATE);
    }
    // A stepping that we do not know shares its product's firmware. Only its microcode is numbered apart.
    let of_product = BUILT_IN.cpus.iter().filter(|floor| floor.product == verified.product());
    let floors = Vec::from_iter(of_product.map(|floor| Floor { microcode: 0, ..floor.clone() }));
    let cpuid = verified.report().cpuid();
    let has_own_microcode =
        own.iter().flat_map(|own| own.applying_to(verified)).any(|floor| floor.cpuid == cpuid && floor.microcode > 0);
    let remedy = "add this processor to the policy's tcb_floors, with its cpuid and microcode";
    let mut failures = Vec::from_iter((!has_own_microcode).then(|| BUILT_IN.unlisted(verified, remedy)));
    failures.extend(BUILT_IN.check_against(&floors, verified, UPDATE));
    failures
}

impl TcbFloors {
    /// For a policy's own table.
    pub(super) fn check(&self, verified: &VerifiedReport) -> Vec<Failure> {
        let floors = self.applying_to(verified);
        if floors.is_empty() {
            return vec![self.unlisted(verified, "add this processor to the policy's tcb_floors")];
        }
        self.check_against(&floors, verified, UPDATE_OR_LOWER)
    }

    /// A report that does not name its processor must meet every floor of its product.
    fn applying_to(&self, verified: &VerifiedReport) -> Vec<Floor> {
        let (product, cpuid) = (verified.product(), verified.report().cpuid());
        let applies = |floor: &&Floor| floor.product == product && floor.cpuid.zip(cpuid).is_none_or(|(a, b)| a == b);
        self.cpus.iter().filter(applies).cloned().collect()
    }

    fn unlisted(&self, verified: &VerifiedReport, remedy: &'static str) -> Failure {
        let product = verified.product();
        let actual = verified.report().cpuid().map_or(product.to_string(), |cpuid| format!("{product} {cpuid}"));
        Failure::new(Check::TcbFloor, format!("a processor in the floors of {}", self.dated), actual, remedy)
    }

    fn check_against(&self, floors: &[Floor], verified: &VerifiedReport, remedy: &'static str) -> Vec<Failure> {
        let failures = [
            self.check_levels(floors, verified, remedy),
            check_mitigations(floors, verified, remedy),
            check_aliases(floors, verified, remedy),
        ];
        failures.into_iter().flatten().collect()
    }

    /// All four count: the guest may have started under old firmware, and the host can go back to the committed one.
    fn check_levels(&self, floors: &[Floor], verified: &VerifiedReport, remedy: &'static str) -> Option<Failure> {
        let (report, product) = (verified.report(), verified.product());
        let highest = |level: fn(&Floor) -> u8| floors.iter().map(level).max().unwrap_or_default();
        let floor = Tcb {
            fmc: (product == Product::Turin).then(|| highest(|floor| floor.fmc)),
            bootloader: highest(|floor| floor.bootloader),
            tee: highest(|floor| floor.tee),
            snp: highest(|floor| floor.snp),
            microcode: highest(|floor| floor.microcode),
        };
        let levels = |tcb: Tcb| [tcb.fmc.unwrap_or_default(), tcb.bootloader, tcb.tee, tcb.snp, tcb.microcode];
        let below = |tcb: Tcb| levels(tcb).into_iter().zip(levels(floor)).any(|(level, least)| level < least);
        let (which, tcb) = [
            ("reported", report.reported_tcb(product)),
            ("current", report.current_tcb(product)),
            ("committed", report.committed_tcb(product)),
            ("launch", report.launch_tcb(product)),
        ]
        .into_iter()
        .find(|(_, tcb)| below(*tcb))?;
        let expected = format!("at least {floor} (floors of {})", self.dated);
        Some(Failure::new(Check::TcbFloor, expected, format!("{which} TCB {tcb}"), remedy))
    }
}

fn check_mitigations(floors: &[Floor], verified: &VerifiedReport, remedy: &'static str) -> Option<Failure> {
    let report = verified.report();
    let vectors = report.launch_mitigations().zip(report.current_mitigations());
    let in_force = vectors.map_or(0, |(launch, current)| launch & current);
    let mut required = floors.iter().flat_map(|floor| &floor.mitigation_bits);
    let missing = required.find(|&&bit| in_force.checked_shr(bit.into()).is_none_or(|shifted| shifted & 1 == 0))?;
    let actual = match vectors {
        Some((launch, current)) => format!("{launch:#x} at launch and {current:#x} now"),
        None => format!("a version {} report, which lists no mitigations", report.version()),
    };
    Some(Failure::new(Check::Mitigations, format!("mitigation bit {missing}"), actual, remedy))
}

fn check_aliases(floors: &[Floor], verified: &VerifiedReport, remedy: &'static str) -> Option<Failure> {
    (floors.iter().any(|floor| floor.alias_check) && !verified.report().has_platform(PlatformBit::AliasCheck))
        .then(|| Failure::new(Check::AliasCheck, "a completed check for aliased memory", "none", remedy))
}

/// TOML lets a date be written with or without quotes.
fn date<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Date, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    text.parse().map_err(|_| de::Error::custom(format!("{text:?} is not a date such as 2026-10-22")))
}
