//! Lists of cgroups, as editors and spreadsheets save them.

use std::path::Path;

use super::Value;
use crate::{
    error::{Error, Result},
    host::text_file,
    text::escape_os,
};

/// Room for a million long paths.
const MAX_MIB: u64 = 256;

/// One value for each line that is not blank. `-` is standard input.
pub fn read(file: &Path) -> Result<Vec<Value>> {
    let name = escape_os(file);
    let refuse = |why: &dyn std::fmt::Display| {
        Error::Cgroup(format!("cannot read the list of cgroups {name}: {why}"))
    };
    let values = parse(&text_file::read(file, MAX_MIB).map_err(|why| refuse(&why))?, &name);
    if values.is_empty() {
        Err(refuse(&"it names no cgroup; write one a line"))
    } else {
        Ok(values)
    }
}

fn parse(text: &[u8], file: &str) -> Vec<Value> {
    let end = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    let lines =
        text.split(|&byte| byte == end).map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    let value = |(index, line): (usize, &[u8])| {
        let tidy = tidy(line);
        (!tidy.is_empty()).then(|| Value::from_line(line, tidy, format!("{file}:{}", index + 1)))
    };
    lines.enumerate().filter_map(value).collect()
}

/// A line without its comment, the spaces and empty cells around it, and its quotes. Several quoted
/// cells become a list.
fn tidy(line: &[u8]) -> Vec<u8> {
    let Ok(mut rest) = str::from_utf8(line) else { return line.trim_ascii().to_vec() };
    let is_padding =
        |c: char| c.is_whitespace() || matches!(c, ',' | ';' | '\u{feff}' | '\u{200b}' | '\u{1a}');
    let mut cells = Vec::new();
    loop {
        rest = rest.trim_start_matches(is_padding);
        let Some((cell, after)) = quoted(rest) else { break };
        cells.push(cell);
        rest = after;
    }
    let starts_comment =
        |&(at, _): &(usize, &str)| at == 0 || rest[..at].ends_with(char::is_whitespace);
    let end = rest.match_indices('#').find(starts_comment).map_or(rest.len(), |(at, _)| at);
    cells.push(rest[..end].trim_end_matches(is_padding).into());
    cells.retain(|cell| !cell.is_empty());
    cells.join(",").into_bytes()
}

/// The text in the quotes at the start, where a doubled quote is one, and what follows them.
fn quoted(text: &str) -> Option<(String, &str)> {
    let pairs = [('"', '"'), ('\'', '\''), ('“', '”')];
    let (mut rest, close) =
        pairs.into_iter().find_map(|(open, close)| Some((text.strip_prefix(open)?, close)))?;
    let mut cell = String::new();
    loop {
        let (piece, after) = rest.split_once(close)?;
        cell.push_str(piece);
        let Some(after) = after.strip_prefix(close) else { return Some((cell, after)) };
        cell.push(close);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(bytes: &[u8]) -> Vec<String> {
        parse(&text_file::decode(bytes).unwrap(), "list")
            .iter()
            .map(|value| String::from_utf8_lossy(&value.text).into())
            .collect()
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let utf16 = |order: fn(u16) -> [u8; 2]| {
            "\u{feff}/a\r\n/b c\r\n".encode_utf16().flat_map(order).collect::<Vec<_>>()
        };
        let texts = [
            "/a\n/b c",
            "\u{feff}/a\r\n/b c\r\n",
            "/a\r/b c\r",
            "\n \t\n  /a\u{a0}\n\n/b c \n",
            "# mine\n/a # web\n/b c\n",
            "\"/a\",,\n'/b c';\n,,\n",
        ];
        for bytes in texts
            .map(Vec::from)
            .into_iter()
            .chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)])
        {
            assert_eq!(values(&bytes), ["/a", "/b c"], "{bytes:?}");
        }
    }

    #[test]
    fn quoted_cells_may_have_comments_quotes_and_neighbours() {
        assert_eq!(
            values(b"\"/a # b\" # web\n\"/say \"\"hi\"\"\"\n\"/c\",\"/d\""),
            ["/a # b", "/say \"hi\"", "/c,/d"]
        );
    }

    #[test]
    fn a_file_that_is_not_text_is_refused_with_the_mend() {
        assert!(text_file::decode(b"/\0a\0").unwrap_err().contains("UTF-8"));
        assert!(text_file::decode(b"\xff\xfe/\0a").unwrap_err().contains("UTF-8"));
    }
}
