//! The letters after an event: `:u`, `:kD`, `:pp`.

use super::{ParseError, syntax::Span};

const LETTERS: &str = "ukhIGHpPDeWSb";

/// What an event's modifiers ask of `perf_event_open`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Modifiers {
    /// Leaves user mode out.
    pub exclude_user: bool,
    /// Leaves the kernel out.
    pub exclude_kernel: bool,
    /// Leaves the hypervisor out.
    pub exclude_hv: bool,
    /// Leaves the idle task out.
    pub exclude_idle: bool,
    /// Counts only inside guests.
    pub exclude_host: bool,
    /// Leaves guests out. Unlike in perf, only `:H` sets it.
    pub exclude_guest: bool,
    /// The precise level, from 0 to 3.
    pub precise: u8,
    /// Stays on the PMU, whoever else wants it.
    pub pinned: bool,
    /// Has the PMU to itself while it runs.
    pub exclusive: bool,
    /// Its group may be split if it does not fit the PMU.
    pub weak: bool,
}

impl Modifiers {
    pub(super) fn are_letters(text: &str) -> bool {
        !text.is_empty() && text.chars().all(|letter| LETTERS.contains(letter))
    }

    pub(crate) fn levels(self) -> [bool; 5] {
        [
            self.exclude_user,
            self.exclude_kernel,
            self.exclude_hv,
            self.exclude_host,
            self.exclude_guest,
        ]
    }

    /// Applies `letters` on top of any earlier ones, so a group's modifiers add to its events'.
    pub(super) fn apply(&mut self, letters: Span<'_>) -> Result<(), ParseError> {
        if letters.text.is_empty() {
            return Err(letters.error("expected modifiers after the colon, such as :u"));
        }
        let has = |letter: char| letters.text.contains(letter);
        for (index, letter) in letters.text.char_indices() {
            let at = letters.at + index;
            if !LETTERS.contains(letter) {
                return Err(ParseError::new(at, format!("{letter} is not a modifier"))
                    .with_hint(format!("use letters from {LETTERS}")));
            }
            if letter == 'p' {
                if self.precise == 3 {
                    return Err(ParseError::new(at, "the highest precision level is ppp"));
                }
                self.precise += 1;
            }
        }
        include_levels(
            letters.text,
            [
                ('u', &mut self.exclude_user),
                ('k', &mut self.exclude_kernel),
                ('h', &mut self.exclude_hv),
            ],
        );
        include_levels(
            letters.text,
            [('G', &mut self.exclude_guest), ('H', &mut self.exclude_host)],
        );
        self.exclude_idle |= has('I');
        self.pinned |= has('D');
        self.exclusive |= has('e');
        self.weak |= has('W');
        Ok(())
    }
}

/// `levels` pairs each letter with its `exclude_*` flag. The first letters that name a level
/// exclude all the other levels. Later ones only include more.
fn include_levels<const N: usize>(letters: &str, levels: [(char, &mut bool); N]) {
    if !levels.iter().any(|(letter, _)| letters.contains(*letter)) {
        return;
    }
    let is_first_choice = levels.iter().all(|(_, is_excluded)| !**is_excluded);
    for (letter, is_excluded) in levels {
        *is_excluded = (is_first_choice || *is_excluded) && !letters.contains(letter);
    }
}
