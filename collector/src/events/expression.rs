//! Arithmetic over events: `1000 * cache-misses / instructions`.
//!
//! Names contain dashes, so a minus needs a space before it. An event that contains anything but
//! letters, digits and `_.:-` goes in quotes.

use super::{ParseError, syntax::Span};

/// Deeper than any formula, and shallow enough for the stack.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Number(f64),
    /// The value of the event with this index.
    Event(usize),
    Duration,
    Operator(char),
}

/// In postfix order.
#[derive(Clone, Debug, PartialEq)]
pub struct Expression(Vec<Step>);

impl Expression {
    /// `event` gives the index of the event that a name stands for.
    pub(super) fn parse(
        text: Span<'_>,
        event: &mut dyn FnMut(Span<'_>) -> Result<usize, ParseError>,
    ) -> Result<Self, ParseError> {
        let mut parser = Parser { rest: text, event, steps: Vec::new() };
        parser.sum(0)?;
        match parser.rest.text.chars().next() {
            None => Ok(Self(parser.steps)),
            Some(')') => {
                Err(parser.rest.error("this bracket has no matching (").with_hint("remove it"))
            }
            Some(_) => Err(parser
                .rest
                .error("expected one of + - * /")
                .with_hint("a minus needs a space before it")),
        }
    }

    pub fn events(&self) -> impl Iterator<Item = usize> + '_ {
        self.0
            .iter()
            .filter_map(|step| if let Step::Event(index) = step { Some(*index) } else { None })
    }

    /// `None` if an event has no value, or a step has no finite result.
    pub fn evaluate(&self, duration_ns: u64, value: impl Fn(usize) -> Option<f64>) -> Option<f64> {
        // Each level of brackets holds back at most a sum's and a product's left side.
        let mut stack = [0.0; 2 * (MAX_DEPTH + 2)];
        let mut height = 0;
        for step in &self.0 {
            let result = match *step {
                Step::Number(number) => number,
                Step::Event(index) => value(index)?,
                Step::Duration => duration_ns as f64,
                Step::Operator(operator) => {
                    height -= 2;
                    let left = stack[height];
                    let right = stack[height + 1];
                    match operator {
                        '+' => left + right,
                        '-' => left - right,
                        '*' => left * right,
                        _ => left / right,
                    }
                }
            };
            stack[height] = Some(result).filter(|result| result.is_finite())?;
            height += 1;
        }
        Some(stack[0])
    }
}

struct Parser<'a, 'b> {
    rest: Span<'a>,
    event: &'b mut dyn FnMut(Span<'_>) -> Result<usize, ParseError>,
    steps: Vec<Step>,
}

