//! The five commands of the TPM 2.0 Library, part 3, that get evidence from Azure's vTPM.
//!
//! They are written out here so that `strongroom` runs without libtss2. None needs a secret or leaves anything in the
//! TPM, and nothing that they return is trusted: the broker verifies all of it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use strongroom_protocol::azure::{ATTESTATION_KEY_HANDLE, HCL_REPORT_INDEX};
use strongroom_protocol::evidence::Quote;
use strongroom_protocol::{Blob, Digest};

const TPM_CC_NV_READ: u32 = 0x14e;
const TPM_CC_QUOTE: u32 = 0x158;
const TPM_CC_NV_READ_PUBLIC: u32 = 0x169;
const TPM_CC_READ_PUBLIC: u32 = 0x173;
const TPM_CC_PCR_READ: u32 = 0x17e;
const TPM_ST_NO_SESSIONS: u16 = 0x8001;
const TPM_ST_SESSIONS: u16 = 0x8002;
const TPM_RH_OWNER: u32 = 0x4000_0001;
const TPM_ALG_SHA256: u16 = 0x000b;
const TPM_ALG_NULL: u16 = 0x0010;
/// TPM_RC_YIELDED, TPM_RC_TESTING and TPM_RC_RETRY.
const TRY_AGAIN: [u32; 3] = [0x908, 0x90a, 0x922];
/// Its size, TPM_RS_PW, no nonce, no attributes and an empty password.
const EMPTY_PASSWORD: [u8; 13] = [0, 0, 0, 9, 0x40, 0, 0, 9, 0, 0, 0, 0, 0];

const HEADER_BYTES: usize = 10;
const MAX_RESPONSE_BYTES: usize = 4096;
const NV_READ_BYTES: u16 = 512;
const TRIES: usize = 8;
const PAUSE: Duration = Duration::from_millis(50);
/// PCRs 0 to 15 as two bit masks, since a TPM reads at most eight at once. Left out are 10, which Linux's IMA extends
/// all the time, and those from 16 up, which a running system can reset.
const QUOTED: [u8; 2] = [0xff, 0b1111_1011];

/// Its methods block.
pub(super) struct Vtpm(File);

impl Vtpm {
    /// `path` is the kernel's device, or the socket of a software TPM.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let kind = path.metadata()?.file_type();
        if kind.is_socket() {
            Ok(Self(OwnedFd::from(UnixStream::connect(path)?).into()))
        } else if kind.is_char_device() {
            File::options().read(true).write(true).open(path).map(Self)
        } else {
            Err(io::Error::other("it is not a device"))
        }
    }

    /// A TPMT_PUBLIC.
    pub(super) fn attestation_key(&mut self) -> io::Result<Blob> {
        let response = self.run(TPM_CC_READ_PUBLIC, &[ATTESTATION_KEY_HANDLE], &[])?;
        Ok(Fields(&response).sized()?.into())
    }

    /// The paravisor's SNP report, with the claims that name the attestation key.
    pub(super) fn hcl_report(&mut self) -> io::Result<Blob> {
        let response = self.run(TPM_CC_NV_READ_PUBLIC, &[HCL_REPORT_INDEX], &[])?;
        let size = index_size(&response)?;
        let mut report = Vec::new();
        for offset in (0..size).step_by(NV_READ_BYTES.into()) {
            let range = [NV_READ_BYTES.min(size - offset), offset].map(u16::to_be_bytes).concat();
            let response = self.run(TPM_CC_NV_READ, &[TPM_RH_OWNER, HCL_REPORT_INDEX], &range)?;
            report.extend(Fields(&response).sized()?);
        }
        Ok(report.into())
    }

    /// It has no event log, as the firmware's lacks what a running system extends, and would not match.
    pub(super) fn quote(&mut self, attestation_key: Blob, nonce: &[u8; 32]) -> io::Result<Quote> {
        let own_scheme = TPM_ALG_NULL.to_be_bytes();
        let parameters = [&(nonce.len() as u16).to_be_bytes()[..], nonce, &own_scheme, &selection(QUOTED)].concat();
        for _ in 0..TRIES {
            let pcrs = [self.pcrs([QUOTED[0], 0])?, self.pcrs([0, QUOTED[1]])?].concat();
            let response = self.run(TPM_CC_QUOTE, &[ATTESTATION_KEY_HANDLE], &parameters)?;
            let mut fields = Fields(&response);
            let (attest, signature) = (fields.sized()?, fields.0);
            // A quote ends with the digest of its PCRs. It differs if one was extended since we read it, as systemd
            // does while it boots.
            if attest.ends_with(&Digest::of(&pcrs).0) {
                let (attest, signature, event_log) = (attest.into(), signature.into(), Blob::default());
                return Ok(Quote { attestation_key, attest, signature, pcrs: pcrs.into(), event_log });
            }
            std::thread::sleep(PAUSE);
        }
        Err(io::Error::other("its PCRs change too often to be quoted"))
    }

    fn pcrs(&mut self, mask: [u8; 2]) -> io::Result<Vec<u8>> {
        pcr_values(&self.run(TPM_CC_PCR_READ, &[], &selection(mask))?, mask)
    }

    /// Returns the response's parameters.
    fn run(&mut self, code: u32, handles: &[u32], parameters: &[u8]) -> io::Result<Vec<u8>> {
        let is_authorised = matches!(code, TPM_CC_NV_READ | TPM_CC_QUOTE);
        let (tag, session) =
            if is_authorised { (TPM_ST_SESSIONS, &EMPTY_PASSWORD[..]) } else { (TPM_ST_NO_SESSIONS, &[][..]) };
        let handles = Vec::from_iter(handles.iter().flat_map(|handle| handle.to_be_bytes()));
        let size = (HEADER_BYTES + handles.len() + session.len() + parameters.len()) as u32;
        let command = [&tag.to_be_bytes()[..], &size.to_be_bytes(), &code.to_be_bytes(), &handles, session, parameters];
        for _ in 0..TRIES {
            // The device takes a command only in one write.
            self.0.write_all(&command.concat())?;
            let response = receive(&mut self.0)?;
            let mut fields = Fields(&response);
            let (_tag, _size, result) = (fields.u16()?, fields.u32()?, fields.u32()?);
            match result {
                0 if is_authorised => {
                    let size = fields.u32()?;
                    return fields.take(size as usize).map(Vec::from);
                }
                0 => return Ok(fields.0.into()),
                _ if TRY_AGAIN.contains(&result) => std::thread::sleep(PAUSE),
                _ => return Err(io::Error::other(format!("command {code:#x} failed with {result:#x}"))),
            }
        }
        Err(io::Error::other("it stays busy"))
    }
}

