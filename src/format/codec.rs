//! Compression of single chunks. A chunk that is shorter than its place in the value is compressed; any other is plain.

use bytes::Bytes;

const ZSTD_LEVEL: i32 = 3;

/// The manifest and the Lua know the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// The block format, with no frame.
    Lz4 = 1,
    Zstd = 2,
}

impl Codec {
    pub(super) fn numbered(number: u8) -> Option<Self> {
        [Self::Lz4, Self::Zstd].into_iter().find(|&codec| codec as u8 == number)
    }

    /// Each chunk as it is to be stored: plain, unless compression saves an eighth.
    pub fn compress(self, chunks: &mut [Bytes]) {
        let mut zstd = None;
        for chunk in chunks {
            let packed = match self {
                Self::Lz4 => Some(lz4_flex::block::compress(chunk)),
                Self::Zstd => {
                    zstd = zstd.or_else(|| zstd::bulk::Compressor::new(ZSTD_LEVEL).ok());
                    zstd.as_mut().and_then(|zstd| zstd.compress(chunk).ok())
                }
            };
            if let Some(packed) = packed.filter(|packed| packed.len() < chunk.len() - chunk.len() / 8) {
                *chunk = packed.into();
            }
        }
    }

    /// `None` unless it gives exactly `length` bytes. It never makes more.
    pub fn expand(self, packed: &[u8], length: usize) -> Option<Bytes> {
        let mut plain = vec![0; length];
        let size = match self {
            Self::Lz4 => lz4_flex::block::decompress_into(packed, &mut plain).ok(),
            Self::Zstd => zstd::bulk::decompress_to_buffer(packed, &mut plain).ok(),
        };
        (size == Some(length)).then(|| plain.into())
    }
}

impl std::str::FromStr for Codec {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_named = |codec: &Self| codec.to_string().eq_ignore_ascii_case(text);
        [Self::Lz4, Self::Zstd].into_iter().find(is_named).ok_or("expected \"lz4\" or \"zstd\"")
    }
}

impl std::fmt::Display for Codec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_expands_to_its_own_length_and_no_other() {
        for codec in [Codec::Lz4, Codec::Zstd] {
            let mut chunks = [Bytes::from(vec![7; 1000]), Bytes::from("incompressible")];
            codec.compress(&mut chunks);
            assert_eq!(chunks[1], "incompressible");
            assert_eq!(codec.expand(&chunks[0], 1000).as_deref(), Some(&[7; 1000][..]));
            assert_eq!([999, 1001].map(|length| codec.expand(&chunks[0], length)), [None, None]);
        }
    }
}
