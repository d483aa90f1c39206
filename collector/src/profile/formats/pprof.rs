//! pprof's format: a compressed protocol buffer. The numbers are those of its `profile.proto`.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, Write},
};

use flate2::{Compression, write::GzEncoder};
use prost::Message;

use crate::{kernel::sampler::Rate, profile::model};

/// Declares a message from its fields' names, types and attributes.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($attribute:tt)+),)+ })+) => {$(
        #[derive(Message)]
        struct $name {
            $(#[prost($($attribute)+)] $field: $type,)+
        }
    )+};
}

messages! {
    Profile {
        sample_types: Vec<ValueType> = (message, repeated, tag = "1"),
        samples: Vec<Sample> = (message, repeated, tag = "2"),
        mappings: Vec<Mapping> = (message, repeated, tag = "3"),
        locations: Vec<Location> = (message, repeated, tag = "4"),
        functions: Vec<Function> = (message, repeated, tag = "5"),
        strings: Vec<String> = (string, repeated, tag = "6"),
        time_ns: i64 = (int64, tag = "9"),
        duration_ns: i64 = (int64, tag = "10"),
        period_type: Option<ValueType> = (message, optional, tag = "11"),
        period: i64 = (int64, tag = "12"),
        default_sample_type: i64 = (int64, tag = "14"),
    }
    ValueType {
        name: i64 = (int64, tag = "1"),
        unit: i64 = (int64, tag = "2"),
    }
    Sample {
        locations: Vec<u64> = (uint64, repeated, tag = "1"),
        values: Vec<i64> = (int64, repeated, tag = "2"),
        labels: Vec<Label> = (message, repeated, tag = "3"),
    }
    Label {
        key: i64 = (int64, tag = "1"),
        text: i64 = (int64, tag = "2"),
    }
    Mapping {
        id: u64 = (uint64, tag = "1"),
        limit: u64 = (uint64, tag = "3"),
        file: i64 = (int64, tag = "5"),
        build_id: i64 = (int64, tag = "6"),
        has_functions: bool = (bool, tag = "7"),
        has_files: bool = (bool, tag = "8"),
        has_lines: bool = (bool, tag = "9"),
        has_inlined: bool = (bool, tag = "10"),
    }
    Location {
        id: u64 = (uint64, tag = "1"),
        mapping: u64 = (uint64, tag = "2"),
        address: u64 = (uint64, tag = "3"),
        lines: Vec<Line> = (message, repeated, tag = "4"),
    }
    Line {
        function: u64 = (uint64, tag = "1"),
        number: i64 = (int64, tag = "2"),
    }
    Function {
        id: u64 = (uint64, tag = "1"),
        name: i64 = (int64, tag = "2"),
        file: i64 = (int64, tag = "4"),
    }
}

#[derive(Default)]
struct Strings(HashMap<String, i64>);

impl Strings {
    fn number(&mut self, text: &str) -> i64 {
        let next = self.0.len() as i64;
        self.0.get(text).copied().unwrap_or_else(|| *self.0.entry(text.into()).or_insert(next))
    }
}

