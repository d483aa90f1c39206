//! Dropping the capabilities that only the start needs.

use std::{io, path::PathBuf};

use rustix::{
    fs::{Access, AtFlags, CWD, accessat},
    thread::{
        CapabilitySet, CapabilitySets, capabilities, clear_ambient_capability_set,
        remove_capability_from_bounding_set, set_capabilities, set_no_new_privs,
    },
};

use crate::host::privilege::Privilege;

/// Returns the names of those that are left. `written` are the directories and sockets that are
/// written to later. Capabilities belong to a thread, so this must come before any other is
/// started.
pub fn drop_unneeded(written: &[PathBuf]) -> io::Result<Vec<&'static str>> {
    let had = capabilities(None)?.permitted;
    let privilege = Privilege::of_this_process();
    // Counters are opened again after a pause and for a CPU that comes online.
    let counting = CapabilitySet::BPF | CapabilitySet::PERFMON;
    let mut kept = counting | CapabilitySet::DAC_READ_SEARCH;
    if !had.contains(counting) || privilege.paranoid > Some(2) {
        kept |= CapabilitySet::SYS_ADMIN;
    }
    let set = |effective: CapabilitySet, permitted| {
        let inheritable = CapabilitySet::empty();
        set_capabilities(
            None,
            CapabilitySets { effective: effective & had, permitted, inheritable },
        )
    };

    set(kept | CapabilitySet::SETPCAP, had)?;
    let is_closed = |path: &PathBuf| {
        accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS) == Err(rustix::io::Errno::ACCESS)
    };
    if written.iter().any(is_closed) {
        kept |= CapabilitySet::DAC_OVERRIDE;
    }
    // Without CAP_SETPCAP the bounding set stays, and `no_new_privs` does its job.
    for bit in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        if !kept.contains(bit) {
            let _ = remove_capability_from_bounding_set(bit);
        }
    }
    clear_ambient_capability_set()?;
    set(kept, kept & had)?;
    set_no_new_privs(true)?;
    Ok((kept & had).iter_names().map(|(name, _)| name).collect())
}
