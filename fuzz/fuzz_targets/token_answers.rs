#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| strongroom_broker::minting::exercise_answers(input));
