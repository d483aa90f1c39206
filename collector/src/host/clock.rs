//! The monotonic clock, with and without the offset of a time namespace.

use std::sync::LazyLock;

use super::read_line;

/// The monotonic clock as this process sees it, in nanoseconds.
pub fn own_monotonic_ns() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The monotonic clock as BPF programs see it, without a time namespace's offset.
pub fn monotonic_ns() -> u64 {
    static OFFSET: LazyLock<Option<i64>> = LazyLock::new(|| {
        let offsets = read_line("/proc/self/timens_offsets")?;
        let mut words =
            offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
        let mut number = || words.next()?.parse::<i64>().ok();
        Some(number()?.saturating_mul(1_000_000_000).saturating_add(number()?))
    });
    let offset = OFFSET.unwrap_or(0);
    own_monotonic_ns().wrapping_sub(offset.cast_unsigned())
}
