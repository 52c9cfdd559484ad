//! The first byte is the size of each read, and the rest is a stream of requests.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [read, stream @ ..] = input {
        invariants::requests(stream, &[usize::from(*read) + 1]);
    }
});
