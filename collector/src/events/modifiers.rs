//! The letters after an event: `:u`, `:kD`, `:pp`.

use super::{Mistake, syntax::Span};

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

    /// Adds `letters`. The first level that is named shuts out the others, and each further one
    /// lets itself in, so a group's levels add to those of its events.
    pub(super) fn apply(&mut self, letters: Span<'_>) -> Result<(), Mistake> {
        if letters.text.is_empty() {
            return Err(letters.mistake("expected modifiers after the colon, such as :u"));
        }
        let has = |letter: char| letters.text.contains(letter);
        for (index, letter) in letters.text.char_indices() {
            let mistake = |message: String| Err(Mistake::new(letters.at + index, message));
            match letter {
                'p' if self.precise == 3 => return mistake("the most precise level is ppp".into()),
                'p' => self.precise += 1,
                _ if LETTERS.contains(letter) => {}
                _ => {
                    return mistake(format!(
                        "{letter} is not a modifier; use letters from {LETTERS}"
                    ));
                }
            }
        }
        let admit = |named: &[char], mut excluded: Vec<&mut bool>| {
            let first = excluded.iter().all(|flag| !**flag);
            if named.iter().copied().any(has) {
                for (&letter, flag) in named.iter().zip(&mut excluded) {
                    **flag = (first || **flag) && !has(letter);
                }
            }
        };
        admit(
            &['u', 'k', 'h'],
            vec![&mut self.exclude_user, &mut self.exclude_kernel, &mut self.exclude_hv],
        );
        admit(&['G', 'H'], vec![&mut self.exclude_guest, &mut self.exclude_host]);
        self.exclude_idle |= has('I');
        self.pinned |= has('D');
        self.exclusive |= has('e');
        self.weak |= has('W');
        Ok(())
    }
}
