//! What a deployment can do, by subject. This is what `--json` prints.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use strongroom_protocol::deployment::{
    Deployment, EnvValue, Issuer, Kind, Limits, Program, Record, Root, Upstream, Volume,
};
use strongroom_protocol::labels::Labels;
use strongroom_protocol::rules::Rule;
use strongroom_protocol::{Digest, PublicKey};

use super::words;

type Names<'a> = BTreeSet<&'a str>;

#[derive(Serialize)]
pub struct Facts<'a> {
    pub(super) callers: BTreeMap<&'a str, CallerFacts<'a>>,
    pub(super) programs: BTreeMap<&'a str, ProgramFacts<'a>>,
    pub(super) upstreams: BTreeMap<&'a str, UpstreamFacts<'a>>,
    pub(super) secrets: BTreeMap<&'a str, SecretFacts<'a>>,
    pub(super) volumes: BTreeMap<&'a str, VolumeFacts<'a>>,
    pub(super) broker_keys: &'a [PublicKey],
    /// The digests of those of its public roots that this release would not put there.
    pub(super) unknown_roots: Vec<Digest>,
}

#[derive(Serialize)]
pub(super) struct CallerFacts<'a> {
    pub(super) key: Option<PublicKey>,
    pub(super) oidc: Option<&'a Issuer>,
    pub(super) agents: Names<'a>,
    pub(super) tools: Names<'a>,
    /// What only its agents may call.
    pub(super) through_agents: Names<'a>,
}

#[derive(Serialize)]
pub(super) struct ProgramFacts<'a> {
    pub(super) kind: &'static str,
    pub(super) runs: String,
    pub(super) lifetime: &'static str,
    pub(super) root: Root,
    pub(super) archives: &'a BTreeMap<String, Digest>,
    pub(super) tools: Names<'a>,
    /// Those whose every call waits for approval.
    pub(super) ask: Names<'a>,
    /// For an agent.
    pub(super) calls: Option<&'a BTreeSet<String>>,
    /// It may ask the caller's own model for a completion.
    pub(super) sampling: bool,
    pub(super) uses: &'a BTreeSet<String>,
    pub(super) env: &'a BTreeMap<String, EnvValue>,
    pub(super) mounts: &'a BTreeMap<String, String>,
    pub(super) labels: Labels,
    pub(super) limits: Limits,
}

#[derive(Serialize)]
pub(super) struct UpstreamFacts<'a> {
    pub(super) url: String,
    pub(super) dial: Option<&'a str>,
    /// It is believed under certificates of the owner's choice.
    pub(super) own_ca: bool,
    pub(super) is_database: bool,
    pub(super) used_by: Names<'a>,
    /// The callers whose issuer's keys it serves.
    pub(super) keys_for: Names<'a>,
    pub(super) credentials: Vec<String>,
    pub(super) allow: &'a [Rule],
    pub(super) ask: &'a [Rule],
    pub(super) startup: &'a [Rule],
    pub(super) open_at_start: bool,
    pub(super) record: Record,
    pub(super) labels: Labels,
}

#[derive(Serialize)]
pub(super) struct SecretFacts<'a> {
    pub(super) per_caller: bool,
    /// Upstreams.
    pub(super) sent_to: Names<'a>,
    /// Programs.
    pub(super) revealed_to: Names<'a>,
    /// Other programs, which share a volume with one of those.
    pub(super) readable_by: Names<'a>,
}

#[derive(Serialize)]
pub(super) struct VolumeFacts<'a> {
    #[serde(flatten)]
    pub(super) volume: &'a Volume,
    pub(super) mounted_by: Names<'a>,
}

fn each<'a, T, F>(map: &'a BTreeMap<String, T>, facts: impl Fn(&'a str, &'a T) -> F) -> BTreeMap<&'a str, F> {
    map.iter().map(|(name, value)| (name.as_str(), facts(name, value))).collect()
}

