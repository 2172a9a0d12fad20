//! `strongroom lock`: pins all that a build in any mode will ask for.

use std::collections::BTreeMap;

use strongroom_protocol::boot::Mode;
use strongroom_protocol::{Check, Failure};

use super::Builder;
use super::servers::LeftOut;
use crate::lock::Changes;
use crate::manifest::{Program, Runs};
use crate::packages::pypi::older_mcp;
use crate::{Manifest, Sandboxes, progress};

pub struct Locked {
    pub path: std::path::PathBuf,
    /// One line for each thing that was added, changed or removed.
    pub changes: Vec<String>,
    /// Why `vm` and `hardware` builds are not covered, if they are not.
    pub process_only: Option<Failure>,
    /// The servers that could not be pinned, and why.
    pub left_out: BTreeMap<String, Failure>,
}

pub fn lock(manifest: &Manifest, sandboxes: &dyn Sandboxes, update: bool) -> Result<Locked, Failure> {
    super::mending(|| lock_once(manifest, sandboxes, if update { Changes::Update } else { Changes::Review }))
}

fn lock_once(manifest: &Manifest, sandboxes: &dyn Sandboxes, changes: Changes) -> Result<Locked, Failure> {
    let mut builder = Builder::new(manifest, sandboxes, changes)?;
    let mut left_out = LeftOut::default();
    for (name, declared) in &manifest.programs {
        left_out.attempt((name, declared), || builder.pin_program(name, declared))?;
    }
    builder.mode = Mode::Vm;
    // A project that runs only in `process` mode, or on a machine without Debian's archive, still gets its lock.
    let pinned = manifest.programs.iter().try_for_each(|(name, declared)| {
        let step = || match builder.pin_program(name, declared) {
            Err(failure) if failure.check == Check::Mirror => Ok(Err(failure)),
            pinned => pinned.map(Ok),
        };
        left_out.attempt((name, declared), step)?.unwrap_or(Ok(()))
    });
    let process_only = match pinned.and_then(|()| crate::guest::pin(&manifest.machine, &mut builder.lock).map(drop)) {
        Err(failure) if matches!(failure.check, Check::Manifest | Check::Mirror) => Some(failure),
        other => other.map(|()| None)?,
    };
    // A server that failed has not asked for its pins, and keeps them.
    if left_out.0.is_empty() {
        builder.lock.prune(process_only.is_none());
    }
    builder.lock.save()?;
    Ok(Locked {
        path: builder.lock.path().into(),
        changes: builder.lock.differences(),
        process_only,
        left_out: left_out.0,
    })
}

impl Builder<'_> {
    fn pin_program(&mut self, name: &str, declared: &Program) -> Result<(), Failure> {
        match &declared.runs {
            // Only a server that runs can be asked for its tools, and once is enough.
            Runs::Server(_) if self.mode == Mode::Process => self.pin_server(name, declared),
            _ => self.pin(declared).map(drop),
        }
    }

    fn pin_server(&mut self, name: &str, declared: &Program) -> Result<(), Failure> {
        let before = self.lock.clone();
        let Err(failure) = self.program(name, declared) else { return Ok(()) };
        if failure.check != Check::ExitStatus || !older_mcp::is_passed_over(&self.lock, &declared.requirements()) {
            return Err(failure);
        }
        let Some(mut held) = Manifest::read(&self.manifest.path)?.programs.remove(name) else { return Err(failure) };
        held.packages.pypi.insert(older_mcp::REQUIREMENT.into());
        let first = std::mem::replace(&mut self.lock, before);
        // Once the lock has those pins, they serve for the server as it is declared.
        if self.pin(&held).is_err() || self.program(name, declared).is_err() {
            self.lock = first;
            return Err(failure);
        }
        progress::warn(&format!(
            "server `{name}` fails with the newest `mcp`, so it is pinned with {}",
            older_mcp::REQUIREMENT
        ));
        Ok(())
    }
}
