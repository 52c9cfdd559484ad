//! Tells glibc's allocator when to give memory back. Other allocators are left alone.
#![allow(
    unsafe_code,
    reason = "two calls that take numbers: one saves 15% of the CPU for large values, one a burst's memory"
)]

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod glibc {
    use std::ffi::c_int;

    pub const TRIM_THRESHOLD: c_int = -1;
    pub const MMAP_THRESHOLD: c_int = -3;

    unsafe extern "C" {
        pub safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        pub safe fn malloc_trim(pad: usize) -> c_int;
    }
}

/// By default, the buffer of each large value goes back to the system, and the next one faults its pages in again.
pub(super) fn keep_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (parameter, bytes) in [(glibc::TRIM_THRESHOLD, 32 << 20), (glibc::MMAP_THRESHOLD, 2 << 20)] {
        glibc::mallopt(parameter, bytes);
    }
}

/// Gives free pages back, also those in the middle of the heap.
pub(super) fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    glibc::malloc_trim(0);
}
