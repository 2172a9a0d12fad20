//! The flags with which a caller checks the enclave's evidence itself.

use std::path::{Path, PathBuf};

use strongroom_attestation::Policy;
use strongroom_attestation::snp::Roots;
use strongroom_client::{Caller, Pin, Reference};
use strongroom_local::files;
use strongroom_protocol::{Failure, boot};

const MAX_FILE_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub(crate) struct Pinning {
    /// Believe only fresh evidence of the build with this reference.json, and not the broker
    #[arg(long, value_name = "FILE")]
    reference: Option<PathBuf>,
    /// Hold that evidence to this policy too
    #[arg(long, value_name = "FILE", requires = "reference")]
    policy: Option<PathBuf>,
    /// For an emulated build: the emulator's root certificate [default: that of your own emulator]
    #[arg(long, value_name = "FILE", requires = "reference")]
    emulated_root: Option<PathBuf>,
}

impl Pinning {
    pub(crate) fn is_given(&self) -> bool {
        self.reference.is_some()
    }

    pub(crate) fn apply_to(&self, caller: Caller) -> Result<Caller, Failure> {
        let Some(path) = &self.reference else { return Ok(caller) };
        let path = if path.is_dir() { path.join(boot::files::REFERENCE) } else { path.clone() };
        let reference: Reference = files::read_versioned(&path, Reference::VERSION)?;
        let roots = match &self.emulated_root {
            Some(root) => read_root(root)?,
            None if reference.mode.is_emulated() => read_root(&strongroom_emulator::root_certificate()?)?,
            None => Roots::amd(),
        };
        let policy = self.policy.as_deref().map(read_policy).transpose()?.unwrap_or_default();
        Ok(caller.pinned_to(Pin::new(reference, policy, roots)?))
    }
}

fn read_root(path: &Path) -> Result<Roots, Failure> {
    Roots::emulated(&files::read(path, MAX_FILE_BYTES)?).map_err(|error| files::unreadable(path, error))
}

fn read_policy(path: &Path) -> Result<Policy, Failure> {
    let bytes = files::read(path, MAX_FILE_BYTES)?;
    let text = str::from_utf8(files::without_bom(&bytes)).map_err(|_| files::unreadable(path, "save it as UTF-8"))?;
    Policy::from_toml(text).map_err(|error| files::unreadable(path, error))
}
