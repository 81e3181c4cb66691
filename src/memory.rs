//! Tuning glibc's allocator, which by default gives each frame's large tensors back to the kernel, only to fault
//! their pages in again for the next.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

/// What `malloc` aligns to unasked.
const PLAIN: usize = 2 * size_of::<usize>();

#[global_allocator]
static ALLOCATOR: PaddingToAlign = PaddingToAlign;

/// The system's allocator, but it aligns a tensor within a padded block. glibc's own way frees the padding to other
/// uses, so the block is too small for the next frame's tensor, and the heap grows by half.
struct PaddingToAlign;

fn padded(layout: Layout) -> Option<Layout> {
    Layout::from_size_align(layout.size().checked_add(layout.align())?, PLAIN).ok()
}

/// A block for `layout` out of one that `plain` gives. The word before a padded one holds its offset.
fn aligned(layout: Layout, plain: impl FnOnce(Layout) -> *mut u8) -> *mut u8 {
    if layout.align() <= PLAIN {
        return plain(layout);
    }
    let Some(block) = padded(layout).map(plain).filter(|block| !block.is_null()) else { return std::ptr::null_mut() };
    let offset = layout.align() - block.addr() % layout.align();
    // SAFETY: `offset` is a multiple of `PLAIN`, from that up to the padding, so the word and the rest are inside.
    unsafe {
        block.add(offset).cast::<usize>().sub(1).write(offset);
        block.add(offset)
    }
}

// SAFETY: every block comes from `System`, and goes back to it with the layout that it was asked with.
unsafe impl GlobalAlloc for PaddingToAlign {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's size is not zero.
        aligned(layout, |layout| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: likewise.
        aligned(layout, |layout| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: this undoes `aligned`, for which `padded` succeeded.
        unsafe {
            if layout.align() <= PLAIN {
                return System.dealloc(block, layout);
            }
            System.dealloc(block.sub(block.cast::<usize>().sub(1).read()), padded(layout).unwrap_unchecked());
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises a live block of `layout`, and a `size` that is valid with its alignment.
        unsafe {
            if layout.align() <= PLAIN {
                return System.realloc(block, layout, size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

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

#[cfg(test)]
mod tests {
    #[derive(Clone, Copy)]
    #[repr(align(128))]
    struct Wide(usize);

    #[test]
    fn wide_values_stay_aligned_and_whole_as_their_block_grows_and_shrinks() {
        let mut values = Vec::new();
        for count in [1, 3, 100, 100_000, 7] {
            let kept = values.len().min(count);
            values.truncate(kept);
            values.extend((kept..count).map(Wide));
            values.shrink_to_fit();
            assert_eq!(std::hint::black_box(values.as_ptr()).addr() % 128, 0);
            assert!(values.iter().map(|value| value.0).eq(0..count));
        }
    }
}
