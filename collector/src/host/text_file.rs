//! Files that people write, in the encodings in which their editors save them.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// `-` is standard input.
fn open(file: &Path) -> Result<Box<dyn Read>, String> {
    match file.to_str() {
        Some("-") => Ok(Box::new(io::stdin())),
        _ => Ok(Box::new(File::open(file).map_err(|error| error.to_string())?)),
    }
}

/// The content as UTF-8 without a BOM, or why not.
pub fn read(file: &Path, max_mib: u64) -> Result<Vec<u8>, String> {
    read_from(open(file)?, max_mib)
}

fn read_from(input: impl Read, max_mib: u64) -> Result<Vec<u8>, String> {
    let (max, mut bytes) = (max_mib << 20, Vec::new());
    if input.take(max + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())? as u64 > max
    {
        return Err(format!("it is larger than {max_mib} MiB"));
    }
    Ok(decode(&bytes)?)
}

/// The same, for a format that is all text.
pub fn read_text(file: &Path, max_mib: u64) -> Result<String, String> {
    text_from(open(file)?, max_mib)
}

pub fn text_from(input: impl Read, max_mib: u64) -> Result<String, String> {
    let text = String::from_utf8(read_from(input, max_mib)?).map_err(|error| {
        let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        format!("line {} is not UTF-8; save it as UTF-8", before.split(|&b| b == b'\n').count())
    })?;
    // Some editors end each line with CR alone, and DOS ends a file with Ctrl-Z.
    Ok(text.trim_end_matches('\u{1a}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub fn decode(bytes: &[u8]) -> Result<Vec<u8>, &'static str> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let text =
            char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
        text.ok()
            .filter(|_| odd.is_empty())
            .map(String::into_bytes)
            .ok_or("it starts as UTF-16 and is damaged; save it as UTF-8")
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => rest.to_vec(),
    };
    if text.contains(&0) {
        return Err("it holds NUL bytes; save it as UTF-8 text");
    }
    Ok(text)
}
