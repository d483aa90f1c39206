use std::collections::{BTreeMap, BTreeSet};

use proptest::{prelude::*, sample::Index};

use collector_common::Owner;

use super::{
    Ledger, RowLayout, SavedLedger,
    fixture::{Fixture, layout, selection},
};
use crate::{
    cgroups::{CgroupEvent, CgroupId, CgroupPath, Hierarchy, IDLE, Selection, UNATTRIBUTED},
    host::cpus::Cpu,
    kernel::counting::Sample,
    labels::{Filter, LabelCache, Sources},
    model::{Count, Report, Status},
    warning::Warning,
};

const TOP: CgroupId = Fixture::TOP;

fn rows<const N: usize>(rows: [(&str, u64, u64); N]) -> Vec<(String, u64, u64)> {
    rows.map(|(path, value, own)| (path.to_owned(), value, own)).into()
}

fn cycles(report: &Report, cgroup: &str) -> (Option<u64>, Status) {
    let count = report.rows().find(|row| row.cgroup() == cgroup).unwrap().counts()[0];
    (count.value, count.status)
}

#[test]
fn idle_is_beside_the_root_and_unattributed_is_within_it() {
    let mut fixture = Fixture::new(Selection::default());
    fixture.run(TOP, 1);
    fixture.run_on(0, Owner::IDLE, [10; 3]);
    fixture.run_on(0, Owner::UNATTRIBUTED, [100; 3]);
    fixture.run(CgroupId(999), 1000);
    assert_eq!(fixture.rows(), rows([("/", 1101, 1), (IDLE, 10, 10), (UNATTRIBUTED, 1100, 1100)]));
    assert_eq!(
        fixture.ledger.take_warnings(),
        [Warning::TableFull { max_cgroups: 100 }, Warning::Nameless]
    );
    assert_eq!(fixture.rows(), rows([(IDLE, 0, 0)]));
}

#[test]
fn leaves_are_scaled_before_they_are_summed() {
    let mut fixture = Fixture::new(Selection::default());
    let (dense, sparse) = (fixture.make(TOP, "dense"), fixture.make(TOP, "sparse"));
    fixture.run_on(0, Owner(dense.0), [100, 10_000, 10]);
    fixture.run_on(0, Owner(sparse.0), [100, 0, 100]);
    assert_eq!(cycles(&fixture.report(false), "/"), (Some(100_000), Status::Scaled));
}

#[test]
fn time_without_a_counter_waits_for_the_cgroups_own_rate() {
    let mut fixture = Fixture::new(Selection::default());
    let brief = fixture.make(TOP, "brief");
    fixture.run_on(0, Owner(brief.0), [90, 0, 0]);
    assert_eq!(cycles(&fixture.report(false), "/brief"), (None, Status::NotCounted));
    assert_eq!(fixture.rows(), rows([(IDLE, 0, 0)]));
    fixture.run_on(0, Owner(brief.0), [10, 30, 10]);
    assert_eq!(cycles(&fixture.report(false), "/brief"), (Some(300), Status::Scaled));
}

#[test]
fn a_cgroup_that_ends_uncounted_is_estimated_in_its_ancestor_only() {
    for is_removed in [true, false] {
        let mut fixture = Fixture::new(Selection::default());
        let parent = fixture.make(TOP, "parent");
        let brief = fixture.make(parent, "brief");
        fixture.run_on(0, Owner(brief.0), [90, 0, 0]);
        fixture.run_on(0, Owner(parent.0), [10, 20, 10]);
        if is_removed {
            fixture.remove(brief);
        }
        let report = fixture.report(!is_removed);
        assert_eq!(cycles(&report, "/parent/brief"), (None, Status::NotCounted));
        assert_eq!(
            [cycles(&report, "/parent"), cycles(&report, "/")],
            [(Some(200), Status::Scaled); 2]
        );
    }
}

