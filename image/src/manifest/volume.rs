//! `[volumes]`, and the `mounts` that show them to a program.

use std::collections::BTreeMap;
use std::path::PathBuf;

use strongroom_protocol::deployment::Keeping;

use super::node::{Node, Place, Read};

const DEFAULT_SIZE: u64 = 256 << 20;

pub struct Volume {
    pub place: Place,
    pub keeping: Keeping,
    pub size: u64,
    pub from: Option<PathBuf>,
}

pub(super) fn read(node: &Node) -> Read<Volume> {
    let table = node.table(&["lifetime", "size", "from", "path"])?;
    let lifetime = table.optional("lifetime", |node| node.among("lifetime", ["session", "lasting"]))?;
    let keeping = match table.optional("path", Node::path)? {
        Some(path) => Keeping::Folder(path.display().to_string()),
        None if lifetime.is_some_and(|lifetime| lifetime == "lasting") => Keeping::Lasting,
        None => Keeping::Session,
    };
    let size = table.optional("size", |node| node.size(4 << 10..=1 << 40))?.unwrap_or(DEFAULT_SIZE);
    Ok(Volume { place: node.place(), keeping, size, from: table.optional("from", Node::path)? })
}

pub(super) fn mounts(node: &Node, volumes: &BTreeMap<String, Volume>) -> Read<BTreeMap<String, String>> {
    node.members()?.into_iter().map(|(path, name)| Ok((path.into(), name.among("volume", volumes.keys())?))).collect()
}
