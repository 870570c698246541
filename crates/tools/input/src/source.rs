//! The input's bytes, decompressed if they start as gzip or zstd does.

use std::io::{self, Cursor, ErrorKind, Read};

use flate2::read::MultiGzDecoder;

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
/// Parallel zstd writes a skippable frame first.
const ZSTD_SKIPPABLE: &[u8] = b"\x50\x2a\x4d\x18";

pub(crate) struct Source<'a> {
    read: Box<dyn Read + 'a>,
    compression: Option<&'static str>,
}

impl<'a> Source<'a> {
    pub fn open(mut read: impl Read + 'a) -> io::Result<Self> {
        let mut start = Vec::new();
        let is_partial = |start: &[u8]| {
            [GZIP, ZSTD, ZSTD_SKIPPABLE].iter().any(|mark| mark.len() > start.len() && mark.starts_with(start))
        };
        while is_partial(&start) && read_more(&mut read, &mut start)? {}
        let (gzip, zstd) = (start.starts_with(GZIP), start.starts_with(ZSTD) || start.starts_with(ZSTD_SKIPPABLE));
        let whole = Cursor::new(start).chain(read);
        Ok(match (gzip, zstd) {
            (true, _) => Self { read: Box::new(MultiGzDecoder::new(whole)), compression: Some("gzip") },
            (_, true) => Self { read: Box::new(zstd::Decoder::new(whole)?), compression: Some("zstd") },
            _ => Self { read: Box::new(whole), compression: None },
        })
    }

    /// Appends what one read gives. False at the end.
    pub fn read_more(&mut self, into: &mut Vec<u8>) -> Result<bool, String> {
        read_more(&mut self.read, into).map_err(|error| match self.compression {
            None => format!("cannot read: {error}"),
            Some(name) if error.kind() == ErrorKind::UnexpectedEof => format!("the {name} data is cut short"),
            Some(name) => format!("cannot read the {name} data: {error}"),
        })
    }
}

fn read_more(read: &mut impl Read, into: &mut Vec<u8>) -> io::Result<bool> {
    let mut chunk = [0; 64 * 1024];
    loop {
        match read.read(&mut chunk) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            length => {
                let length = length?;
                into.extend_from_slice(&chunk[..length]);
                return Ok(length > 0);
            }
        }
    }
}
