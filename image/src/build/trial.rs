//! Runs a server on the owner's side, to learn what it offers. It runs as for a call, in an enclave of its own, and
//! reaches only what `startup` rules allow.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::json;
use strongroom_protocol::boot::{BootSettings, Mode, Reference, files};
use strongroom_protocol::deployment::{self, Deployment, EnvValue, Keeping, Kind, Program, Root, Service, Tool};
use strongroom_protocol::listing::Offer;
use strongroom_protocol::receipt::Denial;
use strongroom_protocol::rules::Wanted;
use strongroom_protocol::{Check, Digest, Failure, FailureKind};

use super::deployment::{mozilla_roots, token_endpoints};
use super::{Builder, Parties, process};
use crate::lock::Changes;
use crate::manifest::{Caller, LOCAL_CALLER};
use crate::output::Output;
use crate::{Manifest, Sandboxes, Trial, progress};

/// A server's first start reads its files from the disk, and compiles what it imports.
const MIN_TIME_MS: u64 = 60_000;

pub(super) fn ask_server(
    manifest: &Manifest,
    sandboxes: &dyn Sandboxes,
    name: &str,
    program: &Program,
) -> Result<Offer, Failure> {
    let mut builder = Builder::new(manifest, sandboxes, Changes::None)?;
    builder.note_seeds(&manifest.programs[name], program.root)?;
    builder.trial(name, program)?.ask(manifest, sandboxes)
}

impl Builder<'_> {
    fn trial(&self, name: &str, program: &Program) -> Result<Trial, Failure> {
        let mut program = Program { warm: Some(0), ..program.clone() };
        program.limits.time_ms = program.limits.time_ms.max(MIN_TIME_MS);
        if let Kind::Server(server) = &mut program.kind {
            server.trial = true;
        }
        for (variable, value) in &mut program.env {
            if let EnvValue::Reveal(secret) = value {
                *value = self.manifest.placeholder(variable, secret);
            }
        }
        let mut upstreams = self.manifest.upstreams.clone();
        upstreams.retain(|name, _| program.uses.contains(name));
        for upstream in upstreams.values_mut() {
            if let Service::Https(http) = &mut upstream.service {
                http.allow.clear();
            }
        }
        let (mut volumes, mut folders) = (BTreeMap::new(), BTreeMap::new());
        for name in program.volumes.values() {
            let mut volume = self.volume(&self.manifest.volumes[name])?;
            if !matches!(volume.keeping, Keeping::Session | Keeping::Lasting) {
                folders.insert(name.clone(), volume.clone());
            }
            volume.keeping = Keeping::Session;
            volumes.insert(name.clone(), volume);
        }
        let definition = [("name".into(), json!(name)), ("inputSchema".into(), json!({ "type": "object" }))];
        let deployment = Deployment {
            version: deployment::VERSION,
            name: self.manifest.name.clone(),
            token_endpoints: token_endpoints(self.manifest, &upstreams),
            upstreams,
            volumes,
            tools: [(name.into(), Tool::new(name, definition.into_iter().collect()))].into(),
            programs: [(name.into(), program)].into(),
            ..Deployment::default()
        };
        Ok(Trial { server: name.into(), deployment, folders })
    }
}

impl Trial {
    /// Each secret that the deployment names, and whether a `startup` rule can send it. No other needs its real value.
    pub fn secrets(&self) -> BTreeMap<&str, bool> {
        let services = self.deployment.upstreams.values().map(|upstream| &upstream.service);
        let sent =
            BTreeSet::from_iter(services.filter(|service| service.is_open_at_start()).flat_map(Service::secrets));
        self.deployment.secrets().into_iter().map(|name| (name, sent.contains(name))).collect()
    }

