//! The maps. User space sets their real sizes, which depend on the events and the CPUs.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, bpf_perf_event_value},
    helpers::{bpf_perf_event_read, bpf_perf_event_read_value},
    macros::map,
    maps::{Array, HashMap, PerfEventArray, RingBuf},
};
use collector_common::{
    BUCKET_IDS, Backlog, CpuState, Owner, SpillKey,
    budget::{Budget, Pace},
};

/// By CPU: its state, then its last reading of every word.
#[map]
pub static CPUS: Array<CpuState> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// By CPU, under the overhead cap.
#[map]
pub static BUDGETS: Array<Budget> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// By CPU and a hash of the owner, under the overhead cap.
#[map]
pub static PACES: Array<Pace> = Array::with_max_entries(1, 0);

/// By CPU, half and slot: an owner, then its words.
#[map]
pub static ROWS: Array<Owner> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The words of rows that were evicted from a CPU's table in an even epoch.
#[map]
pub static SPILL_EVEN: HashMap<SpillKey, u64> = HashMap::with_max_entries(1, 0);

/// The same, for an odd epoch.
#[map]
pub static SPILL_ODD: HashMap<SpillKey, u64> = HashMap::with_max_entries(1, 0);

/// The cgroups whose counts nobody asked for. Only user space writes it.
#[map]
pub static IGNORED: Array<[Owner; BUCKET_IDS]> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Changes to the hierarchy, for user space.
#[map]
pub static CGROUP_EVENTS: RingBuf = RingBuf::with_byte_size(1, 0);

/// By CPU and place in the `Shape`.
#[map]
static COUNTERS: PerfEventArray<()> = PerfEventArray::new(0);

/// A global, not a map, because the hook reaches a global without a lookup.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.backlog")]
static mut BACKLOG: Backlog = Backlog { horizon: u64::MAX, lost: 0, lost_waits: 0 };

#[inline(always)]
pub fn horizon() -> u64 {
    // SAFETY: an aligned word of a static; user space may write it at any time, hence volatile.
    unsafe { (&raw const BACKLOG.horizon).read_volatile() }
}

/// Records that a cgroup event was lost, and that cgroups from `first_unknown` on may have no name.
#[inline(always)]
pub fn count_lost_event(first_unknown: u64) {
    // SAFETY: as above. The kernel holds one lock around all cgroup tracepoints, so only one BPF
    // program writes at a time.
    unsafe {
        if first_unknown < horizon() {
            (&raw mut BACKLOG.horizon).write_volatile(first_unknown);
        }
        let lost = &raw mut BACKLOG.lost;
        lost.write_volatile(lost.read_volatile() + 1);
    }
}

#[inline(always)]
pub fn count_lost_wait() {
    // SAFETY: as above. Two CPUs may add one between them, and it only matters that it rises.
    unsafe {
        let lost = &raw mut BACKLOG.lost_waits;
        lost.write_volatile(lost.read_volatile() + 1);
    }
}

/// A counter's count, or a negative errno, which the helper returns in the count's place.
#[inline(always)]
pub fn read_count(counter: u64) -> Result<u64, i64> {
    // SAFETY: the map is a perf event array, and the helper checks the index.
    let count = unsafe { bpf_perf_event_read((&raw const COUNTERS).cast_mut().cast(), counter) };
    if (count as i64) < 0 { Err(count as i64) } else { Ok(count) }
}

/// A counter's count and times, or a negative errno.
#[inline(always)]
pub fn read_timed(counter: u64) -> Result<bpf_perf_event_value, i64> {
    let mut value = core::mem::MaybeUninit::<bpf_perf_event_value>::uninit();
    // SAFETY: as above; the helper fills the whole buffer when it returns 0.
    unsafe {
        let map = (&raw const COUNTERS).cast_mut().cast();
        match bpf_perf_event_read_value(
            map,
            counter,
            value.as_mut_ptr(),
            size_of_val(&value) as u32,
        ) {
            0 => Ok(value.assume_init()),
            errno => Err(errno),
        }
    }
}

/// Words in a map value whose length only user space knows.
#[derive(Clone, Copy)]
pub struct Words(*mut u64);

// An index past the value's end does no harm: the verifier refuses the program.
impl Words {
    #[inline(always)]
    pub fn at<T>(first: *mut T) -> Self {
        Self(first.cast())
    }

    /// The words that follow `header` in its map value.
    #[inline(always)]
    pub fn after<T>(header: *mut T) -> Self {
        Self(header.wrapping_add(1).cast())
    }

    /// The words from this one on.
    #[inline(always)]
    pub fn from(self, word: u64) -> Self {
        Self(self.0.wrapping_add(word as usize))
    }

    #[inline(always)]
    pub fn first(&self) -> &u64 {
        // SAFETY: every row has the time.
        unsafe { &*self.0 }
    }

    #[inline(always)]
    pub fn get(self, word: u64) -> u64 {
        // SAFETY: the verifier checks the bounds. Volatile keeps loops from becoming `memset`.
        unsafe { self.0.add(word as usize).read_volatile() }
    }

    #[inline(always)]
    pub fn set(self, word: u64, value: u64) {
        // SAFETY: as in `get`.
        unsafe { self.0.add(word as usize).write_volatile(value) }
    }

    #[inline(always)]
    pub fn add(self, word: u64, value: u64) {
        self.set(word, self.get(word).wrapping_add(value));
    }

    /// Adds to a word that other CPUs add to as well.
    #[inline(always)]
    pub fn add_shared(self, word: u64, value: u64) {
        // SAFETY: as in `get`.
        unsafe { collector_ebpf::add_shared(self.0.add(word as usize), value) }
    }
}
