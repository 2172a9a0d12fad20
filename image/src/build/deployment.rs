//! Turns the manifest's declarations into the deployment that an enclave serves.

use std::collections::{BTreeMap, BTreeSet};

use strongroom_protocol::deployment::{self, Deployment, EnvValue, Kind, Program, Role, TokenEndpoint, Tool, Upstream};
use strongroom_protocol::listing::Definition;
use strongroom_protocol::{Blob, Failure};

use super::servers::LeftOut;
use super::{Builder, Parties};
use crate::leaks;
use crate::manifest::{self, Caller, LOCAL_CALLER, Manifest, Runs, origin_of};
use crate::packages::pypi;

impl Builder<'_> {
    /// Makes a program's archives, and returns it with its tools.
    pub(super) fn program(
        &mut self,
        name: &str,
        declared: &manifest::Program,
    ) -> Result<(Program, BTreeMap<String, Tool>), Failure> {
        let pinned = self.pin(declared)?;
        let (root, start) = self.root(declared, &pinned.root)?;
        self.note_seeds(declared, root)?;
        let of_image = start.env.into_iter().map(|(name, value)| (name, EnvValue::Text(value)));
        let mut program = Program {
            kind: Kind::command(Vec::new()),
            root,
            mounts: self.files(declared)?.map(|files| ("tool".into(), files)).into_iter().collect(),
            volumes: declared.volumes.clone(),
            workdir: declared.workdir.clone().or(start.workdir),
            uses: declared.uses.clone(),
            env: of_image.chain(declared.env.clone()).collect(),
            limits: declared.limits,
            warm: declared.warm,
            preload: declared.preload.clone(),
            labels: declared.labels,
        };
        let has_open_web = program.uses.iter().any(|name| self.manifest.upstreams[name].origin.is_open_web());
        if let Some((variable, _)) = program.revealed().next().filter(|_| has_open_web) {
            return Err(declared.place.error(format!(
                "it holds a secret in {variable}, and could send that anywhere on the open web; \
                 use `placeholder` and an upstream's `auth` in place of `reveal`, or name its hosts"
            )));
        }
        // Before any code of a server or a package runs with these files.
        leaks::check_program(declared, &program, &self.secrets, &leaks::Shelf::Cache)?;
        let one_tool = |definition: &Definition| {
            [(name.into(), Tool { ask: declared.ask, ..Tool::new(name, definition.clone()) })].into()
        };
        if !matches!(declared.runs, Runs::Server(_)) {
            self.install(declared, &pinned, &mut program)?;
        }
        let tools = match &declared.runs {
            Runs::Command { argv, blocks, definition } => {
                let args = &declared.entry_args;
                let before = if argv.is_empty() { self.entry_point(declared, &pinned, args)? } else { argv.clone() };
                program.kind = Kind::Command { argv: [&before[..], args].concat(), blocks: *blocks };
                one_tool(definition)
            }
            Runs::Server(server) => self.server(name, (declared, server), &pinned, &mut program)?,
            Runs::Agent(agent) => {
                let mut settings = agent.settings.clone();
                if settings.argv.is_empty() {
                    settings.argv = self.entry_point(declared, &pinned, &[])?;
                }
                program.kind = Kind::Agent(settings);
                [(name.into(), Tool { role: Role::Agent, ..Tool::new(name, Definition::new()) })].into()
            }
            Runs::Python { lifetime, deny_imports, definition } => {
                let interpreter = if declared.packages.pypi.is_empty() { "python3" } else { pypi::PYTHON }.into();
                program.kind = Kind::python(interpreter, *lifetime, deny_imports);
                one_tool(definition)
            }
            Runs::Postgres { kind, definition } => {
                program.kind = kind.clone();
                one_tool(definition)
            }
            Runs::Wasm { path, args, definition } => {
                let mounts = super::wasm::mounts(self.sandboxes, program.root, path);
                program.mounts.extend(mounts.map_err(|failure| declared.place.blame(failure))?);
                program.kind = Kind::Wasm { args: args.clone() };
                leaks::check_program(declared, &program, &self.secrets, &leaks::Shelf::Cache)?;
                one_tool(definition)
            }
        };
        Ok((program, tools))
    }
}

pub(super) fn assemble(builder: &mut Builder, parties: &Parties) -> Result<Deployment, Failure> {
    let manifest = builder.manifest;
    let (mut programs, mut tools, mut left_out) = (BTreeMap::new(), BTreeMap::new(), LeftOut::default());
    for (name, declared) in &manifest.programs {
        let built = left_out.attempt((name, declared), || builder.program(name, declared))?;
        let Some((program, its_tools)) = built else { continue };
        programs.insert(name.clone(), program);
        tools.extend(its_tools);
    }
    let names: BTreeSet<String> = tools.keys().cloned().collect();
    let grantable = left_out.beside(&without_agents(&tools));
    for (name, program) in &mut programs {
        if let (Kind::Agent(built), Some(declared)) = (&mut program.kind, manifest.programs[name].runs.agent()) {
            built.tools = declared.grant(&grantable)?;
        }
    }
    let callers = manifest.callers.iter().map(|(name, caller)| Ok((name.clone(), caller.grant(&grantable)?)));
    let mut callers = callers.collect::<Result<BTreeMap<_, _>, Failure>>()?;
    // Where the manifest names the local key itself, its own grant stands.
    if let Some(key) = parties.local_caller.filter(|key| callers.values().all(|caller| caller.key != Some(*key))) {
        callers.insert(LOCAL_CALLER.into(), Caller::local(key, names));
    }
    let upstreams = manifest.upstreams_in_use(|name| programs.values().any(|program| program.uses.contains(name)));
    let needs_public_roots = upstreams.values().any(|upstream| upstream.roots.is_none());
    let mut deployment = Deployment {
        version: deployment::VERSION,
        name: manifest.name.clone(),
        broker_addresses: parties.broker_addresses.clone(),
        broker_keys: parties.broker_keys.clone(),
        public_roots: if needs_public_roots { mozilla_roots() } else { Vec::new() },
        token_endpoints: token_endpoints(manifest, &upstreams),
        upstreams,
        programs,
        tools,
        callers,
        per_caller: manifest.per_caller_secrets(),
        left_out: left_out.0,
        ..Deployment::default()
    };
    builder.add_volumes(&mut deployment)?;
    Ok(deployment)
}

/// The names that a list of `tools` can match.
pub(super) fn without_agents(tools: &BTreeMap<String, Tool>) -> BTreeSet<String> {
    tools.iter().filter(|(_, tool)| tool.role != Role::Agent).map(|(name, _)| name.clone()).collect()
}

pub(super) fn token_endpoints(
    manifest: &Manifest,
    upstreams: &BTreeMap<String, Upstream>,
) -> BTreeMap<String, TokenEndpoint> {
    let endpoint = |secret: &str| {
        let url = manifest.secrets[secret].token_url()?;
        Some((secret.into(), TokenEndpoint { origin: origin_of(&url).ok()?, path: url.path().into() }))
    };
    upstreams.values().flat_map(|upstream| upstream.service.secrets()).filter_map(endpoint).collect()
}

pub(super) fn mozilla_roots() -> Vec<Blob> {
    webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|der| Blob::from(&der[..])).collect()
}
