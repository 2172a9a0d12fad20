#![no_main]

#[allow(dead_code)]
#[path = "../../protocol/tests/protocol/exercise.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|input: &[u8]| exercise::fields(input));
