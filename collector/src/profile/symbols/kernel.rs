//! The kernel's functions.

use super::table::{Symbol, Symbols};
use crate::profile::elf::Segments;

/// The list has no sizes. A function ends where the next symbol starts, and no later than this.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

/// `None` if the addresses are hidden from us.
pub fn read() -> Option<Symbols> {
    parse(&std::fs::read("/proc/kallsyms").ok()?)
}

/// Reads the list again if an address lies in a module or a BPF program. One that was loaded after
/// the first reading would otherwise get the name of its neighbour.
pub fn reload_if_needed(all: &mut Symbols, mut addresses: impl Iterator<Item = u64>) {
    if addresses.any(|address| !all.fixed.contains(&address))
        && let Some(later) = read()
    {
        let before = all.names.len();
        all.names.extend(later.names);
        all.symbols
            .extend(later.symbols.iter().map(|&one| Symbol { name: one.name + before, ..one }));
        all.symbols.sort_by_key(|symbol| symbol.start);
    }
}

fn parse(list: &[u8]) -> Option<Symbols> {
    let mut all = Symbols {
        segments: Segments(vec![(0..u64::MAX, 0)]),
        names: vec![0],
        ..Symbols::default()
    };
    for line in list.split(|&byte| byte == b'\n') {
        let mut fields = line.split(u8::is_ascii_whitespace);
        let address =
            fields.next().and_then(|hex| u64::from_str_radix(str::from_utf8(hex).ok()?, 16).ok());
        let (Some(start @ 1..), Some(kind), Some(name)) = (address, fields.next(), fields.next())
        else {
            continue;
        };
        match name {
            b"_stext" => all.fixed.start = start,
            b"_etext" => all.fixed.end = start,
            _ => {}
        }
        // What is not a function has the empty name, and only ends the one before it.
        let is_function = matches!(kind, b"t" | b"T" | b"w" | b"W") && name != b"_etext";
        let place = if is_function { all.names.len() } else { 0 };
        all.symbols.push(Symbol {
            start,
            end: start.saturating_add(MAX_FUNCTION_BYTES),
            name: place,
        });
        if is_function {
            all.names.extend_from_slice(name);
            all.names.push(0);
        }
    }
    all.symbols.sort_by_key(|symbol| symbol.start);
    Some(all).filter(|all| !all.symbols.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_ends_at_the_next_symbol_and_hidden_addresses_name_nothing() {
        let all =
            parse(b"2000 T _etext\n1000 T first\n1100 t second\n9000 t fourth\t[ext4]\n").unwrap();
        let names = [0xfff, 0x10ff, 0x1100, 0x2001, 0x9010, 0x9000 + MAX_FUNCTION_BYTES]
            .map(|at| all.at(at));
        assert_eq!(
            names,
            [None, Some(&b"first"[..]), Some(b"second"), None, Some(b"fourth"), None]
        );
        assert!(parse(b"0000000000000000 T first\n").is_none());
    }
}