impl<'a> Parser<'a, '_> {
    fn take(&mut self, length: usize) -> Span<'a> {
        let (text, rest) = self.rest.text.split_at(length);
        let taken = Span { text, ..self.rest };
        self.rest = Span { at: taken.at + length, text: rest };
        taken
    }

    fn eat(&mut self, marks: &str) -> Option<char> {
        self.take(self.rest.text.len() - self.rest.text.trim_start().len());
        let mark = self.rest.text.chars().next().filter(|&mark| marks.contains(mark))?;
        self.take(1);
        Some(mark)
    }

    fn sum(&mut self, depth: usize) -> Result<(), ParseError> {
        self.chain("+-", |parser| parser.chain("*/", |parser| parser.operand(depth)))
    }

    fn chain(
        &mut self,
        operators: &str,
        side: impl Fn(&mut Self) -> Result<(), ParseError>,
    ) -> Result<(), ParseError> {
        side(self)?;
        while let Some(operator) = self.eat(operators) {
            side(self)?;
            self.steps.push(Step::Operator(operator));
        }
        Ok(())
    }

    fn operand(&mut self, depth: usize) -> Result<(), ParseError> {
        let mark = self.eat("('\"-");
        let opened = ParseError::new(
            self.rest.at.saturating_sub(1),
            "this bracket or quote is never closed",
        );
        match mark {
            Some('(' | '-') if depth == MAX_DEPTH => {
                return Err(self
                    .rest
                    .error(format!("an expression can be nested at most {MAX_DEPTH} levels deep"))
                    .with_hint("split it up"));
            }
            Some('(') => {
                self.sum(depth + 1)?;
                self.eat(")").ok_or(opened)?;
            }
            Some('-') => {
                self.steps.push(Step::Number(0.0));
                self.operand(depth + 1)?;
                self.steps.push(Step::Operator('-'));
            }
            Some(quote) => {
                let name = self.take(self.rest.text.find(quote).ok_or(opened)?);
                self.take(1);
                self.steps.push(Step::Event((self.event)(name)?));
            }
            None => {
                let is_name = |c: char| c.is_alphanumeric() || "_.:-".contains(c);
                let word =
                    self.take(self.rest.text.find(|c| !is_name(c)).unwrap_or(self.rest.text.len()));
                let is_number = word.text.starts_with(|c: char| c.is_ascii_digit() || c == '.');
                let step = match (word.text, word.text.parse()) {
                    ("", _) => return Err(word.error("expected an event, a number or a bracket")),
                    ("duration_ns", _) => Step::Duration,
                    (_, Ok(number)) if is_number => Step::Number(number),
                    _ => Step::Event((self.event)(word)?),
                };
                self.steps.push(step);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `a` is 6, `b-c` is 3 and `none` has no value.
    fn value_of(text: &str) -> Result<Option<f64>, ParseError> {
        let mut event = |name: Span<'_>| {
            ["a", "b-c", "none"]
                .iter()
                .position(|&known| known == name.text)
                .ok_or(name.error("unknown"))
        };
        let expression = Expression::parse(Span { at: 0, text }, &mut event)?;
        Ok(expression.evaluate(1000, |index| [Some(6.0), Some(3.0), None][index]))
    }

    #[test]
    fn operators_bind_as_in_arithmetic() {
        for (text, expected) in [
            ("1+a*2", 13.0),
            ("a - b-c - 1", 2.0),
            ("a/b-c/2", 1.0),
            ("-(a+'b-c')*1e3/duration_ns", -9.0),
        ] {
            assert_eq!(value_of(text), Ok(Some(expected)), "{text}");
        }
    }

    #[test]
    fn a_missing_value_or_a_division_by_zero_gives_no_value() {
        for text in ["a/none", "a/0", "1/(1/0)", "0/0"] {
            assert_eq!(value_of(text), Ok(None), "{text}");
        }
    }

    #[test]
    fn an_error_has_its_position() {
        for (text, at) in
            [("a + (a", 4), ("a a", 2), ("a *", 3), ("a)", 1), ("2*'a", 2), ("1+x", 2)]
        {
            assert_eq!(value_of(text).unwrap_err().at, at, "{text}");
        }
    }

    #[test]
    fn nesting_works_up_to_its_limit_and_is_refused_past_it() {
        let nested = |depth: usize| format!("{}1+1*1{}", "0+1*(".repeat(depth), ")".repeat(depth));
        assert_eq!(value_of(&nested(MAX_DEPTH)), Ok(Some(2.0)));
        assert!(value_of(&nested(100_000)).unwrap_err().message.contains("nest"));
    }

    fn formula() -> impl Strategy<Value = (String, f64)> {
        (1..100u8).prop_map(|n| (n.to_string(), f64::from(n))).prop_recursive(5, 32, 2, |inner| {
            (inner.clone(), 0..3usize, inner).prop_map(|((a, x), operator, (b, y))| {
                (
                    format!("({a} {} {b})", ["+", "-", "*"][operator]),
                    [x + y, x - y, x * y][operator],
                )
            })
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_formula_has_its_value((text, expected) in formula()) {
            prop_assert_eq!(value_of(&text), Ok(Some(expected)));
        }

        #[test]
        fn any_text_gives_a_value_or_a_place_in_it(text in "[a1é()'+*/ -]{0,24}") {
            if let Err(error) = value_of(&text) {
                prop_assert!(text.is_char_boundary(error.at));
            }
        }
    }
}