fn those<'a, T>(map: &'a BTreeMap<String, T>, fits: impl Fn(&'a T) -> bool) -> Names<'a> {
    map.iter().filter(|(_, value)| fits(value)).map(|(name, _)| name.as_str()).collect()
}

impl<'a> Facts<'a> {
    pub fn of(deployment: &'a Deployment) -> Self {
        let Deployment { callers, programs, tools, upstreams, volumes, broker_keys, public_roots, .. } = deployment;
        let is_agent = |tool: &&str| programs[&tools[*tool].program].agent().is_some();
        Self {
            callers: each(callers, |_, caller| {
                let own = Names::from_iter(caller.tools.iter().map(String::as_str));
                let through_agents = &deployment.reach_of(caller) - &own;
                let (agents, tools) = own.into_iter().partition(is_agent);
                CallerFacts { key: caller.key, oidc: caller.oidc.as_ref(), agents, tools, through_agents }
            }),
            programs: each(programs, |name, program| program_facts(deployment, name, program)),
            upstreams: each(upstreams, |name, upstream| upstream_facts(deployment, name, upstream)),
            secrets: deployment.secrets().into_iter().map(|name| (name, secret_facts(deployment, name))).collect(),
            volumes: each(volumes, |name, volume| VolumeFacts {
                volume,
                mounted_by: those(programs, |program| program.volumes.values().any(|mounted| mounted == name)),
            }),
            broker_keys,
            unknown_roots: public_roots.iter().filter(|root| !is_mozillas(root)).map(|root| Digest::of(root)).collect(),
        }
    }
}

fn is_mozillas(root: &[u8]) -> bool {
    webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().any(|known| known[..] == *root)
}

fn program_facts<'a>(deployment: &'a Deployment, name: &str, program: &'a Program) -> ProgramFacts<'a> {
    let (kind, runs, lifetime) = words::program(&program.kind);
    ProgramFacts {
        kind,
        runs,
        lifetime,
        root: program.root,
        archives: &program.mounts,
        tools: those(&deployment.tools, |tool| tool.program == name),
        ask: those(&deployment.tools, |tool| tool.program == name && tool.ask),
        calls: program.agent().map(|agent| &agent.tools),
        sampling: matches!(&program.kind, Kind::Server(server) if server.sampling),
        uses: &program.uses,
        env: &program.env,
        mounts: &program.volumes,
        labels: program.labels,
        limits: program.limits,
    }
}

fn upstream_facts<'a>(deployment: &'a Deployment, name: &str, upstream: &'a Upstream) -> UpstreamFacts<'a> {
    let (allow, ask, startup) = match upstream.service.http() {
        Some(http) => (&http.allow[..], &http.ask[..], &http.startup[..]),
        None => Default::default(),
    };
    UpstreamFacts {
        url: words::url(upstream),
        dial: upstream.dial.as_deref(),
        own_ca: upstream.roots.is_some(),
        is_database: upstream.service.database().is_some(),
        used_by: those(&deployment.programs, |program| program.uses.contains(name)),
        keys_for: those(&deployment.callers, |caller| caller.oidc.as_ref().is_some_and(|oidc| oidc.upstream == name)),
        credentials: words::credentials(&upstream.service),
        allow,
        ask,
        startup,
        open_at_start: upstream.service.is_open_at_start(),
        record: upstream.record,
        labels: upstream.all_labels(),
    }
}

fn secret_facts<'a>(deployment: &'a Deployment, name: &str) -> SecretFacts<'a> {
    let revealed_to = those(&deployment.programs, |program| program.revealed().any(|(_, secret)| secret == name));
    let can_read = |program| !revealed_to.is_empty() && deployment.readable_secrets_of(program).any(|one| one == name);
    SecretFacts {
        per_caller: deployment.per_caller.contains(name),
        sent_to: those(&deployment.upstreams, |upstream| upstream.service.secrets().contains(&name)),
        readable_by: &those(&deployment.programs, can_read) - &revealed_to,
        revealed_to,
    }
}
