//! One running guest, whether it is a process or a virtual machine.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;

use strongroom_protocol::relay::ProcessLink;
use strongroom_protocol::{Check, Failure};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio_util::either::Either;

use crate::qemu::{self, Stream};

/// How to start a guest.
pub enum Boot {
    /// Runs `runtime` with `arguments`. Its standard input is its link, and it ends when that closes.
    Process {
        runtime: PathBuf,
        arguments: Vec<String>,
    },
    Qemu(Box<qemu::Machine>),
}

pub(crate) enum Guest {
    Process(Child),
    Vm(Box<qemu::Vm>),
}

pub(crate) enum Link {
    Process(ProcessLink),
    Vm(qemu::Link),
}

impl Boot {
    pub(crate) async fn start(&self) -> Result<(Guest, Link), Failure> {
        match self {
            Self::Qemu(machine) => machine.boot().await.map(|(vm, link)| (Guest::Vm(vm.into()), Link::Vm(link))),
            Self::Process { runtime, arguments } => {
                let started = ProcessLink::pair().and_then(|(link, theirs)| {
                    let mut command = Command::new(runtime);
                    // A group of its own keeps Ctrl-C from it, so that it is asked to stop and can send its receipts.
                    command.arg0("strongroom").args(arguments).env_clear().current_dir("/").process_group(0);
                    command.envs(std::env::var_os("STRONGROOM_LOG").map(|level| ("STRONGROOM_LOG", level)));
                    let child = command.stdin(theirs).stdout(Stdio::null()).kill_on_drop(true).spawn()?;
                    Ok((Guest::Process(child), Link::Process(link)))
                });
                started
                    .map_err(|error| Failure::unavailable(Check::Launch, format!("cannot start the enclave: {error}")))
            }
        }
    }
}

impl Guest {
    /// Cancel-safe.
    pub(crate) async fn ended(&mut self) -> Failure {
        match self {
            Self::Vm(vm) => vm.ended().await,
            Self::Process(child) => {
                let how = child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
                Failure::unavailable(Check::Enclave, format!("the enclave ended ({how})"))
            }
        }
    }

    pub(crate) async fn kill(self) {
        match self {
            Self::Vm(vm) => vm.stop().await,
            Self::Process(mut child) => drop(child.kill().await),
        }
    }
}

impl Link {
    /// Cancel-safe.
    pub(crate) async fn accept(&self) -> io::Result<(u32, Stream)> {
        match self {
            Self::Process(link) => link.accept().await.map(|(port, stream)| (port, Either::Left(stream))),
            Self::Vm(link) => link.accept().await,
        }
    }

    pub(crate) async fn connect(&self, port: u32) -> io::Result<Either<Stream, TcpStream>> {
        match self {
            Self::Process(link) => link.connect(port).await.map(|stream| Either::Left(Either::Left(stream))),
            Self::Vm(link) => link.connect(port).await,
        }
    }
}
