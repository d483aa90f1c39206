//! Lists of cgroups, as editors and spreadsheets save them.

use std::path::Path;

use super::Value;
use crate::{
    error::{Failure, Result},
    host::text_file::{self, QUOTES, before_comment},
    text::escape_os,
};

/// Several times the cgroups of the largest hosts. Each comma begins another.
const MAX_VALUES: usize = 200_000;
/// Room for as many of a pod's paths.
const MAX_MIB: u64 = 64;
const MAX_LINE_MIB: usize = 1;

/// One value for each line that is not blank. `-` is standard input.
pub fn read(file: &Path) -> Result<Vec<Value>> {
    let name = escape_os(file);
    let values = text_file::read(file, MAX_MIB).and_then(|text| parse(&text, &name));
    values.map_err(|why| {
        Failure::cgroup(format!("cannot read the list of cgroups {name}")).with_cause(why)
    })
}

fn parse(text: &[u8], file: &str) -> Result<Vec<Value>> {
    let mut values = Vec::new();
    let mut count = 0;
    let lines = (1..).zip(text.split(|&byte| byte == b'\n'));
    for (number, line) in lines.filter(|(_, line)| !line.is_empty()) {
        if line.len() > MAX_LINE_MIB << 20 {
            return Err(Failure::new(format!("line {number} is longer than {MAX_LINE_MIB} MiB"))
                .with_hint("write one cgroup per line"));
        }
        let tidy = tidy(line);
        if tidy.is_empty() {
            continue;
        }
        count += tidy.split(|&byte| byte == b',').count();
        if count > MAX_VALUES {
            return Err(Failure::new(format!("it has more than {MAX_VALUES} values"))
                .with_hint("select by a glob, or by a parent and --depth"));
        }
        values.push(Value::from_line(line, tidy, format!("{file}:{number}")));
    }
    if values.is_empty() {
        Err(Failure::new("it names no cgroup").with_hint("write one per line"))
    } else {
        Ok(values)
    }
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
    cells.push(before_comment(rest).trim_end_matches(is_padding).into());
    cells.retain(|cell| !cell.is_empty());
    cells.join(",").into_bytes()
}

/// The text in the quotes at the start, where a doubled quote is one, and what follows them.
fn quoted(text: &str) -> Option<(String, &str)> {
    let (mut rest, close) =
        QUOTES.into_iter().find_map(|(open, close)| Some((text.strip_prefix(open)?, close)))?;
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
        parse(&text_file::read_from(bytes, 1).unwrap(), "list")
            .unwrap()
            .iter()
            .map(|value| String::from_utf8_lossy(&value.text).into())
            .collect()
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let texts = [
            "# c\r/a\r/b c\n",
            "‘/a’\n„/b c“\n",
            "\n \t\n  /a\u{a0}\n\n/b c \n",
            "# mine\n/a # web\n/b c\n",
            "\"/a\",,\n'/b c';\n,,\n",
        ];
        for bytes in texts.map(Vec::from).into_iter().chain(text_file::saved_forms("/a\n/b c\n")) {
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
}
