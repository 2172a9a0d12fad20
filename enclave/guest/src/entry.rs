//! What each platform's `main` has in common.

use std::alloc::System;
use std::process::ExitCode;
use std::time::Duration;

use strongroom_protocol::{Check, Failure};
use zeroizing_alloc::ZeroAlloc;

use crate::console::Console;
use crate::init;

/// How long the host gets to read the guest's last message before the machine resets.
pub(crate) const LAST_WORDS_TIME: Duration = Duration::from_secs(2);

pub type Allocator = ZeroAlloc<System>;

/// Wipes all memory that is freed. Libraries copy secrets into buffers of their own, such as the scrubber's patterns.
pub const WIPING_ALLOCATOR: Allocator = ZeroAlloc(System);

/// Runs the platform's `run` as process 1, with the kernel's command line, and then ends the machine.
///
/// `mark` says which platform the program is for. A build looks for it in the program's file.
pub fn main(mark: &str, run: impl AsyncFnOnce(&str) -> Result<(), Failure>) -> ExitCode {
    if let Some(code) = strongroom_runtime::run_if_spawner() {
        return code;
    }
    if std::process::id() != 1 {
        let version = env!("CARGO_PKG_VERSION");
        eprintln!("{mark}, version {version}, runs only as the init of a guest that `strongroom build` made");
        return ExitCode::from(2);
    }
    let _ = tracing::subscriber::set_global_default(Console);
    let ran = init::begin().and_then(|cmdline| {
        let runtime = tokio::runtime::Runtime::new().map_err(|error| Failure::unavailable(Check::Init, error))?;
        let ran = runtime.block_on(run(&cmdline));
        runtime.shutdown_background();
        ran
    });
    if let Err(failure) = ran {
        tracing::error!("{failure}");
        std::thread::sleep(LAST_WORDS_TIME);
    }
    init::halt()
}
