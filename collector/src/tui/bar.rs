//! The top-down bar: where a cgroup's pipeline slots went, at a glance.

use ratatui::style::Color;

/// Each category has its own character, so that the bar can be read without colours.
const CATEGORIES: [(&str, char, Color); 5] = [
    ("retiring", '█', Color::Green),
    ("bad-speculation", '▓', Color::Red),
    ("frontend-bound", '▒', Color::Yellow),
    ("backend-bound", '░', Color::Blue),
    ("smt-contention", '·', Color::Magenta),
];

/// The character of a top-down metric. Its column's heading starts with it, as the bar's legend.
pub fn mark_of(metric: &str) -> Option<char> {
    CATEGORIES.iter().find(|(name, ..)| *name == metric).map(|&(_, mark, _)| mark)
}

struct Segment {
    column: usize,
    mark: char,
    color: Color,
}

pub struct Bar {
    segments: Vec<Segment>,
    pub width: usize,
}

impl Bar {
    /// `None` unless the four main categories are counted, and the screen has room. `column_of`
    /// finds a top-down metric by its name.
    pub fn of(column_of: impl Fn(&str) -> Option<usize>, screen_width: usize) -> Option<Self> {
        let segment = |&(name, mark, color): &(&str, char, Color)| {
            Some(Segment { column: column_of(name)?, mark, color })
        };
        CATEGORIES[..4].iter().try_for_each(|category| segment(category).map(drop))?;
        let width = match screen_width {
            ..60 => return None,
            60..120 => 10,
            120.. => 20,
        };
        Some(Self { segments: CATEGORIES.iter().filter_map(segment).collect(), width })
    }

    /// The pieces of one row's bar. `None` if a share is unknown.
    pub fn draw(&self, share_in: impl Fn(usize) -> Option<f32>) -> Option<Vec<(String, Color)>> {
        let shares = self.segments.iter().map(|segment| share_in(segment.column));
        let lengths = lengths(&shares.collect::<Option<Vec<_>>>()?, self.width)?;
        let piece = |(segment, length): (&Segment, usize)| {
            (segment.mark.to_string().repeat(length), segment.color)
        };
        Some(self.segments.iter().zip(lengths).map(piece).collect())
    }
}

/// Rounds where each share ends, so that the lengths add up to `width`.
fn lengths(shares: &[f32], width: usize) -> Option<Vec<usize>> {
    let total = Some(shares.iter().sum::<f32>()).filter(|&total| total > 0.0)?;
    let mut sum = 0.0;
    let mut start = 0;
    let length = |share: &f32| {
        sum += share;
        let end = ((sum / total * width as f32).round() as usize).clamp(start, width);
        end - std::mem::replace(&mut start, end)
    };
    Some(shares.iter().map(length).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_pieces_fill_the_bar_in_proportion(shares in prop::collection::vec(0.01..100f32, 5)) {
            let lengths = super::lengths(&shares, 20).unwrap();
            prop_assert_eq!(lengths.iter().sum::<usize>(), 20);
            let total: f32 = shares.iter().sum();
            for (length, share) in lengths.iter().zip(&shares) {
                prop_assert!((*length as f32 - 20.0 * share / total).abs() <= 1.01);
            }
        }
    }
}
