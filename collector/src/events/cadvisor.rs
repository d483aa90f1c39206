//! cAdvisor's file of events, as a list in perf's syntax.

use std::path::Path;

use serde::Deserialize;

use super::{Catalog, EventSet, ParseError, generic::Generic, syntax::number};
use crate::{
    error::{Failure, Result},
    host::text_file,
    text::escape_os,
};

const MAX_MIB: u64 = 1;

// Go reads a key in any letter case, and writes an empty list as null.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with the key \"core\"")]
struct File {
    #[serde(default, alias = "Core")]
    core: Section,
    #[serde(default, alias = "Uncore")]
    uncore: Section,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with the key \"events\"")]
struct Section {
    #[serde(default, alias = "Events")]
    events: Option<Vec<Entry>>,
    #[serde(default)]
    custom_events: Option<Vec<Custom>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "an event must be a name or an array of names")]
enum Entry {
    One(String),
    Group(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with name, type and config")]
struct Custom {
    name: String,
    #[serde(default, rename = "type")]
    kind: u32,
    config: Vec<String>,
}

pub struct Events {
    pub list: String,
    pub has_uncore: bool,
}

pub fn read(file: &Path, catalog: &Catalog) -> Result<Events> {
    read_and_check(file, catalog).map_err(|cause| {
        Failure::event(format!("cannot read cAdvisor's events from {}", escape_os(file)))
            .with_cause(cause)
    })
}

fn read_and_check(file: &Path, catalog: &Catalog) -> Result<Events> {
    let events = parse(&text_file::read_text(file, MAX_MIB)?, catalog)?;
    // The names are checked here, where an error can still name the file.
    EventSet::default()
        .add_list(catalog, &events.list, |event| vec![event])
        .map_err(ParseError::without_position)?;
    Ok(events)
}

fn parse(text: &str, catalog: &Catalog) -> Result<Events> {
    let File { core, uncore } = serde_json::from_str(text).map_err(|error| {
        Failure::new(escape_os(error.to_string()))
            .with_hint(text_file::hint_for_line(text, error.line()))
    })?;
    let customs = core.custom_events.unwrap_or_default();
    let spec = |name: &String| match customs.iter().find(|custom| custom.name == *name) {
        Some(custom) => custom.spec(catalog),
        None => Ok(name.trim().to_owned()),
    };
    let item = |entry: &Entry| match entry {
        Entry::One(name) => spec(name),
        Entry::Group(names) => {
            Ok(format!("{{{}}}", names.iter().map(spec).collect::<Result<Vec<_>>>()?.join(",")))
        }
    };
    let items = core.events.iter().flatten().map(item).collect::<Result<Vec<_>>>()?;
    if items.is_empty() {
        return Err(Failure::new(
            "it has no core event, and only core events can be attributed to a cgroup",
        )
        .with_hint("list some under core.events"));
    }
    Ok(Events {
        list: items.join(","),
        has_uncore: uncore.events.is_some_and(|events| !events.is_empty()),
    })
}

impl Custom {
    fn spec(&self, catalog: &Catalog) -> Result<String> {
        let Self { name, kind, config } = self;
        let shown = escape_os(name);
        let configs: Option<Vec<_>> = config.iter().map(|text| number(text.trim())).collect();
        let configs =
            configs.filter(|configs| (1..=3).contains(&configs.len())).ok_or_else(|| {
                Failure::new(format!(
                    "the config of {shown} must be one to three numbers, such as [\"0x3c\"]"
                ))
            })?;
        if name.contains('\'') {
            return Err(Failure::new(format!("the name {shown} contains a single quote"))
                .with_hint("rename the event"));
        }
        if let Some(generic) = (Generic { kind: *kind, config: configs[0] }).names().first() {
            return Ok(format!("{generic}/name='{name}'/"));
        }
        let terms = ["config", "config1", "config2"].into_iter().zip(&configs);
        let terms: String = terms.map(|(term, value)| format!("{term}={value:#x},")).collect();
        // A type that no PMU has as its own, such as the raw one on arm64, can be given by number.
        Ok(match catalog.pmus.iter().find(|pmu| pmu.kind == *kind) {
            Some(pmu) => format!("{}/{terms}name='{name}'/", pmu.name),
            None if configs.len() == 1 => format!("{kind}:{:#x}/name='{name}'/", configs[0]),
            None => {
                return Err(Failure::new(format!(
                    "{shown} needs a PMU of type {kind}, and this machine has none"
                )));
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events(text: &str) -> Result<EventSet, String> {
        let catalog = Catalog::from_directories("".as_ref(), "".as_ref());
        let mut set = EventSet::default();
        let list = parse(text, &catalog).map_err(|error| error.to_string())?.list;
        set.add_events(&catalog, &list).map(|_| set).map_err(|error| error.to_string())
    }

    #[test]
    fn groups_and_custom_events_keep_their_names_and_numbers() {
        let set = events(
            r#"{"core": {"events": ["faults", ["minor-faults", "raw"], "my switches"], "custom_events": [
                {"name": "my switches", "type": 1, "config": ["0x3"]},
                {"name": "raw", "type": 4, "config": ["0x5301c0"]}]}}"#,
        );
        let describe = |event: &crate::events::Event| {
            let encoding = &event.encodings[0];
            format!(
                "{} {} {:x} {}",
                event.name,
                encoding.kind,
                encoding.configs[0],
                event.group.is_some()
            )
        };
        assert_eq!(
            set.unwrap().events().iter().map(describe).collect::<Vec<_>>(),
            [
                "faults 1 2 false",
                "minor-faults 1 5 true",
                "raw 4 5301c0 true",
                "my switches 1 3 false"
            ]
        );
    }

    fn read_bytes(bytes: &[u8]) -> Result<String, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let events = read(file.path(), &Catalog::from_directories("".as_ref(), "".as_ref()));
        events.map(|events| events.list).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        for bytes in text_file::saved_forms("{\"Core\": {\n\"Events\": [\" cs \",\n\"faults\"]}}\n")
        {
            assert_eq!(read_bytes(&bytes).unwrap(), "cs,faults");
        }
    }

    #[test]
    fn the_error_for_an_unknown_event_names_the_file() {
        let error = read_bytes(br#"{"core": {"events": ["cylces"]}}"#).unwrap_err();
        assert!(error.contains("events from /") && error.ends_with("mean cycles?"), "{error}");
    }

    #[test]
    fn an_error_says_what_is_wrong() {
        for (text, words) in [
            ("{\n\"events\": []}", "expected one of `Core`, `core`"),
            ("{\n“core”: {}}", "the character U+201C"),
            (r#"{"uncore": {"events": ["cas_count_read"]}}"#, "no core event"),
            (r#"{"core": {"events": [1]}}"#, "a name or an array"),
            (
                r#"{"core": {"events": ["a"], "custom_events": [{"name": "a", "config": ["x"]}]}}"#,
                "config of a",
            ),
        ] {
            let error = events(text).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
