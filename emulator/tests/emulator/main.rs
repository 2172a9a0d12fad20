//! Holds the emulator to programs that share no code with it or with our verifier.

mod faults;
mod keys;
mod quote;
mod report;

use std::path::Path;
use std::process::{Command, Output};

use strongroom_emulator::{Emulator, Fault};
use strongroom_protocol::PublicKey;
use strongroom_protocol::boot::Platform;
use strongroom_protocol::evidence::Binding;

const CMDLINE: &str = "strongroom.mode=process";
const RUNTIME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");

fn launch(fault: Option<Fault>) -> (Emulator, Binding) {
    let emulator = Emulator::for_process(Path::new(RUNTIME), CMDLINE, Platform::Snp, fault).unwrap();
    let attestation_key = emulator.attestation_key().unwrap();
    (emulator, Binding { nonce: [1; 32], exporter: [2; 32], enclave_key: PublicKey([3; 32]), attestation_key })
}

fn prediction() -> strongroom_measurements::process::Prediction {
    strongroom_measurements::process::predict(
        &strongroom_protocol::Digest::of(&std::fs::read(RUNTIME).unwrap()).0,
        CMDLINE,
    )
}

fn installed(program: &str) -> bool {
    let found = Command::new(program).arg("--help").output().is_ok();
    if !found {
        strongroom_test_support::skip(&format!("{program} is not installed"));
    }
    found
}

/// Runs a line of words in `folder`.
fn run(folder: &Path, line: &str) -> Output {
    let mut words = line.split(' ');
    Command::new(words.next().unwrap()).args(words).current_dir(folder).output().unwrap()
}
