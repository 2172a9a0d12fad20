//! Quotes as in the TPM 2.0 Library, part 2, and the event log of the TCG PC Client Platform Firmware Profile.

use std::time::Instant;

use strongroom_measurements::{Event, replay};
use strongroom_protocol::evidence::{Binding, Quote};
use strongroom_protocol::{Digest, random};

use crate::error::EmulatorError;
use crate::fault::Fault;
use crate::tpm_key::{AttestationKey, TPM_ALG_SHA256, TPM_RH_ENDORSEMENT, sized};

const TPM_GENERATED_VALUE: u32 = 0xff54_4347;
const TPM_ST_ATTEST_QUOTE: u16 = 0x8018;
const EV_NO_ACTION: u32 = 3;

pub(crate) struct Tpm {
    pub(crate) key: AttestationKey,
    started: Instant,
    /// One bit for each of 24 PCRs.
    selection: [u8; 3],
    pcrs: Vec<u8>,
    event_log: Vec<u8>,
    fault: Option<Fault>,
}

impl Tpm {
    pub(crate) fn new(key: AttestationKey, mut log: Vec<(Event, Vec<u8>)>, fault: Option<Fault>) -> Self {
        // A fault before the replay changes the PCR and the log alike. One after it changes the log alone.
        let spoil_last = |log: &mut Vec<(Event, _)>| log.iter_mut().rev().take(1).for_each(|e| e.0.digest = random());
        if fault == Some(Fault::OtherPcr) {
            spoil_last(&mut log);
        }
        let pcrs = replay(log.iter().map(|(event, _)| *event));
        if fault == Some(Fault::EditedEventLog) {
            spoil_last(&mut log);
        }
        let [selection @ .., _] = pcrs.keys().fold(0u32, |bits, index| bits | 1 << index).to_le_bytes();
        let (pcrs, event_log) = (pcrs.into_values().flatten().collect(), event_log(&log));
        Self { key, started: Instant::now(), selection, pcrs, event_log, fault }
    }

    pub(crate) fn quote(&self, binding: &Binding) -> Result<Quote, EmulatorError> {
        let nonce = if self.fault == Some(Fault::ReplayedQuote) { random() } else { binding.quote_nonce() };
        let attest = self.attest(&nonce);
        let mut signature = self.key.sign(&attest)?;
        if self.fault == Some(Fault::BadQuoteSignature) {
            *signature.last_mut().expect("a signature is not empty") ^= 1;
        }
        Ok(Quote {
            attestation_key: self.key.public_area(),
            attest: attest.into(),
            signature: signature.into(),
            pcrs: self.pcrs.clone().into(),
            event_log: self.event_log.clone().into(),
        })
    }

    /// TPMS_ATTEST.
    fn attest(&self, nonce: &[u8]) -> Vec<u8> {
        let name = |bytes: &[u8]| [&TPM_ALG_SHA256.to_be_bytes()[..], &Digest::of(bytes).0].concat();
        let qualified_name = name(&[&TPM_RH_ENDORSEMENT.to_be_bytes()[..], &name(&self.key.public_area())].concat());
        let clock = self.started.elapsed().as_millis() as u64;
        let (reset_count, restart_count, safe, firmware_version, banks) = (1u32, 0u32, 1, 1u64, 1u32);
        [
            &TPM_GENERATED_VALUE.to_be_bytes()[..],
            &TPM_ST_ATTEST_QUOTE.to_be_bytes(),
            &sized(&qualified_name),
            &sized(nonce),
            &clock.to_be_bytes(),
            &reset_count.to_be_bytes(),
            &restart_count.to_be_bytes(),
            &[safe],
            &firmware_version.to_be_bytes(),
            &banks.to_be_bytes(),
            &TPM_ALG_SHA256.to_be_bytes(),
            &[self.selection.len() as u8],
            &self.selection,
            &sized(&Digest::of(&self.pcrs).0),
        ]
        .concat()
    }
}

/// A crypto-agile log. Unlike the TPM's own structures, it is little-endian.
fn event_log(events: &[(Event, Vec<u8>)]) -> Vec<u8> {
    let record = |pcr: u32, kind: u32, digests: &[u8], data: &[u8]| {
        [&pcr.to_le_bytes(), &kind.to_le_bytes(), digests, &(data.len() as u32).to_le_bytes(), data].concat()
    };
    let one_sha256 = [&1u32.to_le_bytes()[..], &TPM_ALG_SHA256.to_le_bytes()].concat();
    let (client_platform, version_2_0_and_64_bits, no_vendor_info) = ([0; 4], [0, 2, 0, 2], [0]);
    let specification = [
        &b"Spec ID Event03\0"[..],
        &client_platform,
        &version_2_0_and_64_bits,
        &one_sha256,
        &32u16.to_le_bytes(),
        &no_vendor_info,
    ];
    let mut log = record(0, EV_NO_ACTION, &[0; 20], &specification.concat());
    for (event, data) in events {
        log.extend(record(event.pcr, event.kind, &[&one_sha256[..], &event.digest].concat(), data));
    }
    log
}
