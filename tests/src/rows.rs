//! The rows of CSV and JSON Lines, read as another program would read them.

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct Row {
    pub time: String,
    pub duration_ns: u64,
    pub host: String,
    /// Empty in a row for a process.
    #[serde(deserialize_with = "empty_if_null")]
    pub cgroup: String,
    pub pid: Option<u32>,
    pub cpu: Option<u32>,
    pub event: String,
    pub value: Option<u64>,
    pub self_value: Option<u64>,
    pub metric: Option<f64>,
    pub unit: String,
    pub count: Option<u64>,
    pub enabled_ns: Option<u64>,
    pub running_ns: Option<u64>,
    pub status: String,
    pub error: Option<u64>,
}

fn empty_if_null<'de, D: serde::Deserializer<'de>>(text: D) -> Result<String, D::Error> {
    Ok(Option::deserialize(text)?.unwrap_or_default())
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows(pub Vec<Row>);

impl Rows {
    pub fn from_json(text: &str) -> Self {
        assert!(text.is_empty() || text.ends_with('\n'), "the last row is cut");
        Self(
            text.lines()
                .map(|line| {
                    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))
                })
                .collect(),
        )
    }

    pub fn from_csv(text: &str) -> Self {
        Self(csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect())
    }

    pub fn of<'a>(&'a self, cgroup: &'a str, event: &'a str) -> impl Iterator<Item = &'a Row> {
        self.0.iter().filter(move |row| row.cgroup == cgroup && row.event == event)
    }

    /// The one row of a cgroup and an event.
    #[track_caller]
    pub fn one(&self, cgroup: &str, event: &str) -> Row {
        match self.of(cgroup, event).collect::<Vec<_>>()[..] {
            [row] => row.clone(),
            ref rows => {
                panic!("{} rows for {cgroup} {event} among {:?}", rows.len(), self.cgroups())
            }
        }
    }

    /// The sum of the values, over reports and CPUs. There must be a row.
    #[track_caller]
    pub fn total(&self, cgroup: &str, event: &str) -> u64 {
        assert!(
            self.of(cgroup, event).next().is_some(),
            "no row for {cgroup} {event} among {:?}",
            self.cgroups()
        );
        self.of(cgroup, event).filter_map(|row| row.value).sum()
    }

    /// The sum of the self values; 0 if there is no row.
    pub fn own(&self, cgroup: &str, event: &str) -> u64 {
        self.of(cgroup, event).filter_map(|row| row.self_value).sum()
    }

    /// Sorted, each once.
    pub fn cgroups(&self) -> Vec<&str> {
        let names: std::collections::BTreeSet<_> =
            self.0.iter().map(|row| row.cgroup.as_str()).collect();
        names.into_iter().collect()
    }

    pub fn reports(&self) -> Vec<Self> {
        self.0.chunk_by(|a, b| a.time == b.time).map(|rows| Self(rows.into())).collect()
    }
}
