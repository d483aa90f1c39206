//! What the live view costs.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use collector_tests::{inspect, program, tmux::Tmux};

use crate::{
    reports::Crowd,
    sheet::{Series, Sheet},
    tools::Bench,
};

pub fn measure(bench: &Bench, sheet: &mut Sheet) {
    sheet.section("top: 5,000 cgroups with 200 busy, one refresh a second, 80 by 24");
    let _crowd = Crowd::new(bench, 5000, 200);
    for (what, options) in [("those that run", ""), ("a line for each", "--cgroups / --depth all")]
    {
        let terminal = Tmux::run(&format!("exec {} top {options}", program("collector").display()));
        terminal.await_screen(|screen| screen.contains("live"));
        let pid = terminal.fact("#{pane_pid}").parse().unwrap();
        // Until it has as many frames to compare with as it ever will.
        sleep(Duration::from_secs(30));
        let second = |_| {
            let (began, before) = (Instant::now(), inspect::cpu_time(pid));
            sleep(Duration::from_secs(1));
            100.0 * (inspect::cpu_time(pid) - before).as_secs_f64() / began.elapsed().as_secs_f64()
        };
        sheet.target(
            format!("share of one CPU: {what}"),
            &Series((0..bench.rounds.min(9)).map(second).collect()),
            "%",
            2.0,
        );
    }
}