#[test]
fn each_core_type_is_scaled_by_its_own_times() {
    let layout = layout(Selection::default());
    let part = |count| crate::kernel::counting::Part::exact(count, count + 1, count + 2);
    let events = Fixture::new(Selection::default()).ledger.events().clone();
    let mut fixture = Fixture::new(Selection::default());
    fixture.ledger =
        Ledger::new(layout, events, vec![vec![part(0), part(3)], Vec::new(), Vec::new()], 6);
    let mut sample = Sample::default();
    sample.push(Owner::ROOT, Cpu(0), [400, 100, 100, 0, 0, 0]);
    sample.push(Owner::ROOT, Cpu(1), [0, 0, 0, 10, 100, 10]);
    fixture.ledger.post(&sample, true);
    assert_eq!(cycles(&fixture.report(false), "/"), (Some(500), Status::Scaled));
}

#[test]
fn a_rename_takes_the_descendants_along_and_leaves_past_counts_behind() {
    let mut fixture = Fixture::new(selection(&[], &["/*/child"], &[], None));
    let old = fixture.make(TOP, "old");
    let child = fixture.make(old, "child");
    fixture.run(child, 1);
    fixture.ledger.tracker.apply(CgroupEvent::Renamed { id: old, name: b"new".into() });
    fixture.ledger.tracker.apply_renames();
    fixture.run(child, 20);
    assert_eq!(fixture.rows(), rows([("/new/child", 20, 20), ("/old/child", 1, 1)]));
    assert_eq!(fixture.rows(), rows([("/new/child", 0, 0)]));
}

#[test]
fn a_mount_of_a_subtree_gives_no_row_to_the_ancestors_that_it_hides() {
    let root_path = CgroupPath::parse(b"/docker/abc").unwrap();
    let layout = RowLayout { root_path, root_id: CgroupId(50), ..layout(Selection::default()) };
    let mut fixture = Fixture::of(layout, "");
    fixture.run(CgroupId(50), 1);
    fixture.run(CgroupId(60), 20);
    assert_eq!(
        fixture.rows(),
        rows([("/", 21, 0), ("/docker/abc", 1, 1), (IDLE, 0, 0), (UNATTRIBUTED, 20, 20)])
    );
    assert_eq!(fixture.ledger.take_warnings(), [Warning::OutsideView]);
}

#[test]
fn memory_is_bounded_and_nothing_is_lost_while_no_report_is_taken() {
    const CHURN: u64 = 30_000;
    for (depth, has_rows) in [(0, false), (1, true)] {
        let mut fixture = Fixture::new(selection(&["/jobs"], &[], &[], Some(depth)));
        let jobs = fixture.make(TOP, "jobs");
        for job in 0..CHURN {
            let id = fixture.make(jobs, job.to_string());
            fixture.run(id, 1);
            fixture.remove(id);
        }
        assert!(
            fixture.ledger.tracker.tree.len() < 10_000 && fixture.ledger.open_accounts() < 10_000
        );
        assert_eq!(
            fixture.ledger.take_warnings().contains(&Warning::RowsMerged { max_cgroups: 100 }),
            has_rows
        );
        let rows = fixture.rows();
        assert_eq!((rows[0].1, rows.iter().map(|row| row.2).sum()), (CHURN, CHURN));

        fixture.ledger.tracker.set_time(3600 * 1_000_000_000);
        fixture.run(jobs, 1);
        assert_eq!((fixture.ledger.tracker.ids().len(), fixture.ledger.tracker.tree.len()), (2, 4));
    }
}

#[test]
fn counts_for_an_unheard_cgroup_are_kept_when_its_ancestor_has_no_row() {
    let mut fixture = Fixture::new(selection(&["/shown"], &["/hidden/*"], &[], None));
    let ancestors = ["shown", "hidden"].map(|name| fixture.make(TOP, name));
    ancestors
        .into_iter()
        .for_each(|id| fixture.run_on(0, Owner(id.0 | Owner::FOR_UNKNOWN_DESCENDANTS), [5; 3]));
    assert_eq!(fixture.rows(), rows([("/shown", 5, 5), (UNATTRIBUTED, 5, 5)]));
    assert_eq!(fixture.ledger.take_warnings(), [Warning::QueueFull { max_cgroups: 100 }]);
}

#[test]
fn rows_of_zeros_do_not_crowd_out_a_row_with_counts() {
    let mut fixture = Fixture::new(selection(&[], &["/*"], &[], None));
    for job in 0..20_000 {
        let id = fixture.make(TOP, job.to_string());
        fixture.run(id, u64::from(job == 11_000));
        fixture.remove(id);
    }
    let rows = fixture.rows();
    assert!(rows.len() < 10_000 && rows.contains(&("/11000".into(), 1, 1)));
}

