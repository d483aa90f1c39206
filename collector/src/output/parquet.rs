//! The same rows in Parquet. A file is whole only once its footer is written.

use std::{
    io::{self, Write},
    mem::take,
    sync::Arc,
};

use parquet::{
    basic::{
        Compression, Encoding, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel,
    },
    column::writer::ColumnWriter,
    data_type::ByteArray,
    errors::ParquetError,
    file::{
        metadata::KeyValue,
        properties::{EnabledStatistics, WriterProperties},
        writer::SerializedFileWriter,
    },
    schema::types::Type,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    checksums::{self, ChecksumWriter},
    fields::{
        ERROR, FIELDS, FORMULA, OptionalFields, RUN, error, formulas, metric_status, nanoseconds,
        run_number, scaled,
    },
    origin::Origin,
    wait_fields::{WAIT_HISTOGRAM, WAITED_BEHIND, WaitCells},
};
use crate::{
    labels,
    model::{Count, Report},
};

/// It rises when a field changes its meaning, and not when one is added.
pub const VERSION: u32 = 1;
pub const VERSION_KEY: &str = "collector.format_version";
pub const KERNEL_KEY: &str = "collector.kernel";
pub const CPU_MODEL_KEY: &str = "collector.cpu_model";
pub const CREATOR: &str = "collector version ";
const EVENTS_KEY: &str = "collector.events";
/// A JSON array of [`EmptyInterval`]. A file has this key only if it has such an interval.
pub const EMPTY_INTERVALS_KEY: &str = "collector.empty_intervals";

/// The rows of a row group: the most that are buffered, and that a reader skips to find one.
const GROUP_ROWS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// Every reader has it.
    Snappy,
    /// For a store's files, with large pages, since one interval repeats much of the one before.
    Zstd,
}

/// A time that was counted but has no rows, because no selected cgroup existed. It is recorded so
/// that a reader does not take it for a gap. The times are in nanoseconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EmptyInterval {
    pub host: String,
    pub start: i64,
    pub end: i64,
}

#[derive(Clone, Default)]
struct Column {
    /// 1 for each row that has a value, else 0.
    levels: Vec<i16>,
    integers: Vec<i64>,
    floats: Vec<f64>,
    /// Each with the number of rows in a run that have it.
    texts: Vec<(ByteArray, usize)>,
}

impl Column {
    /// Parquet keeps an unsigned integer in a signed one's bits.
    fn integer(&mut self, number: impl Into<Option<u64>>) {
        let number = number.into();
        self.levels.push(number.is_some().into());
        self.integers.extend(number.map(u64::cast_signed));
    }

    fn float(&mut self, number: Option<f64>) {
        self.levels.push(number.is_some().into());
        self.floats.extend(number);
    }

    fn text(&mut self, text: Option<&str>, rows: usize) {
        let text = text.map(str::as_bytes);
        self.levels.resize(self.levels.len() + rows, text.is_some().into());
        match (text, self.texts.last_mut()) {
            (Some(text), Some((last, run))) if last.data() == text => *run += rows,
            _ => self.texts.extend(text.map(|text| (text.to_vec().into(), rows))),
        }
    }
}

/// What differs between the rows of one cgroup.
struct Entry<'a> {
    name: &'a str,
    unit: &'a str,
    counts: Option<&'a Count>,
    number: Option<f64>,
    status: &'static str,
    waits: Option<[String; 2]>,
    formula: Option<String>,
}

pub struct Encoder<W: Write + Send> {
    file: SerializedFileWriter<ChecksumWriter<W>>,
    labels: Vec<String>,
    /// One for each field, then for each label.
    columns: Vec<Column>,
    empty_intervals: Vec<EmptyInterval>,
}

fn field(name: &str) -> Result<Arc<Type>, ParquetError> {
    let (physical, logical) = match name {
        "time" => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::NANOS))),
        "pid" | "cpu" | RUN => (Physical::INT64, None),
        "metric" => (Physical::DOUBLE, None),
        _ if is_count(name) => (Physical::INT64, Some(LogicalType::integer(64, false))),
        _ => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let field = Type::primitive_type_builder(name, physical).with_logical_type(logical);
    field.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
}

fn is_count(name: &str) -> bool {
    matches!(
        name,
        "duration_ns" | "value" | "self_value" | "count" | "enabled_ns" | "running_ns" | ERROR
    )
}

/// The system's own error, where it is one.
fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => {
            cause.downcast().map_or_else(io::Error::other, |cause| *cause)
        }
        error => io::Error::other(error),
    }
}

