//! Asking the processor for memory ahead of time, and using the widest vector instructions that it has.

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

pub fn prefetch_all<T>(values: &[T]) {
    values.iter().step_by(CACHE_LINE_BYTES / size_of::<T>()).for_each(|value| prefetch(value));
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

/// As `vectorised`, but with AVX-512 if the processor has it. That is for work on long runs of floats.
#[inline(always)]
pub fn widely_vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") {
        #[target_feature(enable = "avx512f")]
        fn with_avx512<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has AVX-512.
        return unsafe { with_avx512(work) };
    }
    vectorised(work)
}
