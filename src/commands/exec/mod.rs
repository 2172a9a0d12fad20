//! `strongroom exec`: attestation-gated secrets for any program in a confidential VM.

mod child;
mod given;
pub(crate) mod keeper;
mod lease;
mod source;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use strongroom_client::lease::Keeper;
use strongroom_emulator::Fault;
use strongroom_local::note;
use strongroom_protocol::admission::Lease;
use strongroom_protocol::{Check, Failure, Secret, SigningKey};

use self::child::Child;
use self::given::Files;
use self::lease::Change;
use crate::cli::Global;
use crate::outcome::CommandResult;

const EXAMPLES: &str = "\
Examples:
  strongroom exec --secret HF_TOKEN=hf -- python3 train.py    # emulated, from ./strongroom.toml
  strongroom exec --config /etc/strongroom/trainer.toml --secret HF_TOKEN=hf -- python3 train.py

The exit code is the program's own. If the lease ends first, the program is killed and the code is 3.";

/// Attest this confidential VM, and run a program with its secrets for as long as the lease holds
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Put the secret NAME in the variable VAR. May be repeated
    #[arg(long, value_name = "VAR=NAME", value_parser = assignment)]
    secret: Vec<(String, String)>,
    /// Keep the newest value of the secret NAME in FILE while the program runs. May be repeated
    #[arg(long, value_name = "FILE=NAME", value_parser = file_assignment)]
    secret_file: Vec<(String, String)>,
    /// Names the workload and its broker, and belongs in the VM's measured image. Without it, all is emulated
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Which of the manifest's [workloads] to emulate [default: the only one]
    #[arg(long, value_name = "NAME", conflicts_with = "config")]
    workload: Option<String>,
    /// Keep the broker's token, and the key that it names, in this folder as token.jwt and token.key
    #[arg(long, value_name = "DIR")]
    token_dir: Option<PathBuf>,
    /// Make emulated evidence go wrong in this way; see `faults`
    #[arg(long, value_name = "NAME")]
    fault: Option<Fault>,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(variable, name)| !variable.is_empty() && !name.is_empty());
    parts
        .map(|(variable, name)| (variable.into(), name.into()))
        .ok_or("expected VAR=NAME, where NAME is under [secrets]")
}

fn file_assignment(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.rsplit_once('=').filter(|(path, name)| !path.is_empty() && !name.is_empty());
    parts.map(|(path, name)| (path.into(), name.into())).ok_or("expected FILE=NAME, where NAME is under [secrets]")
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    let mut command = child::command(&args.command)?;
    let source = match &args.config {
        Some(path) => source::configured(path, &command, args.fault)?,
        None => source::emulated(global, args.workload.as_deref(), &mut command, args.fault).await?,
    };
    let key = SigningKey::generate();
    let used = args.secret.iter().chain(&args.secret_file).map(|(_, name)| name.clone()).collect();
    let (workload, mut leases) = lease::hold(&source, used);
    let mut keeping = std::pin::pin!(Keeper::new(&workload, &key, source.broker_keys.clone()).run());
    let first = tokio::select! {
        biased;
        first = leases.first() => first,
        never = &mut keeping => never,
    };
    let first = match first {
        Ok(lease) => lease,
        Err(failure) => return Err(source.explain(failure).await),
    };
    for (variable, name) in &args.secret {
        command.env(variable, value(&first, name, &source.name)?);
    }
    let mut files = Files::default();
    for (path, name) in &args.secret_file {
        files.write(path.as_ref(), secret(&first, name, &source.name)?.expose())?;
    }
    if let Some(folder) = &args.token_dir {
        files.write(&folder.join("token.key"), key.expose_pem().as_bytes())?;
        files.write(&folder.join("token.jwt"), first.token.as_bytes())?;
    }
    let mut child = Child::spawn(keeper::around(&command, &args.command[0], global.json))?;
    let mut in_variables = first.secrets;
    in_variables.retain(|name, _| args.secret.iter().any(|(_, used)| used == name));
    let mut program = Program { args: &args, files, in_variables };
    let ended = tokio::select! {
        code = child.exit_code(|| false) => Ok(code),
        failure = leases.keep(|change| program.follow(change)) => Err(failure),
        never = keeping => never,
    };
    child.end_all();
    drop(program);
    std::process::exit(ended?)
}

/// What the running program has been given.
struct Program<'a> {
    args: &'a Args,
    files: Files,
    /// Until it has been warned of a newer value.
    in_variables: BTreeMap<String, Secret>,
}

impl Program<'_> {
    fn follow(&mut self, change: Change) {
        match change {
            Change::Lease(lease) => {
                lease.secrets.iter().for_each(|(name, value)| self.replace(name, value, "was rotated"));
                if let Some(folder) = &self.args.token_dir {
                    warn(self.files.write(&folder.join("token.jwt"), lease.token.as_bytes()));
                }
            }
            Change::Token(name, token) => warn(token.map(|token| self.replace(name, &token, "has a newer token"))),
        }
    }

    fn replace(&mut self, name: &str, value: &Secret, news: &str) {
        for (path, _) in self.args.secret_file.iter().filter(|(_, used)| used == name) {
            warn(self.files.write(path.as_ref(), value.expose()));
        }
        if self.in_variables.get(name).is_some_and(|old| old.expose() != value.expose()) {
            self.in_variables.remove(name);
            let effect = "the program has the old value until it is restarted; --secret-file keeps a file current";
            note(format_args!("warning: secret `{name}` {news}; {effect}"));
        }
    }
}

fn warn(result: Result<(), Failure>) {
    if let Err(failure) = result {
        note(format_args!("warning: {failure}"));
    }
}

fn secret<'a>(lease: &'a Lease, name: &str, workload: &str) -> Result<&'a Secret, Failure> {
    lease.secrets.get(name).ok_or_else(|| {
        let remedy = "list it in the workload's `secrets`, and push";
        Failure::refused(Check::Secret, format!("the broker does not give `{workload}` a secret `{name}`; {remedy}"))
    })
}

fn value<'a>(lease: &'a Lease, name: &str, workload: &str) -> Result<&'a OsStr, Failure> {
    let secret = secret(lease, name, workload)?;
    if secret.expose().contains(&0) {
        return Err(Failure::usage(
            Check::Secret,
            format!("secret `{name}` has a NUL byte, which no variable can hold; encode it"),
        ));
    }
    Ok(OsStr::from_bytes(secret.expose()))
}
