//! Servers that were written for version 1 of the MCP SDK often set no upper bound, and crash with version 2.
//! `lock` then pins them with one more requirement, and later builds follow those pins.

use crate::lock::{Lock, Pin};

pub(crate) const REQUIREMENT: &str = "mcp<2";

/// For any Python.
fn pins(lock: &Lock, requirements: &[String]) -> Vec<Pin> {
    lock.for_another_target(&format!("pypi: {}", requirements.join("; ")))
}

/// Whether these requirements are pinned with version 2 or later.
pub(crate) fn is_passed_over(lock: &Lock, requirements: &[String]) -> bool {
    let is_later = |version: &str| version.split('.').next().and_then(|major| major.parse::<u32>().ok()) >= Some(2);
    pins(lock, requirements).iter().any(|pin| pin.name == "mcp" && is_later(&pin.version))
}

/// With [`REQUIREMENT`], if the lock has pinned them so. As in a manifest, all but a server's own are in order.
pub(super) fn as_pinned(lock: &Lock, requirements: &[String], has_server: bool) -> Vec<String> {
    let mut held = [requirements, &[REQUIREMENT.into()]].concat();
    held[usize::from(has_server)..].sort();
    if pins(lock, &held).is_empty() { requirements.into() } else { held }
}