/// A device gives a response in one read, and a socket may not.
fn receive(tpm: &mut impl Read) -> io::Result<Vec<u8>> {
    let (mut response, mut length) = (vec![0; MAX_RESPONSE_BYTES], 0);
    while length < HEADER_BYTES || length < Fields(&response[2..]).u32()? as usize {
        match tpm.read(&mut response[length..])? {
            0 => return Err(malformed()),
            more => length += more,
        }
    }
    response.truncate(length);
    Ok(response)
}

/// A TPML_PCR_SELECTION of the SHA-256 bank.
fn selection([low, high]: [u8; 2]) -> Vec<u8> {
    [&1u32.to_be_bytes()[..], &TPM_ALG_SHA256.to_be_bytes(), &[3, low, high, 0]].concat()
}

/// From a TPM2B_NV_PUBLIC.
fn index_size(response: &[u8]) -> io::Result<u16> {
    let mut public = Fields(Fields(response).sized()?);
    let (_index, _name_algorithm, _attributes) = (public.u32()?, public.u16()?, public.u32()?);
    let _policy = public.sized()?;
    public.u16()
}

fn pcr_values(response: &[u8], mask: [u8; 2]) -> io::Result<Vec<u8>> {
    let (mut fields, asked) = (Fields(response), selection(mask));
    let _update_counter = fields.u32()?;
    if fields.take(asked.len())? != asked {
        return Err(io::Error::other("it has no SHA-256 PCRs"));
    }
    let values = (0..fields.u32()?).map(|_| fields.sized()).collect::<io::Result<Vec<_>>>()?;
    Ok(values.concat())
}

/// What is left of a response.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, count: usize) -> io::Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(malformed)
    }

    fn u16(&mut self) -> io::Result<u16> {
        Ok(u16::from_be_bytes(self.take(2)?.try_into().expect("it has that length")))
    }

    fn u32(&mut self) -> io::Result<u32> {
        Ok(u32::from_be_bytes(self.take(4)?.try_into().expect("it has that length")))
    }

    /// A TPM2B.
    fn sized(&mut self) -> io::Result<&'a [u8]> {
        let size = self.u16()?;
        self.take(size.into())
    }
}

fn malformed() -> io::Error {
    io::Error::other("its response is cut short or too long")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_response_is_read_whole_or_refused(
            values in prop::collection::vec(any::<[u8; 32]>(), 1..=8),
            cut in any::<prop::sample::Index>(),
            noise in prop::collection::vec(any::<u8>(), 0..64),
        ) {
            let mut body = [&[0; 4][..], &selection(QUOTED), &(values.len() as u32).to_be_bytes()].concat();
            values.iter().for_each(|value| body.extend([&[0, 32][..], value].concat()));
            prop_assert_eq!(pcr_values(&body, QUOTED).unwrap(), values.concat());
            prop_assert!(pcr_values(&body[..cut.index(body.len())], QUOTED).is_err());

            let size = (HEADER_BYTES + body.len()) as u32;
            let whole = [&[0x80, 1][..], &size.to_be_bytes(), &[0; 4], &body].concat();
            let (first, rest) = whole.split_at(cut.index(whole.len()));
            prop_assert_eq!(&receive(&mut first.chain(rest)).unwrap(), &whole);
            prop_assert!(receive(&mut &first[..]).is_err());
            prop_assert!(receive(&mut (&[0xff; 6][..]).chain(io::repeat(0))).is_err());
            let _ = (index_size(&noise), pcr_values(&noise, QUOTED), receive(&mut &noise[..]));
        }
    }
}
