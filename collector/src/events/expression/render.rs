//! An expression as text in our own dialect, which parses to the same expression again.

use super::{
    formula::{Formula, Step},
    operator::{FUNCTIONS, INFIX},
};

/// A part of the text, and how tightly its outermost operator binds.
struct Part {
    text: String,
    precedence: usize,
}

const CHOICE: usize = 0;
const OPERAND: usize = INFIX.len() + 1;

impl Part {
    fn operand(text: String) -> Self {
        Self { text, precedence: OPERAND }
    }

    /// The text, in brackets if it binds less tightly than `precedence`.
    fn at(self, precedence: usize) -> String {
        if self.precedence < precedence { format!("({})", self.text) } else { self.text }
    }
}

impl<T> Formula<T> {
    pub fn render(&self, name_of: impl Fn(&T) -> String) -> String {
        let mut stack: Vec<Part> = Vec::new();
        for step in &self.steps {
            let mut pop = || stack.pop().expect("an operator follows its operands");
            let part = match step {
                Step::Number(number) => Part::operand(number.to_string()),
                Step::Duration => Part::operand("duration_ns".into()),
                Step::Operand(operand) => Part::operand(quoted(name_of(operand))),
                Step::Choose => {
                    let otherwise = pop().text;
                    let condition = pop().at(CHOICE + 1);
                    let text = format!("{} if {condition} else {otherwise}", pop().at(CHOICE + 1));
                    Part { text, precedence: CHOICE }
                }
                Step::Apply(operator) => {
                    let right = pop();
                    let left = pop();
                    let infix = INFIX.iter().zip(CHOICE + 1..).find_map(|(level, precedence)| {
                        Some((level.iter().find(|(_, own)| own == operator)?.0, precedence))
                    });
                    if let Some((mark, precedence)) = infix {
                        let mut text = left.at(precedence);
                        text += &format!(" {mark} {}", right.at(precedence + 1));
                        Part { text, precedence }
                    } else {
                        let function = FUNCTIONS.iter().find(|(_, own)| own == operator);
                        let (name, _) = function.expect("an operator is infix or a function");
                        Part::operand(format!("{name}({}, {})", left.text, right.text))
                    }
                }
            };
            stack.push(part);
        }
        stack.pop().map(|part| part.text).unwrap_or_default()
    }
}

fn quoted(name: String) -> String {
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.:-".contains(c))
        && name != "duration_ns";
    match (is_word, name.contains('\'')) {
        (true, _) => name,
        (false, false) => format!("'{name}'"),
        (false, true) => format!("\"{name}\""),
    }
}
