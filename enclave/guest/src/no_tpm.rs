//! Takes the place of `tpm.rs` in a runtime that is built without libtss2.

use strongroom_protocol::evidence::Quote;
use strongroom_protocol::{Blob, Check, Failure};

pub enum Tpm {}

impl Tpm {
    pub fn open() -> Result<Self, Failure> {
        let remedy = "build it with `scripts/build-guest`, or set `tpm = \"none\"` under [machine]";
        Err(Failure::unavailable(Check::Tpm, format!("this runtime was built without the feature `tpm`; {remedy}")))
    }

    pub fn of_paravisor() -> Result<(Self, Blob), Failure> {
        match Self::open()? {}
    }

    pub fn attestation_key(&self) -> Blob {
        match *self {}
    }

    pub fn quote(&mut self, _nonce: &[u8; 32]) -> Result<Quote, Failure> {
        match *self {}
    }
}
