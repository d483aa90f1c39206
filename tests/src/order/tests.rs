//! The rules, tried on small made-up crates.

use std::{
    env, fs, process,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::rules::violations;

const PAGE: &str = "| directory | holds |\n|---|---|\n| `low` | |\n| `left`, `right` | |\n";

fn check(files: &[(&str, &str)]) -> Vec<String> {
    static CRATES: AtomicUsize = AtomicUsize::new(0);
    let number = CRATES.fetch_add(1, Ordering::Relaxed);
    let source = env::temp_dir().join(format!("collector-order-{}-{number}", process::id()));
    for (path, text) in files {
        let path = source.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let violations = violations(&source, PAGE);
    fs::remove_dir_all(source).unwrap();
    violations
}

/// Checks a directory in which `a.rs` uses `b.rs`, with more code in `mod.rs` and in `b.rs`.
fn check_directory(mod_rs: &str, b_rs: &str) -> Vec<String> {
    check(&[
        ("lib.rs", "mod low; pub use low::a::A as Public;"),
        ("low/mod.rs", &format!("pub mod a; mod b; {mod_rs}")),
        ("low/a.rs", "use super::b::B; pub struct A(B); pub const fn make() {}"),
        ("low/b.rs", &format!("{b_rs}\npub struct B;")),
    ])
}

#[test]
fn a_cycle_is_found_however_the_import_is_spelled() {
    let cases = [
        ("", "use super::a::A;"),
        ("", "use crate::{low::{a::{self, A as Other}}};"),
        ("", "fn f<'a>(_: &'a u8, _: char) { g('\"', 0..crate::low::a::make()) }"),
        ("", "fn f(_: self::super::a::A) {}"),
        ("", "use crate::low; fn f(_: low::a::A) {}"),
        ("", "use crate::Public;"),
        ("", "mod inner { use super::super::a::A; }"),
        ("", "#[cfg(test)] use std::fs; use super::a::A;"),
        ("", "struct S { #[cfg(test)] x: u8, a: super::a::A }"),
        ("pub use a::A;", "use super::A;"),
        ("pub(crate) use self::a::*;", "use super::make;"),
        ("pub use a::A;", "use super::*; fn f(_: A) {}"),
    ];
    for (mod_rs, b_rs) in cases {
        let found = check_directory(mod_rs, b_rs);
        assert_eq!(found.len(), 1, "{b_rs}: {found:?}");
        assert!(found[0].contains("low/a.rs uses") && found[0].contains("low/b.rs uses"), "{b_rs}");
    }
}

#[test]
fn comments_strings_and_test_code_import_nothing() {
    let cases = [
        "/// See [`super::a::A`].",
        "/* /* nested */ super::a::A */",
        r#"const S: &str = "\" super::a::A";"#,
        r##"const S: &str = r#"" super::a::A"#;"##,
        "#[cfg(test)] mod tests { fn f() {} use crate::low::a::A; }",
        "#[cfg(all(test, unix))] fn f<T, U>() { super::a::make() }",
        "#[cfg(test)] mod not_even_read;",
    ];
    for b_rs in cases {
        assert_eq!(check_directory("", b_rs), [""; 0], "{b_rs}");
    }
}

#[test]
fn a_child_may_use_an_item_of_mod_rs_only_while_mod_rs_does_not_use_the_child() {
    let child = "use super::Shared;";
    assert_eq!(check_directory("pub use b::B; struct Shared { b: u8 }", child), [""; 0]);
    for mod_rs in ["struct Shared(b::B);", "pub use b::B; struct Shared(B);"] {
        let found = check_directory(mod_rs, child);
        assert_eq!(found.len(), 1, "{mod_rs}: {found:?}");
        assert!(found[0].contains("low/b.rs uses super::Shared from low/mod.rs"), "{found:?}");
    }
}

#[test]
fn a_cycle_through_a_subdirectory_names_every_file() {
    let found = check(&[
        ("lib.rs", "mod low;"),
        ("low/mod.rs", "mod a; mod b; mod sub;"),
        ("low/a.rs", "struct A(super::b::B);"),
        ("low/b.rs", "struct B(super::sub::X);"),
        ("low/sub/mod.rs", "mod x; mod y; pub use x::X;"),
        ("low/sub/x.rs", "struct X;"),
        ("low/sub/y.rs", "struct Y(crate::low::a::A);"),
    ]);
    let expected = "import cycle:
    low/a.rs uses super::b::B from low/b.rs
    low/b.rs uses super::sub::X from low/sub/x.rs
    low/sub/y.rs uses crate::low::a::A from low/a.rs";
    assert_eq!(found, [expected]);
}

#[test]
fn the_top_level_imports_only_from_earlier_rows_of_the_table() {
    let found = check(&[
        ("lib.rs", "mod low; mod left; mod right; mod new; pub use right::R;"),
        ("low.rs", "pub struct Low; pub use crate::right::R;"),
        ("left.rs", "use crate::{R, low::Low};"),
        ("right.rs", "pub struct R(super::low::Low);"),
        ("new.rs", ""),
    ]);
    let expected = [
        "left.rs imports from right, which is not above left",
        "low.rs imports from right, which is not above low",
        "the table of directories lacks new",
    ];
    assert_eq!(found, expected);
}
