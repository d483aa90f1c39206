//! Counting the stalls that have not ended yet. A task that is stuck on a disk for a minute must not
//! look healthy for that minute.

use std::{io, sync::atomic::Ordering};

use collector_common::{Shape, stalls::Stall};

use super::Sample;
use crate::{
    error::Result,
    host::cpus::Cpu,
    kernel::bpf::{Map, object::Linked, shared::Shared},
};

#[derive(Debug)]
pub struct OngoingStalls {
    tasks: Map,
    /// When a stall ends, the hook counts only what came after this time.
    counted_until: Shared,
    shape: Shape,
}

impl OngoingStalls {
    /// `None` unless stalls are counted.
    pub fn take(object: &mut Linked, shape: Shape) -> Result<Option<Self>> {
        if shape.waits != Shape::WAITS_AND_STALLS {
            return Ok(None);
        }
        let tasks = object.take_map("STALLED")?;
        Ok(Some(Self { tasks, counted_until: object.take_shared("STALLS_READ")?, shape }))
    }

    /// Leaves the time up to `now` uncounted. Returns where that time began.
    pub fn skip_to(&self, now: u64) -> u64 {
        self.counted_until.element(0)[0].fetch_max(now, Ordering::SeqCst)
    }

    /// Adds their time since the last call. One that ends in the microseconds between the two steps
    /// loses that time. In the other order, it would have it twice.
    pub fn count_until(&self, now: u64, sample: &mut Sample) -> io::Result<()> {
        let from = self.skip_to(now);
        let mut row = vec![0; self.shape.words() as usize];
        self.tasks.read_all(false, |_, words| {
            let stall: Stall = bytemuck::pod_read_unaligned(bytemuck::cast_slice(words));
            for (which, amount) in stall.amounts(from, now) {
                row[self.shape.wait_word(which) as usize] = amount;
            }
            sample.push(stall.owner, Cpu(stall.cpu as u32), row.iter().copied());
        })
    }
}