#[test]
fn a_walk_does_not_remove_the_cgroup_that_is_just_being_made() {
    let mut fixture = Fixture::new(selection(&[], &["/*"], &[], None));
    ["gone", "newest"].into_iter().for_each(|name| _ = fixture.make(TOP, name));
    let empty = tempfile::tempdir().unwrap();
    let walk = fixture
        .ledger
        .tracker
        .walk(&Hierarchy::in_directory(empty.path()).open().unwrap(), false)
        .unwrap();
    fixture.ledger.tracker.remove_missing(walk);
    fixture.rows();
    assert_eq!(fixture.rows(), rows([("/newest", 0, 0)]));
}

#[derive(Clone, Debug)]
enum Step {
    Make(Index, &'static str),
    Remove(Index),
    /// Any cgroup that there has ever been, since a last switch can come late.
    Run(Index, u32, u64),
    Report,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (any::<Index>(), prop::sample::select(vec!["a", "b", "ab"])).prop_map(|(parent, name)| Step::Make(parent, name)),
        2 => any::<Index>().prop_map(Step::Remove),
        4 => (any::<Index>(), 0..2u32, 1..1000u64).prop_map(|(cgroup, cpu, cycles)| Step::Run(cgroup, cpu, cycles)),
        1 => Just(Step::Report),
    ]
}

/// The ledger's rules, said as plainly as they can be, over whole paths. The root is "".
#[derive(Default)]
struct Model {
    named: Vec<&'static str>,
    /// `/**/b` is chosen.
    glob: bool,
    /// `**/ab` is excluded.
    excludes: bool,
    depth: Option<u32>,
    by_cpu: bool,
    ever: Vec<(CgroupId, String)>,
    live: BTreeMap<String, CgroupId>,
    existed: BTreeSet<String>,
    ran: Vec<(String, Option<u32>, u64)>,
}

fn is_within(path: &str, ancestor: &str) -> bool {
    format!("{path}/").starts_with(&format!("{ancestor}/"))
}

impl Model {
    fn has_choice(&self) -> bool {
        self.glob || !self.named.is_empty()
    }

    fn is_shown(&self, path: &str) -> bool {
        let is_chosen = |path: &str| {
            self.named.contains(&path)
                || (self.glob && path.ends_with("/b"))
                || (!self.has_choice() && path.is_empty())
        };
        let lineage = std::iter::successors(Some(path), |path| {
            path.rsplit_once('/').map(|(parent, _)| parent)
        });
        let depth = self.depth.unwrap_or(if self.has_choice() { 0 } else { 99 });
        lineage.take(depth as usize + 1).any(is_chosen) && !(self.excludes && path.ends_with("/ab"))
    }

