//! The input's bytes, decompressed if they start as gzip or zstd does.

use std::io::{self, BufReader, Chain, Cursor, ErrorKind, Read};

use flate2::read::MultiGzDecoder;

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
/// Parallel zstd writes a skippable frame first.
const ZSTD_SKIPPABLE: &[u8] = b"\x50\x2a\x4d\x18";

type Rewound<R> = Chain<Cursor<Vec<u8>>, R>;

pub(crate) enum Source<R: Read> {
    Plain(Rewound<R>),
    Gzip(Box<MultiGzDecoder<Rewound<R>>>),
    Zstd(zstd::Decoder<'static, BufReader<Rewound<R>>>),
}

impl<R: Read> Source<R> {
    pub fn open(mut read: R) -> io::Result<Self> {
        let mut start = Vec::new();
        let is_partial = |start: &[u8]| {
            [GZIP, ZSTD, ZSTD_SKIPPABLE].iter().any(|mark| mark.len() > start.len() && mark.starts_with(start))
        };
        while is_partial(&start) && read_more(&mut read, &mut start)? {}
        let (gzip, zstd) = (start.starts_with(GZIP), start.starts_with(ZSTD) || start.starts_with(ZSTD_SKIPPABLE));
        let whole = Cursor::new(start).chain(read);
        Ok(match (gzip, zstd) {
            (true, _) => Self::Gzip(Box::new(MultiGzDecoder::new(whole))),
            (_, true) => Self::Zstd(zstd::Decoder::new(whole)?),
            _ => Self::Plain(whole),
        })
    }

    /// Appends what one read gives. False at the end.
    pub fn read_more(&mut self, into: &mut Vec<u8>) -> Result<bool, String> {
        let describe = |name: &str, error: io::Error| match error.kind() {
            ErrorKind::UnexpectedEof => format!("the {name} data is cut short"),
            _ => format!("cannot read the {name} data: {error}"),
        };
        match self {
            Self::Plain(read) => read_more(read, into).map_err(|error| format!("cannot read: {error}")),
            Self::Gzip(read) => read_more(read, into).map_err(|error| describe("gzip", error)),
            Self::Zstd(read) => read_more(read, into).map_err(|error| describe("zstd", error)),
        }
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
