use wadi_api::batch::{Batch, Compression, RecordReader, crc32c};
use wadi_api::{Code, Header, Record};

use crate::support::*;

#[test]
fn a_reader_gives_what_the_batches_hold_from_its_offset_on() {
    for_seeds(200, |rng| {
        let batches: Vec<Batch> = (0..rng.usize(1..4)).map(|_| any_batch(rng)).collect();
        let mut expected: Vec<Record> = batches.iter().flat_map(|batch| batch.records().unwrap()).collect();
        let from = pick(rng, &expected).offset;
        expected.retain(|record| record.offset >= from);
        let mut reader = RecordReader::starting_at(from, batches);
        assert_eq!(std::iter::from_fn(|| reader.next_record().unwrap()).collect::<Vec<_>>(), expected);
        assert!(reader.is_empty());
    });
}

#[test]
fn a_reader_stops_inside_a_batch_and_is_empty_after_its_last_record() {
    let mut reader = RecordReader::new();
    reader.push(build(&[valued(0, "a"), valued(1, "b")], Compression::None));
    assert_eq!(reader.next_record().unwrap(), Some(valued(0, "a")));
    assert!(reader.is_inside_batch() && !reader.is_empty());
    assert_eq!(reader.next_record().unwrap(), Some(valued(1, "b")));
    assert!(!reader.is_inside_batch() && reader.is_empty());
}

#[test]
fn an_unreadable_batch_keeps_failing() {
    // The codec, and then the count of records.
    for (at, byte, readable) in [(22, 4, 0), (60, 2, 1)] {
        let mut bytes = build(&[valued(0, "a")], Compression::None).to_bytes().to_vec();
        bytes[at] = byte;
        let crc = crc32c(&bytes[21..]);
        bytes[17..21].copy_from_slice(&crc.to_be_bytes());
        let mut reader = RecordReader::new();
        reader.push(Batch::parse(bytes.into()).unwrap());
        reader.push(build(&[valued(2, "b")], Compression::None));
        (0..readable).for_each(|_| assert!(reader.next_record().unwrap().is_some()));
        (0..3).for_each(|_| assert_eq!(reader.next_record().unwrap_err().code, Code::CorruptBatch));
        assert!(!reader.is_empty());
    }
}

#[test]
fn a_small_record_does_not_keep_a_decompressed_batch_alive() {
    let batch = build(&[valued(0, "a"), valued(1, vec![0; 10_000])], Compression::Zstd);
    let mut reader = RecordReader::starting_at(0, [batch]);
    assert!(reader.next_record().unwrap().unwrap().value.unwrap().is_unique());
}

#[test]
fn empty_records_and_headers_take_memory() {
    let record = Record { headers: vec![Header { key: String::new(), value: None }; 1000], ..Record::default() };
    assert_eq!(record.size(), 0);
    assert!(record.memory() > 1000 * size_of::<Header>());
    assert!(Record::default().memory() >= size_of::<Record>());
}
