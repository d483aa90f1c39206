//! The operators and functions of an expression, as perf's `util/expr.y` defines them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Or,
    Xor,
    And,
    Less,
    Greater,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
    /// `d_ratio`: a quotient that is 0 where the divisor is.
    Ratio,
}

/// The operators that stand between their sides, by precedence. The first bind least.
pub const INFIX: [&[(char, Operator)]; 6] = [
    &[('|', Operator::Or)],
    &[('^', Operator::Xor)],
    &[('&', Operator::And)],
    &[('<', Operator::Less), ('>', Operator::Greater)],
    &[('+', Operator::Add), ('-', Operator::Subtract)],
    &[('*', Operator::Multiply), ('/', Operator::Divide), ('%', Operator::Remainder)],
];

pub const FUNCTIONS: [(&str, Operator); 3] =
    [("min", Operator::Min), ("max", Operator::Max), ("d_ratio", Operator::Ratio)];

impl Operator {
    /// `None` if the result is not a finite number.
    pub fn apply(self, left: f64, right: f64) -> Option<f64> {
        let result = match self {
            Self::Or => f64::from(left != 0.0 || right != 0.0),
            Self::Xor => f64::from((left != 0.0) != (right != 0.0)),
            Self::And => f64::from(left != 0.0 && right != 0.0),
            Self::Less => f64::from(left < right),
            Self::Greater => f64::from(left > right),
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left.trunc() % right.trunc(),
            Self::Min => left.min(right),
            Self::Max => left.max(right),
            Self::Ratio if right == 0.0 => 0.0,
            Self::Ratio => left / right,
        };
        result.is_finite().then_some(result)
    }
}
