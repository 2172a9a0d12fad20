//! What a verifier accepts, once evidence is known to be genuine.

mod admit;
mod azure;
mod built_in;
mod floors;
mod pcr_pins;
mod suggest;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize, de};

pub use admit::Admission;
use floors::TcbFloors;
use pcr_pins::PcrPins;

use crate::snp::{GuestPolicyBit, PlatformBit, Product, Signer};
use crate::tpm::Pcrs;
use crate::{Check, Hex, InputError};

const MAX_SIZE: usize = 4 << 20;

/// Accepted values, or `None` if any is.
type Listed<T> = Option<Vec<Hex<T>>>;

/// What an owner accepts. It reads from TOML, or from any other format through serde.
///
/// A list that is left out is not checked, and an empty list allows nothing. The guest must be pinned by
/// `measurements`, `id_keys` or `author_keys`, so the default policy admits nobody.
///
/// Its keys only add to the built-in checks. A waiver takes a built-in check away, and leaves the keys in force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    version: Version,
    #[serde(skip_serializing_if = "Option::is_none")]
    measurements: Listed<[u8; 48]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_data: Listed<[u8; 32]>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "key_digests")]
    id_keys: Listed<[u8; 48]>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "key_digests")]
    author_keys: Listed<[u8; 48]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min_guest_svn: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "chip_ids")]
    chips: Listed<Vec<u8>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    products: Option<Vec<Product>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signers: Option<Vec<Signer>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cloud_providers: Option<Vec<String>>,
    vmpl: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    crl_grace_days: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    guest_policy_value: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tpm_persisted: Option<bool>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    waive: BTreeSet<Waiver>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    guest_policy: BTreeMap<GuestPolicyBit, bool>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    platform_info: BTreeMap<PlatformBit, bool>,
    #[serde(skip_serializing_if = "PcrPins::is_empty")]
    pcrs: PcrPins,
    #[serde(skip_serializing_if = "Option::is_none")]
    tcb_floors: Option<TcbFloors>,
}

impl Policy {
    /// Reads a policy. An unknown key is an error.
    pub fn from_toml(text: &str) -> Result<Self, InputError> {
        if text.len() > MAX_SIZE {
            return Err(InputError::TooLarge { what: "policy", size: text.len(), limit: MAX_SIZE });
        }
        toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let message = error.message().replace(char::is_control, " ");
            InputError::Policy(format!("line {}: {message}", 1 + before.matches('\n').count()))
        })
    }

    /// The policy in a form that [`Policy::from_toml`] reads back.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a policy holds only what TOML can express")
    }

    /// Accepts one more launch measurement. From then on the measurement must be a listed one.
    pub fn allow_measurement(&mut self, measurement: [u8; 48]) {
        self.measurements.get_or_insert_default().push(Hex(measurement));
    }

    /// Accepts one more `HOST_DATA`. From then on it must be a listed one.
    pub fn allow_host_data(&mut self, host_data: [u8; 32]) {
        self.host_data.get_or_insert_default().push(Hex(host_data));
    }

    /// Accepts one more value for each of these PCRs. From then on each must be quoted, with a listed value.
    pub fn allow_pcrs(&mut self, pcrs: &Pcrs) {
        pcrs.iter().for_each(|(bank, index, value)| self.pcrs.allow(bank, index, value));
    }

    /// Accepts only this guest policy, apart from its bits for debugging and migration, which have their own checks.
    pub fn require_guest_policy(&mut self, value: u32) {
        self.guest_policy_value = Some(value);
    }

    /// Whether the policy pins a launch by measurement, ID key or author key. If not, it admits no report.
    pub fn pins_launch(&self) -> bool {
        self.measurements.is_some() || self.id_keys.is_some() || self.author_keys.is_some()
    }

    /// Whether the policy pins any PCR. If not, it admits no quote alone and no Azure VM.
    pub fn pins_pcrs(&self) -> bool {
        !self.pcrs.is_empty()
    }
}

/// The built-in checks, which a policy may waive. Those that establish who is speaking are not among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Waiver {
    Debug,
    MigrationAgent,
    GuestPolicy,
    ForgeableChip,
    TcbFloor,
    Mitigations,
    AliasCheck,
    CrlFreshness,
}

impl Waiver {
    fn of(check: Check) -> Option<Self> {
        Some(match check {
            Check::Debug => Self::Debug,
            Check::MigrationAgent => Self::MigrationAgent,
            Check::GuestPolicy => Self::GuestPolicy,
            Check::ForgeableChip => Self::ForgeableChip,
            Check::TcbFloor => Self::TcbFloor,
            Check::Mitigations => Self::Mitigations,
            Check::AliasCheck => Self::AliasCheck,
            Check::CrlFreshness => Self::CrlFreshness,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
struct Version;

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        if version == 1 { Ok(Self) } else { Err(format!("this release reads policy version 1, not {version}")) }
    }
}

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        1
    }
}

/// Zeros are what every guest without an ID block reports, so listing them would pin nothing.
fn key_digests<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Listed<[u8; 48]>, D::Error> {
    let digests = Vec::deserialize(deserializer)?;
    if digests.contains(&Hex([0; 48])) {
        return Err(de::Error::custom("a key digest of zeros matches any guest that was launched without a key"));
    }
    Ok(Some(digests))
}

fn chip_ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Listed<Vec<u8>>, D::Error> {
    let mut chips = Vec::<Hex<Vec<u8>>>::deserialize(deserializer)?;
    for Hex(chip) in &mut chips {
        match chip.len() {
            // A Turin report pads its 8 bytes with zeros.
            64 if chip[8..] == [0; 56] => chip.truncate(8),
            8 | 64 => {}
            _ => return Err(de::Error::custom("a chip id has 128 hex digits, or 16 on Turin")),
        }
    }
    Ok(Some(chips))
}
