use proptest::prelude::*;

use super::{parser::MAX_DEPTH, *};
use crate::events::{ParseError, syntax::Span};

const NAMES: [&str; 4] = ["a", "b-c", "none", "cpu/d,cmask=1/k"];
const VALUES: [Option<f64>; 4] = [Some(6.0), Some(3.0), None, Some(0.0)];

/// The constant `#on` is 1.
fn bound(text: &str, dialect: Dialect) -> Result<Expression, ParseError> {
    parse(Span { at: 0, text }, dialect)?.substitute(|name| {
        if (name.role, name.text.as_str()) == (Role::Constant, "on") {
            return Ok(Formula::number(1.0));
        }
        let index = NAMES.iter().position(|&known| known == name.text);
        index.map(Formula::operand).ok_or(name.span().error("unknown"))
    })
}

fn value_in(text: &str, dialect: Dialect) -> Result<Option<f64>, ParseError> {
    Ok(bound(text, dialect)?.evaluate(1000, |index| VALUES[index]))
}

fn value_of(text: &str) -> Result<Option<f64>, ParseError> {
    value_in(text, Dialect::Own)
}

#[test]
fn operators_bind_as_in_arithmetic() {
    for (text, expected) in [
        ("1+a*2", 13.0),
        ("a - b-c - 1", 2.0),
        ("a/b-c/2", 1.0),
        ("-(a+'b-c')*1e3/duration_ns", -9.0),
        ("max(a, 7) + min(a, b-c)", 10.0),
        ("1 if a < 2 + 3 else 2 if a > 5 else 3", 2.0),
    ] {
        assert_eq!(value_of(text), Ok(Some(expected)), "{text}");
    }
}

#[test]
fn perfs_dialect_has_its_own_names_and_perfs_precedence() {
    for (text, expected) in [
        (r"a-b\-c", 3.0),
        (r"d_ratio(a, cpu@d\,cmask\=1@k) + 1", 1.0),
        ("a * 1e-3 / duration_time", 6000.0),
        ("a-1e1", -4.0),
        ("1 | 1 ^ 1", 1.0),
        ("1 ^ 1 & 0", 1.0),
        ("2 & 4", 1.0),
        ("7.9 % 4", 3.0),
        ("a / 2 if #on else a", 3.0),
    ] {
        assert_eq!(value_in(text, Dialect::Perf), Ok(Some(expected)), "{text}");
    }
    assert_eq!(value_in("NaN", Dialect::Perf), Ok(None));
}

#[test]
fn the_side_that_a_constant_rules_out_has_no_events() {
    let events = |text| Vec::from_iter(bound(text, Dialect::Own).unwrap().events());
    assert_eq!(events("a if #on else b-c"), [0]);
    assert_eq!(events("2 * (a if #on < 1 else b-c + none)"), [1, 2]);
}

#[test]
fn a_missing_value_or_a_division_by_zero_gives_no_value() {
    for text in ["a/none", "a/0", "1/(1/0)", "0/0", "max(none, 0)", "1 if none else 1", "a % 0"] {
        assert_eq!(value_of(text), Ok(None), "{text}");
    }
    assert_eq!(value_of("1 if a else none"), Ok(Some(1.0)));
}

#[test]
fn an_error_has_its_position() {
    for (text, at) in [
        ("a + (a", 4),
        ("a a", 2),
        ("a *", 3),
        ("a)", 1),
        ("2*'a", 2),
        ("1+x", 2),
        ("1 if a", 6),
        ("min(a)", 5),
        ("2*log(a)", 2),
    ] {
        assert_eq!(value_of(text).unwrap_err().at, at, "{text}");
    }
}

#[test]
fn nesting_and_length_work_up_to_their_limits_and_are_refused_past_them() {
    let nested = |depth: usize| format!("{}1+1*1{}", "0+1*(".repeat(depth), ")".repeat(depth));
    assert_eq!(value_of(&nested(MAX_DEPTH)), Ok(Some(2.0)));
    for text in [nested(100_000), "-".repeat(100_000), "1 if a else ".repeat(1000)] {
        assert!(value_of(&text).unwrap_err().message.contains("nested"));
    }
    let sum = |terms: usize| vec!["a"; terms].join("+");
    assert_eq!(value_of(&sum(50_000)), Ok(Some(300_000.0)));
    assert!(value_of(&sum(50_001)).unwrap_err().message.contains("at most"));
}

/// A formula with every bracket written, and its value.
fn formula() -> impl Strategy<Value = (String, f64)> {
    let leaf = prop_oneof![
        (0..100u8).prop_map(|n| (n.to_string(), f64::from(n))),
        Just(("a".to_owned(), 6.0)),
    ];
    leaf.prop_recursive(5, 32, 3, |inner| {
        let parts = (0..12usize, inner.clone(), inner.clone(), inner);
        parts.prop_map(|(which, (a, x), (b, y), (c, z))| match which {
            0 => (format!("({a} + {b})"), x + y),
            1 => (format!("({a} - {b})"), x - y),
            2 => (format!("({a} * {b})"), x * y),
            3 => (format!("({a} < {b})"), f64::from(x < y)),
            4 => (format!("({a} > {b})"), f64::from(x > y)),
            5 => (format!("({a} | {b})"), f64::from(x != 0.0 || y != 0.0)),
            6 => (format!("({a} & {b})"), f64::from(x != 0.0 && y != 0.0)),
            7 => (format!("min({a}, {b})"), if x < y { x } else { y }),
            8 => (format!("max({a}, {b})"), if x > y { x } else { y }),
            9 => (format!("d_ratio({a}, {b})"), if y == 0.0 { 0.0 } else { x / y }),
            10 => (format!("(-{a})"), 0.0 - x),
            _ => (format!("({a} if {b} else {c})"), if y == 0.0 { z } else { x }),
        })
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_formula_has_its_value_in_both_dialects((text, expected) in formula()) {
        prop_assert_eq!(value_in(&text, Dialect::Own), Ok(Some(expected)));
        prop_assert_eq!(value_in(&text, Dialect::Perf), Ok(Some(expected)));
    }

    #[test]
    fn a_rendered_formula_parses_to_itself((text, _) in formula()) {
        let expression = bound(&format!("{text} - 'cpu/d,cmask=1/k'"), Dialect::Own).unwrap();
        let rendered = expression.render(|&index| NAMES[index].into());
        prop_assert_eq!(bound(&rendered, Dialect::Own), Ok(expression));
    }

    #[test]
    fn any_text_gives_a_value_or_a_place_in_it(text in r"([a1é()'+*/ ,#@e\\-]|if|else|min){0,24}") {
        for dialect in [Dialect::Own, Dialect::Perf] {
            if let Err(error) = value_in(&text, dialect) {
                prop_assert!(text.is_char_boundary(error.at));
            }
        }
    }
}
