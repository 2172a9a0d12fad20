mod channels;
mod checks;
mod conditions;
mod exercise;
mod files;
mod links;
mod receipts;
mod rules;
mod wire;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
