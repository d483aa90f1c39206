//! A parsed expression. It is kept in postfix order, so that no operation on it recurses.

use super::operator::Operator;

/// For one formula, with every metric that it names written out.
const MAX_STEPS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step<T> {
    Number(f64),
    Operand(T),
    /// The interval's length in nanoseconds.
    Duration,
    Apply(Operator),
    /// `A if B else C`, after the steps of A, B and C.
    Choose,
}

/// An expression whose operands are of type `T`. Its constant parts are already computed, and the
/// side of an `if` that a constant rules out is gone, so that its events are never opened.
#[derive(Clone, Debug, PartialEq)]
pub struct Formula<T> {
    pub(super) steps: Vec<Step<T>>,
}

/// A formula whose operands are the indices of a run's events.
pub type Expression = Formula<usize>;

#[derive(Debug, PartialEq, Eq)]
pub struct TooLarge;

impl std::fmt::Display for TooLarge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a formula can have at most {MAX_STEPS} operands and operators")
    }
}

/// Builds a formula from its steps, and computes what is constant.
pub(super) struct Builder<T> {
    steps: Vec<Step<T>>,
    /// Where each value that no operator has taken yet begins.
    starts: Vec<usize>,
    /// Counts the steps that were computed away too, so that it bounds the work.
    pushed: usize,
}

impl<T> Builder<T> {
    pub fn new() -> Self {
        Self { steps: Vec::new(), starts: Vec::new(), pushed: 0 }
    }

    pub fn push(&mut self, step: Step<T>) -> Result<(), TooLarge> {
        self.pushed += 1;
        if self.pushed > MAX_STEPS {
            return Err(TooLarge);
        }
        match step {
            Step::Apply(operator) => self.apply(operator),
            Step::Choose => self.choose(),
            value => {
                self.starts.push(self.steps.len());
                self.steps.push(value);
            }
        }
        Ok(())
    }

    fn apply(&mut self, operator: Operator) {
        self.starts.pop();
        if let [.., Step::Number(left), Step::Number(right)] = self.steps[..]
            && let Some(result) = operator.apply(left, right)
        {
            self.steps.truncate(self.steps.len() - 2);
            self.steps.push(Step::Number(result));
        } else {
            self.steps.push(Step::Apply(operator));
        }
    }

    fn choose(&mut self) {
        let [chosen, condition, otherwise] = [3, 2, 1].map(|n| self.starts[self.starts.len() - n]);
        self.starts.truncate(self.starts.len() - 2);
        match self.steps[condition..otherwise] {
            [Step::Number(0.0)] => drop(self.steps.drain(chosen..otherwise)),
            [Step::Number(_)] => self.steps.truncate(condition),
            _ => self.steps.push(Step::Choose),
        }
    }

    pub fn finish(self) -> Formula<T> {
        Formula { steps: self.steps }
    }
}

impl<T> Formula<T> {
    pub fn number(number: f64) -> Self {
        Self { steps: vec![Step::Number(number)] }
    }

    pub fn operand(operand: T) -> Self {
        Self { steps: vec![Step::Operand(operand)] }
    }

    /// A formula that never has a value.
    pub fn undefined() -> Self {
        Self { steps: vec![Step::Number(0.0), Step::Number(0.0), Step::Apply(Operator::Divide)] }
    }

    pub fn times(mut self, factor: f64) -> Self {
        if factor != 1.0 {
            self.steps.extend([Step::Number(factor), Step::Apply(Operator::Multiply)]);
        }
        self
    }

    pub fn size(&self) -> usize {
        self.steps.len()
    }

    pub fn operands(&self) -> impl Iterator<Item = &T> {
        self.steps.iter().filter_map(|step| match step {
            Step::Operand(operand) => Some(operand),
            _ => None,
        })
    }

    /// Puts a formula in the place of each operand.
    pub fn substitute<U, E: From<TooLarge>>(
        &self,
        mut replacement: impl FnMut(&T) -> Result<Formula<U>, E>,
    ) -> Result<Formula<U>, E> {
        let mut builder = Builder::new();
        for step in &self.steps {
            match *step {
                Step::Operand(ref operand) => {
                    for step in replacement(operand)?.steps {
                        builder.push(step)?;
                    }
                }
                Step::Number(number) => builder.push(Step::Number(number))?,
                Step::Duration => builder.push(Step::Duration)?,
                Step::Apply(operator) => builder.push(Step::Apply(operator))?,
                Step::Choose => builder.push(Step::Choose)?,
            }
        }
        Ok(builder.finish())
    }
}

impl Expression {
    pub fn events(&self) -> impl Iterator<Item = usize> + '_ {
        self.operands().copied()
    }

    /// `None` if an event that matters has no value, or a step has no finite result.
    pub fn evaluate(&self, duration_ns: u64, value: impl Fn(usize) -> Option<f64>) -> Option<f64> {
        let mut stack: Vec<Option<f64>> = Vec::with_capacity(16);
        for step in &self.steps {
            let result = match *step {
                Step::Number(number) => Some(number),
                Step::Operand(index) => value(index),
                Step::Duration => Some(duration_ns as f64),
                Step::Apply(operator) => {
                    let right = stack.pop()?;
                    let left = stack.pop()?;
                    left.zip(right).and_then(|(left, right)| operator.apply(left, right))
                }
                Step::Choose => {
                    let otherwise = stack.pop()?;
                    let condition = stack.pop()?;
                    let chosen = stack.pop()?;
                    condition.and_then(|holds| if holds != 0.0 { chosen } else { otherwise })
                }
            };
            stack.push(result.filter(|result| result.is_finite()));
        }
        stack.pop()?
    }
}
