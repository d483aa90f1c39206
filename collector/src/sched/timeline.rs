//! Converts a recording to a Perfetto trace. It uses ftrace's scheduler events, for which Perfetto
//! has built-in tracks.

use std::io::{Read, Write};

use anyhow::Result;
use prost::Message;

use super::recording::{Event, EventKind, Identity, Reader};

// The fields that we write, under their numbers in Perfetto's `protos/perfetto/trace`.

#[derive(Message)]
struct Trace {
    #[prost(message, required, tag = "1")]
    packet: Packet,
}

#[derive(Message)]
struct Packet {
    #[prost(message, optional, tag = "1")]
    ftrace_events: Option<Bundle>,
    #[prost(message, optional, tag = "2")]
    process_tree: Option<ProcessTree>,
}

#[derive(Message)]
struct Bundle {
    #[prost(uint32, required, tag = "1")]
    cpu: u32,
    #[prost(message, optional, tag = "2")]
    event: Option<FtraceEvent>,
    #[prost(bool, tag = "3")]
    lost_events: bool,
}

#[derive(Message)]
struct FtraceEvent {
    #[prost(uint64, required, tag = "1")]
    timestamp: u64,
    #[prost(uint32, required, tag = "2")]
    pid: u32,
    #[prost(message, optional, tag = "4")]
    sched_switch: Option<Switch>,
    #[prost(message, optional, tag = "20")]
    sched_waking: Option<Waking>,
}

#[derive(Message)]
struct Switch {
    #[prost(string, tag = "1")]
    prev_comm: String,
    #[prost(uint32, required, tag = "2")]
    prev_pid: u32,
    #[prost(int64, required, tag = "4")]
    prev_state: i64,
    #[prost(string, tag = "5")]
    next_comm: String,
    #[prost(uint32, required, tag = "6")]
    next_pid: u32,
}

#[derive(Message)]
struct Waking {
    #[prost(string, tag = "1")]
    comm: String,
    #[prost(uint32, tag = "2")]
    pid: u32,
}

#[derive(Message)]
struct ProcessTree {
    #[prost(message, optional, tag = "1")]
    process: Option<Process>,
    #[prost(message, required, tag = "2")]
    thread: Thread,
}

#[derive(Message)]
struct Process {
    #[prost(uint32, tag = "1")]
    pid: u32,
    #[prost(uint32, tag = "2")]
    ppid: u32,
    #[prost(string, tag = "3")]
    cmdline: String,
}

#[derive(Message)]
struct Thread {
    #[prost(uint32, tag = "1")]
    tid: u32,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint32, tag = "3")]
    tgid: u32,
}

// As the kernel reports a task's state.
const RUNNABLE: i64 = 0;
const SLEEPING: i64 = 1;
const DEAD: i64 = 16;

#[derive(Clone)]
struct Task {
    identity: Identity,
    last_cpu: u32,
}

/// Whatever is not recorded shows as an idle CPU.
pub fn write(reader: &mut Reader<impl Read>, out: &mut impl Write) -> Result<()> {
    let mut tasks = Vec::new();
    while let Some(event) = reader.next()? {
        if let Some(packet) = packet(&mut tasks, event) {
            out.write_all(&Trace { packet }.encode_to_vec())?;
        }
    }
    Ok(out.flush()?)
}

fn packet(tasks: &mut Vec<Task>, Event { time, task, kind, .. }: Event) -> Option<Packet> {
    let bundle = |bundle| Some(Packet { ftrace_events: Some(bundle), process_tree: None });
    match &kind {
        EventKind::Lost(_) => return bundle(Bundle { cpu: 0, event: None, lost_events: true }),
        EventKind::Added(identity) => tasks.push(Task { identity: *identity.clone(), last_cpu: 0 }),
        EventKind::Changed(identity) => {
            tasks[task as usize].identity.name.clone_from(&identity.name)
        }
        &EventKind::SwitchIn(cpu) => tasks[task as usize].last_cpu = cpu,
        _ => {}
    }
    let Task { identity, last_cpu: cpu } = tasks.get(task as usize)?.clone();
    let Identity { tid, pid, ppid, name, .. } = identity;
    let switch_out = |prev_state| Switch {
        prev_comm: name.clone(),
        prev_pid: tid,
        prev_state,
        ..Switch::default()
    };
    let wake = |other: u32| {
        tasks
            .get(other as usize)
            .map(|other| Waking { comm: other.identity.name.clone(), pid: other.identity.tid })
    };
    let (running_tid, sched_switch, sched_waking) = match kind {
        EventKind::Added(_) | EventKind::Changed(_) => {
            let process = (tid == pid).then(|| Process { pid, ppid, cmdline: name.clone() });
            let process_tree =
                Some(ProcessTree { process, thread: Thread { tid, name, tgid: pid } });
            return Some(Packet { ftrace_events: None, process_tree });
        }
        EventKind::SwitchIn(_) => {
            (0, Some(Switch { next_comm: name, next_pid: tid, ..Switch::default() }), None)
        }
        EventKind::Preempted => (tid, Some(switch_out(RUNNABLE)), None),
        EventKind::Blocked => (tid, Some(switch_out(SLEEPING)), None),
        EventKind::Exit(_) => (tid, Some(switch_out(DEAD)), None),
        EventKind::Wake(other) | EventKind::Fork(other) => (tid, None, wake(other)),
        EventKind::Woken | EventKind::Forked => (0, None, wake(task)),
        EventKind::MovedOut | EventKind::Resync | EventKind::Lost(_) | EventKind::End => {
            return None;
        }
    };
    let event = Some(FtraceEvent { timestamp: time, pid: running_tid, sched_switch, sched_waking });
    bundle(Bundle { cpu, event, lost_events: false })
}