pub fn write(profile: &model::Profile, out: &mut impl Write) -> io::Result<()> {
    let mut message = Profile::default();
    let mut strings = Strings::default();
    strings.number("");
    let mut value_type =
        |name: &str, unit| ValueType { name: strings.number(name), unit: strings.number(unit) };
    let unit = |event: &model::Event| if event.is_time { "nanoseconds" } else { "count" };
    for event in &profile.events {
        let samples = match profile.events.len() {
            1 => "samples".into(),
            _ => format!("{}_samples", event.name),
        };
        message
            .sample_types
            .extend([value_type(&samples, "count"), value_type(&event.name, unit(event))]);
    }
    if let Some(first) = profile.events.first() {
        message.period_type = Some(value_type(&first.name, unit(first)));
        message.default_sample_type = strings.number(&first.name);
        message.period = match first.rate {
            Rate::Period(period) => period as i64,
            Rate::Frequency(hz) if first.is_time => 1_000_000_000 / hz as i64,
            Rate::Frequency(_) => 0,
        };
    }
    add_code(&mut message, profile, &mut strings);

    for stack in &profile.stacks {
        let mut values = vec![0; message.sample_types.len()];
        values[2 * stack.event..][..2]
            .copy_from_slice(&[stack.samples, stack.weight].map(|sum| sum as i64));
        let mut labels = Vec::new();
        let mut label = |key: &str, text: &str| {
            labels.push(Label { key: strings.number(key), text: strings.number(text) });
        };
        label("cgroup", &stack.row.path);
        label("process", &stack.process);
        if let Some(thread) = &stack.thread {
            label("thread", &thread.name);
        }
        if let Some(ids) = stack.thread.as_ref().and_then(|thread| thread.ids) {
            // As texts, since pprof would scale a number and give it a unit.
            for (key, id) in [("pid", ids.process), ("tid", ids.thread), ("ppid", ids.parent)] {
                label(key, &id.to_string());
            }
        }
        if let Some(data) = &stack.data {
            label("data", data);
        }
        if let Some(state) = stack.state {
            label("state", state.name());
        }
        for (key, text) in stack.row.labels.iter().flat_map(|labels| labels.iter()) {
            label(key, text);
        }
        let locations = stack.frames.iter().map(|&frame| u64::from(frame) + 1).collect();
        message.samples.push(Sample { locations, values, labels });
    }

    message.time_ns = profile.began.as_nanosecond() as i64;
    message.duration_ns = profile.duration.as_nanos() as i64;
    message.strings = vec![String::new(); strings.0.len()];
    for (text, number) in strings.0 {
        message.strings[number as usize] = text;
    }
    let mut packed = GzEncoder::new(out, Compression::fast());
    packed.write_all(&message.encode_to_vec())?;
    packed.finish().map(drop)
}

/// Each file is declared as a mapping of the whole address space. pprof then takes an address to
/// be the one that the linker assigned, when it looks up source lines or instructions.
fn add_code(message: &mut Profile, profile: &model::Profile, strings: &mut Strings) {
    let mut functions = HashMap::new();
    let mut is_used = vec![false; profile.frames.len()];
    for &frame in profile.stacks.iter().flat_map(|stack| &stack.frames) {
        is_used[frame as usize] = true;
    }
    // For each module that is used, whether it has source lines.
    let mut modules = BTreeMap::<usize, bool>::new();
    for ((id, frame), _) in (1..).zip(&profile.frames).zip(is_used).filter(|&(_, is_used)| is_used)
    {
        let inlined = frame.source.inlined.iter().map(|call| (&call.name, &call.line));
        let lines = inlined.chain([(&frame.name, &frame.source.line)]).map(|(name, line)| {
            let file = line.as_ref().map_or("", |line| &line.file);
            let function = *functions.entry((frame.module, name, file)).or_insert_with(|| {
                let id = message.functions.len() as u64 + 1;
                message.functions.push(Function {
                    id,
                    name: strings.number(name),
                    file: strings.number(file),
                });
                id
            });
            Line { function, number: line.as_ref().map_or(0, |line| line.number.into()) }
        });
        let (mapping, lines) = (frame.module as u64 + 1, lines.collect());
        message.locations.push(Location { id, mapping, address: frame.address, lines });
        *modules.entry(frame.module).or_default() |= frame.source.line.is_some();
    }
    message.mappings.extend(modules.into_iter().map(|(module, has_lines)| Mapping {
        id: module as u64 + 1,
        limit: u64::MAX,
        file: strings.number(&profile.modules[module].path),
        build_id: strings.number(&profile.modules[module].build_id),
        has_functions: true,
        has_files: has_lines,
        has_lines,
        has_inlined: has_lines,
    }));
    // pprof takes the first mapping to be the main program.
    message
        .mappings
        .sort_by_key(|mapping| !profile.modules[mapping.id as usize - 1].path.starts_with('/'));
}
