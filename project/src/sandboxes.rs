//! Gives the build the enclave's sandboxes, for packages' own code.

use std::collections::BTreeMap;
use std::path::PathBuf;

use strongroom_protocol::deployment::{Program, Root};
use strongroom_protocol::listing::Offer;
use strongroom_protocol::{Check, Digest, Failure};
use strongroom_runtime::{Finished, Standalone};

const QUOTED_CHARACTERS: usize = 2000;

pub struct OwnersSandboxes;

impl strongroom_image::Sandboxes for OwnersSandboxes {
    fn run(&self, program: &Program) -> Result<(Vec<u8>, String), Failure> {
        let Finished { stdout, stderr, failure } = to_completion(Standalone::run(program, &archives(program)?, b""))?;
        let said = String::from_utf8_lossy(&stderr).into_owned();
        match failure {
            None => Ok((stdout, said)),
            Some(failure) => {
                let message =
                    format!("a step of the build failed in its sandbox: {failure}\n{said:.QUOTED_CHARACTERS$}");
                Err(Failure::usage(Check::Package, message.trim_end()))
            }
        }
    }

    fn list_tools(&self, program: &Program) -> Result<Offer, Failure> {
        to_completion(Standalone::list_tools(program, &archives(program)?))
    }
}

fn archives(program: &Program) -> Result<BTreeMap<Digest, PathBuf>, Failure> {
    let root = if let Root::Archive(digest) = &program.root { Some(digest) } else { None };
    root.into_iter()
        .chain(program.mounts.values())
        .map(|digest| Ok((*digest, strongroom_image::archive_path(digest)?)))
        .collect()
}

/// On a thread of its own, as a build may itself have been started from within a runtime.
fn to_completion<T: Send>(work: impl Future<Output = Result<T, Failure>> + Send) -> Result<T, Failure> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(|error| Failure::unavailable(Check::Runtime, error))?.block_on(work)
    };
    std::thread::scope(|scope| scope.spawn(run).join().expect("running a sandbox does not panic"))
}
