//! Prepares swtpm's state before the guest has it. The commands are those of the TPM 2.0 Library, part 3.

use std::io;
use std::path::Path;
use std::time::Duration;

use strongroom_protocol::{Check, Failure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::command::SWTPM;
use super::program::Program;
use super::{DAEMON_TIMEOUT, link};

const SOCKET: &str = "setup.sock";
const TPM_ST_NO_SESSIONS: u16 = 0x8001;
const TPM_ST_SESSIONS: u16 = 0x8002;
const TPM_CC_PCR_ALLOCATE: u32 = 0x12b;
const TPM_CC_SHUTDOWN: u32 = 0x145;
const TPM_CC_GET_CAPABILITY: u32 = 0x17a;
const TPM_CAP_PCRS: u32 = 5;
const TPM_ALG_SHA256: u16 = 0xb;
/// TPM_RH_PLATFORM, and a session with its empty password.
const AS_PLATFORM: [u8; 17] = [0x40, 0, 0, 0xc, 0, 0, 0, 9, 0x40, 0, 0, 9, 0, 0, 0, 0, 0];
const HEADER_BYTES: usize = 10;
const MAX_RESPONSE_BYTES: usize = 4096;

/// swtpm runs once for `setup`, and keeps its state in `folder` for the guest.
pub(super) async fn prepare<F: Future<Output = Result<(), Failure>>>(
    folder: &Path,
    setup: impl FnOnce(UnixStream) -> F,
) -> Result<(), Failure> {
    let line = format!(
        "{SWTPM} socket --tpm2 --tpmstate dir=. --server type=unixio,path={SOCKET} --flags not-need-init,startup-clear"
    );
    let mut swtpm = Program::start(&Vec::from_iter(line.split(' ').map(String::from)), folder)?;
    let prepared = async {
        let tpm = loop {
            match link::connect_in(folder, SOCKET).await {
                Ok(tpm) => break tpm,
                Err(_) => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        };
        setup(tpm).await
    };
    let silent = |_| Failure::unavailable(Check::Launch, "swtpm did not answer while it was set up for the guest");
    let outcome = tokio::select! {
        outcome = tokio::time::timeout(DAEMON_TIMEOUT, prepared) => outcome.map_err(silent).flatten(),
        failure = swtpm.ended() => Err(failure),
    };
    swtpm.kill().await;
    outcome
}

/// The firmware hashes the kernel and the initrd once for each bank. swtpm starts with four, and only this one is quoted.
pub(super) async fn keep_only_sha256(mut tpm: UnixStream) -> Result<(), Failure> {
    let allocate = async {
        let question = [TPM_CAP_PCRS, 0, 1].map(u32::to_be_bytes).concat();
        let answer = run(&mut tpm, TPM_ST_NO_SESSIONS, TPM_CC_GET_CAPABILITY, &question).await?;
        let mut answer = &answer[..];
        let (_has_more, _capability, banks) =
            (answer.read_u8().await?, answer.read_u32().await?, answer.read_u32().await?);
        let mut allocation = [&AS_PLATFORM[..], &banks.to_be_bytes()].concat();
        for _ in 0..banks {
            let (hash, size) = (answer.read_u16().await?, answer.read_u8().await?);
            let mut registers = vec![0; size.into()];
            answer.read_exact(&mut registers).await?;
            registers.fill(if hash == TPM_ALG_SHA256 { 0xff } else { 0 });
            allocation.extend([&hash.to_be_bytes()[..], &[size], &registers].concat());
        }
        run(&mut tpm, TPM_ST_SESSIONS, TPM_CC_PCR_ALLOCATE, &allocation).await?;
        let clear = [0, 0];
        run(&mut tpm, TPM_ST_NO_SESSIONS, TPM_CC_SHUTDOWN, &clear).await.map(drop)
    };
    allocate.await.map_err(|error| Failure::unavailable(Check::Launch, format!("cannot choose swtpm's banks: {error}")))
}

async fn run(tpm: &mut UnixStream, tag: u16, code: u32, body: &[u8]) -> io::Result<Vec<u8>> {
    let size = (HEADER_BYTES + body.len()) as u32;
    tpm.write_all(&[&tag.to_be_bytes()[..], &size.to_be_bytes(), &code.to_be_bytes(), body].concat()).await?;
    let (_tag, size, result) = (tpm.read_u16().await?, tpm.read_u32().await?, tpm.read_u32().await?);
    if result != 0 {
        return Err(io::Error::other(format!("command {code:#x} failed with {result:#x}")));
    }
    let mut response = vec![0; (size as usize).clamp(HEADER_BYTES, MAX_RESPONSE_BYTES) - HEADER_BYTES];
    tpm.read_exact(&mut response).await.map(|_| response)
}
