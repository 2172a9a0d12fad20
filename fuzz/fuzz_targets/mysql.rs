#![no_main]

#[allow(dead_code)]
#[path = "../../enclave/gateway/tests/logins/rig/mod.rs"]
mod rig;

libfuzzer_sys::fuzz_target!(|input: &[u8]| rig::mysql::holds_for_any_bytes(input));
