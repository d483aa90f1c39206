//! The grammar of an expression. Ours and perf's differ only in how a name is written.
//!
//! ```text
//! choice  = infix ["if" infix "else" choice]
//! infix   = operand (operator operand)*
//! operand = number | name | "#" word | "-" operand | "(" choice ")" | word "(" arguments ")"
//! ```

use super::{
    formula::{Builder, Formula, Step},
    operator::{FUNCTIONS, INFIX, Operator},
};
use crate::events::{ParseError, syntax::Span};

/// Deeper than any formula, and shallow enough for the stack.
pub(super) const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Names contain dashes, so a minus needs a space before it. An event that contains anything
    /// but letters, digits and `_.:-` goes in quotes.
    Own,
    /// The event tables' dialect. A dash is a minus, `@` stands for `/`, and a backslash makes
    /// `-`, `,` or `=` part of a name.
    Perf,
}

/// What an expression asks about a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The value of an event or another metric.
    Value,
    /// A fact about the machine, such as `#smt_on`.
    Constant,
    /// `source_count`: how many PMUs count the event.
    SourceCount,
    /// `has_event`
    HasEvent,
    /// `strcmp_cpuid_str`: whether the CPU matches this pattern.
    IsCpu,
}

const QUESTIONS: [(&str, Role); 3] = [
    ("source_count", Role::SourceCount),
    ("has_event", Role::HasEvent),
    ("strcmp_cpuid_str", Role::IsCpu),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub role: Role,
    /// In the syntax of an event list, whatever the dialect.
    pub text: String,
    /// Where it was written.
    pub at: usize,
}

impl Name {
    pub fn span(&self) -> Span<'_> {
        Span { at: self.at, text: &self.text }
    }
}

pub fn parse(text: Span<'_>, dialect: Dialect) -> Result<Formula<Name>, ParseError> {
    let mut parser = Parser { rest: text, dialect, builder: Builder::new() };
    parser.choice(0)?;
    parser.skip_spaces();
    match parser.rest.text.chars().next() {
        None => Ok(parser.builder.finish()),
        Some(')') => {
            Err(parser.rest.error("this bracket has no matching (").with_hint("remove it"))
        }
        Some(_) => Err(parser
            .rest
            .error("expected an operator, such as one of + - * /")
            .with_hint("a minus needs a space before it")),
    }
}

struct Parser<'a> {
    rest: Span<'a>,
    dialect: Dialect,
    builder: Builder<Name>,
}

impl<'a> Parser<'a> {
    fn push(&mut self, step: Step<Name>) -> Result<(), ParseError> {
        self.builder.push(step).map_err(|limit| ParseError { at: self.rest.at, ..limit.into() })
    }

