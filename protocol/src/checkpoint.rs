use serde::{Deserialize, Serialize};

use crate::{Blob, Digest, PublicKey, SigningKey};

/// A broker's signed word that the log had this entry. Through the chain it covers every entry before.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename = "checkpoint")]
pub struct Checkpoint {
    pub version: u32,
    pub sequence: u64,
    pub digest: Digest,
    pub time: String,
    pub key: PublicKey,
    signature: Blob,
}

impl Checkpoint {
    /// That of the log.
    pub const VERSION: u32 = 1;

    /// `time` is in RFC 3339.
    pub fn sign(sequence: u64, digest: Digest, time: String, key: &SigningKey) -> Self {
        let unsigned =
            Self { version: Self::VERSION, sequence, digest, time, key: key.public(), signature: Blob::default() };
        Self { signature: key.sign(unsigned.statement().as_bytes()).into(), ..unsigned }
    }

    pub fn is_from(&self, brokers: &[PublicKey]) -> bool {
        brokers.contains(&self.key) && self.key.signed(self.statement().as_bytes(), &self.signature)
    }

    fn statement(&self) -> String {
        format!("strongroom checkpoint {}\n{}\n{}\n{}\n", self.version, self.sequence, self.digest, self.time)
    }

    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("a checkpoint can be encoded")
    }
}
