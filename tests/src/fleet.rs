//! Stored runs that are made up, for what one machine cannot count: many hosts, and hardware
//! events.

use std::{
    fs::File,
    io::{BufWriter, Write as _},
    path::Path,
};

/// A host whose pods, `pod-0` and so on, each have one container, in intervals of ten seconds.
/// In each, pod N runs N + 1 ms at 2 GHz, with `ipc` instructions a cycle.
pub fn write_csv(path: &Path, host: &str, (pods, intervals): (u64, u64), ipc: u64) {
    let mut out = BufWriter::new(File::create(path).unwrap());
    let fields = "value,self_value,metric,unit,count,enabled_ns,running_ns,status";
    writeln!(
        out,
        "time,duration_ns,host,cgroup,pid,cpu,event,{fields},namespace,pod,container,image,kind"
    )
    .unwrap();
    let mut rows = vec![("/".to_owned(), pods * (pods + 1) / 2, 0, ",,,,other".to_owned())];
    for pod in 0..pods {
        let (path, names) = (format!("/kubepods/pod-{pod}"), format!("team-{},pod-{pod}", pod % 2));
        rows.push((path.clone(), pod + 1, 0, format!("{names},,,pod")));
        rows.push((path + "/app", pod + 1, pod + 1, format!("{names},app,web:1,container")));
    }
    for interval in 1..=intervals {
        let time =
            jiff::Timestamp::from_second(1_700_000_000 + 10 * interval as i64).unwrap().to_string();
        for (cgroup, ms, own_ms, labels) in &rows {
            for (event, unit, times) in
                [("cpu-clock", "ns", 1), ("cycles", "", 2), ("instructions", "", 2 * ipc)]
            {
                let [ns, value, own] = [*ms, ms * times, own_ms * times].map(|ms| ms * 1_000_000);
                writeln!(out, "{time},10000000000,{host},{cgroup},,,{event},{value},{own},,{unit},{value},{ns},{ns},counted,{labels}").unwrap();
            }
        }
    }
    out.flush().unwrap();
}
