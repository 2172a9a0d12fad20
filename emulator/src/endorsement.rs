//! The certificates that vouch for the emulated chip, and the table in which a host delivers them.

use aws_lc_rs::signature::{EcdsaKeyPair, RsaKeyPair};
use serde::{Deserialize, Serialize};
use strongroom_protocol::Blob;

use crate::certificates;
use crate::error::EmulatorError;
use crate::report::Tcb;

const ARK: u128 = 0xc0b406a4_a803_4952_9743_3fb6014cd0ae;
const ASK: u128 = 0x4ab7b379_bbac_4fe4_a02f_05aef327c782;
const VCEK: u128 = 0x63da758d_e664_4564_adc5_f4b93be8accd;
const CRL: u128 = 0x92f81bc3_5811_4d3d_97ff_d19f88dc67ea;
const ENTRY_BYTES: usize = 24;

/// Each is DER.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Endorsement {
    pub(crate) ark: Blob,
    pub(crate) ask: Blob,
    pub(crate) vcek: Blob,
    pub(crate) crl: Blob,
}

impl Endorsement {
    pub(crate) fn issue(
        root: &RsaKeyPair,
        signer: &RsaKeyPair,
        chip: &EcdsaKeyPair,
        chip_id: &[u8],
    ) -> Result<Self, EmulatorError> {
        Ok(Self {
            ark: certificates::root(root)?.into(),
            ask: certificates::signer(root, signer, certificates::SIGNER_SERIAL)?.into(),
            vcek: certificates::chip(signer, chip, chip_id, Tcb::CURRENT)?.into(),
            crl: certificates::revocation_list(root)?.into(),
        })
    }

    /// As Azure's metadata service has them: the VCEK, and the rest. Its chain has no revocation list, and ours needs one.
    pub(crate) fn to_pem(&self) -> (String, String) {
        let pem = |tag, der: &Blob| pem::encode(&pem::Pem::new(tag, der.to_vec()));
        let [vcek, ask, ark] = [&self.vcek, &self.ask, &self.ark].map(|der| pem("CERTIFICATE", der));
        (vcek, ask + &ark + &pem("X509 CRL", &self.crl))
    }

    /// The GHCB specification's certificate table: GUID, offset and length for each, an empty entry, then the data.
    pub(crate) fn table(&self) -> Blob {
        let items = [(ARK, &self.ark), (ASK, &self.ask), (VCEK, &self.vcek), (CRL, &self.crl)];
        let mut table = vec![0; (items.len() + 1) * ENTRY_BYTES];
        for (index, (guid, der)) in items.into_iter().enumerate() {
            let (offset, length) = (table.len() as u32, der.len() as u32);
            let entry = [&guid.to_be_bytes()[..], &offset.to_le_bytes(), &length.to_le_bytes()].concat();
            table[index * ENTRY_BYTES..][..ENTRY_BYTES].copy_from_slice(&entry);
            table.extend_from_slice(der);
        }
        table.into()
    }
}
