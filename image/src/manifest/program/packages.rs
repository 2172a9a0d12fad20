//! The packages and the runtimes that a program asks for.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::{Program, npm_package, requirement, short_set};
use crate::interpreter::Interpreter;
use crate::manifest::node::{Node, Read, Table};
use crate::manifest::{Runs, Server, ServerSource};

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
    fn version_of(&self, interpreter: Interpreter) -> Option<&String> {
        match interpreter {
            Interpreter::Python => self.python.as_ref(),
            Interpreter::Node => self.node.as_ref(),
        }
    }
}

impl Program {
    pub(crate) fn pypi_server(&self) -> Option<&String> {
        if let Runs::Server(Server { source: ServerSource::Pypi(own), .. }) = &self.runs { Some(own) } else { None }
    }

    /// All that it asks of PyPI, a server's own package first.
    pub(crate) fn requirements(&self) -> Vec<String> {
        self.pypi_server().into_iter().chain(&self.packages.pypi).cloned().collect()
    }

    /// Likewise for npm.
    pub(crate) fn npm_packages(&self) -> Vec<String> {
        let own =
            if let Runs::Server(Server { source: ServerSource::Npm(own), .. }) = &self.runs { Some(own) } else { None };
        own.into_iter().chain(&self.packages.npm).cloned().collect()
    }

    /// Those that it must have. Without a `root` it gets one for them.
    pub(crate) fn interpreters(&self) -> Vec<Interpreter> {
        let is_needed = |interpreter: &Interpreter| {
            let packages = if *interpreter == Interpreter::Python { &self.packages.pypi } else { &self.packages.npm };
            !packages.is_empty()
                || self.packages.version_of(*interpreter).is_some()
                || self.runs.interpreter() == Some(*interpreter)
        };
        Interpreter::ALL.into_iter().filter(is_needed).collect()
    }

    /// Those of them for which it names no version. A Debian root is given these.
    pub(crate) fn interpreters_from_root(&self) -> Vec<Interpreter> {
        self.interpreters().into_iter().filter(|needed| self.packages.version_of(*needed).is_none()).collect()
    }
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
