#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| strongroom_gateway::fuzz_parsers(input));
