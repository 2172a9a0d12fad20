//! The packages and the runtimes that a program asks for.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::{npm_package, requirement, short_set};
use crate::manifest::node::{Node, Read, Table};

#[derive(Default)]
pub struct Packages {
    /// Requirements, as pip takes them.
    pub pypi: BTreeSet<String>,
    pub npm: BTreeSet<String>,
    /// A version, or the start of one, such as `3.13`.
    pub python: Option<String>,
    pub node: Option<String>,
    pub java: Option<String>,
}

pub(super) fn read(table: &Table) -> Read<Packages> {
    let version = |key, parts, example| table.optional(key, |node| version(node, parts, example));
    Ok(Packages {
        pypi: short_set(table, "packages", requirement)?,
        npm: short_set(table, "npm_packages", npm_package)?,
        python: version("python", 2..=3, "\"3.13\"")?,
        node: version("node", 1..=3, "\"24\"")?,
        java: version("java", 1..=1, "\"21\"")?,
    })
}

fn version(node: &Node, parts: RangeInclusive<usize>, example: &str) -> Read<String> {
    let is_number = |part: &str| part.parse::<u16>().is_ok_and(|number| number.to_string() == part);
    let is_version = |text: &String| text.split('.').all(is_number) && parts.contains(&text.split('.').count());
    node.string()
        .ok()
        .filter(is_version)
        .ok_or_else(|| node.error(format!("expected a version in quotes, such as {example}")))
}
