//! One row a record. Bytes that are UTF-8 go in a text column, and others in the `_bytes` column beside it.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use wadi_api::Header;
use wadi_api::record::ConsumedRecord;

use super::Sink;

const SCHEMA: &str = "message record {
    required binary topic (STRING);
    required int32 partition;
    required int64 offset;
    optional int64 timestamp (TIMESTAMP(MILLIS, true));
    optional binary key (STRING);
    optional binary key_bytes;
    optional binary value (STRING);
    optional binary value_bytes;
    required group headers (LIST) {
        repeated group list {
            required group element {
                required binary key (STRING);
                optional binary value (STRING);
                optional binary value_bytes;
            }
        }
    }
}";

/// A row group is held in memory.
const GROUP_BYTES: usize = 64 << 20;

pub(super) struct Parquet {
    writer: SerializedFileWriter<Sink>,
    rows: Vec<ConsumedRecord>,
    bytes: usize,
}

type Group<'a> = SerializedRowGroupWriter<'a, Sink>;

fn column<T: DataType>(
    group: &mut Group,
    values: &[T::T],
    defined: Option<&[i16]>,
    repeated: Option<&[i16]>,
) -> Result<()> {
    let mut column = group.next_column()?.context("the schema has too few columns")?;
    column.typed::<T>().write_batch(values, defined, repeated)?;
    Ok(column.close()?)
}

fn optional<T: DataType>(group: &mut Group, cells: impl Iterator<Item = Option<T::T>>) -> Result<()> {
    let mut defined = Vec::new();
    let values: Vec<T::T> = cells.inspect(|cell| defined.push(cell.is_some().into())).flatten().collect();
    column::<T>(group, &values, Some(&defined), None)
}

/// `level` is the definition level of a field that has a value.
fn header_field(
    group: &mut Group,
    rows: &[ConsumedRecord],
    level: i16,
    field: impl Fn(&Header) -> Option<ByteArray>,
) -> Result<()> {
    let (mut values, mut defined, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
    for row in rows {
        if row.record.headers.is_empty() {
            defined.push(0);
            repeated.push(0);
        }
        for (index, header) in row.record.headers.iter().enumerate() {
            let value = field(header);
            defined.push(if value.is_some() { level } else { 1 });
            repeated.push((index > 0).into());
            values.extend(value);
        }
    }
    column::<ByteArrayType>(group, &values, Some(&defined), Some(&repeated))
}

/// The bytes, if they belong in a column that is for text, or in one that is not.
fn cell(bytes: &Option<Bytes>, for_text: bool) -> Option<ByteArray> {
    bytes.clone().filter(|bytes| std::str::from_utf8(bytes).is_ok() == for_text).map(ByteArray::from)
}

impl Parquet {
    pub fn new(sink: Sink) -> Result<Self> {
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let writer = SerializedFileWriter::new(sink, Arc::new(parse_message_type(SCHEMA)?), Arc::new(properties))?;
        Ok(Self { writer, rows: Vec::new(), bytes: 0 })
    }

    fn write_group(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        let Some(first) = rows.first() else { return Ok(()) };
        self.bytes = 0;
        let mut group = self.writer.next_row_group()?;
        column::<ByteArrayType>(&mut group, &vec![ByteArray::from(&*first.topic); rows.len()], None, None)?;
        let partitions: Vec<i32> = rows.iter().map(|row| row.partition as i32).collect();
        column::<Int32Type>(&mut group, &partitions, None, None)?;
        let offsets: Vec<i64> = rows.iter().map(|row| row.record.offset as i64).collect();
        column::<Int64Type>(&mut group, &offsets, None, None)?;
        // Kafka's -1 means that there is no timestamp.
        optional::<Int64Type>(&mut group, rows.iter().map(|row| Some(row.record.timestamp).filter(|ms| *ms >= 0)))?;
        for for_text in [true, false] {
            optional::<ByteArrayType>(&mut group, rows.iter().map(|row| cell(&row.record.key, for_text)))?;
        }
        for for_text in [true, false] {
            optional::<ByteArrayType>(&mut group, rows.iter().map(|row| cell(&row.record.value, for_text)))?;
        }
        header_field(&mut group, &rows, 1, |header| Some(header.key.as_str().into()))?;
        for for_text in [true, false] {
            header_field(&mut group, &rows, 2, |header| cell(&header.value, for_text))?;
        }
        group.close()?;
        Ok(())
    }

    pub fn write(&mut self, records: Vec<ConsumedRecord>) -> Result<()> {
        for row in records {
            self.bytes += row.record.memory();
            self.rows.push(row);
            if self.bytes >= GROUP_BYTES {
                self.write_group()?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.write_group()?;
        self.writer.close()?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use wadi_api::Record;

    use super::*;

    #[test]
    fn empty_headers_fill_a_row_group() {
        let record = Record { headers: vec![Header { key: String::new(), value: None }; 1_000], ..Record::default() };
        let mut parquet = Parquet::new(Box::new(std::io::sink())).unwrap();
        parquet.bytes = GROUP_BYTES - 10_000;
        parquet.write(vec![ConsumedRecord { topic: "t".into(), partition: 0, record }]).unwrap();
        assert_eq!(parquet.writer.flushed_row_groups().len(), 1);
    }
}
