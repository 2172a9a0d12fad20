//! Whether a build still is what its manifest declares.

use std::collections::BTreeMap;
use std::path::Path;

use strongroom_protocol::boot::Reference;
use strongroom_protocol::deployment::{self, Deployment, EnvValue, Kind};
use strongroom_protocol::listing::Definition;
use strongroom_protocol::{Digest, Failure};

use crate::manifest::{self, LOCAL_CALLER, Runs};
use crate::{Manifest, disk};

/// In a build's folder: a digest of each table of the manifest that the deployment shows only in part, since packages and
/// roots become archives.
pub(super) const DECLARED: &str = "declared.json";

type Tables = BTreeMap<String, Digest>;

pub(super) fn declared(manifest: &Manifest) -> Result<Vec<u8>, Failure> {
    Ok(serde_json::to_vec_pretty(&tables(manifest)?).expect("digests can be encoded"))
}

/// Comments, spacing and the order of keys do not count.
fn tables(manifest: &Manifest) -> Result<Tables, Failure> {
    let bytes = disk::read(&manifest.path, manifest::MAX_BYTES).map_err(|error| manifest.error(error))?;
    let text = String::from_utf8_lossy(disk::without_bom(&bytes)).replace("\r\n", "\n");
    let root: toml::Table = text.parse().map_err(|error: toml::de::Error| manifest.error(error.message()))?;
    let digest = |table: &toml::Value| {
        let mut json = serde_json::json!(table);
        json.sort_all_objects();
        Digest::of(json.to_string().as_bytes())
    };
    let mut tables = Tables::from_iter(root.get("machine").map(|table| ("machine".into(), digest(table))));
    for kind in ["tools", "servers", "agents", "volumes"] {
        let programs = root.get(kind).and_then(toml::Value::as_table).into_iter().flatten();
        tables.extend(programs.map(|(name, table)| (format!("{kind}.{name}"), digest(table))));
    }
    Ok(tables)
}

/// The first table of the manifest that differs from the build in `folder`, such as `upstreams.api`.
///
/// `[policy]`, `[workloads]`, `[secrets]` and `[broker]` are not compared: a push takes them from the manifest.
pub fn changed_since(
    manifest: &Manifest,
    folder: &Path,
    reference: &Reference,
    built: &Deployment,
) -> Result<Option<String>, Failure> {
    let built = &super::volumes::without_file_tools(built);
    let upstreams = manifest.upstreams_in_use(|name| manifest.programs.values().any(|it| it.uses.contains(name)));
    let mut callers = built.callers.clone();
    callers.remove(LOCAL_CALLER);
    let tools = super::deployment::without_agents(&built.tools);

    let program = first_difference(&manifest.programs, &built.programs, |name, declared, program| {
        is_same_program(declared, program, built.tools.get(name).map(|tool| &tool.definition))
    });
    let upstream = first_difference(&upstreams, &built.upstreams, |_, declared, upstream| declared == upstream);
    let caller = first_difference(&manifest.callers, &callers, |_, declared, caller| {
        declared.grant(&tools).is_ok_and(|granted| granted == *caller)
    });
    let changed = [
        program.map(|name| program_table(manifest, built, name)),
        upstream.map(|name| format!("upstreams.{name}")),
        caller.map(|name| format!("callers.{name}")),
        (!is_same_machine(manifest, reference)).then(|| "machine".into()),
        manifest.per_caller_secrets().symmetric_difference(&built.per_caller).next().map(|it| format!("secrets.{it}")),
        changed_table(manifest, folder)?,
    ];
    Ok(changed.into_iter().flatten().next())
}

fn first_difference<'a, A, B>(
    declared: &'a BTreeMap<String, A>,
    built: &'a BTreeMap<String, B>,
    is_same: impl Fn(&str, &A, &B) -> bool,
) -> Option<&'a String> {
    let is_kept = |name: &String| declared.get(name).zip(built.get(name)).is_some_and(|(a, b)| is_same(name, a, b));
    declared.keys().chain(built.keys()).find(|name| !is_kept(name))
}

fn is_same_program(declared: &manifest::Program, built: &deployment::Program, tool: Option<&Definition>) -> bool {
    let runs_the_same = match (&declared.runs, &built.kind) {
        (Runs::Command { argv, definition, .. }, Kind::Command { argv: built, .. }) => {
            (argv == built || argv.is_empty() && built.ends_with(&declared.entry_args)) && tool == Some(definition)
        }
        (Runs::Server(server), Kind::Server(deployment::Server { argv, lifetime, .. })) => {
            server.lifetime == *lifetime && argv.ends_with(&server.args)
        }
        (Runs::Python { deny_imports, .. }, Kind::Python { deny_imports: built, .. }) => deny_imports == built,
        (Runs::Python { .. }, Kind::Server(server)) => server.notebook,
        (Runs::Agent(_), Kind::Agent(_)) => true,
        (Runs::Postgres { kind, .. }, built) => kind == built,
        (Runs::Wasm { args, .. }, Kind::Wasm { args: built }) => args == built,
        _ => false,
    };
    runs_the_same && declared.uses == built.uses && is_same_env(declared, built) && declared.limits == built.limits
}

/// An image adds its own variables, and packages and runtimes put their folders first on the `PATH`.
fn is_same_env(declared: &manifest::Program, built: &deployment::Program) -> bool {
    let has_image = declared.follows_image();
    let has_java = declared.packages.java.is_some();
    let adds_to_path = has_java || !declared.interpreters().is_empty();
    let is_kept = |(name, value): (&String, &EnvValue)| match (value, built.env.get(name)) {
        (EnvValue::Text(own), Some(EnvValue::Text(whole))) if name == "PATH" && adds_to_path => whole.ends_with(own),
        (_, built) => built == Some(value),
    };
    let is_explained = |name: &String| {
        declared.env.contains_key(name)
            || has_image
            || name == "PATH" && adds_to_path
            || name == "JAVA_HOME" && has_java
    };
    declared.env.iter().all(is_kept) && built.env.keys().all(is_explained)
}

fn program_table(manifest: &Manifest, built: &Deployment, name: &str) -> String {
    let kind = match (manifest.programs.get(name).map(|it| &it.runs), built.programs.get(name).map(|it| &it.kind)) {
        (Some(Runs::Server(_)), _) | (None, Some(Kind::Server(_))) => "servers",
        (Some(Runs::Agent(_)), _) | (None, Some(Kind::Agent(_))) => "agents",
        _ => "tools",
    };
    format!("{kind}.{name}")
}

fn is_same_machine(manifest: &Manifest, built: &Reference) -> bool {
    let machine = &manifest.machine;
    (machine.platform, machine.tpm) == (built.platform, built.tpm)
        && (machine.vcpus, &machine.vcpu_type, machine.memory_mib) == (built.vcpus, &built.vcpu_type, built.memory_mib)
}

/// A build by release 0.1 has no such file, and is compared by its deployment alone.
fn changed_table(manifest: &Manifest, folder: &Path) -> Result<Option<String>, Failure> {
    let path = folder.join(DECLARED);
    if !path.exists() {
        return Ok(None);
    }
    let bytes = disk::read(&path, manifest::MAX_BYTES).map_err(|error| disk::unreadable(&path, error))?;
    let built: Tables = serde_json::from_slice(&bytes).map_err(|error| disk::unreadable(&path, error))?;
    Ok(first_difference(&tables(manifest)?, &built, |_, now, then| now == then).cloned())
}
