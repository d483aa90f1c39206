//! perf's event syntax, as a tree. Nothing here knows which names exist.
//!
//! ```text
//! list  = item ("," item)*
//! item  = event | [word] "{" event ("," event)* "}" [":" modifiers]
//! event = head ["/" [term ("," term)*] "/" [[":"] modifiers]]
//! term  = word ["=" (word | "'" text "'")]
//! ```

use super::ParseError;
use crate::{error::Failure, text::unescape};

/// A piece of the list, and where it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span<'a> {
    pub at: usize,
    pub text: &'a str,
}

impl Span<'_> {
    pub fn error(self, message: impl Into<String>) -> ParseError {
        ParseError::new(self.at, message)
    }

    /// A failure that this piece of the list has led to.
    pub fn failure(self, failure: &Failure) -> ParseError {
        // Its text is escaped again when it is printed.
        let plain = |text: &str| String::from_utf8_lossy(&unescape(text.as_bytes())).into_owned();
        ParseError { hint: failure.hint().map(plain), ..self.error(plain(&failure.summary())) }
    }

    /// The parts before and after the first `separator`.
    pub fn split(self, separator: char) -> (Self, Option<Self>) {
        self.cut(self.text.find(separator))
    }

    /// The same, for the last.
    pub fn split_last(self, separator: char) -> (Self, Option<Self>) {
        self.cut(self.text.rfind(separator))
    }

    fn cut(self, index: Option<usize>) -> (Self, Option<Self>) {
        let Some(index) = index else { return (self, None) };
        let after = Self { at: self.at + index + 1, text: &self.text[index + 1..] };
        (Self { text: &self.text[..index], ..self }, Some(after))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term<'a> {
    pub name: Span<'a>,
    pub value: Option<Span<'a>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Spec<'a> {
    pub whole: Span<'a>,
    /// Everything before the slashes. What its colons mean depends on the name.
    pub head: Span<'a>,
    pub terms: Option<Vec<Term<'a>>>,
    /// The modifiers after the slashes.
    pub modifiers: Option<Span<'a>>,
}

/// One event, or several in braces.
#[derive(Debug, PartialEq, Eq)]
pub struct Item<'a> {
    pub specs: Vec<Spec<'a>>,
    pub braced: bool,
    pub modifiers: Option<Span<'a>>,
}

pub fn parse(list: &str) -> Result<Vec<Item<'_>>, ParseError> {
    let mut parser = Parser { list, at: 0 };
    let mut items = vec![parser.item()?];
    while parser.eat(',') {
        items.push(parser.item()?);
    }
    match parser.rest().chars().next() {
        None => Ok(items),
        Some('}') => {
            Err(ParseError::new(parser.at, "this brace has no matching {").with_hint("remove it"))
        }
        Some(_) => Err(ParseError::new(parser.at, "expected a comma between events")),
    }
}

/// The terms of a sysfs alias, such as `event=0xcd,umask=0x1`.
pub fn parse_terms(terms: &str) -> Result<Vec<Term<'_>>, ParseError> {
    Parser { list: terms, at: 0 }.terms()
}

/// A number as perf writes it: decimal, or hex after `0x`.
pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}

struct Parser<'a> {
    list: &'a str,
    at: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.list[self.at..]
    }

    fn skip_spaces(&mut self) {
        self.at = self.list.len() - self.rest().trim_start().len();
    }

    fn eat(&mut self, mark: char) -> bool {
        self.skip_spaces();
        self.eat_here(mark)
    }

    fn eat_here(&mut self, mark: char) -> bool {
        let found = self.rest().starts_with(mark);
        self.at += usize::from(found);
        found
    }

    /// Everything up to a space, punctuation of the grammar, or one of `also`.
    fn word(&mut self, also: &str) -> Span<'a> {
        let ends = |c: char| c.is_whitespace() || ",{}/".contains(c) || also.contains(c);
        let rest = self.rest();
        let word = Span { at: self.at, text: &rest[..rest.find(ends).unwrap_or(rest.len())] };
        self.at += word.text.len();
        word
    }

    fn item(&mut self) -> Result<Item<'a>, ParseError> {
        self.skip_spaces();
        let start = self.at;
        // perf lets a group have a name, which means nothing to a count.
        self.word("");
        let brace = self.at;
        if !self.eat_here('{') {
            self.at = start;
            return Ok(Item { specs: vec![self.spec()?], braced: false, modifiers: None });
        }
        let mut specs = vec![self.spec()?];
        while self.eat(',') {
            specs.push(self.spec()?);
        }
        if !self.eat('}') {
            return Err(ParseError::new(brace, "this brace is never closed")
                .with_hint("end the group with }"));
        }
        let modifiers = self.eat_here(':').then(|| self.word(""));
        Ok(Item { specs, braced: true, modifiers })
    }

    fn spec(&mut self) -> Result<Spec<'a>, ParseError> {
        self.skip_spaces();
        let head = self.word("");
        if self.rest().starts_with('{') {
            return Err(ParseError::new(self.at, "groups cannot be nested")
                .with_hint("remove these braces"));
        }
        if head.text.is_empty() {
            return Err(head
                .error("expected the name of an event")
                .with_hint("`collector list` shows this machine's events"));
        }
        let mut terms = None;
        let mut modifiers = None;
        let slash = self.at;
        if self.eat_here('/') {
            terms = Some(self.terms()?);
            if !self.eat('/') {
                return Err(ParseError::new(slash, "this slash is never closed")
                    .with_hint("end the terms with /"));
            }
            let colon = self.eat_here(':');
            modifiers = Some(self.word("")).filter(|word| colon || !word.text.is_empty());
        }
        let whole = Span { at: head.at, text: &self.list[head.at..self.at] };
        Ok(Spec { whole, head, terms, modifiers })
    }

    fn terms(&mut self) -> Result<Vec<Term<'a>>, ParseError> {
        let mut terms = Vec::new();
        self.skip_spaces();
        if self.rest().starts_with('/') {
            return Ok(terms);
        }
        loop {
            self.skip_spaces();
            let name = self.word("=");
            if name.text.is_empty() {
                return Err(name.error("expected a term, such as event=0xc0"));
            }
            let value = if self.eat('=') { Some(self.value()?) } else { None };
            terms.push(Term { name, value });
            if !self.eat(',') {
                return Ok(terms);
            }
        }
    }

    fn value(&mut self) -> Result<Span<'a>, ParseError> {
        self.skip_spaces();
        let start = self.at;
        let value = match ['\'', '"'].into_iter().find(|&quote| self.eat_here(quote)) {
            None => self.word(""),
            Some(quote) => {
                let Some((text, _)) = self.rest().split_once(quote) else {
                    return Err(ParseError::new(start, "this quote is never closed"));
                };
                self.at += text.len() + 1;
                Span { at: start + 1, text }
            }
        };
        if value.text.is_empty() { Err(value.error("expected a value after =")) } else { Ok(value) }
    }
}
