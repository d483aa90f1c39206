//! Parquet, as we write it and as other programs rewrite it, a batch of rows at a time.

use std::{ops::Range, sync::Arc};

use anyhow::{Result, bail, ensure};
use parquet::{
    basic::{Compression, ConvertedType, LogicalType, TimeUnit},
    column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader},
    data_type::{ByteArray, DataType},
    file::{
        metadata::{
            ColumnChunkMetaData, KeyValue, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
        },
        reader::ChunkReader,
        serialized_reader::SerializedPageReader,
        statistics::Statistics,
    },
    schema::types::ColumnDescriptor,
};

use super::{
    gaps::{Covered, CoveredTime},
    panics::catch_silently,
    record::Field,
    table::{Cell, Layout, Period, Position, ReadOptions, Table},
};
use crate::{
    error::Failure,
    output::{
        Origin,
        checksums::{self, Checksums},
        parquet::{
            CPU_MODEL_KEY, CREATOR, EMPTY_INTERVALS_KEY, EmptyInterval, KERNEL_KEY, VERSION,
            VERSION_KEY,
        },
    },
    text::{respell, respell_cell},
};

const BATCH: usize = 2048;

fn damaged(what: &str) -> Failure {
    Failure::new(what).with_hint("copy the file again")
}

fn checksum_mismatch() -> Failure {
    damaged("it is damaged: its checksums do not match")
}

/// One value for each row of the batch.
enum Values {
    /// The statistics say that every row of the group has this.
    Same(Option<ByteArray>),
    Integers(Vec<Option<i64>>),
    Floats(Vec<Option<f64>>),
    Texts(Vec<Option<ByteArray>>),
}

struct Column {
    reader: Option<ColumnReader>,
    values: Values,
    is_optional: bool,
    is_unsigned: bool,
    /// For a time: the nanoseconds in its unit.
    unit_ns: Option<i64>,
}

fn time_unit_ns(column: &ColumnDescriptor) -> Option<i64> {
    match column.logical_type_ref()? {
        LogicalType::Timestamp(time) => Some(match time.unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1000,
            TimeUnit::NANOS => 1,
        }),
        _ => None,
    }
}

/// The value of every row, if the statistics show that there is only one.
fn only_value(chunk: &ColumnChunkMetaData) -> Option<Option<ByteArray>> {
    match (chunk.statistics()?, chunk.statistics()?.null_count_opt()?) {
        (_, nulls) if nulls == chunk.num_values() as u64 => Some(None),
        (Statistics::ByteArray(range), 0) if range.min_is_exact() && range.max_is_exact() => {
            range.min_opt().filter(|&least| Some(least) == range.max_opt()).cloned().map(Some)
        }
        _ => None,
    }
}

fn read<T: DataType, V>(
    reader: &mut ColumnReaderImpl<T>,
    (skip, rows, is_optional): (usize, usize, bool),
    convert: impl Fn(T::T) -> V,
) -> Result<Vec<Option<V>>> {
    let (mut levels, mut values) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
    let read = catch_silently(|| {
        reader.skip_records(skip)?;
        reader.read_records(rows, Some(&mut levels), None, &mut values)
    });
    let count = read.and_then(Result::ok).map(|(count, ..)| count);
    ensure!(count == Some(rows), damaged("a column is damaged"));
    let mut values = values.into_iter().map(convert);
    Ok((0..rows)
        .map(|row| if is_optional && levels[row] == 0 { None } else { values.next() })
        .collect())
}

impl Column {
    const NULL: Self = Self {
        reader: None,
        values: Values::Same(None),
        is_optional: true,
        is_unsigned: false,
        unit_ns: None,
    };

