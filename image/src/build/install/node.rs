//! npm's packages, and a Node that fits them.

use strongroom_protocol::{Check, Failure, deployment};

use crate::build::Builder;
use crate::build::file_systems::RootPin;
use crate::ground::Ground;
use crate::interpreter::{Interpreter, on_this_machine};
use crate::lock::Pin;
use crate::manifest::Program;
use crate::packages::installed::Installed;
use crate::packages::npm::{self, Needs, Node};
use crate::{conda, debian, progress};

/// What node-gyp runs. Debian's packages have the same names.
const TOOLS: [&str; 3] = ["g++", "make", "python3"];

#[derive(Default)]
pub(super) struct PinnedNode<'a> {
    /// Unset, the root's own Node is used.
    pub(super) runtime: Option<Vec<Pin>>,
    packages: Vec<Pin>,
    /// A root in which add-ons are compiled.
    pub(super) workshop: Option<RootPin<'a>>,
}

impl Builder<'_> {
    pub(super) fn pin_node<'p>(
        &mut self,
        declared: &'p Program,
        root: &RootPin<'p>,
    ) -> Result<PinnedNode<'p>, Failure> {
        let named =
            declared.packages.node.as_ref().map(|version| conda::pin(&mut self.lock, Interpreter::Node, version));
        let mut pinned = PinnedNode { runtime: named.transpose()?, ..PinnedNode::default() };
        let wanted = declared.npm_packages();
        if wanted.is_empty() {
            return Ok(pinned);
        }
        pinned.packages = npm::pin(&mut self.lock, &wanted)?;
        let needs = Needs::of(&wanted, &pinned.packages)?;
        if pinned.runtime.is_none() {
            let present = self.node_of(declared, root)?;
            // conda-forge's would not run on musl.
            let has_glibc = present.as_ref().is_none_or(|node| node.libc == "glibc");
            let better = needs.better_than(present.as_ref().map(|node| numbers(&node.version))).filter(|_| has_glibc);
            if let Some(major) = better {
                let runtime = conda::pin(&mut self.lock, Interpreter::Node, &major.to_string());
                pinned.runtime = if present.is_some() {
                    if_possible(runtime, &wanted, &format!("Node {major}"))?
                } else {
                    Some(runtime?)
                };
            }
        }
        if needs.compiler && pinned.runtime.is_some() {
            pinned.workshop = match root {
                RootPin::Host if TOOLS.iter().all(|tool| on_this_machine(tool).is_some()) => Some(RootPin::Host),
                RootPin::Host | RootPin::Debian(_) => {
                    // An add-on finds a library's `-dev` package through pkg-config.
                    let packages = TOOLS.into_iter().chain(["pkgconf"]).map(String::from).collect();
                    if_possible(self.pin_debian(declared, packages), &wanted, "a compiler")?
                }
                own => Some(own.clone()),
            };
        }
        Ok(pinned)
    }

    /// The root's own Node, if it has one.
    fn node_of(&self, declared: &Program, root: &RootPin) -> Result<Option<Node>, Failure> {
        if let RootPin::Debian(pins) = root {
            return Ok(debian::version_of(pins, "nodejs", 3).map(|version| Node { version, libc: "glibc".into() }));
        }
        match Node::probe(self.sandboxes, &self.ground(declared, root, (Interpreter::Node, None))?) {
            Err(failure) if failure.check == Check::Package => Ok(None),
            node => node.map(Some),
        }
    }

    pub(super) fn install_modules(
        &self,
        declared: &Program,
        pinned: &PinnedNode,
        ground: &Ground,
        program: &mut deployment::Program,
    ) -> Result<Option<Installed>, Failure> {
        if pinned.packages.is_empty() {
            return Ok(None);
        }
        if !declared.packages.npm.is_empty() {
            program.mounts.insert(npm::MODULES.into(), npm::links(&pinned.packages)?);
        }
        let runtime = (Interpreter::Node, pinned.runtime.as_deref());
        let workshop = pinned.workshop.as_ref().map(|root| self.ground(declared, root, runtime)).transpose()?;
        npm::install(self.sandboxes, (ground, workshop.as_ref()), &declared.npm_packages(), &pinned.packages).map(Some)
    }
}

fn numbers(version: &str) -> [u64; 3] {
    let mut parts = version.split('.').map(|part| part.parse().unwrap_or(0));
    std::array::from_fn(|_| parts.next().unwrap_or(0))
}

/// Many packages run without all that they declare. So a lock that may not grow, or a mirror out of reach, only warns.
fn if_possible<T>(pinned: Result<T, Failure>, wanted: &[String], what: &str) -> Result<Option<T>, Failure> {
    match pinned {
        Err(failure) if matches!(failure.check, Check::Lock | Check::Mirror | Check::Package) => {
            progress::warn(&format!("{} should have {what}, and goes without: {failure}", wanted.join(", ")));
            Ok(None)
        }
        pinned => pinned.map(Some),
    }
}
