//! The BPF programs of the counter. `switch.rs` is the place to start.
//!
//! No program that charges an owner runs in the middle of another on a CPU: the switch hook has
//! interrupts off, flushes come one at a time with preemption off, and a flush that interrupts a
//! charge does nothing and is retried. So a CPU's state and table need neither locks nor atomics.
//!
//! The crate also compiles for the host, where it does nothing, so that the linters see it.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]

mod budget;
mod cgroup;
mod changes;
mod charge;
mod cpu;
mod flush;
mod maps;
mod owner;
mod sampling;
mod settings;
mod stalls;
mod switch;
mod table;
mod unseen;
mod waits;

collector_ebpf::object!(collector_common::Settings);
