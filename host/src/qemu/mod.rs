//! A guest under QEMU, with the daemons beside it.

mod accelerator;
mod azure;
mod command;
mod link;
mod monitor;
mod network;
mod program;
pub mod requirements;
mod scratch;
mod snp;
mod tpm;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use strongroom_protocol::boot::{Mode, Platform, Tpm, files};
use strongroom_protocol::{Check, Failure};
use tokio::net::UnixStream;

use accelerator::Accelerator;
pub use link::{Link, Stream};
use monitor::Monitor;
pub use network::{PIPE_COMMAND, pipe};
use program::Program;
use scratch::Scratch;

const BOOT_TIMEOUT_VARIABLE: &str = "STRONGROOM_BOOT_TIMEOUT";
const DAEMON_TIMEOUT: Duration = Duration::from_secs(60);
/// Where KVM works, a guest calls within a few seconds.
const KVM_TRIAL_TIMEOUT: Duration = Duration::from_secs(30);
/// All that QEMU 10 says of KVM_EXIT_SYSTEM_EVENT when the event is a guest's request to be terminated.
const TERMINATION_REQUEST: &str = "KVM: unknown exit reason 24";

/// All that QEMU is given. Files are held as bytes, so that what was measured is what boots, at every restart.
pub struct Machine {
    pub mode: Mode,
    pub tpm: Tpm,
    pub vcpus: u32,
    pub vcpu_type: String,
    pub memory_mib: u64,
    pub firmware: Vec<u8>,
    pub image: Image,
}

/// What the firmware boots.
pub enum Image {
    Snp {
        kernel: Vec<u8>,
        initrd: Vec<u8>,
        cmdline: String,
        /// On SNP, QEMU writes the table of kernel hashes. In `vm` mode we do, so that the firmware's check runs there too.
        hashes_table: Vec<u8>,
        hashes_table_address: u64,
    },
    /// Only in `vm` mode. The TPM measures the disk as it boots.
    Azure {
        disk: PathBuf,
        /// Words that the host tries to add to the command line.
        added_words: String,
        /// The names of the deployment's upstreams, in order.
        upstreams: Vec<String>,
        paravisor: Paravisor,
    },
}

/// Prepares a TPM, through a connection to it, before the guest has it.
pub type Paravisor = Box<dyn Fn(UnixStream) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// The guest's processes. They end when this is dropped, and when this process dies.
pub struct Vm {
    qemu: Program,
    monitor: Monitor,
    daemons: Vec<Program>,
    _scratch: Scratch,
}

impl Machine {
    /// The daemons' command lines and then QEMU's, for the files in `folder`.
    pub fn commands(&self, folder: &Path) -> Result<Vec<Vec<String>>, Failure> {
        let qemu = command::qemu(self, folder, Accelerator::candidates(self.mode)?[0], link::Address::EXAMPLE);
        Ok(command::daemons(self).into_iter().map(|daemon| daemon.words).chain([qemu]).collect())
    }

    /// Returns once the guest's init has called the host.
    pub async fn boot(&self) -> Result<(Vm, Link), Failure> {
        let platform = if matches!(self.image, Image::Azure { .. }) { Platform::Azure } else { Platform::Snp };
        requirements::insist(self.mode, platform, self.tpm)?;
        let timeout = self.boot_timeout()?;
        match *Accelerator::candidates(self.mode)? {
            [only] => self.boot_with(only, timeout).await,
            _ => match self.boot_with(Accelerator::Kvm, timeout.min(KVM_TRIAL_TIMEOUT)).await {
                Ok(booted) => Ok(booted),
                Err(failure) => {
                    tracing::info!("KVM does not boot this guest, so its processor will be emulated: {failure}");
                    // Only a boot without KVM shows that the fault was KVM's and not the image's.
                    self.boot_with(Accelerator::Tcg, timeout).await.inspect(|_| accelerator::remember_kvm_fails())
                }
            },
        }
    }

    fn boot_timeout(&self) -> Result<Duration, Failure> {
        let Ok(text) = std::env::var(BOOT_TIMEOUT_VARIABLE) else {
            return Ok(Duration::from_secs(180 + self.memory_mib / 1024));
        };
        let invalid =
            |_| Failure::usage(Check::Usage, format!("{BOOT_TIMEOUT_VARIABLE} must be a whole number of seconds"));
        text.parse::<u32>().map(|seconds| Duration::from_secs(seconds.into())).map_err(invalid)
    }

