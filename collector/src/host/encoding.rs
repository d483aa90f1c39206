//! The one text decoder: UTF-16 with a byte order mark becomes UTF-8, and all else is unchanged.

use std::io::{BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::{Failure, Result};

const UTF8_BOM: &[u8] = "\u{feff}".as_bytes();
/// The library writes this in place of invalid UTF-16, and reports no error.
const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();

/// What the byte order mark (BOM) at the start of a file says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// No BOM. The bytes may be anything, as in a cgroup's name.
    Unmarked,
    Utf8,
    Utf16,
}

impl Encoding {
    pub fn detect(start: &[u8]) -> Self {
        match start {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Self::Utf16,
            _ if start.starts_with(UTF8_BOM) => Self::Utf8,
            _ => Self::Unmarked,
        }
    }

    /// Where an offset in the decoded text lies in the file. For UTF-16, only decoding can tell.
    pub fn file_offset(self, decoded_offset: u64) -> Option<u64> {
        match self {
            Self::Unmarked => Some(decoded_offset),
            Self::Utf8 => Some(decoded_offset + UTF8_BOM.len() as u64),
            Self::Utf16 => None,
        }
    }

    /// Refuses damaged text. Everything that is read from [`decoder`] must pass through this.
    pub fn check(self, decoded: &[u8]) -> Result<()> {
        if self == Self::Utf16 && decoded.windows(REPLACEMENT.len()).any(|one| one == REPLACEMENT) {
            return Err(
                Failure::new("it starts as UTF-16 and is damaged").with_hint("save it as UTF-8")
            );
        }
        Ok(())
    }
}

/// Reads `input` without its BOM. Bytes that are not valid UTF-8 are kept as they are.
pub fn decoder(input: impl Read) -> impl Read {
    let mut builder = DecodeReaderBytesBuilder::new();
    // The library can drop the end of the text if the last read has a very small buffer.
    BufReader::new(builder.utf8_passthru(true).strip_bom(true).build(input))
}
