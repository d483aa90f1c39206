//! Colour and width.

use ratatui::style::{Color, Style};
use unicode_width::{UnicodeWidthChar as _, UnicodeWidthStr as _};

#[derive(Clone, Copy)]
pub struct Palette {
    pub has_color: bool,
}

impl Palette {
    pub fn color(self, color: Color) -> Style {
        if self.has_color { Style::new().fg(color) } else { Style::new() }
    }
}

/// `text` in exactly `width` cells. It is cut in the middle, since names differ at either end.
pub fn fit(text: &str, width: usize) -> String {
    fn within(
        characters: impl Iterator<Item = char>,
        mut available: usize,
    ) -> impl Iterator<Item = char> {
        characters.take_while(move |one| {
            available.checked_sub(one.width().unwrap_or(0)).map(|left| available = left).is_some()
        })
    }
    let mut fitted = text.to_owned();
    if text.width() > width {
        let tail: Vec<_> = within(text.chars().rev(), width.saturating_sub(1) / 2).collect();
        fitted =
            within(text.chars(), width / 2).chain(['…']).chain(tail.into_iter().rev()).collect();
    }
    // Joined characters can be wider than their parts.
    while fitted.width() > width {
        fitted.pop();
    }
    let padding = width - fitted.width();
    fitted + &" ".repeat(padding)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_name_takes_exactly_its_width(name: String, width in 0..30usize) {
            let name = crate::text::escape(name.as_bytes());
            let fitted = fit(&name, width);
            prop_assert_eq!(fitted.width(), width);
            prop_assert!(name.width() > width || fitted.starts_with(&name));
        }
    }
}
