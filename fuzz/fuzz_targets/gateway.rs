#![no_main]

#[allow(dead_code)]
#[path = "../../enclave/gateway/tests/gateway/rig.rs"]
mod rig;

libfuzzer_sys::fuzz_target!(|input: &[u8]| rig::holds_for_any_bytes(input));
