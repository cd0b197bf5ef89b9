//! Compares and joins long vectors of ticks, with the widest instructions that the processor has.

/// Whether `theirs` knows all that `ours` does.
pub(super) fn is_behind(ours: &[u32], theirs: &[u32]) -> bool {
    /// How many are compared before the answer is looked at.
    const PIECE: usize = 128;
    let is_piece_behind = |(ours, theirs): (&[u32], &[u32])| {
        (ours.iter().zip(theirs)).fold(true, |all, (a, b)| all & (a <= b))
    };
    ours.len() <= theirs.len()
        && widely(|| (ours.chunks(PIECE).zip(theirs.chunks(PIECE))).all(is_piece_behind))
}

/// Raises each of `ours` to at least that of `theirs`.
pub(super) fn raise(ours: &mut Vec<u32>, theirs: &[u32]) {
    ours.resize(ours.len().max(theirs.len()), 0);
    widely(|| (ours.iter_mut().zip(theirs)).for_each(|(a, &b)| *a = b.max(*a)));
}

/// Calls `work`, compiled for AVX2 if the processor has it. Plain x86-64 has no unsigned maximum.
#[inline(always)]
fn widely<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has the one feature that the function needs.
        return unsafe { with_avx2(work) };
    }
    work()
}
