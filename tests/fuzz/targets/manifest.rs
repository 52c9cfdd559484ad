//! The input as a stored value, and as the fields of a manifest whose check is valid.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    invariants::manifest(input);
    if let Some(fields) = input.first_chunk() {
        invariants::manifest(&invariants::with_valid_check(fields));
    }
});
