//! `strongroom lock`: pins all that a build in any mode will ask for.

use strongroom_protocol::boot::Mode;
use strongroom_protocol::{Check, Failure};

use super::Builder;
use crate::lock::Changes;
use crate::manifest::Runs;
use crate::{Manifest, Sandboxes};

pub struct Locked {
    pub path: std::path::PathBuf,
    /// One line for each thing that was added, changed or removed.
    pub changes: Vec<String>,
    /// Why `vm` and `hardware` builds are not covered, if they are not.
    pub process_only: Option<Failure>,
}

pub fn lock(manifest: &Manifest, sandboxes: &dyn Sandboxes, update: bool) -> Result<Locked, Failure> {
    super::mending(|| lock_once(manifest, sandboxes, if update { Changes::Update } else { Changes::Review }))
}

fn lock_once(manifest: &Manifest, sandboxes: &dyn Sandboxes, changes: Changes) -> Result<Locked, Failure> {
    let mut builder = Builder::new(manifest, sandboxes, changes)?;
    builder.pin_programs()?;
    builder.mode = Mode::Vm;
    // A project that runs only in `process` mode, or on a machine without Debian's archive, still gets its lock.
    let process_only =
        match builder.pin_programs().and_then(|()| crate::guest::pin(&manifest.machine, &mut builder.lock).map(drop)) {
            Err(failure) if matches!(failure.check, Check::Manifest | Check::Mirror) => Some(failure),
            other => other.map(|()| None)?,
        };
    builder.lock.prune(process_only.is_none());
    builder.lock.save()?;
    Ok(Locked { path: builder.lock.path().into(), changes: builder.lock.differences(), process_only })
}

impl Builder<'_> {
    fn pin_programs(&mut self) -> Result<(), Failure> {
        for (name, declared) in &self.manifest.programs {
            match &declared.runs {
                // Only a server that runs can be asked for its tools, and once is enough.
                Runs::Server(_) if self.mode == Mode::Process => _ = self.program(name, declared)?,
                _ => _ = self.pin(declared)?,
            }
        }
        Ok(())
    }
}
