use collector_common::Owner;
use proptest::prelude::*;
use ratatui::{
    buffer::Buffer,
    crossterm::event::{KeyCode, KeyEvent},
    layout::Rect,
};

use super::{screen, style::Palette, timeline::Timeline, view::View};
use crate::{
    cgroups::Selection,
    labels::{Filter, LabelCache, Sources},
    ledger::fixture::Fixture,
};

/// Thirty intervals, in the last of which a container gets four times as busy.
fn view() -> View {
    let mut fixture = Fixture::new(Selection::default());
    let mut label_cache =
        LabelCache::new(&Sources::default(), Filter::new(Selection::default(), Vec::new()))
            .unwrap();
    let slice = fixture.make(Fixture::TOP, "system.slice");
    let [db, web] = ["db.service".into(), format!("docker-{}.scope", "a1".repeat(32))]
        .map(|name: String| fixture.make(slice, name));
    let mut view = View::new("host".into(), Timeline::default());
    for interval in 1..=30 {
        fixture.run_on(0, Owner(db.0), [1_000_000_000, 1_500_000_000, 500_000_000]);
        fixture.run(web, if interval == 30 { 800_000_000 } else { 200_000_000 });
        let mut report = fixture.report(false);
        report.label(&mut label_cache, true);
        view.timeline.push(&report);
        view.tick();
    }
    view
}

/// Without the title, whose time is in the local zone.
fn drawn(view: &mut View, width: u16, height: u16) -> String {
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    screen::draw(view, Palette { has_color: false }, buffer.area, &mut buffer);
    let line =
        |y| String::from_iter((0..width).map(|x| buffer[(x, y)].symbol())).trim_end().to_owned();
    Vec::from_iter((1..height).map(line)).join("\n")
}

fn press(view: &mut View, keys: impl IntoIterator<Item = KeyCode>) {
    keys.into_iter().for_each(|key| _ = view.press(KeyEvent::from(key)));
}

#[test]
fn the_screen_matches_its_snapshot() {
    let mut view = view();
    press(&mut view, [KeyCode::Down; 3]);
    insta::assert_snapshot!("tree", drawn(&mut view, 80, 24));
}

#[test]
fn the_cursor_stays_with_its_cgroup_while_the_order_changes() {
    let mut view = view();
    let names = |view: &View| Vec::from_iter(view.entries.iter().map(|entry| entry.name()));
    press(&mut view, [KeyCode::Down, KeyCode::Down, KeyCode::Char('c')]);
    assert_eq!(names(&view), ["/", "system.slice", "docker/a1a1a1a1a1a1", "db.service", "(idle)"]);
    assert_eq!(view.cursor, 3);
    press(&mut view, [KeyCode::Left, KeyCode::Left]);
    assert_eq!((names(&view).len(), view.cursor), (3, 1));
}

#[cfg(feature = "parquet")]
#[test]
fn a_gap_is_shown_at_the_interval_that_follows_it_and_nowhere_else() {
    use crate::{
        output::{Format, Writer},
        stored::tests::{counted, report},
    };
    let runs = tempfile::tempdir().unwrap();
    for second in [1, 5, 6] {
        let file = std::fs::File::create(runs.path().join(format!("{second}.csv"))).unwrap();
        Writer::new(file, Format::Csv)
            .write(&report(second, &[("/", [counted(1, 1); 2])]))
            .unwrap();
    }
    let stored_run =
        super::stored_run::StoredRun::open(runs.path(), &Default::default(), &Default::default());
    let mut view = View::new("n".into(), Timeline::of(stored_run.unwrap()));
    view.refresh();
    for follows_the_gap in [false, true, false] {
        let screen = drawn(&mut view, 80, 24);
        assert_eq!(
            screen.starts_with("gap: no counts are stored for 3.00s"),
            follows_the_gap,
            "{screen}"
        );
        view.tick();
    }
}

#[test]
fn the_help_fits_the_smallest_screen() {
    let help = include_str!("help.txt");
    assert!(help.lines().count() <= 24 && help.lines().all(|line| line.len() <= 80));
}

fn any_key() -> impl Strategy<Value = KeyCode> {
    use KeyCode::*;
    let named =
        prop::sample::select(&[Up, Down, Left, Right, Enter, Esc, PageDown, End, Backspace]);
    prop_oneof![named, prop::char::range(' ', '~').prop_map(Char)]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_keys_on_any_screen_leave_the_cursor_on_a_line_in_view(
        steps in prop::collection::vec((any_key(), 0..130u16, 0..50u16), 0..20),
    ) {
        let mut view = view();
        for (key, width, height) in steps {
            press(&mut view, [key]);
            drawn(&mut view, width, height);
            prop_assert!(view.cursor < view.entries.len().max(1));
            prop_assert!(view.shows_help || (view.first_line..view.first_line + view.page).contains(&view.cursor));
        }
    }
}
