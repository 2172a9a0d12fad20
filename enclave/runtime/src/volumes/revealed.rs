//! The secrets that a volume may hold.

use std::sync::Arc;

use strongroom_gateway::Keyring;
use strongroom_protocol::Failure;

use crate::services::Services;

/// The secrets of each program that mounts the volume and is given a real value, which it could write there.
pub(super) fn revealed_in<'a>(
    services: &'a Services,
    volume: &'a str,
) -> impl Iterator<Item = Result<Arc<Keyring>, Failure>> {
    let programs = services.deployment.programs.iter();
    programs
        .filter(move |(_, program)| {
            program.revealed().next().is_some() && program.volumes.values().any(|name| name == volume)
        })
        .map(|(name, _)| services.lease.keyring(name))
}
