//! A program's life under a lease: its start, its secrets' rotations, and its end.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use strongroom_protocol::{Check, Failure};
use tokio::time::{Instant, sleep_until};

use super::child::Child;
use super::given::Given;
use super::keeper;
use super::lease::{Change, Leases};
use super::notes::note;

/// The program has its secrets for this long after its lease.
const LONGEST_GRACE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Handling {
    /// What to do when a secret gets a new value: restart, or send SIGHUP, SIGUSR1 or SIGUSR2 [default: only rewrite its file]
    #[arg(long, value_name = "ACTION", value_parser = reaction)]
    on_rotation: Option<Reaction>,
    /// The time between SIGTERM and the kill, at a restart or when the lease is lost. A revocation kills at once
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = grace)]
    grace: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Reaction {
    Restart,
    Send(Signal),
}

fn reaction(text: &str) -> Result<Reaction, &'static str> {
    let text = text.to_ascii_uppercase();
    match text.strip_prefix("SIG").unwrap_or(&text) {
        "RESTART" => Ok(Reaction::Restart),
        "HUP" => Ok(Reaction::Send(Signal::HUP)),
        "USR1" => Ok(Reaction::Send(Signal::USR1)),
        "USR2" => Ok(Reaction::Send(Signal::USR2)),
        _ => Err("expected restart, SIGHUP, SIGUSR1 or SIGUSR2"),
    }
}

fn grace(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok().filter(|time| *time <= LONGEST_GRACE);
    time.ok_or("expected a time from 0s to 10m, with its unit")
}

pub(super) struct Program<'a> {
    /// Without the secrets.
    pub(super) command: &'a Command,
    pub(super) name: &'a OsStr,
    pub(super) handling: Handling,
    pub(super) json: bool,
}

/// A program that has been started.
struct Running<'a> {
    program: Program<'a>,
    child: Child,
    given: Given<'a>,
    /// It has been sent SIGTERM for a restart, and is killed then.
    restart_by: Option<Instant>,
    /// The secrets of which a variable is known to have an old value.
    warned: BTreeSet<String>,
}

impl<'a> Program<'a> {
    /// Gives the program's exit code, or why it was ended. Nothing that it started is left.
    pub(super) async fn run(self, given: Given<'a>, leases: &mut Leases) -> Result<i32, Failure> {
        let (child, grace) = (Child::spawn(self.with(&given)?)?, self.handling.grace);
        let mut running = Running { program: self, child, given, restart_by: None, warned: BTreeSet::new() };
        let ended = running.follow(leases).await;
        let Running { mut child, given, restart_by, .. } = running;
        let ended = match ended {
            Err(failure) if failure.check != Check::Revoked && !grace.is_zero() => {
                // The files go with the lease. What the program has already read, it can use to finish.
                drop(given);
                Err(wind_down(&mut child, leases, failure, grace, restart_by).await)
            }
            ended => {
                child.end_all();
                ended
            }
        };
        child.end_all();
        ended
    }

    fn with(&self, given: &Given) -> Result<Command, Failure> {
        let mut command = keeper::around(self.command, self.name, given.paths(), self.json);
        given.hand_to(&mut command).map(|()| command)
    }
}

/// Gives the program its grace period, which a revocation cuts short.
async fn wind_down(
    child: &mut Child,
    leases: &mut Leases,
    failure: Failure,
    grace: Duration,
    already_stopping: Option<Instant>,
) -> Failure {
    note(format_args!("the lease is lost, so the program has {} to end", humantime::format_duration(grace)));
    // Many programs take a second SIGTERM as an order to quit at once.
    if already_stopping.is_none() {
        child.send(Signal::TERM);
    }
    tokio::select! {
        biased;
        revoked = leases.revoked() => revoked,
        _ = child.exit_code(|| false) => failure,
        () = sleep_until(already_stopping.unwrap_or(Instant::now() + grace)) => failure,
    }
}

impl Running<'_> {
    async fn follow(&mut self, leases: &mut Leases) -> Result<i32, Failure> {
        loop {
            let code = tokio::select! {
                // First, so that no restart hands out a secret whose revocation has arrived.
                biased;
                change = leases.next_change() => {
                    self.take(change?);
                    continue;
                }
                code = self.child.exit_code(|| false) => code,
                () = sleep_until(self.restart_by.unwrap_or_else(Instant::now)), if self.restart_by.is_some() => {
                    128 + Signal::KILL.as_raw()
                }
            };
            if self.restart_by.take().is_none() || self.child.stop_request.is_some() {
                return Ok(code);
            }
            self.child.end_all();
            self.child.respawn(self.program.with(&self.given)?)?;
        }
    }

    fn take(&mut self, change: Change) {
        let (rotated, Handling { on_rotation, grace }) = (self.given.follow(change), self.program.handling);
        for (name, news) in &rotated {
            if on_rotation == Some(Reaction::Restart) {
                note(format_args!("secret `{name}` {news}, so the program restarts"));
            } else if self.given.is_in_a_variable(name) && self.warned.insert(name.clone()) {
                let remedy = "use --secret-path, or --on-rotation restart";
                note(format_args!("warning: secret `{name}` {news}, and its variable has the old value; {remedy}"));
            }
        }
        match on_rotation {
            _ if rotated.is_empty() => {}
            Some(Reaction::Send(signal)) => self.child.send(signal),
            // One that is already ending, for us or for whoever runs `exec`, is left to it.
            Some(Reaction::Restart) if self.restart_by.is_none() && self.child.stop_request != Some(Signal::TERM) => {
                // A program that runs is better than one that cannot start.
                if let Err(failure) = self.program.with(&self.given) {
                    return note(format_args!("warning: the program keeps its old values: {failure}"));
                }
                self.child.stop_request = None;
                self.child.send(Signal::TERM);
                self.restart_by = Some(Instant::now() + grace);
            }
            _ => {}
        }
    }
}
