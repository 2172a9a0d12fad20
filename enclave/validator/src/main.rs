//! `strongroom-validator`: the program that a guest's runtime starts to check schemas.

use std::process::ExitCode;

fn main() -> ExitCode {
    strongroom_validator::run_if_asked().unwrap_or_else(|| {
        eprintln!("strongroom-validator {} runs only inside a guest", env!("CARGO_PKG_VERSION"));
        ExitCode::from(2)
    })
}