    fn report(&mut self) -> Vec<(String, Option<u32>, u64, u64)> {
        let mut rows = Vec::new();
        let shown: BTreeSet<_> =
            self.ever.iter().map(|(_, path)| path).filter(|path| self.is_shown(path)).collect();
        for path in &shown {
            for cpu in if self.by_cpu { vec![Some(0), Some(1)] } else { vec![None] } {
                let within =
                    || self.ran.iter().filter(|(leaf, on, _)| *on == cpu && is_within(leaf, path));
                let in_no_other = |leaf: &str| {
                    !shown.iter().any(|other| {
                        other != path && is_within(other, path) && is_within(leaf, other)
                    })
                };
                let (value, own) = (
                    within().map(|run| run.2).sum(),
                    within().filter(|run| in_no_other(&run.0)).map(|run| run.2).sum(),
                );
                if value > 0 || (self.has_choice() && self.existed.contains(*path)) {
                    rows.push((
                        if path.is_empty() { "/".into() } else { path.to_string() },
                        cpu,
                        value,
                        own,
                    ));
                }
            }
        }
        self.ran.clear();
        self.existed = self.live.keys().cloned().collect();
        rows
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..crate::seeded() })]

    #[test]
    fn the_ledger_agrees_with_a_naive_model(
        named in prop::sample::subsequence(vec!["/a/b", "/b", "/a", "", "/a/a/a"], 0..3),
        (glob, excludes, by_cpu) in any::<(bool, bool, bool)>(),
        depth in prop::option::of(0..3u32),
        steps in prop::collection::vec(step(), 0..80),
    ) {
        let selection = selection(&named, &["/**/b"][..glob.into()], &["**/ab"][..excludes.into()], depth);
        let cpus = by_cpu.then(|| "0-1".parse().unwrap());
        let mut fixture = Fixture::of(RowLayout { by_cpu: cpus, ..layout(selection) }, "");
        let (ever, live, existed) = (vec![(TOP, String::new())], [(String::new(), TOP)].into(), [String::new()].into());
        let mut model = Model { named, glob, excludes, depth, by_cpu, ever, live, existed, ..Model::default() };
        let mut ignored = BTreeSet::new();

        for step in steps.into_iter().chain([Step::Report]) {
            let live: Vec<_> = model.live.clone().into_iter().collect();
            match step {
                Step::Make(parent, name) => {
                    let (parent, parent_id) = parent.get(&live);
                    let path = format!("{parent}/{name}");
                    if !model.live.contains_key(&path) {
                        let id = fixture.make(*parent_id, name);
                        model.ever.push((id, path.clone()));
                        model.existed.insert(path.clone());
                        model.live.insert(path, id);
                    }
                }
                Step::Remove(cgroup) => {
                    let (path, id) = cgroup.get(&live);
                    if *id != TOP && live.iter().filter(|(other, _)| is_within(other, path)).count() == 1 {
                        fixture.remove(*id);
                        model.live.remove(path);
                    }
                }
                Step::Run(cgroup, cpu, cycles) => {
                    let (id, path) = cgroup.get(&model.ever).clone();
                    // As the kernel side would: what it has been told to ignore has no owner.
                    fixture.run_on(cpu, if ignored.contains(&id) { Owner::OUTSIDE } else { Owner(id.0) }, [cycles; 3]);
                    model.ran.push((path, by_cpu.then_some(cpu), cycles));
                }
                Step::Report => {
                    let report = fixture.report(false);
                    let rows = report.rows().filter(|row| row.cgroup() != IDLE).map(|row| {
                        let count = row.counts()[0];
                        (row.cgroup().to_owned(), row.cpu().map(|cpu| cpu.0), count.value.unwrap(), count.self_value.unwrap())
                    });
                    prop_assert_eq!(rows.collect::<Vec<_>>(), model.report());
                }
            }
            for (id, is_ignored) in fixture.ledger.tracker.take_ignore_changes() {
                if is_ignored { ignored.insert(id) } else { ignored.remove(&id) };
            }
        }
    }
}

fn label_cache(selection: Selection) -> LabelCache {
    LabelCache::new(&Sources::default(), Filter::new(selection, Vec::new())).unwrap()
}

