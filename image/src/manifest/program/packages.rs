//! The packages and the runtimes that a program asks for.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::interpreter::Interpreter;
use crate::manifest::node::{Node, Read};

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

impl Packages {
    pub(crate) fn version_of(&self, interpreter: Interpreter) -> Option<&String> {
        match interpreter {
            Interpreter::Python => self.python.as_ref(),
            Interpreter::Node => self.node.as_ref(),
        }
    }
}

pub(super) fn version(node: &Node, parts: RangeInclusive<usize>, example: &str) -> Read<String> {
    let is_number = |part: &str| part.parse::<u16>().is_ok_and(|number| number.to_string() == part);
    let is_version = |text: &String| text.split('.').all(is_number) && parts.contains(&text.split('.').count());
    node.string()
        .ok()
        .filter(is_version)
        .ok_or_else(|| node.error(format!("expected a version in quotes, such as {example}")))
}
