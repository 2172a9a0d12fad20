//! `strongroom-enclave`: the init of a Strongroom guest.

use std::process::ExitCode;

fn main() -> ExitCode {
    if let Some(code) = strongroom_enclave::run_if_child() {
        return code;
    }
    if std::process::id() != 1 {
        eprintln!(
            "strongroom-enclave {} runs only as the init of a guest that `strongroom build` made",
            env!("CARGO_PKG_VERSION")
        );
        return ExitCode::from(2);
    }
    // In `hardware` mode the kernel has no console, and this goes nowhere.
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .without_time()
        .with_ansi(false)
        .with_target(false)
        .init();
    strongroom_enclave::run_as_init()
}
