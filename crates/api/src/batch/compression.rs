//! Kafka's compression codecs, with a bound on what they may expand to.

use std::io::{self, Read, Write};

use bytes::Bytes;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use serde::{Deserialize, Serialize};

use super::corrupt;
use crate::{Error, Result, limits};

/// Java's snappy stream: this header, then length-prefixed blocks. librdkafka sends one bare block.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_BLOCK_BYTES: usize = 32 * 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_code(code: u16) -> Result<Self> {
        Self::ALL.get(usize::from(code)).copied().ok_or_else(|| corrupt(format!("a batch names unknown codec {code}")))
    }

    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        self.try_compress(plain).expect("compressing into memory cannot fail")
    }

    fn try_compress(self, plain: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(plain.to_vec()),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(plain)?;
                encoder.finish()
            }
            Self::Snappy => {
                let (mut out, mut encoder) = (XERIAL_HEADER.to_vec(), snap::raw::Encoder::new());
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let packed = encoder.compress_vec(block)?;
                    out.extend_from_slice(&(packed.len() as u32).to_be_bytes());
                    out.extend_from_slice(&packed);
                }
                Ok(out)
            }
            Self::Lz4 => {
                let mut encoder =
                    FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), Vec::new());
                encoder.write_all(plain)?;
                Ok(encoder.finish()?)
            }
            Self::Zstd => zstd::bulk::compress(plain, 1),
        }
    }

    /// Fails with `too_large` as soon as the output passes `limit`.
    pub fn decompress(self, packed: Bytes, limit: usize) -> Result<Bytes> {
        let plain = match self {
            Self::None => Ok(Some(packed).filter(|plain| plain.len() <= limit)),
            Self::Gzip => read_within(flate2::bufread::MultiGzDecoder::new(&packed[..]), limit),
            Self::Snappy => unsnap(&packed, limit),
            Self::Lz4 => read_lz4_frame(&packed, limit),
            Self::Zstd => zstd::Decoder::with_buffer(&packed[..]).and_then(|decoder| read_within(decoder, limit)),
        };
        explain(self.name(), plain)
    }

    /// The same for HTTP's `deflate`, which Kafka does not have.
    #[doc(hidden)]
    pub fn inflate(packed: &[u8], limit: usize) -> Result<Bytes> {
        explain("deflate", read_within(flate2::bufread::ZlibDecoder::new(packed), limit))
    }
}

fn explain(codec: &str, plain: io::Result<Option<Bytes>>) -> Result<Bytes> {
    plain.map_err(|error| corrupt(format!("the {codec} data is damaged: {error}")))?.ok_or_else(|| {
        Error::too_large(format!("a request may decompress to at most {} bytes", limits::DECOMPRESSED_BYTES))
    })
}

fn read_within(reader: impl Read, limit: usize) -> io::Result<Option<Bytes>> {
    let mut plain = Vec::new();
    reader.take((limit as u64).saturating_add(1)).read_to_end(&mut plain)?;
    Ok((plain.len() <= limit).then(|| plain.into()))
}

/// The decoder takes the end of its input for the end of a frame, and ignores what follows one. Kafka's clients fail
/// on both, so the frame must end exactly at a guard placed after it.
fn read_lz4_frame(packed: &[u8], limit: usize) -> io::Result<Option<Bytes>> {
    const GUARD: &[u8] = &[0xff; 4];
    let mut decoder = FrameDecoder::new(packed.chain(GUARD));
    let plain = read_within(&mut decoder, limit)?;
    if plain.is_some() && decoder.into_inner().into_inner() != (&[], GUARD) {
        return Err(io::Error::other("it is not exactly one frame"));
    }
    Ok(plain)
}

fn unsnap(packed: &[u8], limit: usize) -> io::Result<Option<Bytes>> {
    let cut_short = || io::Error::from(io::ErrorKind::UnexpectedEof);
    let framed = packed.starts_with(&XERIAL_HEADER[..8]);
    let mut rest = if framed { packed.get(XERIAL_HEADER.len()..).ok_or_else(cut_short)? } else { packed };
    let mut plain = Vec::new();
    while !rest.is_empty() {
        let mut block = std::mem::take(&mut rest);
        if framed {
            let (length, tail) = block.split_first_chunk().ok_or_else(cut_short)?;
            (block, rest) = tail.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or_else(cut_short)?;
        }
        let start = plain.len();
        let end = start + snap::raw::decompress_len(block)?;
        if end > limit {
            return Ok(None);
        }
        plain.resize(end, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
    }
    Ok(Some(plain.into()))
}
