//! Moving memory to huge pages, without which a random read often waits for its page's address too.
//!
//! It is only advice. Where it fails, as before Linux 6.1, nothing changes. A mapped file is left alone, since a recent
//! Linux would bring all of it into memory.

use std::ops::Range;

const HUGE_BYTES: usize = 2 << 20;

pub fn use_huge_pages<T>(values: &[T]) {
    let (start, bytes) = (values.as_ptr().addr(), size_of_val(values));
    if bytes >= HUGE_BYTES && anonymous_memory().iter().any(|range| range.contains(&start)) {
        whole_pages(start..start + bytes).all(collapse);
    }
}

fn whole_pages(range: Range<usize>) -> impl Iterator<Item = usize> {
    (range.start.div_ceil(HUGE_BYTES)..range.end / HUGE_BYTES).map(|page| page * HUGE_BYTES)
}

/// The process's own memory, for which Linux lists no file's inode. None is known on another system.
fn anonymous_memory() -> Vec<Range<usize>> {
    let range = |line: &str| {
        let mut fields = line.split_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        (fields.next()?.starts_with("rw") && fields.nth(2)? == "0").then_some(range)
    };
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().filter_map(range).collect()
}

/// One page a call, since every other thread's page faults wait for the call. Returns whether to try the next.
#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
fn collapse(page: usize) -> bool {
    const MADV_COLLAPSE: libc::c_int = 25;
    // SAFETY: this advice changes no byte, and fails for an address that is not mapped.
    let has_worked = unsafe { libc::madvise(page as *mut _, HUGE_BYTES, MADV_COLLAPSE) == 0 };
    has_worked || std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)
}

#[cfg(not(target_os = "linux"))]
fn collapse(_page: usize) -> bool {
    false
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_heap_is_anonymous_and_the_program_s_file_is_not() {
        let (heap, is_anonymous) = (vec![1_u8; 8 << 20], |start: *const u8| {
            anonymous_memory().iter().any(|range| range.contains(&start.addr()))
        });
        assert!(is_anonymous(heap.as_ptr()));
        assert!(!is_anonymous("in the file".as_ptr()));
    }

    #[test]
    fn only_pages_that_lie_wholly_inside_are_taken() {
        assert_eq!(whole_pages(1..3 * HUGE_BYTES).collect::<Vec<_>>(), [HUGE_BYTES, 2 * HUGE_BYTES]);
        assert_eq!(whole_pages(1..2 * HUGE_BYTES - 1).count(), 0);
    }
}
