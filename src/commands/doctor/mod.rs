mod boot;
mod site;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use serde_json::json;
use strongroom_emulator::Fault;
use strongroom_host::qemu::requirements::{self, Requirement};
use strongroom_image::Manifest;
use strongroom_protocol::boot::{Mode, Platform, Tpm};
use strongroom_protocol::deployment::{Kind, Program, Root};
use strongroom_protocol::{Check, Failure};
use strongroom_runtime::Standalone;

use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};
use boot::{Held, LINKS, Trial};

const EXAMPLES: &str = "\
Examples:
  strongroom doctor                           # all three modes; fails only if `process` mode cannot run
  strongroom doctor --mode hardware           # on an SEV-SNP host
  strongroom doctor --mode hardware --boot    # and then boot, attest and call a throw-away enclave there";

/// Settings that keep users from making namespaces: the file under /proc/sys, its harmful value, and one that works.
const NAMESPACE_SETTINGS: [(&str, &str, &str); 4] = [
    ("kernel/apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel/unprivileged_userns_clone", "0", "1"),
    ("user/max_user_namespaces", "0", "16384"),
    ("user/max_net_namespaces", "0", "16384"),
];

/// Show what this machine can run, and how to fix what it cannot
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Check only this mode, and fail if it cannot run
    #[arg(long)]
    mode: Option<Mode>,
    /// Also build, launch and call a throw-away enclave, with the manifest's [machine] and [policy] if there is one
    #[arg(long, requires = "mode")]
    boot: bool,
    /// Spoil one thing in an emulated --boot; `strongroom faults` lists them
    #[arg(long, value_name = "NAME", requires = "boot")]
    fault: Option<Fault>,
    /// Where the broker of --boot gets certificates [default: AMD's key service, on hardware]
    #[arg(long, value_name = "URL", env = "STRONGROOM_KDS_URL")]
    kds_url: Option<String>,
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    let trial = args.boot.then(|| plan_trial(&args, global)).transpose()?;
    let tpm = trial.as_ref().map_or(Tpm::Required, |trial| trial.machine.tpm);
    let needed = args.mode.unwrap_or_default();
    let (mut text, mut modes, mut failure) = (String::new(), BTreeMap::new(), None);
    for mode in args.mode.map_or(vec![Mode::Process, Mode::Vm, Mode::Hardware], |mode| vec![mode]) {
        let found = requirements_of(mode, tpm).await;
        let unmet = found.iter().find_map(|Requirement { check, outcome }| Some((*check, outcome.as_ref().err()?)));
        let _ = writeln!(text, "{mode} mode: {}", if unmet.is_none() { "ready" } else { "not ready" });
        let mut checks = Vec::new();
        for Requirement { check: name, outcome } in &found {
            let (Ok(detail) | Err(detail)) = outcome;
            let _ = writeln!(text, "  {:<7} {name:<14} {detail}", if outcome.is_ok() { "ok" } else { "missing" });
            checks.push(json!({ "name": name, "ok": outcome.is_ok(), "detail": detail }));
        }
        modes.insert(mode.to_string(), json!({ "ready": unmet.is_none(), "checks": checks }));
        if let Some((check, fix)) = unmet.filter(|_| mode == needed) {
            failure = Some(Failure::unavailable(check, format!("{mode} mode cannot run here: {fix}")));
        }
    }
    let mut json = json!({ "modes": modes });
    if let Some(trial) = trial.filter(|_| failure.is_none()) {
        let mut held = Held::default();
        failure = trial.run(&mut held).await.err();
        json["links"] = show_links(&held, failure.as_ref(), &mut text).into();
    }
    Ok(Outcome::text(text).with_json(json).with_failure(failure))
}

fn plan_trial(args: &Args, global: &Global) -> Result<Trial, Failure> {
    let has_manifest = global.manifest.exists() || global.manifest != Path::new("strongroom.toml");
    let manifest = has_manifest.then(|| Manifest::read(&global.manifest)).transpose()?;
    let (machine, policy) = manifest.map(|manifest| (manifest.machine, manifest.policy)).unwrap_or_default();
    // A policy that pins the project's own image would refuse the throw-away one on any host.
    let policy = policy.filter(|policy| !policy.pins_launch() && !policy.pins_pcrs()).unwrap_or_default();
    let mode = args.mode.unwrap_or_default();
    Ok(Trial { mode, machine, policy, fault: args.fault, key_service: args.kds_url.clone() })
}

/// Adds a line for each link to `text`, and returns the same as JSON.
fn show_links(Held(held): &Held, failure: Option<&Failure>, text: &mut String) -> Vec<serde_json::Value> {
    let outcomes = held.iter().map(|found| ("ok", found.as_str()));
    let outcomes = outcomes.chain(failure.map(|failure| ("failed", failure.message.as_str())));
    let outcomes = outcomes.chain(std::iter::repeat(("skipped", "")));
    *text += "a throw-away enclave:\n";
    let show = |(name, (status, detail)): (&str, (&str, &str))| {
        let line = format!("  {status:<7} {name:<14} {}", detail.lines().next().unwrap_or_default());
        let _ = writeln!(text, "{}", line.trim_end());
        json!({ "name": name, "status": status, "detail": detail })
    };
    LINKS.into_iter().zip(outcomes).map(show).collect()
}

async fn requirements_of(mode: Mode, tpm: Tpm) -> Vec<Requirement> {
    let mut found = match mode {
        Mode::Process => vec![Requirement { check: Check::Sandbox, outcome: try_sandbox().await }],
        _ => requirements::of(mode, Platform::Snp, tpm),
    };
    if mode.is_emulated() {
        let root = strongroom_emulator::root_certificate().map_err(|error| error.to_string());
        found.push(Requirement {
            check: Check::Emulator,
            outcome: root.map(|path| format!("its root is {}", path.display())),
        });
    }
    found
}

async fn try_sandbox() -> Result<String, String> {
    let program = Program::new(Kind::command(vec!["true".into()]), Root::Host);
    match Standalone::run(&program, &BTreeMap::new(), &[])
        .await
        .and_then(|finished| finished.failure.map_or(Ok(()), Err))
    {
        Ok(()) => {
            Ok("namespaces, seccomp and Landlock work; without cgroups, memory, processes and CPU are sampled".into())
        }
        Err(failure) => Err(format!(
            "{}; {}",
            failure.message.split("; `strongroom doctor`").next().unwrap_or_default(),
            sandbox_fix()
        )),
    }
}

fn sandbox_fix() -> String {
    let is_set = |setting: &str, value: &str| {
        std::fs::read_to_string(format!("/proc/sys/{setting}")).is_ok_and(|now| now.trim() == value)
    };
    match NAMESPACE_SETTINGS.into_iter().find(|(setting, harmful, _)| is_set(setting, harmful)) {
        Some((setting, _, working)) => format!("run `sudo sysctl {}={working}`", setting.replace('/', ".")),
        None => "it needs Linux 5.13 or later with user namespaces and Landlock; in a container, lift the seccomp and AppArmor \
                 profiles and the masks on /proc"
            .into(),
    }
}
