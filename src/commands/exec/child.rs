//! A program that is run, and every process that it starts.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use futures_util::stream::{self, BoxStream, StreamExt};
use rustix::process::{self, Pid, Signal, WaitOptions};
use strongroom_protocol::{Check, Failure};
use tokio::signal::unix::{SignalKind, signal};

/// Finds the program now, so that a slip in its name costs no attestation, and emulation can measure it.
pub(super) fn command(words: &[OsString]) -> Result<Command, Failure> {
    let (name, arguments) = words.split_first().expect("clap requires a command");
    let places = match name.as_encoded_bytes().contains(&b'/') {
        true => vec![PathBuf::from(name)],
        false => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .map(|folder| folder.join(name))
            .collect(),
    };
    let runs =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let missing = || {
        Failure::usage(
            Check::Command,
            format!("there is no program {}; check its name and PATH", Path::new(name).display()),
        )
    };
    let mut command = Command::new(places.into_iter().find(runs).ok_or_else(missing)?);
    command.arg0(name).args(arguments);
    Ok(command)
}

pub(super) struct Child {
    /// Until it has been waited for. After that the number may be another process's.
    pid: Option<Pid>,
    signals: BoxStream<'static, Signal>,
    /// The SIGTERM, or else the latest SIGINT or SIGQUIT, that this process has received.
    pub(super) stop_request: Option<Signal>,
}

impl Child {
    /// Call this on the main thread: the kernel kills the program when the thread that started it ends.
    pub(super) fn spawn(command: Command) -> Result<Self, Failure> {
        let listen = || -> io::Result<_> {
            let watched =
                [Signal::CHILD, Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT, Signal::USR1, Signal::USR2];
            let mut streams = Vec::new();
            for which in watched {
                let mut arrivals = signal(SignalKind::from_raw(which.as_raw()))?;
                streams
                    .push(stream::poll_fn(move |context| arrivals.poll_recv(context).map(|got| got.map(|()| which))));
            }
            // Orphans become our children, so none escapes by forking twice.
            process::set_child_subreaper(Some(process::getpid()))?;
            Ok(stream::select_all(streams).boxed())
        };
        let signals = listen().map_err(|error| cannot_run(&command, error))?;
        let mut this = Self { pid: None, signals, stop_request: None };
        this.respawn(command).map(|()| this)
    }

    /// Starts another in place of one that has ended. A signal that came in between goes to the new one.
    pub(super) fn respawn(&mut self, mut command: Command) -> Result<(), Failure> {
        strongroom_host::die_with_parent(&mut command);
        self.pid = Some(Pid::from_child(&command.spawn().map_err(|error| cannot_run(&command, error))?));
        Ok(())
    }

    pub(super) fn send(&self, signal: Signal) {
        self.pid.inspect(|pid| _ = process::kill_process(*pid, signal));
    }

    /// Passes signals on until the program ends, and gives its exit code as a shell would. Cancel-safe.
    ///
    /// `must_end` is asked at each signal, and kills the program.
    pub(super) async fn exit_code(&mut self, must_end: impl Fn() -> bool) -> i32 {
        loop {
            if must_end() {
                self.send(Signal::KILL);
            }
            while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
                if self.pid.take_if(|own| *own == pid).is_some() {
                    return status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or(0));
                }
            }
            let signal = self.signals.next().await;
            let asks_to_stop = matches!(signal, Some(Signal::TERM | Signal::INT | Signal::QUIT));
            if asks_to_stop && self.stop_request != Some(Signal::TERM) {
                self.stop_request = signal;
            }
            match signal {
                None | Some(Signal::CHILD) => {}
                // A terminal has sent these to the program too.
                Some(Signal::INT | Signal::QUIT) if io::stdin().is_terminal() => {}
                Some(signal) => self.send(signal),
            }
        }
    }

    /// Kills all that is left, generation by generation, so that no secret outlives its lease.
    pub(super) fn end_all(&mut self) {
        self.pid = None;
        loop {
            let killed = Vec::from_iter(children().filter(|pid| process::kill_process(*pid, Signal::KILL).is_ok()));
            if killed.is_empty() {
                return;
            }
            killed.into_iter().for_each(|pid| _ = process::waitpid(Some(pid), WaitOptions::empty()));
        }
    }
}

fn cannot_run(command: &Command, error: io::Error) -> Failure {
    Failure::usage(Check::Command, format!("cannot run {}: {error}", Path::new(command.get_program()).display()))
}

fn children() -> impl Iterator<Item = Pid> {
    let own = process::getpid().as_raw_nonzero().to_string();
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        // After the name, which may hold anything, come the state and the parent.
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let parent = stat.rsplit(|byte| *byte == b')').next()?.split(|byte| *byte == b' ').nth(2)?;
        (parent == own.as_bytes()).then_some(pid)
    })
}
