use std::io;
use std::path::{Path, PathBuf};

use strongroom_protocol::wire::WireError;
use strongroom_protocol::{Check, Failure};

#[derive(Debug, thiserror::Error)]
pub enum EmulatorError {
    #[error(transparent)]
    Cache(io::Error),
    #[error("the emulator cannot use {path}: {cause}")]
    File { path: PathBuf, cause: io::Error },
    #[error("the emulator's keys in {path} cannot be read: {cause}; delete the file, and new keys will be made")]
    Keys { path: PathBuf, cause: String },
    #[error("the emulator's cryptography failed")]
    Crypto,
    #[error("the guest asked the emulator for a quote, and has a TPM of its own for that")]
    NoTpm,
    #[error("the emulator cannot provision swtpm: {0}")]
    Provisioning(io::Error),
    #[error("the emulator's connection to the guest failed: {0}")]
    Wire(#[from] WireError),
}

impl EmulatorError {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}

impl From<aws_lc_rs::error::Unspecified> for EmulatorError {
    fn from(_: aws_lc_rs::error::Unspecified) -> Self {
        Self::Crypto
    }
}

impl From<aws_lc_rs::error::KeyRejected> for EmulatorError {
    fn from(_: aws_lc_rs::error::KeyRejected) -> Self {
        Self::Crypto
    }
}

impl From<EmulatorError> for Failure {
    fn from(error: EmulatorError) -> Self {
        Self::unavailable(Check::Emulator, error)
    }
}
