//! The BPF map that says, for each process id, whether that process is sampled.

use std::sync::atomic::Ordering;

use collector_common::profile::PIDS_IN_A_ROW;
use rustix::process::Pid;

use crate::kernel::bpf::shared::Shared;

pub struct FollowedProcesses(pub(super) Shared);

impl FollowedProcesses {
    /// `state` is one of the constants in [`collector_common::profile::follow_state`].
    pub fn set(&self, pid: Pid, state: u8) {
        // The map has a byte for each process, and is shared a word at a time.
        let pid = pid.as_raw_pid() as usize;
        let word = &self.0.element(pid / PIDS_IN_A_ROW)[pid % PIDS_IN_A_ROW / 8];
        let shift = 8 * (pid % 8);
        let with_state = |word: u64| Some(word & !(0xff << shift) | u64::from(state) << shift);
        let _ = word.fetch_update(Ordering::SeqCst, Ordering::SeqCst, with_state);
    }
}
