//! Tuning glibc's allocator, which by default gives each frame's large tensors back to the kernel, only to fault
//! their pages in again for the next.

#![allow(unsafe_code)]

/// Keeps freed blocks for reuse.
pub fn keep_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set some of the allocator's numbers.
    unsafe {
        // With one arena, what one thread frees serves the next.
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 32 << 20);
    }
}

/// Gives the kept blocks back, after work that will not come again soon.
pub fn release_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