    async fn boot_with(&self, accelerator: Accelerator, timeout: Duration) -> Result<(Vm, Link), Failure> {
        let unprepared =
            |error| Failure::unavailable(Check::Launch, format!("cannot prepare the guest's files: {error}"));
        let scratch = Scratch::new().map_err(unprepared)?;
        let write = |name, bytes| std::fs::write(scratch.path().join(name), bytes).map_err(unprepared);
        write(files::FIRMWARE, &self.firmware)?;
        match &self.image {
            Image::Snp { kernel, initrd, hashes_table, .. } => {
                write(files::KERNEL, kernel)?;
                write(files::INITRD, initrd)?;
                write(command::HASHES_TABLE, hashes_table)?;
                if self.tpm == Tpm::Required {
                    tpm::prepare(scratch.path(), tpm::keep_only_sha256).await?;
                }
            }
            Image::Azure { disk, paravisor, .. } => {
                symlink(disk, scratch.path().join(files::DISK)).map_err(unprepared)?;
                network::place_pipe(scratch.path()).map_err(unprepared)?;
                tpm::prepare(scratch.path(), paravisor).await?;
            }
        }
        let link = if self.mode == Mode::Hardware {
            Link::through_kernel()
        } else {
            Link::through_folder(scratch.path(), &self.image)
        };
        let link =
            link.map_err(|error| Failure::unavailable(Check::Vsock, format!("cannot listen for the guest: {error}")))?;

        let mut daemons = Vec::new();
        for daemon in command::daemons(self) {
            let mut program = Program::start(&daemon.words, scratch.path())?;
            program.wait_for_file(&scratch.path().join(daemon.socket), DAEMON_TIMEOUT).await?;
            daemons.push(program);
        }
        let qemu = Program::start(&command::qemu(self, Path::new("."), accelerator, link.address()), scratch.path())?;
        let mut vm = Vm { qemu, monitor: Monitor::watch(scratch.path()), daemons, _scratch: scratch };
        let failure = tokio::select! {
            biased;
            Ok(()) = link.first_call() => {
                tracing::debug!(?accelerator, "the guest's init has called");
                return Ok((vm, link));
            }
            failure = vm.ended() => self.ended_early(failure),
            () = tokio::time::sleep(timeout) => self.silence(timeout, &vm.qemu.last_words()),
        };
        vm.stop().await;
        Err(failure)
    }

    /// On hardware nobody reads the line in which the firmware says why it refuses to boot.
    fn ended_early(&self, mut failure: Failure) -> Failure {
        if self.mode == Mode::Hardware {
            failure.message += "\nIf QEMU gives no cause, most likely the firmware refused to boot. Try the manifest \
                                with `--mode vm`, which shows its reason";
        }
        failure
    }

    fn silence(&self, waited: Duration, console: &str) -> Failure {
        let cause = match self.mode {
            Mode::Hardware => {
                "Most likely vsock does not work, or the guest hangs. Try the manifest with `--mode vm`, \
                               which has a console"
                    .into()
            }
            _ if console.is_empty() => {
                "Its console is silent, so the machine is very slow or the firmware is damaged. Build the folder again"
                    .into()
            }
            _ => format!("Its last words were:\n{console}"),
        };
        let seconds = waited.as_secs();
        Failure::unavailable(
            Check::Boot,
            format!("the guest did not start within {seconds} s ({BOOT_TIMEOUT_VARIABLE}). {cause}"),
        )
    }
}

/// Nothing resumes a guest, so a pause is its end.
fn paused(state: &str, words: &str) -> Failure {
    let mut message = format!("QEMU has paused the guest, in the state `{state}`.");
    if words.lines().any(|line| line == TERMINATION_REQUEST) {
        message += " The guest asked to be terminated, which its firmware or kernel does when a check of SNP fails. The \
                    host's `dmesg` has the reason's code.";
    }
    if !words.is_empty() {
        message += &format!(" Its last words were:\n{words}");
    }
    Failure::unavailable(if state == "internal-error" { Check::Kvm } else { Check::Guest }, message)
}

impl Vm {
    /// Waits until QEMU or a daemon has ended, or QEMU has paused the guest, and says which. Cancel-safe.
    pub async fn ended(&mut self) -> Failure {
        let daemons = self.daemons.iter_mut().map(|daemon| async {
            let failure = daemon.ended().await;
            // A daemon also ends when QEMU does, and then QEMU has the reason.
            tokio::time::sleep(Duration::from_millis(500)).await;
            failure
        });
        let mut daemons: FuturesUnordered<_> = daemons.collect();
        let state = tokio::select! {
            failure = self.qemu.ended() => return failure,
            Some(failure) = daemons.next() => return failure,
            Some(state) = self.monitor.paused() => state,
        };
        paused(&state, &self.qemu.final_words().await)
    }

    /// Kills what still runs, and waits for it.
    pub async fn stop(mut self) {
        for program in [&mut self.qemu].into_iter().chain(&mut self.daemons) {
            program.kill().await;
        }
    }
}