    fn open<R: ChunkReader + 'static>(
        file: &Arc<R>,
        chunk: &ColumnChunkMetaData,
        rows: usize,
    ) -> Result<Self> {
        if let Some(value) = only_value(chunk) {
            return Ok(Self { values: Values::Same(value), ..Self::NULL });
        }
        let column = chunk.column_descr();
        ensure!(
            !matches!(chunk.compression(), Compression::BROTLI(_) | Compression::LZO),
            Failure::new("it is compressed with Brotli or LZO")
                .with_hint("rewrite it with Snappy, zstd, gzip or LZ4")
        );
        ensure!(
            column.max_rep_level() == 0 && column.converted_type() != ConvertedType::DECIMAL,
            Failure::new(format!("{} is a list or a decimal", column.name()))
                .with_hint("rewrite it with its original type")
        );
        // The Parquet library does not check these.
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        ensure!(
            start >= 0 && (0..=file.len() as i64).contains(&chunk.compressed_size()),
            damaged("its footer is damaged")
        );
        let pages = SerializedPageReader::new(file.clone(), chunk, rows, None)?;
        Ok(Self {
            reader: Some(get_column_reader(chunk.column_descr_ptr(), Box::new(pages))),
            is_optional: column.max_def_level() > 0,
            is_unsigned: column.converted_type() == ConvertedType::UINT_64,
            unit_ns: time_unit_ns(column),
            ..Self::NULL
        })
    }

    fn fill(&mut self, skip: usize, rows: usize) -> Result<()> {
        let (Some(reader), batch) = (&mut self.reader, (skip, rows, self.is_optional)) else {
            return Ok(());
        };
        self.values = match reader {
            ColumnReader::Int32ColumnReader(reader) => {
                Values::Integers(read(reader, batch, i64::from)?)
            }
            ColumnReader::Int64ColumnReader(reader) => {
                Values::Integers(read(reader, batch, |value| value)?)
            }
            ColumnReader::DoubleColumnReader(reader) => {
                Values::Floats(read(reader, batch, |value| value)?)
            }
            ColumnReader::ByteArrayColumnReader(reader) => {
                Values::Texts(read(reader, batch, |value| value)?)
            }
            _ => bail!(
                Failure::new("a field is not text, an integer, a double or a 64-bit time")
                    .with_hint("rewrite it with its original type")
            ),
        };
        Ok(())
    }

    fn cell(&self, row: usize) -> Cell<'_> {
        let cell = match &self.values {
            Values::Same(text) => text.as_ref().map(|text| Cell::Text(text.data())),
            Values::Texts(texts) => texts[row].as_ref().map(|text| Cell::Text(text.data())),
            Values::Floats(floats) => floats[row].filter(|float| !float.is_nan()).map(Cell::Float),
            Values::Integers(integers) => integers[row].map(|integer| match self.unit_ns {
                Some(unit_ns) => Cell::Time(integer.saturating_mul(unit_ns)),
                None if self.is_unsigned => Cell::Integer(integer.cast_unsigned().into()),
                None => Cell::Integer(integer.into()),
            }),
        };
        cell.unwrap_or(Cell::Null)
    }
}

pub fn cover_empty_intervals(
    intervals: &[EmptyInterval],
    period: Period,
    covered: &mut CoveredTime,
) {
    for EmptyInterval { host, start, end } in intervals {
        if period.overlaps(*start, *end) {
            covered.add(&respell_cell(host).into(), Covered::between(*start, *end));
        }
    }
}

pub struct Columns<R> {
    file: Arc<R>,
    metadata: ParquetMetaData,
    /// Only for files that collector wrote. Another program may copy the checksums to a new file.
    checksums: Option<Checksums>,
    layout: Layout,
    options: ReadOptions,
    /// Those of `group`; empty until it is opened.
    columns: Vec<Column>,
    group: usize,
    /// The rows of the group that are in memory.
    batch: Range<usize>,
    /// The row of the group that follows this one.
    next: usize,
}

