//! The Node that a sandbox has.

use serde::{Deserialize, Serialize};
use strongroom_protocol::{Check, Failure};

use crate::ground::Ground;
use crate::interpreter::Interpreter;
use crate::sandboxes::Sandboxes;

const PROBE: &str = "JSON.stringify([process.versions.node, \
                     require('fs').readFileSync('/proc/self/maps').includes('ld-musl') ? 'musl' : 'glibc'])";

#[derive(Serialize, Deserialize)]
pub(crate) struct Node {
    pub(crate) version: String,
    /// As a package's `libc` names it.
    pub(crate) libc: String,
}

impl Node {
    pub(crate) fn probe(sandboxes: &dyn Sandboxes, ground: &Ground) -> Result<Self, Failure> {
        ground.recipe(Interpreter::Node, PROBE).remember(
            |_| true,
            || {
                let (answer, _) = sandboxes.run(&ground.step(None, &["node", "--print", PROBE]))?;
                serde_json::from_slice(&answer)
                    .map_err(|_| Failure::usage(Check::Package, "the root's `node` is not Node"))
            },
        )
    }
}
