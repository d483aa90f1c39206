//! The BPF programs of `collector profile`. `sample.rs` is the place to start.
//!
//! They may run in an NMI, and so take no lock and share no state with the counter's object.

#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(asm_experimental_arch))]

#[path = "../cgroup.rs"]
#[expect(dead_code, reason = "a sample needs only the cgroup's id")]
mod cgroup;
mod copy;
mod entries;
mod off_cpu;
mod sample;
mod table;
mod task;

collector_ebpf::object!(collector_common::profile::Settings);
