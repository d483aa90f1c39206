//! Files that people write, in the encodings in which their editors save them.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::encoding::{Encoding, decoder};
use crate::error::{Failure, Result};

static IS_REREADING: AtomicBool = AtomicBool::new(false);

/// From here on, only regular files are read. A pipe that is read again is empty, or blocks.
#[cfg(feature = "serve")]
pub fn refuse_pipes() {
    IS_REREADING.store(true, Relaxed);
}

/// `-` is standard input.
fn open(file: &Path) -> Result<Box<dyn Read>> {
    let is_input = file.as_os_str() == "-";
    if IS_REREADING.load(Relaxed)
        && (is_input || !fs::metadata(file).map_err(Failure::of_path)?.is_file())
    {
        return Err(Failure::new("it is not a regular file, so it cannot be read again")
            .with_hint("restart with a regular file"));
    }
    Ok(if is_input {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(file).map_err(Failure::of_path)?)
    })
}

/// The content without a BOM, as UTF-8 if it was UTF-16, and with LF at the end of each line.
/// Bytes that are not UTF-8 are kept, because a cgroup's name may hold them.
pub fn read(file: &Path, max_mib: u64) -> Result<Vec<u8>> {
    read_from(open(file)?, max_mib)
}

pub fn read_from(input: impl Read, max_mib: u64) -> Result<Vec<u8>> {
    let max_bytes = max_mib << 20;
    let mut bytes = Vec::new();
    input.take(max_bytes + 1).read_to_end(&mut bytes).map_err(Failure::of_path)?;
    if bytes.len() as u64 > max_bytes {
        return Err(Failure::new(format!("it is larger than {max_mib} MiB"))
            .with_hint("check that it is the right file, or shorten it"));
    }
    let mut text = decode(bytes)?;
    // Some editors end each line with CR alone, and DOS ends a file with Ctrl-Z.
    while text.pop_if(|last| *last == 0x1a).is_some() {}
    if text.contains(&b'\r') {
        let mut before = 0;
        text.retain(|&byte| (std::mem::replace(&mut before, byte), byte) != (b'\r', b'\n'));
        for byte in text.iter_mut().filter(|byte| **byte == b'\r') {
            *byte = b'\n';
        }
    }
    text.shrink_to_fit();
    Ok(text)
}

/// The same, for a format that is all text.
pub fn read_text(file: &Path, max_mib: u64) -> Result<String> {
    text_from(open(file)?, max_mib)
}

pub fn text_from(input: impl Read, max_mib: u64) -> Result<String> {
    String::from_utf8(read_from(input, max_mib)?).map_err(|error| {
        let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        Failure::new(format!("line {} is not UTF-8", before.split(|&b| b == b'\n').count()))
            .with_hint("save it as UTF-8")
    })
}

fn decode(mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    let encoding = Encoding::detect(&bytes);
    // A script can have hundreds of megabytes, so a file without a BOM is not copied.
    if encoding != Encoding::Unmarked {
        let mut decoded = Vec::with_capacity(bytes.len());
        decoder(&bytes[..]).read_to_end(&mut decoded).map_err(Failure::of_path)?;
        encoding.check(&decoded)?;
        bytes = decoded;
    }
    if bytes.contains(&0) {
        return Err(Failure::new("it holds NUL bytes").with_hint("save it as UTF-8 text"));
    }
    Ok(bytes)
}

/// A line without its comment. A `#` starts a comment only at the start of the line or after a
/// space, because a name may contain one.
pub fn before_comment(line: &str) -> &str {
    let starts = |&(at, _): &(usize, &str)| at == 0 || line[..at].ends_with(char::is_whitespace);
    &line[..line.match_indices('#').find(starts).map_or(line.len(), |(at, _)| at)]
}

/// The opening and closing quotes of keyboards and of word processors.
pub const QUOTES: [(char, char); 8] = [
    ('"', '"'),
    ('\'', '\''),
    ('“', '”'),
    ('‘', '’'),
    ('„', '“'),
    ('‚', '‘'),
    ('«', '»'),
    ('”', '”'),
];

/// The hint for a line that a parser has refused, counted from 1. A word processor's quotes and
/// spaces look right, so the hint names the first such character.
pub fn hint_for_line(text: &str, line: usize) -> String {
    let line = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    match line.chars().find(|c| !c.is_ascii() && !c.is_alphanumeric()) {
        Some(odd) => format!(
            "the line has the character U+{:04X}, so retype its quotes and spaces in \
             a plain text editor",
            u32::from(odd)
        ),
        None => "correct the line".into(),
    }
}

/// `text` as editors save it: with each line end, BOM and encoding, blank lines and outer spaces.
#[cfg(test)]
pub fn saved_forms(text: &str) -> Vec<Vec<u8>> {
    let spaced = format!("\n \t\n {}", text.replace('\n', " \t\n\n\t"));
    let mut forms =
        vec![spaced.into_bytes(), text.trim_end().into(), format!("{text}\u{1a}").into()];
    for end in ["\n", "\r\n", "\r"] {
        let text = text.replace('\n', end);
        let marked = format!("\u{feff}{text}");
        let orders = [u16::to_le_bytes, u16::to_be_bytes];
        forms.extend(orders.map(|order| marked.encode_utf16().flat_map(order).collect()));
        forms.extend([text, marked].map(String::into_bytes));
    }
    forms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_are_not_utf8_are_kept_with_and_without_a_bom() {
        for bytes in [&b"/caf\xe9\n"[..], b"\xef\xbb\xbf/caf\xe9\n"] {
            assert_eq!(read_from(bytes, 1).unwrap(), b"/caf\xe9\n");
        }
    }

    #[test]
    fn mixed_line_ends_keep_every_line_and_its_number() {
        assert_eq!(text_from(&b"a\rb\r\n\nc\r\r\nd\n"[..], 1).unwrap(), "a\nb\n\nc\n\nd\n");
    }

    #[test]
    fn a_file_that_is_not_text_is_refused_with_a_hint() {
        for bytes in [&b"/\0a\0"[..], b"\xff\xfe/\0a", b"\xff\xfe\0\xd8a\0", b"a\r\xe9"] {
            assert!(
                text_from(bytes, 1).unwrap_err().hint().unwrap().starts_with("save it as UTF-8")
            );
        }
    }
}
