//! Runs a server on the owner's side, to learn what it offers.

use std::collections::BTreeSet;

use strongroom_protocol::Failure;
use strongroom_protocol::deployment::{self, EnvValue};
use strongroom_protocol::listing::Offer;

use crate::{Manifest, Sandboxes, progress};

pub(super) fn ask_server(
    manifest: &Manifest,
    sandboxes: &dyn Sandboxes,
    name: &str,
    program: &deployment::Program,
) -> Result<Offer, Failure> {
    let _progress = progress::begin(format!("asking server `{name}` for its tools"), 0);
    sandboxes.list_tools(&without_grants(program)).map_err(|failure| Failure {
        message: format!("{}: the server did not list its tools: {failure}", manifest.programs[name].place),
        ..failure
    })
}

/// On the owner's side a server gets no upstream, and a placeholder even where the enclave would reveal.
fn without_grants(program: &deployment::Program) -> deployment::Program {
    let mut program = deployment::Program { uses: BTreeSet::new(), ..program.clone() };
    for value in program.env.values_mut() {
        if let EnvValue::Reveal(secret) = value {
            *value = EnvValue::Placeholder(std::mem::take(secret));
        }
    }
    program
}
