//! One of the programs that make up a VM, with the last things that it said.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use strongroom_local::printable;
use strongroom_protocol::{Check, Failure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::sync::watch;

const KEPT_LINES: usize = 12;
const MAX_LINE_BYTES: u64 = 1024;
/// How long the rest of a dying program's output may take.
const LAST_WORDS_TIME: Duration = Duration::from_millis(500);

pub(super) struct Program {
    name: String,
    child: Child,
    said: watch::Receiver<VecDeque<String>>,
}

impl Program {
    pub(super) fn start(words: &[String], folder: &Path) -> Result<Self, Failure> {
        let name = words[0].clone();
        let started = || {
            let (output, input) = std::io::pipe()?;
            let mut command = Command::new(&name);
            command.args(&words[1..]).current_dir(folder).stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input);
            // In a group of its own, it is spared the terminal's Ctrl-C, and the guest gets time to stop.
            crate::die_with_parent(command.process_group(0).kill_on_drop(true).as_std_mut());
            std::io::Result::Ok((command.spawn()?, pipe::Receiver::from_owned_fd(output.into())?))
        };
        let (child, output) =
            started().map_err(|error| Failure::unavailable(Check::Launch, format!("cannot start {name}: {error}")))?;
        let (keeper, said) = watch::channel(VecDeque::new());
        tokio::spawn(listen(name.clone(), output, keeper));
        Ok(Self { name, child, said })
    }

    pub(super) async fn wait_for_file(&mut self, path: &Path, timeout: Duration) -> Result<(), Failure> {
        let appeared = async {
            while !path.exists() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::select! {
            appeared = tokio::time::timeout(timeout, appeared) => {
                appeared.map_err(|_| Failure::unavailable(Check::Launch, format!("{} did not open its socket", self.name)))
            }
            failure = self.ended() => Err(failure),
        }
    }

    /// Cancel-safe.
    pub(super) async fn ended(&mut self) -> Failure {
        let status = self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        let words = self.final_words().await;
        Failure::unavailable(Check::Guest, format!("{} ended ({status})\n{words}", self.name).trim_end())
    }

    /// The last words, once those that are on their way have come.
    pub(super) async fn final_words(&mut self) -> String {
        let _ = tokio::time::timeout(LAST_WORDS_TIME, async { while self.said.changed().await.is_ok() {} }).await;
        self.last_words()
    }

    pub(super) fn last_words(&self) -> String {
        Vec::from(self.said.borrow().clone()).join("\n")
    }

    pub(super) async fn kill(&mut self) {
        let _ = self.child.kill().await;
    }
}

/// In `vm` mode QEMU's output includes the guest's console.
async fn listen(name: String, output: pipe::Receiver, keeper: watch::Sender<VecDeque<String>>) {
    let (mut output, mut bytes) = (BufReader::new(output), Vec::new());
    while let Ok(1..) = (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await {
        let line = printable(without_screen_clearing(&String::from_utf8_lossy(&bytes)).trim_end());
        bytes.clear();
        if line.is_empty() {
            continue;
        }
        tracing::debug!("{name}: {line}");
        if is_register_dump(&line) {
            continue;
        }
        keeper.send_modify(|lines| {
            lines.push_back(line);
            if lines.len() > KEPT_LINES {
                lines.pop_front();
            }
        });
    }
}

/// After a KVM error QEMU prints some twenty lines such as `ES =0000 …`, which would push out the one with the cause.
fn is_register_dump(line: &str) -> bool {
    let name = line.split_once('=').map_or("", |(name, _)| name.trim_end());
    let is_register =
        (2..=5).contains(&name.len()) && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit());
    is_register || name == "Code"
}

/// The firmware's first act is to clear the screen, with no line break after it.
fn without_screen_clearing(mut text: &str) -> &str {
    while let Some(sequence) = text.strip_prefix("\x1b[") {
        text = sequence.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest);
    }
    text
}
