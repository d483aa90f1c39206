//! Turns the linker's names for Rust and C++ functions into readable ones.

use std::rc::Rc;

use crate::text::escape;

/// A symbol's name as it is shown.
pub fn readable(symbol: &[u8]) -> Rc<str> {
    escape(demangle(symbol).as_ref().map_or(symbol, String::as_bytes)).into()
}

/// Rust's or C++'s name for a symbol, without its hash or parameters.
fn demangle(symbol: &[u8]) -> Option<String> {
    let symbol = str::from_utf8(symbol).ok()?;
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return None;
    }
    let rust = rustc_demangle::try_demangle(symbol).ok().map(|name| format!("{name:#}"));
    rust.or_else(|| {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_languages_are_demangled_and_c_is_left_alone() {
        for (symbol, name) in [
            ("_ZN4shop4Cart5totalEic", Some("shop::Cart::total")),
            (
                "_ZNSt6vectorIiSaIiEE9push_backERKi",
                Some("std::vector<int, std::allocator<int> >::push_back"),
            ),
            ("_ZN4core3fmt5write17h0123456789abcdefE", Some("core::fmt::write")),
            ("_RNvCs1234_4shop5total", Some("shop::total")),
            ("f", None),
        ] {
            assert_eq!(demangle(symbol.as_bytes()).as_deref(), name);
        }
    }
}