    fn take(&mut self, length: usize) -> Span<'a> {
        let (text, rest) = self.rest.text.split_at(length);
        let taken = Span { text, ..self.rest };
        self.rest = Span { at: taken.at + length, text: rest };
        taken
    }

    fn skip_spaces(&mut self) {
        self.take(self.rest.text.len() - self.rest.text.trim_start().len());
    }

    fn eat(&mut self, mark: char) -> bool {
        self.skip_spaces();
        let is_there = self.rest.text.starts_with(mark);
        self.take(usize::from(is_there));
        is_there
    }

    fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.skip_spaces();
        let is_there = &self.rest.text[..self.word_length()] == keyword;
        if is_there {
            self.take(keyword.len());
        }
        is_there
    }

    fn word_length(&self) -> usize {
        let text = self.rest.text;
        let mut is_escaped = false;
        let is_inside = |c: char| match self.dialect {
            Dialect::Own => c.is_alphanumeric() || "_.:-".contains(c),
            Dialect::Perf => {
                std::mem::replace(&mut is_escaped, c == '\\')
                    || c.is_ascii_alphanumeric()
                    || "_.:@?=\\".contains(c)
            }
        };
        text.len() - text.trim_start_matches(is_inside).len()
    }

    fn check_depth(&self, depth: usize) -> Result<(), ParseError> {
        if depth > MAX_DEPTH {
            let message = format!("an expression can be nested at most {MAX_DEPTH} levels deep");
            return Err(self.rest.error(message).with_hint("split it up"));
        }
        Ok(())
    }

    fn choice(&mut self, depth: usize) -> Result<(), ParseError> {
        self.infix(0, depth)?;
        if self.eat_keyword("if") {
            self.infix(0, depth)?;
            if !self.eat_keyword("else") {
                return Err(self.rest.error("expected else").with_hint("write A if B else C"));
            }
            self.choice(depth + 1)?;
            self.push(Step::Choose)?;
        }
        Ok(())
    }

    /// An operand, with the operators after it whose precedence is at least `lowest`.
    fn infix(&mut self, lowest: usize, depth: usize) -> Result<(), ParseError> {
        self.operand(depth)?;
        while let Some((precedence, operator)) = self.eat_operator(lowest) {
            self.infix(precedence + 1, depth)?;
            self.push(Step::Apply(operator))?;
        }
        Ok(())
    }

    fn eat_operator(&mut self, lowest: usize) -> Option<(usize, Operator)> {
        INFIX.iter().enumerate().skip(lowest).find_map(|(precedence, operators)| {
            let (_, operator) = operators.iter().find(|(mark, _)| self.eat(*mark))?;
            Some((precedence, *operator))
        })
    }

    fn close_bracket(&mut self, opened_at: usize) -> Result<(), ParseError> {
        if self.eat(')') {
            return Ok(());
        }
        Err(ParseError::new(opened_at, "this bracket is never closed"))
    }

    fn operand(&mut self, depth: usize) -> Result<(), ParseError> {
        self.check_depth(depth)?;
        self.skip_spaces();
        let start = self.rest.at;
        if self.eat('(') {
            self.choice(depth + 1)?;
            return self.close_bracket(start);
        }
        if self.eat('-') {
            self.push(Step::Number(0.0))?;
            self.operand(depth + 1)?;
            return self.push(Step::Apply(Operator::Subtract));
        }
        if self.eat('#') {
            let name = self.name(Role::Constant)?;
            return self.push(Step::Operand(Name { at: start, ..name }));
        }
        if let Some(number) = self.number() {
            return self.push(Step::Number(number));
        }
        let is_quoted = self.rest.text.starts_with(['\'', '"']);
        let name = self.name(Role::Value)?;
        match (self.dialect, name.text.as_str()) {
            _ if is_quoted => self.push(Step::Operand(name)),
            (Dialect::Own, "duration_ns") => self.push(Step::Duration),
            (Dialect::Perf, "duration_time") => {
                self.push(Step::Duration)?;
                self.push(Step::Number(1e9))?;
                self.push(Step::Apply(Operator::Divide))
            }
            (Dialect::Perf, "NaN") => {
                Formula::undefined().steps.into_iter().try_for_each(|step| self.push(step))
            }
            _ if self.eat('(') => self.call(name.span(), depth + 1),
            _ => self.push(Step::Operand(name)),
        }
    }

    fn number(&mut self) -> Option<f64> {
        let text = self.rest.text;
        if !text.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            return None;
        }
        let mut length = self.word_length();
        // In perf's dialect a word ends at the minus of `1e-6`.
        if let Some(exponent) = text[length..].strip_prefix('-')
            && text[..length].ends_with('e')
        {
            length = text.len() - exponent.trim_start_matches(|c: char| c.is_ascii_digit()).len();
        }
        let number = text[..length].parse().ok().filter(|number: &f64| number.is_finite())?;
        self.take(length);
        Some(number)
    }

    fn name(&mut self, role: Role) -> Result<Name, ParseError> {
        self.skip_spaces();
        let start = self.rest.at;
        if let Some(quote) = ['\'', '"'].into_iter().find(|&quote| self.eat(quote)) {
            let length = self.rest.text.find(quote);
            let name =
                self.take(length.ok_or(ParseError::new(start, "this quote is never closed"))?);
            self.take(1);
            return Ok(Name { role, text: name.text.into(), at: name.at });
        }
        let word = self.take(self.word_length());
        if word.text.is_empty() {
            return Err(word.error("expected an event, a number or a bracket"));
        }
        Ok(Name { role, text: word.text.replace('@', "/").replace('\\', ""), at: start })
    }

    /// The arguments and the closing bracket of a function.
    fn call(&mut self, function: Span<'_>, depth: usize) -> Result<(), ParseError> {
        let bracket = self.rest.at - 1;
        if let Some((_, role)) = QUESTIONS.iter().find(|(name, _)| *name == function.text) {
            let name = self.name(*role)?;
            self.push(Step::Operand(name))?;
            return self.close_bracket(bracket);
        }
        let Some((_, operator)) = FUNCTIONS.iter().find(|(name, _)| *name == function.text) else {
            return Err(function
                .error(format!("there is no function {}", function.text))
                .with_hint("use min, max or d_ratio, or put an operator before the bracket"));
        };
        self.choice(depth)?;
        if !self.eat(',') {
            return Err(self.rest.error(format!("{} takes two arguments", function.text)));
        }
        self.choice(depth)?;
        self.push(Step::Apply(*operator))?;
        self.close_bracket(bracket)
    }
}

impl From<super::formula::TooLarge> for ParseError {
    fn from(limit: super::formula::TooLarge) -> Self {
        Self::new(0, limit.to_string()).with_hint("split it up")
    }
}
