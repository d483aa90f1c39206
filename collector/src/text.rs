//! Escapes untrusted names, so that they are safe to print and can be decoded to the same bytes.

use std::{fmt::Write as _, os::unix::ffi::OsStrExt as _};

/// Writes as `%XX` each byte that is not UTF-8, each control character, and `%`.
pub fn escape(name: &[u8]) -> String {
    let mut text = String::with_capacity(name.len());
    escape_into(&mut text, name);
    text
}

pub fn escape_os(name: impl AsRef<std::ffi::OsStr>) -> String {
    escape(name.as_ref().as_bytes())
}

/// As [`escape_os`], for text that is only read and never decoded, where `%` can stay as it is.
#[cfg(feature = "cli")]
pub fn escape_prose(text: impl AsRef<std::ffi::OsStr>) -> String {
    escape_os(text).replace("%25", "%")
}

/// For text and for attributes. Control characters are escaped already. XML forbids two characters more.
pub fn escape_xml(name: &str) -> String {
    let name = name.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    name.replace('"', "&quot;").replace('\u{fffe}', "%EF%BF%BE").replace('\u{ffff}', "%EF%BF%BF")
}

pub fn escape_into(text: &mut String, name: &[u8]) {
    for chunk in name.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character == '%' || is_control(character) {
                push_bytes(text, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(character);
            }
        }
        push_bytes(text, chunk.invalid());
    }
}

/// As [`escape`], for a name that starts a cell: it also keeps a spreadsheet from reading a
/// formula. A cgroup's path needs no such care, as it starts with `/`.
pub fn escape_cell(name: &[u8]) -> String {
    let formula = usize::from(matches!(name.first(), Some(b'=' | b'+' | b'-' | b'@')));
    let mut text = String::new();
    push_bytes(&mut text, &name[..formula]);
    escape_into(&mut text, &name[formula..]);
    text
}

/// Writes every byte as `%XX`, for characters that have a special meaning in the output format.
pub fn escape_all(text: &str) -> String {
    let mut escaped = String::new();
    push_bytes(&mut escaped, text.as_bytes());
    escaped
}

/// Cuts the middle out of any line that is too long to read, such as one that quotes the wrong
/// file. A message has what failed at its start and the hint at its end, so both survive.
#[cfg(feature = "cli")]
pub fn abridge(message: &str) -> String {
    const END: usize = 1000;
    let cut = |line: &str| match line.len().checked_sub(END).filter(|&tail| tail > END) {
        Some(tail) => {
            let head = line.floor_char_boundary(END);
            let tail = line.floor_char_boundary(tail);
            format!("{}[{} bytes]{}", &line[..head], tail - head, &line[tail..])
        }
        None => line.into(),
    };
    message.split_inclusive('\n').map(cut).collect()
}

/// The bytes of a C string. If it fills its buffer, it needs no NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn push_bytes(text: &mut String, bytes: &[u8]) {
    for byte in bytes {
        // Writing to a `String` cannot fail.
        let _ = write!(text, "%{byte:02X}");
    }
}

#[cfg(feature = "profile")]
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The C0 and C1 controls, and Unicode's controls of direction and of line breaks.
fn is_control(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Undoes [`escape`]. A `%` that two hex digits do not follow stands for itself.
pub fn unescape(text: &[u8]) -> Vec<u8> {
    decode(text, b'%', 2, 16)
}

/// Normalizes text that should already be escaped, but cannot be trusted to be.
pub fn respell(text: &str) -> String {
    escape(&unescape(text.as_bytes()))
}

/// The same, for [`escape_cell`].
pub fn respell_cell(text: &str) -> String {
    escape_cell(&unescape(text.as_bytes()))
}

/// Replaces each `mark` that is followed by `digits` digits with the byte that they spell.
pub fn decode(mut text: &[u8], mark: u8, digits: usize, radix: u32) -> Vec<u8> {
    let byte_of = |code: &[u8]| {
        let digit = |byte: &u8| char::from(*byte).to_digit(radix);
        let value = code.iter().try_fold(0, |value, byte| Some(value * radix + digit(byte)?))?;
        u8::try_from(value).ok()
    };
    let mut bytes = Vec::with_capacity(text.len());
    while let Some((&first, rest)) = text.split_first() {
        if first == mark
            && let Some(byte) = rest.get(..digits).and_then(byte_of)
        {
            bytes.push(byte);
            text = &rest[digits..];
        } else {
            bytes.push(first);
            text = rest;
        }
    }
    bytes
}

/// The candidate that `word` is most likely a typo of, if any is close.
pub fn nearest<T: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let word = word.to_lowercase();
    let limit = (word.len() / 3).clamp(1, 8);
    let distance = |candidate: &str| {
        if candidate.len().abs_diff(word.len()) <= limit && word.len() <= 256 {
            let edits = strsim::osa_distance(&word, &candidate.to_lowercase());
            if edits <= limit {
                return Some(edits);
            }
        }
        // A name that lacks only its ending, such as `.service`.
        (word.len() >= 2 && candidate.to_lowercase().starts_with(&word)).then_some(limit + 1)
    };
    candidates
        .into_iter()
        .filter_map(|candidate| Some((distance(candidate.as_ref())?, candidate)))
        .min_by(|a, b| (a.0, a.1.as_ref()).cmp(&(b.0, b.1.as_ref())))
        .map(|(_, candidate)| candidate)
}

/// The hint for an unknown name: `did you mean NAME?`, or `otherwise`.
pub fn suggest(nearest: Option<impl AsRef<str>>, otherwise: &str) -> String {
    match nearest {
        Some(name) => format!("did you mean {}?", name.as_ref()),
        None => otherwise.into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    #[test]
    fn only_what_could_harm_is_escaped() {
        assert_eq!(escape(b"a\x1b[31m\xff%"), "a%1B[31m%FF%25");
        assert_eq!(escape("\u{9b}\u{202e}".as_bytes()), "%C2%9B%E2%80%AE");
        assert_eq!(escape("qemu\\x2d3 \"é\",=".as_bytes()), "qemu\\x2d3 \"é\",=");
        assert_eq!(escape_cell(b"=1+1"), "%3D1+1");
    }

    #[test]
    fn a_stray_percent_sign_stands_for_itself() {
        assert_eq!(unescape(b"100%+1%4"), b"100%+1%4");
        assert_eq!(unescape(b"%1b%1B"), b"\x1b\x1b");
    }

    #[test]
    fn a_typo_finds_its_name_and_nonsense_finds_none() {
        let names = ["cycles", "db.service", "cs"];
        assert_eq!(nearest("cylces", names), Some("cycles"));
        assert_eq!(nearest("db", names), Some("db.service"));
        assert_eq!(nearest("weather", names), None);
    }

    #[test]
    fn a_name_cannot_leave_an_attribute_or_an_element() {
        assert_eq!(escape_xml("a\" b=<c>&"), "a&quot; b=&lt;c&gt;&amp;");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_name_reads_back_and_holds_no_control(name: Vec<u8>, text: String) {
            for name in [name, text.into_bytes()] {
                for escaped in [escape(&name), escape_cell(&name)] {
                    prop_assert!(!escaped.chars().any(is_control));
                    prop_assert_eq!(&unescape(escaped.as_bytes()), &name);
                }
            }
        }
    }
}
