//! Parquet, as we write it and as other programs rewrite it, a batch of rows at a time.

use std::{ops::Range, sync::Arc};

use anyhow::{Context as _, Result, bail, ensure};
use parquet::{
    basic::{Compression, ConvertedType, LogicalType, TimeUnit},
    column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader},
    data_type::{ByteArray, DataType},
    file::{
        metadata::{ColumnChunkMetaData, KeyValue, ParquetMetaData, ParquetMetaDataReader},
        reader::ChunkReader,
        serialized_reader::SerializedPageReader,
        statistics::Statistics,
    },
    schema::types::ColumnDescriptor,
};

use super::{
    panics::quietly,
    record::Field,
    table::{Cell, Interest, Layout, Position, Table},
};
use crate::{
    output::{
        Origin,
        checksums::{self, Sums},
        parquet::{CPU_MODEL_KEY, CREATOR, KERNEL_KEY, VERSION, VERSION_KEY},
    },
    text::respell,
};

const BATCH: usize = 2048;
const DAMAGED: &str = "it is damaged, as its checksums show; copy it again";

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
    tick: Option<i64>,
}

fn tick_of(column: &ColumnDescriptor) -> Option<i64> {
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
    let read = quietly(|| {
        reader.skip_records(skip)?;
        reader.read_records(rows, Some(&mut levels), None, &mut values)
    });
    let count = read.and_then(Result::ok).map(|(count, ..)| count);
    ensure!(count == Some(rows), "a column is damaged; copy the file again");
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
        tick: None,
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
            matches!(chunk.compression(), Compression::UNCOMPRESSED | Compression::SNAPPY),
            "it is compressed with another codec than Snappy; rewrite it with Snappy"
        );
        ensure!(
            column.max_rep_level() == 0 && column.converted_type() != ConvertedType::DECIMAL,
            "{} is a list or a decimal; rewrite it with its first type",
            column.name()
        );
        // The library takes these on trust.
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        ensure!(
            start >= 0 && (0..=file.len() as i64).contains(&chunk.compressed_size()),
            "its footer is damaged; copy it again"
        );
        let pages = SerializedPageReader::new(file.clone(), chunk, rows, None)?;
        Ok(Self {
            reader: Some(get_column_reader(chunk.column_descr_ptr(), Box::new(pages))),
            is_optional: column.max_def_level() > 0,
            is_unsigned: column.converted_type() == ConvertedType::UINT_64,
            tick: tick_of(column),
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
                "a field is not text, an integer, a double or a 64-bit time; rewrite it with its first type"
            ),
        };
        Ok(())
    }

    fn cell(&self, row: usize) -> Cell<'_> {
        let cell = match &self.values {
            Values::Same(text) => text.as_ref().map(|text| Cell::Text(text.data())),
            Values::Texts(texts) => texts[row].as_ref().map(|text| Cell::Text(text.data())),
            Values::Floats(floats) => floats[row].filter(|float| !float.is_nan()).map(Cell::Float),
            Values::Integers(integers) => integers[row].map(|integer| match self.tick {
                Some(tick) => Cell::Time(integer.saturating_mul(tick)),
                None if self.is_unsigned => Cell::Integer(integer.cast_unsigned().into()),
                None => Cell::Integer(integer.into()),
            }),
        };
        cell.unwrap_or(Cell::Null)
    }
}

pub struct Columns<R> {
    file: Arc<R>,
    metadata: ParquetMetaData,
    /// Another program that rewrites a file may keep their text, so only our own files have them.
    sums: Option<Sums>,
    layout: Layout,
    interest: Interest,
    /// Those of `group`; empty until it is opened.
    columns: Vec<Column>,
    group: usize,
    /// The rows of the group that are in memory.
    batch: Range<usize>,
    /// The row of the group that follows this one.
    next: usize,
}

impl<R: ChunkReader + 'static> Columns<R> {
    pub fn new(file: R, interest: Interest) -> Result<Self> {
        let metadata = quietly(|| ParquetMetaDataReader::new().parse_and_finish(&file).ok())
            .flatten()
            .context("it starts as Parquet, but is cut short or damaged; copy it again")?;
        let columns = metadata.file_metadata().schema_descr().columns();
        let layout =
            Layout::of(&columns.iter().map(|column| column.path().string()).collect::<Vec<_>>())?;
        let mut this = Self {
            sums: None,
            file: file.into(),
            metadata,
            layout,
            interest,
            columns: Vec::new(),
            group: 0,
            batch: 0..0,
            next: 0,
        };
        if let Some(version) = this.fact(VERSION_KEY) {
            ensure!(
                version == VERSION.to_string(),
                "its format is version {version}, and this collector reads {VERSION}; use a newer one"
            );
        }
        let creator = this.metadata.file_metadata().created_by();
        if let Some(value) = this.fact(checksums::KEY)
            && creator.is_some_and(|name| name.starts_with(CREATOR))
        {
            let sums = Sums::open(&value, this.file.len(), |range| this.bytes(range));
            this.sums = Some(sums.context(DAMAGED)?);
        }
        Ok(this)
    }

    fn bytes(&self, range: Range<u64>) -> Option<Vec<u8>> {
        self.file.get_bytes(range.start, (range.end - range.start) as usize).ok().map(Vec::from)
    }

    pub fn facts(&self) -> &[KeyValue] {
        self.metadata.file_metadata().key_value_metadata().map_or(&[], Vec::as_slice)
    }

    fn fact(&self, key: &str) -> Option<String> {
        self.facts().iter().find(|pair| pair.key == key)?.value.as_deref().map(respell)
    }

    fn is_wanted(&self) -> bool {
        let times = self.layout.columns[Field::Time as usize]
            .map(|index| self.metadata.row_group(self.group).column(index));
        let range = times.and_then(|times| match times.statistics()? {
            Statistics::Int64(range) => {
                Some((*range.min_opt()?, *range.max_opt()?, tick_of(times.column_descr())?))
            }
            _ => None,
        });
        range.is_none_or(|(first, last, tick)| {
            self.interest.period.meets(first.saturating_mul(tick), last.saturating_mul(tick))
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
            (self.group, self.next) = (self.group + 1, 0);
            self.columns.clear();
        };
        if self.columns.is_empty() {
            let mut sums = self.sums.iter().filter(|_| !self.interest.is_skimming);
            ensure!(sums.all(|sums| sums.is_sound(self.group, |range| self.bytes(range))), DAMAGED);
            let open = |(field, index): (usize, &Option<usize>)| {
                let is_needed = !self.interest.is_skimming
                    || [Field::Time as usize, Field::Host as usize].contains(&field);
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
        if self.interest.is_skimming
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
        Position(self.group as u64, self.next.saturating_sub(1) as u64, 0)
    }

    fn seek(&mut self, Position(group, row, _): Position) -> Result<()> {
        if group as usize != self.group || (row as usize) < self.batch.start {
            self.columns.clear();
        }
        (self.group, self.next) = (group as usize, row as usize);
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

    fn origin(&self) -> Origin {
        Origin { kernel: self.fact(KERNEL_KEY), cpu_model: self.fact(CPU_MODEL_KEY) }
    }
}
