//! Any bytes, as a recording and as a script.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| collector::read_any_recording_or_script(bytes));
