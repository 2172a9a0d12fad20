//! The runtimes and the packages that a program is given, and how its image starts it.

mod node;
mod python;
mod seeds;

use strongroom_protocol::deployment::{self, EnvValue};
use strongroom_protocol::{Check, Failure};

use self::node::PinnedNode;
use self::python::PinnedPython;
use super::Builder;
use super::file_systems::RootPin;
use crate::ground::{DEFAULT_PATH, Ground};
use crate::interpreter::Interpreter;
use crate::lock::Pin;
use crate::manifest::{Program, Server, ServerSource};
use crate::packages::installed::{Installed, MOUNT};
use crate::packages::{npm, pypi};
use crate::{conda, debian};

/// All that a program's archives are made of, but its own files.
pub(super) struct Pinned<'a> {
    pub(super) root: RootPin<'a>,
    python: PinnedPython,
    node: PinnedNode<'a>,
}

impl Builder<'_> {
    pub(super) fn pin<'p>(&mut self, declared: &'p Program) -> Result<Pinned<'p>, Failure> {
        let blame = |failure: Failure| match failure.check {
            Check::Package => Failure { message: format!("{}: {failure}", declared.place), ..failure },
            _ => failure,
        };
        let mut in_root = declared.interpreters_from_root();
        let mut root = self.pin_root(declared, &in_root, false)?;
        let node = self.pin_node(declared, &root).map_err(blame)?;
        in_root.retain(|interpreter| *interpreter != Interpreter::Node || node.runtime.is_none());
        // An add-on runs on the C library that it was compiled for.
        if matches!(root, RootPin::Debian(_)) || matches!(node.workshop, Some(RootPin::Debian(_))) {
            root = self.pin_root(declared, &in_root, true)?;
        }
        let python = self.pin_python(declared, &root).map_err(blame)?;
        in_root.retain(|interpreter| *interpreter != Interpreter::Python || python.runtime.is_none());
        if matches!(root, RootPin::Debian(_)) {
            root = self.pin_root(declared, &in_root, true)?;
        }
        Ok(Pinned { root, python, node })
    }

    /// The root, with that interpreter's runtime beside it if there is one.
    fn ground(
        &self,
        declared: &Program,
        root: &RootPin,
        (interpreter, runtime): (Interpreter, Option<&[Pin]>),
    ) -> Result<Ground, Failure> {
        let (root, start) = self.root(declared, root)?;
        let ground = Ground::new(root, start.env.get("PATH").map(String::as_str));
        let Some(pins) = runtime else { return Ok(ground) };
        let needs_glibc = |failure: Failure| match failure.check {
            Check::Package => {
                let fault = format!("a `{}` from conda-forge needs a root with glibc 2.34 or later", interpreter.key());
                declared.place.error(format!("{fault}: {failure}"))
            }
            _ => failure,
        };
        let archive = conda::install(interpreter, pins, |tree| match interpreter {
            Interpreter::Python => pypi::bytecode::for_runtime(tree, self.sandboxes, &ground).map_err(needs_glibc),
            Interpreter::Node => Ok(()),
        })?;
        let ground = ground.with(interpreter, archive);
        match interpreter {
            // Better now than at the first call.
            _ if declared.has_debian_root() => {}
            Interpreter::Python => _ = pypi::Python::probe(self.sandboxes, &ground).map_err(needs_glibc)?,
            Interpreter::Node => _ = npm::Node::probe(self.sandboxes, &ground).map_err(needs_glibc)?,
        }
        Ok(ground)
    }

    /// Mounts the runtimes and the packages in `program`, and puts their programs first on its `PATH`.
    pub(super) fn install(
        &self,
        declared: &Program,
        pinned: &Pinned,
        program: &mut deployment::Program,
    ) -> Result<Option<Installed>, Failure> {
        let for_python =
            self.ground(declared, &pinned.root, (Interpreter::Python, pinned.python.runtime.as_deref()))?;
        let for_node = self.ground(declared, &pinned.root, (Interpreter::Node, pinned.node.runtime.as_deref()))?;
        let wheels = self.install_wheels(declared, &pinned.python, &for_python)?;
        let modules = self.install_modules(declared, &pinned.node, &for_node, program)?;

        let mut path = Vec::from_iter(wheels.as_ref().map(|_| format!("/{MOUNT}/bin")));
        path.extend(modules.as_ref().map(|_| format!("/{MOUNT}/{}/.bin", npm::MODULES)));
        for ground in [for_python, for_node] {
            path.extend(ground.program_folders());
            program.mounts.extend(ground.mounts);
        }
        if let Some(home) = declared.packages.java.as_deref().map(debian::java_home) {
            path.push(format!("{home}/bin"));
            program.env.entry("JAVA_HOME".into()).or_insert(EnvValue::Text(home));
        }
        if !path.is_empty()
            && let EnvValue::Text(rest) =
                program.env.entry("PATH".into()).or_insert(EnvValue::Text(DEFAULT_PATH.into()))
        {
            *rest = format!("{}:{rest}", path.join(":"));
        }

        let installed = match (wheels, modules) {
            (Some(wheels), Some(modules)) => Some(wheels.and(modules)?),
            (wheels, modules) => wheels.or(modules),
        };
        program.mounts.extend(installed.as_ref().map(|installed| (MOUNT.into(), installed.archive)));
        Ok(installed)
    }

    /// As [`Self::install`], and returns what starts the server, less its `args`.
    pub(super) fn install_server(
        &self,
        declared: &Program,
        server: &Server,
        pinned: &Pinned,
        program: &mut deployment::Program,
    ) -> Result<Vec<String>, Failure> {
        let installed = self.install(declared, pinned, program)?;
        let package = match &server.source {
            ServerSource::Command(argv) if !argv.is_empty() || server.transport.is_remote() => return Ok(argv.clone()),
            ServerSource::Command(_) => return self.entry_point(declared, pinned, &server.args),
            ServerSource::Pypi(package) => pypi::names::normalised(pypi::names::name_in(package)),
            ServerSource::Npm(package) => npm::names::split(package).0.into(),
        };
        let installed = installed.expect("a server's own package is installed");
        installed.command(&package, server.bin.as_deref()).map_err(|fault| declared.place.error(fault))
    }

    /// What the image would run before `args`.
    pub(super) fn entry_point(
        &self,
        declared: &Program,
        pinned: &Pinned,
        args: &[String],
    ) -> Result<Vec<String>, Failure> {
        match self.root(declared, &pinned.root)?.1.before(args) {
            argv if argv.is_empty() && args.is_empty() => {
                Err(declared.place.error("the image has neither an Entrypoint nor a Cmd; add `command`"))
            }
            argv => Ok(argv),
        }
    }
}
