//! MySQL and Redis logins with nothing around the gateway: the tool, the runtime and the server are all in memory.

mod mysql;
mod redis;
mod rig;

use proptest::test_runner::{Config, RngSeed};

/// Each case makes two TLS keys and a handshake.
fn seeded() -> Config {
    Config { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