    /// Writes it to `out`, as a build for `process` mode.
    pub fn build(&self, manifest: &Manifest, out: &Path, parties: &Parties) -> Result<Reference, Failure> {
        let caller = |key| (LOCAL_CALLER.into(), Caller::local(key, [self.server.clone()].into()));
        let needs_public_roots = self.deployment.upstreams.values().any(|upstream| upstream.roots.is_none());
        let deployment = Deployment {
            broker_keys: parties.broker_keys.clone(),
            callers: parties.local_caller.map(caller).into_iter().collect(),
            // The owner's own value is used, as the local caller's.
            per_caller: manifest.per_caller_secrets(),
            public_roots: if needs_public_roots { mozilla_roots() } else { Vec::new() },
            ..self.deployment.clone()
        };
        let (bytes, machine) = (deployment.to_bytes(), &manifest.machine);
        let settings = BootSettings {
            deployment: Digest::of(&bytes),
            mode: Mode::Process,
            platform: machine.platform,
            tpm: machine.tpm,
        };
        let mut output = Output::open(out)?;
        output.write(files::DEPLOYMENT, &bytes)?;
        output.set_archives(&deployment, Mode::Process, true)?;
        let reference = process::build(manifest, settings, &output)?;
        output.write(files::REFERENCE, &serde_json::to_vec_pretty(&reference).expect("a reference can be encoded"))?;
        Ok(reference)
    }

    fn ask(&self, manifest: &Manifest, sandboxes: &dyn Sandboxes) -> Result<Offer, Failure> {
        let _progress = progress::begin(format!("asking server `{}` for its tools", self.server), 0);
        let asked = self.ask_with_any_secrets(manifest, sandboxes).or_else(|failure| match self.with_folders() {
            Some(trial) if failure.kind == FailureKind::Tool => trial.ask_with_any_secrets(manifest, sandboxes),
            _ => Err(failure),
        });
        asked.map_err(|failure| Failure {
            message: format!("{}: the server did not list its tools: {failure}", manifest.programs[&self.server].place),
            ..failure
        })
    }

    /// A server may not need what `startup` allows it, and is then locked by someone who does not have its secrets.
    fn ask_with_any_secrets(&self, manifest: &Manifest, sandboxes: &dyn Sandboxes) -> Result<Offer, Failure> {
        let is_local = self.deployment.programs[&self.server].root != Root::Empty;
        match sandboxes.list_tools(manifest, self) {
            Ok((offer, denials)) => {
                self.grantable(&denials).for_each(|Denial { subject, .. }| {
                    self.warn(subject, "to allow that, give the upstream `startup` rules");
                });
                Ok(offer)
            }
            Err(lack)
                if is_local
                    && matches!(
                        lack.check,
                        Check::Secret | Check::CallerSecret | Check::Mint | Check::Login | Check::LoginLost
                    ) =>
            {
                let Ok((offer, denials)) = sandboxes.list_tools(manifest, &self.without_secrets()) else {
                    return Err(lack);
                };
                self.grantable(&denials).take(1).for_each(|denial| self.warn(&denial.subject, &lack.message));
                Ok(offer)
            }
            Err(failure) => Err(failure),
        }
    }

    /// A name that does not resolve is left out: that is how most servers' telemetry and update checks end.
    fn grantable<'a>(&'a self, denials: &'a [Denial]) -> impl Iterator<Item = &'a Denial> {
        let upstreams = Vec::from_iter(self.deployment.upstreams_of(&self.deployment.programs[&self.server]));
        let is_grantable = move |denial: &&Denial| {
            matches!(Wanted::of(denial, &upstreams), Some(Wanted::Request { .. } | Wanted::Login { .. }))
        };
        denials.iter().filter(is_grantable)
    }

    fn warn(&self, subject: &str, remedy: &str) {
        let (server, subject) = (&self.server, subject.escape_debug());
        progress::warn(&format!("server `{server}` listed its tools although it was denied {subject}; {remedy}"));
    }

    fn without_secrets(&self) -> Self {
        let mut trial = self.clone();
        let services = trial.deployment.upstreams.values_mut().map(|upstream| &mut upstream.service);
        for service in services.filter(|service| !service.secrets().is_empty()) {
            match service {
                Service::Https(http) => http.startup.clear(),
                Service::Postgres(login) | Service::Mysql(login) | Service::Redis(login) => login.startup = false,
            }
        }
        trial
    }

    /// With this machine's folders in place of empty ones, for a server that starts only in, say, a git repository.
    fn with_folders(&self) -> Option<Self> {
        let mut trial = self.clone();
        trial.deployment.volumes.extend(self.folders.clone());
        (!self.folders.is_empty()).then_some(trial)
    }
}