#[test]
fn each_use_of_a_name_has_a_lifetime_and_their_self_values_add_up() {
    let mut fixture = Fixture::new(Selection::everything());
    fixture.ledger.keep_lifetimes(None, 0);
    let batch = fixture.make(TOP, "batch");
    for (born, cycles) in [(100, 5), (300, 7)] {
        fixture.ledger.tracker.set_time(born);
        let job = fixture.make(batch, "job");
        let step = fixture.make(job, "step");
        fixture.run(job, 1);
        fixture.run(step, cycles);
        fixture.ledger.tracker.set_time(born + 50);
        [step, job].into_iter().for_each(|id| fixture.remove(id));
    }
    fixture.remove(batch);

    let mut label_cache = label_cache(selection(&["/batch"], &[], &[], Some(1)));
    let mut close =
        |at| fixture.ledger.close_lifetimes(&mut label_cache, at, std::time::SystemTime::now());
    assert!(close(400).is_empty(), "a last switch may still come");
    let describe = |report: &Report| {
        let row = report.rows().next().unwrap();
        let Count { value, self_value, .. } = row.counts()[0];
        format!("{} {value:?} {self_value:?} {:?}", row.cgroup(), row.duration())
    };
    assert_eq!(
        close(1 << 30).iter().map(describe).collect::<Vec<_>>(),
        [
            "/batch/job Some(6) Some(6) 50ns",
            "/batch/job Some(8) Some(8) 50ns",
            "/batch Some(14) Some(0) 350ns"
        ]
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn filtering_all_rows_gives_those_that_the_ledger_would_have_selected(
        tree in prop::collection::vec((any::<prop::sample::Index>(), "[abc]", 0..9u64), 0..20),
        named in prop::sample::subsequence(&["/", "/a", "/a/b", "/c"], 0..3),
        globs in prop::sample::subsequence(&["/*/c", "/b/**"], 0..2),
        excluded in prop::sample::subsequence(&["/**/a", "/b"], 0..2),
        depth in prop::option::of(0..3u32),
    ) {
        prop_assume!(!named.is_empty() || !globs.is_empty());
        let chosen = selection(&named, &globs, &excluded, depth);
        let [direct, mut all] = [chosen.clone(), Selection::everything()].map(|selection| {
            let (mut fixture, mut ids) = (Fixture::new(selection), vec![TOP]);
            for (parent, name, cycles) in &tree {
                ids.push(fixture.make(*parent.get(&ids), name));
                fixture.run(ids[ids.len() - 1], *cycles);
            }
            fixture.report(false)
        });
        all.label(&mut label_cache(chosen), false);
        all.drop_hidden_rows();
        let rows = |report: &Report| -> Vec<_> {
            report.rows().map(|row| (row.cgroup().to_owned(), row.counts().to_vec())).collect()
        };
        prop_assert_eq!(rows(&all), rows(&direct));
    }
}

/// The path and the cycles of each lifetime that can be closed.
fn close_lifetimes(fixture: &mut Fixture) -> Vec<(String, Option<u64>)> {
    let mut label_cache = label_cache(Selection::everything());
    let now = std::time::SystemTime::now();
    let reports = fixture.ledger.close_lifetimes(&mut label_cache, u64::MAX / 2, now);
    let rows = reports.iter().flat_map(Report::rows);
    rows.map(|row| (row.cgroup().to_owned(), row.counts()[0].value)).collect()
}

#[test]
fn a_rename_leaves_the_cgroup_that_has_taken_the_old_name_its_children() {
    let mut fixture = Fixture::new(Selection::everything());
    fixture.ledger.keep_lifetimes(None, 0);
    let old = fixture.make(TOP, "a");
    fixture.ledger.tracker.apply(CgroupEvent::Renamed { id: old, name: b"b".into() });
    let new = fixture.make(TOP, "a");
    fixture.ledger.tracker.apply_renames();
    let step = fixture.make(new, "step");
    fixture.run(step, 7);
    fixture.remove(step);
    fixture.remove(new);
    assert_eq!(
        close_lifetimes(&mut fixture),
        [("/a/step".into(), Some(7)), ("/a".into(), Some(7))]
    );
}

#[test]
fn a_lifetime_waits_for_a_child_whose_removal_is_noticed_late() {
    let mut fixture = Fixture::new(Selection::everything());
    fixture.ledger.keep_lifetimes(None, 0);
    let job = fixture.make(TOP, "job");
    let step = fixture.make(job, "step");
    fixture.run(step, 1000);
    fixture.remove(job);
    assert_eq!(close_lifetimes(&mut fixture), []);
    fixture.remove(step);
    assert_eq!(
        close_lifetimes(&mut fixture),
        [("/job/step".into(), Some(1000)), ("/job".into(), Some(1000))]
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn saved_changes_add_up_to_the_whole_state(
        steps in prop::collection::vec((0..5u8, any::<Index>(), 1..9u64), 0..60),
    ) {
        let mut fixture = Fixture::new(Selection::everything());
        fixture.ledger.keep_lifetimes(None, 0);
        let mut saved = SavedLedger::default();
        saved.apply(fixture.ledger.take_changes(true));
        let mut ids = vec![TOP];
        for (second, (kind, index, number)) in (0..).zip(steps) {
            fixture.ledger.tracker.set_time(second * 9_000_000_000);
            let id = *index.get(&ids);
            match kind {
                0 => ids.push(fixture.make(id, number.to_string())),
                1 => fixture.run(id, number),
                2 if id != TOP => fixture.remove(id),
                3 => drop(close_lifetimes(&mut fixture)),
                _ => saved.apply(fixture.ledger.take_changes(false)),
            }
        }
        saved.apply(fixture.ledger.take_changes(false));
        let mut whole = SavedLedger::default();
        whole.apply(fixture.ledger.take_changes(true));
        prop_assert_eq!(saved, whole);
    }
}
