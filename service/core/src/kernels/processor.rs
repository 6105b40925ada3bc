//! What the kernels need of the processor: prefetching, huge pages, and the widest vector instructions that it has.

pub const CACHE_LINE_BYTES: usize = 64;

/// Starts to bring the memory at this address into the cache. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint. It reads nothing that the program can see, and never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Asks Linux to move this memory to huge pages, without which a random read often waits for its page's address too.
///
/// It is only advice. Where it fails, as before Linux 6.1, nothing changes. A mapped file is left alone, since a recent
/// Linux would bring all of it into memory.
pub fn use_huge_pages<T>(values: &[T]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_BYTES: usize = 2 << 20;
        const MADV_COLLAPSE: libc::c_int = 25;
        let (start, bytes) = (values.as_ptr().cast::<u8>(), size_of_val(values));
        if bytes < HUGE_BYTES || !is_anonymous(start.addr()) {
            return;
        }
        let skipped = start.align_offset(HUGE_BYTES);
        // One page a call, since every other thread's page faults wait for the call.
        for page in 0..(bytes - skipped) / HUGE_BYTES {
            let address = start.wrapping_add(skipped + page * HUGE_BYTES).cast_mut().cast();
            // SAFETY: the page is inside the slice, and this advice changes no byte of it.
            if unsafe { libc::madvise(address, HUGE_BYTES, MADV_COLLAPSE) } != 0 {
                break;
            }
        }
    }
    let _ = values;
}

/// Whether this address is known to be in the process's own memory, for which Linux lists no file's inode.
#[cfg(target_os = "linux")]
fn is_anonymous(address: usize) -> bool {
    let holds_it = |line: &str| {
        let mut fields = line.split_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        Some(range.contains(&address) && fields.nth(3)? == "0")
    };
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().any(|line| holds_it(line) == Some(true))
}

/// Runs `work`, compiled for AVX2 if the processor has it. Only what is inlined into `work` gains from that.
///
/// No multiplication is fused with an addition, so every processor gives the same bits.
#[inline(always)]
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(work) };
    }
    work()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_heap_is_anonymous_and_the_program_s_file_is_not() {
        assert!(is_anonymous(vec![1_u8; 8 << 20].as_ptr().addr()));
        assert!(!is_anonymous("in the file".as_ptr().addr()));
    }
}
