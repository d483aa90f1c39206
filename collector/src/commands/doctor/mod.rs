//! `collector doctor`: what works on this machine, what does not, and the mend.

mod patient;
mod survey;
mod trial;

use std::fmt::Write as _;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::format::Answer;
use crate::runtime::destination::print;

#[derive(clap::Args)]
pub struct Args {
    /// json is JSON Lines, one for each check
    #[arg(long, ignore_case = true, default_value = "table")]
    format: Answer,
    /// Be the known workload that the trial counts
    #[arg(long, hide = true)]
    patient: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Ok,
    /// Counting works, with a limit.
    Note,
    /// Counting does not work, or gives wrong numbers.
    Fail,
    Skipped,
}

struct Finding {
    check: &'static str,
    verdict: Verdict,
    detail: String,
    hint: Option<String>,
    /// The numbers in `detail`, for programs.
    figures: Map<String, Value>,
}

impl Finding {
    fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, verdict: Verdict::Ok, detail: detail.into(), hint: None, figures: Map::new() }
    }

    fn but(self, verdict: Verdict, hint: impl Into<String>) -> Self {
        Self { verdict, hint: Some(hint.into()), ..self }
    }

    fn but_if(self, is_so: bool, verdict: Verdict, hint: impl Into<String>) -> Self {
        if is_so { self.but(verdict, hint) } else { self }
    }

    /// From one of our errors, which give the mend after a semicolon.
    fn from_error(check: &'static str, verdict: Verdict, error: impl std::fmt::Display) -> Self {
        let message = format!("{error:#}");
        match message.split_once("; ") {
            Some((detail, hint)) => Self::ok(check, detail).but(verdict, hint),
            None => Self { verdict, ..Self::ok(check, message) },
        }
    }

    fn with(mut self, name: &str, figure: impl Into<Value>) -> Self {
        self.figures.insert(name.into(), figure.into());
        self
    }
}

pub fn run(args: &Args) -> Result<u8> {
    if args.patient {
        return patient::serve().map(|()| 0);
    }
    let mut findings = survey::findings();
    let can_count = findings.iter().all(|finding| finding.verdict != Verdict::Fail);
    if can_count {
        findings.extend(trial::findings());
    } else {
        findings.extend(["count", "cost"].map(|check| {
            Finding::ok(check, "not tried").but(Verdict::Skipped, "mend what fails above")
        }));
    }

    let mut text = String::new();
    for Finding { check, verdict, detail, hint, figures } in &findings {
        let status = format!("{verdict:?}").to_lowercase();
        if args.format == Answer::Json {
            writeln!(
                text,
                "{}",
                json!({"check": check, "status": status, "detail": detail, "mend": hint, "figures": figures})
            )?;
        } else {
            writeln!(text, "{status:7}  {check:19}  {detail}")?;
            hint.iter().try_for_each(|hint| writeln!(text, "{:30}mend: {hint}", ""))?;
        }
    }
    print(&text)?;
    Ok(findings.iter().any(|finding| finding.verdict == Verdict::Fail).into())
}
