//! The layout of every table for people: column widths, alignment and gaps.
//!
//! Widths are in terminal cells, so a CJK character takes two. A cell that is wider than its column
//! is never cut: it pushes the rest of its own line to the right.

use std::iter::repeat_n;

use unicode_width::UnicodeWidthStr as _;

/// A column grows no wider than this, so that one very long cell does not widen every line.
const MAX_WIDTH: usize = 256;
const DEFAULT_GAP: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Alignment {
    Left,
    Right,
}

/// How one column is laid out.
#[derive(Clone, Copy, Debug)]
pub struct ColumnLayout {
    alignment: Alignment,
    width: usize,
    is_fixed: bool,
    gap: usize,
}

impl ColumnLayout {
    /// For names. It grows to fit its cells, and starts two spaces after the previous column.
    pub const LEFT: Self =
        Self { alignment: Alignment::Left, width: 0, is_fixed: false, gap: DEFAULT_GAP };
    /// For numbers. Apart from its alignment, it is like [`Self::LEFT`].
    pub const RIGHT: Self = Self { alignment: Alignment::Right, ..Self::LEFT };

    pub const fn min_width(self, width: usize) -> Self {
        Self { width, ..self }
    }

    /// The column keeps this width, whatever its cells hold.
    pub const fn fixed_width(self, width: usize) -> Self {
        Self { width, is_fixed: true, ..self }
    }

    /// The number of spaces before the column. The first column of a table has none.
    pub const fn gap(self, gap: usize) -> Self {
        Self { gap, ..self }
    }
}

/// The columns of a table.
///
/// [`Self::render`] lays out rows that are all in memory. For a large table, call [`Self::fit`]
/// with every row, and then [`Self::push_line`] with every row.
#[derive(Clone, Debug)]
pub struct TableLayout {
    columns: Vec<ColumnLayout>,
}

impl TableLayout {
    pub fn new(columns: impl IntoIterator<Item = ColumnLayout>) -> Self {
        Self { columns: columns.into_iter().collect() }
    }

    /// Widens the columns to hold this row.
    pub fn fit(&mut self, cells: &[impl AsRef<str>]) {
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            if !column.is_fixed {
                column.width = column.width.max(cell.as_ref().width().min(MAX_WIDTH));
            }
        }
    }

    /// Appends one row and a newline to `text`.
    ///
    /// A row may have fewer cells than the table has columns. Its last cell gets no padding on the
    /// right.
    pub fn push_line(&self, text: &mut String, cells: &[impl AsRef<str>]) {
        for (index, (column, cell)) in self.columns.iter().zip(cells).enumerate() {
            let cell = cell.as_ref();
            if index > 0 {
                text.extend(repeat_n(' ', column.gap));
            }
            let padding = || repeat_n(' ', column.width.saturating_sub(cell.width()));
            if column.alignment == Alignment::Right {
                text.extend(padding());
            }
            text.push_str(cell);
            if column.alignment == Alignment::Left && index + 1 < cells.len() {
                text.extend(padding());
            }
        }
        text.push('\n');
    }

    /// Fits the columns to `rows`, and returns a line for each row.
    pub fn render<Cell: AsRef<str>>(mut self, rows: &[impl AsRef<[Cell]>]) -> String {
        for row in rows {
            self.fit(row.as_ref());
        }
        let mut text = String::new();
        for row in rows {
            self.push_line(&mut text, row.as_ref());
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_display_width() {
        let layout =
            TableLayout::new([ColumnLayout::RIGHT, ColumnLayout::LEFT, ColumnLayout::LEFT]);
        let text = layout.render(&[["1", "日本", "/a"], ["200", "x", "/long"]]);
        assert_eq!(text, "  1  日本  /a\n200  x     /long\n");
    }

    #[test]
    fn a_cell_that_overflows_a_fixed_column_moves_only_its_own_line() {
        let number = ColumnLayout::RIGHT.fixed_width(3);
        let layout = TableLayout::new([number, number.gap(1), ColumnLayout::LEFT]);
        let text = layout.render(&[["1", "2", "a"], ["12345", "2", "b"]]);
        assert_eq!(text, "  1   2  a\n12345   2  b\n");
    }

    #[test]
    fn a_very_long_cell_is_kept_whole_and_widens_its_column_only_to_the_limit() {
        let long = "x".repeat(2 * MAX_WIDTH);
        let text = TableLayout::new([ColumnLayout::LEFT; 2]).render(&[[&*long, "a"], ["y", "b"]]);
        assert_eq!(text, format!("{long}  a\n{:MAX_WIDTH$}  b\n", "y"));
    }

    #[test]
    fn a_short_row_ends_after_its_last_cell() {
        let layout = TableLayout::new([ColumnLayout::LEFT.min_width(4); 2]);
        assert_eq!(layout.render(&[vec!["a", "b"], vec!["c"]]), "a     b\nc\n");
    }
}
