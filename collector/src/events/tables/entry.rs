//! What one entry of a table defines. The fields mean what they do to perf's `jevents.py`.

use serde_json::Value;

use super::files::Object;
use crate::events::{definition::Definition, syntax::number};

/// The fields that become a term of the same value, unless it is 0.
const TERMS: [(&str, &str); 13] = [
    ("AnyThread", "any"),
    ("PortMask", "ch_mask"),
    ("CounterMask", "cmask"),
    ("EdgeDetect", "edge"),
    ("FCMask", "fc_mask"),
    ("Invert", "inv"),
    ("UMask", "umask"),
    ("NodeType", "type"),
    ("RdWrMask", "rdwrmask"),
    ("EnAllCores", "enallcores"),
    ("EnAllSlices", "enallslices"),
    ("SliceId", "sliceid"),
    ("ThreadMask", "threadmask"),
];

/// Intel lists its fixed counters' events under codes that the kernel does not take.
const FIXED: [(&str, &str); 6] = [
    ("inst_retired.any", "event=0xc0"),
    ("inst_retired.any_p", "event=0xc0"),
    ("cpu_clk_unhalted.ref", "event=0x0,umask=0x3"),
    ("cpu_clk_unhalted.thread", "event=0x3c"),
    ("cpu_clk_unhalted.core", "event=0x3c"),
    ("cpu_clk_unhalted.thread_any", "event=0x3c,any=1"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct TableMetric {
    pub name: String,
    /// In perf's dialect.
    pub formula: String,
    pub description: String,
    pub groups: Vec<String>,
    /// The PMU of the core type that it is for, on a hybrid CPU.
    pub pmu: Option<String>,
    /// Applies to its own value, but not where another metric names it.
    pub scale: f64,
    pub unit: String,
}

pub struct Entry<'a>(pub &'a Object);

impl<'a> Entry<'a> {
    /// `None` for a field that is missing or empty.
    pub fn text(&self, field: &str) -> Result<Option<&'a str>, String> {
        match self.0.get(field) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.trim()).filter(|text| !text.is_empty())),
            Some(_) => Err(format!("{field} is not a string")),
        }
    }

    /// Of several numbers with commas between them, any will do.
    fn number(&self, field: &str) -> Result<Option<u64>, String> {
        let Some(text) = self.text(field)? else { return Ok(None) };
        let first = text.split(',').next().unwrap_or(text).trim();
        number(first).map(Some).ok_or_else(|| format!("{field} is {text}, which is not a number"))
    }

    fn description(&self) -> Result<String, String> {
        let text = self.text("BriefDescription")?.or(self.text("PublicDescription")?);
        Ok(text.unwrap_or_default().trim_end_matches('.').into())
    }

    /// `ScaleUnit` is a number with a unit straight after it, as in `100%` or `6.1e-5MiB`.
    fn scale_and_unit(&self) -> Result<Option<(f64, String)>, String> {
        const MAX_NUMBER_BYTES: usize = 64;
        let Some(text) = self.text("ScaleUnit")? else { return Ok(None) };
        let split = |length| {
            let (scale, unit) = text.split_at_checked(length)?;
            Some((scale.parse().ok().filter(|scale: &f64| scale.is_finite())?, unit.trim().into()))
        };
        let found = (1..=text.len().min(MAX_NUMBER_BYTES)).rev().find_map(split);
        found.map(Some).ok_or_else(|| format!("ScaleUnit is {text}, which starts with no number"))
    }

    fn pmu(&self) -> Result<Option<String>, String> {
        let Some(unit) = self.text("Unit")?.map(str::to_lowercase) else { return Ok(None) };
        let is_whole_name = ["cpu_", "hisi_", "imx", "ali_", "arm_"];
        Ok(Some(match unit.as_str() {
            "cpu" | "core" | "default_core" => return Ok(None),
            "cbo" => "uncore_cbox".into(),
            "sbo" => "uncore_sbox".into(),
            "qpi ll" => "uncore_qpi".into(),
            "upi ll" => "uncore_upi".into(),
            "imph-u" => "uncore_arb".into(),
            "l3pmc" => "amd_l3".into(),
            "dfpmc" => "amd_df".into(),
            "umcpmc" => "amd_umc".into(),
            _ if is_whole_name.iter().any(|start| unit.starts_with(start)) => unit,
            _ => format!("uncore_{unit}"),
        }))
    }

    fn terms(&self, name: &str) -> Result<String, String> {
        if let Some((_, terms)) = FIXED.iter().find(|(fixed, _)| *fixed == name) {
            return Ok((*terms).into());
        }
        let code =
            self.number("EventCode")?.unwrap_or(0) | self.number("ExtSel")?.unwrap_or(0) << 8;
        let mut terms = vec![match (self.number("ConfigCode")?, self.number("EventidCode")?) {
            (Some(config), _) => format!("config={config:#x}"),
            (None, Some(id)) => format!("eventid={id:#x}"),
            (None, None) => format!("event={code:#x}"),
        }];
        for (field, term) in TERMS {
            if let Some(value @ 1..) = self.number(field)? {
                terms.push(format!("{term}={value:#x}"));
            }
        }
        terms.extend(self.text("Filter")?.map(String::from));
        let register = match self.number("MSRIndex")? {
            None | Some(0) => return Ok(terms.join(",")),
            Some(0x1a6 | 0x1a7 | 0x3e0..=0x3e3) => "offcore_rsp".into(),
            Some(0x3f6) => "ldlat".into(),
            Some(0x3f7) => "frontend".into(),
            // No PMU has this term, so the event is not supported, and the rest stay usable.
            Some(other) => format!("msr_{other:#x}"),
        };
        terms.push(format!("{register}={:#x}", self.number("MSRValue")?.unwrap_or(0)));
        Ok(terms.join(","))
    }

    pub fn event(&self) -> Result<Option<Definition>, String> {
        let Some(name) = self.text("EventName")?.map(str::to_lowercase) else { return Ok(None) };
        let (scale, unit) = self.scale_and_unit()?.unzip();
        Ok(Some(Definition {
            terms: self.terms(&name)?,
            name,
            pmu: self.pmu()?,
            description: self.description()?,
            unit,
            scale,
        }))
    }

    pub fn metric(&self) -> Result<Option<TableMetric>, String> {
        let Some(name) = self.text("MetricName")? else { return Ok(None) };
        let formula =
            self.text("MetricExpr")?.ok_or_else(|| format!("{name} has no MetricExpr"))?;
        let groups = self.text("MetricGroup")?.unwrap_or_default().split(';').map(str::trim);
        let (scale, unit) = self.scale_and_unit()?.unwrap_or((1.0, String::new()));
        Ok(Some(TableMetric {
            name: name.into(),
            formula: formula.into(),
            description: self.description()?,
            groups: groups.filter(|group| !group.is_empty()).map(String::from).collect(),
            pmu: self.pmu()?.filter(|pmu| pmu.starts_with("cpu_")),
            scale,
            unit,
        }))
    }
}
