//! Cost against the number of cgroups, for the three tools.

use std::fmt::{Error, Write as _};

use crate::{
    reports::Crowd,
    sheet::Sheet,
    switches::{hop, pair_in},
    tools::{Bench, Tool, Tool::*},
};

const COUNTS: [usize; 4] = [10, 100, 1000, 5000];
const TOOLS: [(Tool, &str); 3] = [(Ours, "#0072b2"), (PerfBpf, "#e69f00"), (Classic, "#b2182b")];
const WIDTH: f64 = 330.0;
const HEIGHT: f64 = 220.0;

/// For each tool, its median at each count at which it ran.
type Curves = [Vec<(f64, f64)>; 3];

pub fn measure_and_draw(bench: &Bench, sheet: &mut Sheet) -> Result<String, Error> {
    sheet.section("cost by the number of cgroups");
    let bench = &Bench { rounds: bench.rounds.min(5), ..bench.clone() };
    let (mut switches, mut reports) = (Curves::default(), Curves::default());
    for count in COUNTS {
        let crowd = Crowd::new(bench, count, 10);
        let [cpu, ..] = bench.turns(TOOLS, |(tool, _)| crowd.measure(bench, tool, count));
        let chosen: Vec<_> = crowd.cgroups.iter().collect();
        let mut pair = pair_in(bench, [chosen[0], chosen[1]]);
        let [_, added] =
            bench.turns(TOOLS, |(tool, _)| bench.added(tool, &chosen, |_| hop(&mut pair)));
        for (index, (tool, _)) in TOOLS.iter().enumerate() {
            for (what, series, unit, curves) in [
                ("added to a switch", &added[index], "ns", &mut switches),
                ("CPU per report", &cpu[index], "ms", &mut reports),
            ] {
                sheet.result(format!("{what}, {count} cgroups: {}", tool.name()), series, unit);
                curves[index]
                    .extend(series.summary().map(|summary| (count as f64, summary.median)));
            }
        }
    }

    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 330" font-family="sans-serif" font-size="13">"#
    )?;
    writeln!(svg, r#"<rect width="840" height="330" fill="white"/>"#)?;
    panel(&mut svg, 60.0, "added to a switch between cgroups (ns)", &switches)?;
    panel(&mut svg, 480.0, "CPU per report (ms)", &reports)?;
    for (index, (tool, colour)) in TOOLS.iter().enumerate() {
        writeln!(
            svg,
            r#"<text x="{}" y="318" fill="{colour}">● {}</text>"#,
            230 + 140 * index,
            tool.name()
        )?;
    }
    writeln!(svg, "</svg>").map(|()| svg)
}

/// Both axes are logarithmic.
fn panel(svg: &mut String, left: f64, title: &str, curves: &Curves) -> Result<(), Error> {
    let powers =
        || curves.iter().flatten().map(|point| point.1.log10()).filter(|power| power.is_finite());
    let (low, high) = (powers().fold(9.0, f64::min).floor(), powers().fold(-9.0, f64::max).ceil());
    let (first, last) = (COUNTS[0] as f64, COUNTS[COUNTS.len() - 1] as f64);
    let x = |count: f64| WIDTH * (count / first).ln() / (last / first).ln();
    let y = |value: f64| HEIGHT * (high - value.log10()) / (high - low);

    writeln!(
        svg,
        r#"<g transform="translate({left} 40)"><text y="-16" font-weight="bold">{title}</text>"#
    )?;
    for value in (low as i32..=high as i32).map(|power| 10f64.powi(power)) {
        writeln!(
            svg,
            r##"<path d="M0 {0:.0}H{WIDTH}" stroke="#ddd"/><text x="-8" y="{0:.0}" dy="4" text-anchor="end">{value}</text>"##,
            y(value)
        )?;
    }
    for count in COUNTS {
        writeln!(
            svg,
            r#"<text x="{:.0}" y="{}" text-anchor="middle">{count}</text>"#,
            x(count as f64),
            HEIGHT + 18.0
        )?;
    }
    writeln!(
        svg,
        r#"<text x="{}" y="{}" text-anchor="middle">cgroups</text>"#,
        WIDTH / 2.0,
        HEIGHT + 36.0
    )?;
    for (curve, (_, colour)) in curves.iter().zip(TOOLS) {
        let points: Vec<_> = curve
            .iter()
            .filter(|point| point.1 > 0.0)
            .map(|&(count, value)| (x(count), y(value)))
            .collect();
        let line: String = points.iter().map(|(x, y)| format!("{x:.0},{y:.0} ")).collect();
        writeln!(
            svg,
            r#"<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>"#
        )?;
        points.iter().try_for_each(|(x, y)| {
            writeln!(svg, r#"<circle cx="{x:.0}" cy="{y:.0}" r="3.5" fill="{colour}"/>"#)
        })?;
    }
    writeln!(svg, "</g>")
}
