//! Prefetching memory, and using the widest vector instructions that it has.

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

/// The widest instructions that a piece of work may use. It gets less on a processor that lacks them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Instructions {
    /// What every processor of its family has.
    Portable,
    /// AVX2.
    Wide,
    /// AVX-512, which helps only with long runs of floats.
    Widest,
}

impl Instructions {
    /// The most that this processor has.
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            return if is_x86_feature_detected!("avx512f") { Self::Widest } else { Self::Wide };
        }
        Self::Portable
    }

    /// Only what is inlined into `work` is compiled for these instructions.
    ///
    /// No multiplication is fused with an addition, so every processor gives the same bits.
    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        {
            #[target_feature(enable = "avx2")]
            fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
                work()
            }
            #[target_feature(enable = "avx512f")]
            fn with_avx512<T>(work: impl FnOnce() -> T) -> T {
                work()
            }
            if self == Self::Widest && is_x86_feature_detected!("avx512f") {
                // SAFETY: the processor has AVX-512.
                return unsafe { with_avx512(work) };
            }
            if self > Self::Portable && is_x86_feature_detected!("avx2") {
                // SAFETY: the processor has AVX2.
                return unsafe { with_avx2(work) };
            }
        }
        work()
    }
}