impl<R: ChunkReader + 'static> Columns<R> {
    pub fn new(file: R, options: ReadOptions) -> Result<Self> {
        let metadata = catch_silently(|| ParquetMetaDataReader::new().parse_and_finish(&file).ok())
            .flatten()
            .ok_or_else(|| damaged("it starts as Parquet, but is cut short or damaged"))?;
        let columns = metadata.file_metadata().schema_descr().columns();
        let layout =
            Layout::of(&columns.iter().map(|column| column.path().string()).collect::<Vec<_>>())?;
        let mut this = Self {
            checksums: None,
            file: file.into(),
            metadata,
            layout,
            options,
            columns: Vec::new(),
            group: 0,
            batch: 0..0,
            next: 0,
        };
        if let Some(version) = this.value_of(VERSION_KEY) {
            ensure!(
                version == VERSION.to_string(),
                Failure::new(format!(
                    "its format is version {version}, but this collector reads version \
                     {VERSION}"
                ))
                .with_hint("use a newer collector")
            );
        }
        let creator = this.metadata.file_metadata().created_by();
        if let Some(value) = this.value_of(checksums::KEY)
            && creator.is_some_and(|name| name.starts_with(CREATOR))
        {
            let checksums = Checksums::open(&value, this.file.len(), |range| this.bytes(range));
            this.checksums = Some(checksums.ok_or_else(checksum_mismatch)?);
        }
        Ok(this)
    }

    fn bytes(&self, range: Range<u64>) -> Option<Vec<u8>> {
        self.file.get_bytes(range.start, (range.end - range.start) as usize).ok().map(Vec::from)
    }

    pub fn key_values(&self) -> &[KeyValue] {
        self.metadata.file_metadata().key_value_metadata().map_or(&[], Vec::as_slice)
    }

    pub fn row_groups(&self) -> &[RowGroupMetaData] {
        self.metadata.row_groups()
    }

    pub fn value_of(&self, key: &str) -> Option<String> {
        self.key_values().iter().find(|pair| pair.key == key)?.value.as_deref().map(respell)
    }

    pub fn empty_intervals(&self) -> Vec<EmptyInterval> {
        let pair = self.key_values().iter().find(|pair| pair.key == EMPTY_INTERVALS_KEY);
        let json = pair.and_then(|pair| pair.value.as_deref());
        // If the list cannot be read, its intervals are reported as gaps.
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    fn is_wanted(&self) -> bool {
        let times = self.layout.columns[Field::Time as usize]
            .map(|index| self.metadata.row_group(self.group).column(index));
        let range = times.and_then(|times| match times.statistics()? {
            Statistics::Int64(range) => {
                Some((*range.min_opt()?, *range.max_opt()?, time_unit_ns(times.column_descr())?))
            }
            _ => None,
        });
        range.is_none_or(|(first, last, unit_ns)| {
            self.options
                .period
                .overlaps(first.saturating_mul(unit_ns), last.saturating_mul(unit_ns))
        })
    }

    /// Reads the batch that starts at the next row.
    fn fill(&mut self) -> Result<bool> {
        let (group, rows) = loop {
            let Some(group) = self.metadata.row_groups().get(self.group) else { return Ok(false) };
            let rows = usize::try_from(group.num_rows()).unwrap_or(0);
            if self.next < rows && self.is_wanted() {
                break (group, rows);
            }
            self.group += 1;
            self.next = 0;
            self.columns.clear();
        };
        if self.columns.is_empty() {
            let mut checksums = self.checksums.iter().filter(|_| !self.options.is_scanning);
            ensure!(
                checksums
                    .all(|checksums| checksums.is_intact(self.group, |range| self.bytes(range))),
                checksum_mismatch()
            );
            let open = |(field, index): (usize, &Option<usize>)| {
                let is_needed = !self.options.is_scanning
                    || [Field::Time, Field::Duration, Field::Host, Field::Cpu]
                        .iter()
                        .any(|&needed| needed as usize == field);
                index.filter(|_| is_needed).map_or(Ok(Column::NULL), |index| {
                    Column::open(&self.file, group.column(index), rows)
                })
            };
            self.columns =
                self.layout.columns.iter().enumerate().map(open).collect::<Result<_>>()?;
            self.batch = 0..0;
        }
        let skip = self.next - self.batch.end;
        self.batch = self.next..rows.min(self.next + BATCH);
        self.columns.iter_mut().try_for_each(|column| column.fill(skip, self.batch.len()))?;
        Ok(true)
    }
}

impl<R: ChunkReader + 'static> Table for Columns<R> {
    fn advance(&mut self) -> Result<bool> {
        // A scan needs only the first row of a report, so skip those with the same time and host.
        if self.options.is_scanning
            && let [
                Column { values: Values::Integers(times), .. },
                _,
                Column { values: Values::Same(_), .. },
                ..,
            ] = &self.columns[..]
            && let [this, rest @ ..] = &times[self.next - 1 - self.batch.start..]
        {
            self.next += rest.iter().take_while(|&time| time == this).count();
        }
        let has_row =
            (!self.columns.is_empty() && self.batch.contains(&self.next)) || self.fill()?;
        self.next += usize::from(has_row);
        Ok(has_row)
    }

    fn cell(&self, field: usize) -> Cell<'_> {
        self.columns[field].cell(self.next - 1 - self.batch.start)
    }

    fn labels(&self) -> &[String] {
        &self.layout.labels
    }

    fn position(&self) -> Position {
        Position {
            offset: self.group as u64,
            row: self.next.saturating_sub(1) as u64,
            header_offset: 0,
        }
    }

    fn seek(&mut self, Position { offset: group, row, .. }: Position) -> Result<()> {
        if group as usize != self.group || (row as usize) < self.batch.start {
            self.columns.clear();
        }
        self.group = group as usize;
        self.next = row as usize;
        Ok(())
    }

    fn place(&self) -> String {
        let before: i128 = self
            .metadata
            .row_groups()
            .iter()
            .take(self.group)
            .map(|group| i128::from(group.num_rows()))
            .sum();
        format!("row {}", before + self.next.max(1) as i128)
    }

    fn bytes_read(&self) -> u64 {
        self.file.len() / self.metadata.num_row_groups().max(1) as u64 * self.group as u64
    }

    fn add_empty_intervals(&self, period: Period, covered: &mut CoveredTime) {
        cover_empty_intervals(&self.empty_intervals(), period, covered);
    }

    fn origin(&self) -> Origin {
        Origin { kernel: self.value_of(KERNEL_KEY), cpu_model: self.value_of(CPU_MODEL_KEY) }
    }
}