impl<W: Write + Send> Encoder<W> {
    /// For reports that have the events and the labels of `first`.
    pub fn new(out: W, first: &Report, origin: &Origin) -> io::Result<Self> {
        let mut labels = labels::FIELDS.map(String::from).to_vec();
        labels.extend(
            first
                .label_names()
                .iter()
                .filter(|name| !labels::FIELDS.contains(&name.as_str()))
                .cloned(),
        );
        labels.extend(OptionalFields::of(first).names());
        let events = first.events().events().iter();
        let events = events
            .map(|event| json!({"name": event.name, "unit": event.unit, "scale": event.scale}));
        let metadata = [
            (VERSION_KEY, Some(VERSION.to_string())),
            (KERNEL_KEY, origin.kernel.clone()),
            (CPU_MODEL_KEY, origin.cpu_model.clone()),
            (EVENTS_KEY, Some(serde_json::Value::from_iter(events).to_string())),
        ];
        let metadata =
            metadata.into_iter().filter_map(|(key, value)| Some(KeyValue::new(key.into(), value?)));
        Self::with(out, labels, metadata.collect(), Codec::Snappy)
    }

    pub fn with(
        out: W,
        labels: Vec<String>,
        mut metadata: Vec<KeyValue>,
        codec: Codec,
    ) -> io::Result<Self> {
        // `finish` writes these two.
        metadata.retain(|pair| pair.key != checksums::KEY && pair.key != EMPTY_INTERVALS_KEY);
        let names = FIELDS.into_iter().chain(labels.iter().map(String::as_str));
        let fields = names.map(field).collect::<Result<Vec<_>, _>>().map_err(io_error)?;
        let columns = vec![Column::default(); fields.len()];
        let schema =
            Type::group_type_builder("row").with_fields(fields).build().map_err(io_error)?;

        let mut properties = WriterProperties::builder()
            .set_created_by([CREATOR, env!("CARGO_PKG_VERSION")].concat())
            .set_key_value_metadata(Some(metadata))
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        if codec == Codec::Zstd {
            properties = properties
                .set_compression(Compression::ZSTD(ZstdLevel::try_new(3).map_err(io_error)?))
                .set_data_page_row_count_limit(2 * GROUP_ROWS);
        }
        // These seldom repeat, but for zeros and in adjacent rows, which the codec takes care of.
        let varied = ["value", "self_value", "count", "enabled_ns", "running_ns", WAITED_BEHIND];
        for name in varied {
            properties = properties
                .set_column_dictionary_enabled(name.into(), false)
                .set_column_encoding(name.into(), Encoding::PLAIN);
        }
        let file = SerializedFileWriter::new(
            ChecksumWriter::new(out),
            schema.into(),
            properties.build().into(),
        );
        Ok(Self { file: file.map_err(io_error)?, labels, columns, empty_intervals: Vec::new() })
    }

    pub fn add_empty_interval(&mut self, interval: EmptyInterval) {
        /// The ends of adjoining intervals differ by less than this.
        const CLOCK_JITTER_NS: u64 = 1_000_000;
        match self.empty_intervals.last_mut() {
            Some(last)
                if last.host == interval.host
                    && last.end.abs_diff(interval.start) < CLOCK_JITTER_NS =>
            {
                last.end = interval.end;
            }
            _ => self.empty_intervals.push(interval),
        }
    }

