//! Copying a journal's frames into one Parquet file.
//!
//! Each row group repeats every path and name, so a file is small only if its groups are large. They
//! are copied a column at a time, which needs little memory however large they are. No value is
//! derived again.

use std::{fs::File, io::Write, ops::Range, os::unix::fs::FileExt as _, sync::Arc};

use anyhow::{Result, ensure};
use bytes::Bytes;
use parquet::{
    column::{
        reader::{get_column_reader, get_typed_column_reader},
        writer::{ColumnWriter, ColumnWriterImpl},
    },
    data_type::DataType,
    errors::ParquetError,
    file::{
        metadata::{ColumnChunkMetaData, RowGroupMetaData},
        serialized_reader::SerializedPageReader,
    },
};

use super::{frames::Frames, panics::catch_silently, table::Table as _};
use crate::output::{
    FIELDS,
    parquet::{Codec, Encoder},
};

/// A row group ends at either. A reader has to skip that many rows to find one, and the frames'
/// metadata is kept in memory.
const GROUP_ROWS: i64 = 1 << 20;
const GROUP_FRAMES: usize = 360;

/// A row group of one frame.
struct Part {
    /// Where its frame's Parquet file is in the journal.
    place: Range<u64>,
    group: RowGroupMetaData,
}

/// Returns how many bytes of the journal it has read.
pub fn copy(mut frames: Frames, out: impl Write + Send, codec: Codec) -> Result<u64> {
    let mut has_frame = frames.next_frame()?;
    let labels = frames.labels().to_vec();
    let key_values = frames.frame.as_ref().map(|frame| frame.key_values().to_vec());
    let mut encoder = Encoder::with(out, labels.clone(), key_values.unwrap_or_default(), codec)?;
    let names = Vec::from_iter(FIELDS.into_iter().chain(labels.iter().map(String::as_str)));
    let mut parts = Vec::new();
    while has_frame {
        for group in frames.frame.iter().flat_map(|frame| frame.row_groups()) {
            let own = group.columns().iter().map(|column| column.column_descr().name());
            ensure!(own.eq(names.iter().copied()), "its intervals have different fields");
            parts.push(Part { place: frames.parquet_place(), group: group.clone() });
        }
        has_frame = frames.next_frame()?;
        let rows = parts.iter().map(|part| part.group.num_rows()).fold(0, i64::saturating_add);
        if rows >= GROUP_ROWS || parts.len() >= GROUP_FRAMES || (!has_frame && rows > 0) {
            encoder.write_group(|index, out| {
                let copy = || parts.iter().try_for_each(|part| part.copy(&frames.file, index, out));
                catch_silently(copy).unwrap_or(Err(damaged()))
            })?;
            parts.clear();
        }
    }
    for interval in frames.empty_intervals.drain(..) {
        encoder.add_empty_interval(interval);
    }
    encoder.finish()?;
    Ok(frames.bytes_read())
}

fn damaged() -> ParquetError {
    ParquetError::General("a column is damaged".into())
}

impl Part {
    fn copy(
        &self,
        journal: &File,
        column: usize,
        out: &mut ColumnWriter<'_>,
    ) -> Result<(), ParquetError> {
        let chunk = self.group.column(column);
        let (offset, length) = chunk.byte_range();
        if length > self.place.end - self.place.start {
            return Err(damaged());
        }
        let mut bytes = vec![0; length as usize];
        journal.read_exact_at(&mut bytes, self.place.start + offset)?;
        let alone = chunk
            .clone()
            .into_builder()
            .set_data_page_offset(chunk.data_page_offset() - offset as i64)
            .set_dictionary_page_offset(chunk.dictionary_page_offset().map(|_| 0))
            .build()?;
        let bytes = Bytes::from(bytes);
        match out {
            ColumnWriter::Int64ColumnWriter(out) => copy_values(&alone, bytes, out),
            ColumnWriter::DoubleColumnWriter(out) => copy_values(&alone, bytes, out),
            ColumnWriter::ByteArrayColumnWriter(out) => copy_values(&alone, bytes, out),
            _ => Err(damaged()),
        }
    }
}

fn copy_values<T: DataType>(
    chunk: &ColumnChunkMetaData,
    bytes: Bytes,
    out: &mut ColumnWriterImpl<'_, T>,
) -> Result<(), ParquetError> {
    let rows = chunk.num_values() as usize;
    let pages = SerializedPageReader::new(Arc::new(bytes), chunk, rows, None)?;
    let reader = get_column_reader(chunk.column_descr_ptr(), Box::new(pages));
    let mut levels = Vec::new();
    let mut values = Vec::new();
    get_typed_column_reader::<T>(reader).read_records(
        rows,
        Some(&mut levels),
        None,
        &mut values,
    )?;
    out.write_batch(&values, Some(&levels), None).map(drop)
}
