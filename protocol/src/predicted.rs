//! From a build's reference values to what admission expects. The broker and a caller that pins a build share this.

use serde::Deserialize;
use serde::de::IntoDeserializer;
use strongroom_attestation::tpm::Pcrs;
use strongroom_attestation::{Build, Hex, Policy};

use crate::boot::{Platform, Reference, Tpm};
use crate::snp::GUEST_POLICY;

impl Reference {
    pub fn predicted(&self) -> Result<Build, String> {
        let launch = self.launch_digest.as_deref().map(str::parse::<Hex<[u8; 48]>>).transpose();
        let launch = launch.map_err(|error| error.to_string())?.map(|Hex(digest)| digest);
        let mut pcrs = Pcrs::default();
        for (bank, values) in &self.pcrs {
            let bank = Deserialize::deserialize(bank.as_str().into_deserializer());
            let bank = bank.map_err(|error: serde::de::value::Error| error.to_string())?;
            for (index, value) in values {
                let index = (*index).try_into().unwrap_or(u8::MAX);
                pcrs.insert(bank, index, &value.0).map_err(|error| error.to_string())?;
            }
        }
        Ok(match self.platform {
            Platform::Snp => {
                let launch = launch.ok_or("its reference has no launch digest; build it again")?;
                Build::Snp { launch, guest_policy: GUEST_POLICY, pcrs }
            }
            Platform::Azure => Build::Azure { paravisor: launch, pcrs },
        })
    }

    /// As [`Self::predicted`], if the values and the policy together pin what runs, so that neither a gap admits too
    /// much nor a slip admits nothing.
    pub fn pinned_build(&self, policy: &Policy) -> Result<Build, String> {
        let build = self.predicted()?;
        let lacks_pcrs = match &build {
            // An emulated build pins the emulator's paravisor by itself.
            Build::Azure { paravisor: None, .. } if !policy.pins_launch() => {
                return Err("for the paravisor, list `measurements`, `id_keys` or `author_keys` in its policy".into());
            }
            Build::Azure { pcrs, .. } => pcrs.is_empty(),
            Build::Snp { pcrs, .. } => pcrs.is_empty() && self.tpm == Tpm::Required,
        };
        if lacks_pcrs { Err("its reference has no PCR values; build it again".into()) } else { Ok(build) }
    }
}
