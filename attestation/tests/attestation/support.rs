use std::fmt::Debug;
use std::path::Path;
use std::process::Command;

use strongroom_attestation::{Check, Policy, Refusal};
pub(crate) use strongroom_test_support::{installed, skip};

/// The waivers that published evidence needs, as it predates the floors and comes with no revocation list.
pub(crate) const OLD_HOST: &str = "'tcb_floor', 'mitigations', 'alias_check', 'crl_freshness'";

/// A suggested policy, once its owner has taken the `#` off its waivers.
pub(crate) fn with_its_waivers(suggested: &str) -> Policy {
    Policy::from_toml(&suggested.replace("\n# waive = ", "\nwaive = ")).unwrap()
}

/// Runs a line of words in `folder`, and returns its output.
pub(crate) fn run(folder: &Path, line: &str) -> Vec<u8> {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    let output = command.args(words).current_dir(folder).env("TPM2TOOLS_TCTI", "swtpm:path=tpm").output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Every check that failed, in order.
#[track_caller]
pub(crate) fn failed<T: Debug>(result: Result<T, Refusal>) -> Vec<Check> {
    result.unwrap_err().failures().iter().map(|failure| failure.check).collect()
}

pub(crate) fn flipped(bytes: &[u8], offset: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[offset] ^= 0x08;
    bytes
}
