//! The results, printed as they come and kept for the JSON.

use collector_tests::statistics::Summary;
use serde::Serialize;

/// One measurement from each round. It is empty for a tool that took no part.
#[derive(Clone, Debug, Default)]
pub struct Series(pub Vec<f64>);

impl Series {
    /// Round by round.
    pub fn with(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(&a, &b)| combine(a, b)).collect())
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.with(other, |a, b| a - b)
    }

    pub fn over(&self, other: &Self) -> Self {
        self.with(other, |a, b| a / b)
    }

    pub fn summary(&self) -> Option<Summary> {
        Summary::of(self.0.iter().copied())
    }
}

#[derive(Serialize)]
struct Measurement {
    section: String,
    what: String,
    unit: &'static str,
    #[serde(flatten)]
    summary: Summary,
    at_most: Option<f64>,
}

#[derive(Default)]
pub struct Sheet {
    section: String,
    measurements: Vec<Measurement>,
}

impl Sheet {
    pub fn section(&mut self, title: &str) {
        println!("\n{title:<66} {:>9}  quartiles", "median");
        self.section = title.into();
    }

    pub fn result(&mut self, what: impl Into<String>, series: &Series, unit: &'static str) {
        self.add(what.into(), series, unit, None);
    }

    pub fn target(
        &mut self,
        what: impl Into<String>,
        series: &Series,
        unit: &'static str,
        at_most: f64,
    ) {
        self.add(what.into(), series, unit, Some(at_most));
    }

    fn add(&mut self, what: String, series: &Series, unit: &'static str, at_most: Option<f64>) {
        let Some(summary @ Summary { median, low, high, .. }) = series.summary() else { return };
        let decimals = [1.0, 10.0, 100.0].iter().filter(|&&limit| median.abs() < limit).count();
        let verdict = at_most.map_or(String::new(), |limit| {
            format!("  target {limit}: {}", if median <= limit { "met" } else { "MISSED" })
        });
        println!(
            "  {what:<64} {median:>9.decimals$}  {low:.decimals$} to {high:.decimals$} {unit}{verdict}"
        );
        self.measurements.push(Measurement {
            section: self.section.clone(),
            what,
            unit,
            summary,
            at_most,
        });
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        let cpu_info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpu_info
            .lines()
            .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
        let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
        let cpus = collector_tests::online_cpus().len();
        serde_json::to_string_pretty(
            &serde_json::json!({"version": 1, "kernel": kernel, "cpu": model, "cpus": cpus, "figures": self.measurements}),
        )
    }
}
