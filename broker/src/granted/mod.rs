//! What a deployment grants, in words. `inspect` prints this, and the broker keeps it for each push.

mod changes;
mod facts;
mod rows;
mod settings;
mod words;

use strongroom_protocol::deployment::Deployment;
use strongroom_protocol::owner::{Build, Granted};
use strongroom_protocol::{Check, Digest, Failure, wire};

pub(crate) use self::changes::{between, widenings};
pub use self::facts::Facts;
pub use self::rows::describe;
pub(crate) use self::rows::leave_out_tool;
pub(crate) use self::settings::{of_policy, of_recipe, of_terms, of_workload};

/// A longer description is not kept, as the broker holds each in memory.
const MAX_BYTES: usize = 1 << 20;

/// Takes the deployment's bytes out of a pushed build, and describes them.
pub(crate) fn take_from(build: &mut Build) -> Result<Option<Vec<Granted>>, Failure> {
    let Some(bytes) = build.deployment.take() else { return Ok(None) };
    if Digest::of(&bytes) != build.reference.deployment_digest {
        return Err(Failure::usage(Check::Push, "the deployment is not the one that the reference names; build again"));
    }
    let deployment = Deployment::parse(&bytes).map_err(|error| Failure::usage(Check::Push, error))?;
    Ok(Some(describe(&Facts::of(&deployment))).filter(|described| wire::encode(described).len() <= MAX_BYTES))
}