    /// An empty `host` is null.
    pub fn write(&mut self, report: &Report, host: &str) -> io::Result<()> {
        let events = report.events().events();
        let metrics = report.events().metrics();
        let end = nanoseconds(report.time());
        let mut formulas = formulas(report);
        if report.rows().next().is_none() && !report.duration().is_zero() {
            let start = end.saturating_sub_unsigned(report.duration().as_nanos() as u64);
            self.add_empty_interval(EmptyInterval { host: host.into(), start, end });
        }
        let mut wait_cells = WaitCells::of(report);
        let optional_places = [RUN, ERROR, WAITED_BEHIND, WAIT_HISTOGRAM, FORMULA]
            .map(|field| self.labels.iter().position(|name| name == field));
        let [run_place, error_place, behind_place, histogram_place, formula_place] =
            optional_places;
        let names = Vec::from_iter(
            self.labels.iter().map(|name| report.label_names().iter().find(|own| *own == name)),
        );
        for row in report.rows() {
            let [
                time,
                duration,
                hosts,
                cgroup,
                pid,
                cpu,
                event,
                value,
                self_value,
                metric,
                unit,
                count,
                enabled,
                running,
                status,
                labels @ ..,
            ] = &mut self.columns[..]
            else {
                unreachable!("there is a column for each field");
            };
            let rows = events.iter().filter(|event| row.has(event)).count()
                + metrics.iter().filter(|metric| row.has_metric(metric)).count();
            hosts.text(Some(host).filter(|host| !host.is_empty()), rows);
            cgroup.text(Some(row.cgroup()).filter(|path| !path.is_empty()), rows);
            for (place, (column, name)) in labels.iter_mut().zip(&names).enumerate() {
                if !optional_places.contains(&Some(place)) {
                    column.text(row.labels().and_then(|labels| labels.get((*name)?)), rows);
                }
            }
            let counted = events.iter().zip(row.counts()).enumerate();
            let counted = counted.filter(|(_, (event, _))| row.has(event));
            let counted = counted.map(|(index, (event, count))| Entry {
                name: &event.name,
                unit: &event.unit,
                counts: Some(count),
                number: scaled(event, count),
                status: count.status.as_str(),
                waits: wait_cells.take(row, index),
                formula: None,
            });
            let derived = metrics.iter().zip(&mut formulas).filter(|(own, _)| row.has_metric(own));
            let derived = derived.map(|(metric, formula)| Entry {
                name: &metric.name,
                unit: metric.unit,
                counts: None,
                number: row.figure(metric),
                status: metric_status(row, metric),
                waits: None,
                formula: formula.take(),
            });
            for entry in counted.chain(derived) {
                let counts = entry.counts;
                if let Some(place) = formula_place {
                    labels[place].text(entry.formula.as_deref(), 1);
                }
                for (cell, place) in [behind_place, histogram_place].into_iter().enumerate() {
                    if let Some(place) = place {
                        labels[place].text(entry.waits.as_ref().map(|cells| &*cells[cell]), 1);
                    }
                }
                if let Some(place) = run_place {
                    labels[place].integer(run_number(report));
                }
                if let Some(place) = error_place {
                    labels[place].integer(counts.and_then(error));
                }
                time.integer(end.cast_unsigned());
                duration.integer(row.duration().as_nanos() as u64);
                pid.integer(row.pid().map(u64::from));
                cpu.integer(row.cpu().map(|cpu| cpu.0.into()));
                event.text(Some(entry.name), 1);
                value.integer(counts.and_then(|counts| counts.value));
                self_value.integer(counts.and_then(|counts| counts.self_value));
                metric.float(entry.number);
                unit.text(Some(entry.unit), 1);
                count.integer(counts.map(|counts| counts.count));
                enabled.integer(counts.map(|counts| counts.enabled_ns));
                running.integer(counts.map(|counts| counts.running_ns));
                status.text(Some(entry.status), 1);
            }
            if self.columns[0].levels.len() >= GROUP_ROWS {
                self.write_buffered_rows()?;
            }
        }
        Ok(())
    }

    pub fn out(&mut self) -> &mut W {
        &mut self.file.inner_mut().out
    }

    fn write_buffered_rows(&mut self) -> io::Result<()> {
        let mut columns = Vec::from_iter(self.columns.iter_mut().map(take));
        self.write_group(|index, out| {
            let Column { levels, integers, floats, texts } = take(&mut columns[index]);
            let levels = Some(&levels[..]);
            match out {
                ColumnWriter::Int64ColumnWriter(out) => out.write_batch(&integers, levels, None)?,
                ColumnWriter::DoubleColumnWriter(out) => out.write_batch(&floats, levels, None)?,
                ColumnWriter::ByteArrayColumnWriter(out) => {
                    let texts =
                        texts.into_iter().flat_map(|(text, run)| std::iter::repeat_n(text, run));
                    out.write_batch(&texts.collect::<Vec<_>>(), levels, None)?
                }
                _ => unreachable!("no field has another type"),
            };
            Ok(())
        })
    }

    /// Writes a row group, for which `fill` writes each column in turn.
    pub fn write_group(
        &mut self,
        mut fill: impl FnMut(usize, &mut ColumnWriter<'_>) -> Result<(), ParquetError>,
    ) -> io::Result<()> {
        let mut group = self.file.next_row_group().map_err(io_error)?;
        for index in 0.. {
            let Some(mut column) = group.next_column().map_err(io_error)? else { break };
            fill(index, column.untyped()).and_then(|()| column.close()).map_err(io_error)?;
        }
        group.close().map_err(io_error)?;
        self.file.flush()?;
        self.file.inner_mut().end_group();
        Ok(())
    }

    /// Writes the last rows and the footer.
    pub fn finish(mut self) -> io::Result<()> {
        if !self.columns[0].levels.is_empty() {
            self.write_buffered_rows()?;
        }
        if !self.empty_intervals.is_empty() {
            let json = serde_json::to_string(&self.empty_intervals)?;
            self.file.append_key_value_metadata(KeyValue::new(EMPTY_INTERVALS_KEY.into(), json));
        }
        let checksums = self.file.inner_mut().begin_footer();
        self.file.append_key_value_metadata(KeyValue::new(checksums::KEY.into(), checksums));
        self.file.into_inner().map_err(io_error)?.finish()
    }
}
