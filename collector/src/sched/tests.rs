use collector_common::sched::{Introduction, Moment, TaskSnapshot};
use proptest::{prelude::*, sample::Index};

use super::{
    read_anything,
    recording::Reader,
    script::{Script, Statement},
    totals,
    writer::RecordingWriter,
};
use crate::host::text_file;

const MS: u64 = 1_000_000;

/// A fake kernel: its tasks have a runtime and a count of sleeps, and its records can be lost.
struct FakeKernel<'a> {
    writer: RecordingWriter<&'a mut Vec<u8>>,
    tasks: Vec<TaskSnapshot>,
    now: u64,
    lost: u64,
    is_losing: bool,
}

impl FakeKernel<'_> {
    /// Tasks 1 to `count` exist. Task 0 is any that is not recorded.
    fn record(count: u32, work: impl FnOnce(&mut FakeKernel<'_>)) -> Vec<u8> {
        let mut file = Vec::new();
        let writer = RecordingWriter::new(&mut file, 0).unwrap();
        let tasks = vec![TaskSnapshot::default()];
        let mut kernel = FakeKernel { writer, tasks, now: 0, lost: 0, is_losing: false };
        (1..=count).for_each(|id| _ = kernel.make(id, id));
        work(&mut kernel);
        kernel.writer.finish(kernel.now, kernel.lost).unwrap();
        file
    }

    fn make(&mut self, thread: u32, process: u32) -> usize {
        let task = self.tasks.len() as u64;
        self.tasks.push(TaskSnapshot { task, runtime: 5000 * MS, sleeps: 77 });
        let who = Introduction {
            task,
            thread,
            process,
            name: [u64::from(b't'), 0],
            is_new: 1,
            ..Introduction::default()
        };
        self.writer.add_task(&who, Some("/a")).unwrap();
        task as usize
    }

    fn burn(&mut self, task: usize, ms: u64) -> &mut Self {
        self.tasks[task].runtime += ms * MS;
        self.now += ms * MS;
        self
    }

    fn then(&mut self, kind: u16, first: usize, second: usize) -> &mut Self {
        self.tasks[first].sleeps += u64::from([Moment::BLOCKED, Moment::ENDED].contains(&kind));
        let [first, second] = [first, second].map(|task| self.tasks[task]);
        self.lost += u64::from(self.is_losing);
        if !self.is_losing {
            self.writer
                .write_record(&Moment {
                    kind,
                    status: 3 << 8,
                    cpu: 0,
                    time: self.now,
                    lost: self.lost,
                    first,
                    second,
                })
                .unwrap();
        }
        self
    }
}

fn script_of(file: &[u8]) -> Script {
    Script::from_recording(&mut Reader::new(file).unwrap()).unwrap()
}

/// On one line, in milliseconds.
fn brief(script: &Script) -> String {
    let text = script.to_string().replace("000000", "").replace("cgroup /a", "");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

const PREEMPTED: u16 = Moment::PREEMPTED;
const BLOCKED: u16 = Moment::BLOCKED;
const WOKEN: u16 = Moment::WOKEN;

#[test]
fn burns_join_up_across_preemptions_and_the_time_between_is_a_wait_for_a_cpu() {
    let file = FakeKernel::record(2, |kernel| {
        kernel
            .then(PREEMPTED, 0, 1)
            .burn(1, 3)
            .then(PREEMPTED, 1, 2)
            .burn(2, 4)
            .then(PREEMPTED, 2, 1);
        kernel.burn(1, 5).then(Moment::ENDED, 1, 0);
    });
    assert_eq!(brief(&script_of(&file)), "[t/1] burn 8 exit 3 end [t/2] start 3 burn 4 end");
    let totals = totals::read(&mut Reader::new(&file[..]).unwrap()).unwrap();
    let times = totals.iter().map(|one| [one.burn, one.sleep, one.runqueue].map(|ns| ns / MS));
    assert_eq!(Vec::from_iter(times), [[8, 0, 4], [4, 0, 5]]);
}

#[test]
fn a_tasks_wake_up_is_a_wait_and_an_interrupts_is_a_sleep() {
    let file = FakeKernel::record(2, |kernel| {
        kernel.then(PREEMPTED, 0, 2).then(BLOCKED, 2, 1).burn(1, 2).then(WOKEN, 1, 2).burn(1, 1);
        // This one finds it awake, and is of no use.
        kernel
            .then(WOKEN, 1, 2)
            .then(BLOCKED, 1, 2)
            .burn(2, 6)
            .then(WOKEN, 0, 1)
            .then(BLOCKED, 2, 1);
    });
    let mut script = script_of(&file);
    assert_eq!(brief(&script), "[t/1] burn 2 wake 2 burn 1 sleep 6 end [t/2] wait 1 2 burn 6 end");
    let mut preserved = script.clone();
    assert_eq!(
        [script.retain(&[false, true], false), preserved.retain(&[false, true], true)],
        [1, 1]
    );
    assert_eq!(
        [script, preserved].each_ref().map(brief),
        ["[t/2] burn 6 end", "[t/2] sleep 2 burn 6 end"]
    );
}

#[test]
fn a_wake_up_that_is_recorded_just_before_its_sleep_still_ends_it() {
    let file = FakeKernel::record(2, |kernel| {
        kernel.then(PREEMPTED, 0, 1).then(PREEMPTED, 0, 2).then(WOKEN, 1, 2).then(BLOCKED, 2, 0);
        kernel.burn(1, 1).then(BLOCKED, 1, 2);
    });
    assert_eq!(brief(&script_of(&file)), "[t/1] wake 2 burn 1 end [t/2] wait 1 end");
}

#[test]
fn a_loss_hides_what_it_may_have_changed_and_nothing_else() {
    let file = FakeKernel::record(3, |kernel| {
        kernel
            .then(PREEMPTED, 0, 3)
            .then(BLOCKED, 3, 0)
            .then(PREEMPTED, 0, 1)
            .then(PREEMPTED, 0, 2);
        kernel.is_losing = true;
        kernel.burn(1, 10).then(BLOCKED, 1, 0).burn(2, 20).then(WOKEN, 0, 1).then(PREEMPTED, 0, 1);
        kernel.is_losing = false;
        kernel
            .burn(1, 1)
            .then(BLOCKED, 1, 0)
            .then(BLOCKED, 2, 0)
            .then(WOKEN, 0, 3)
            .then(WOKEN, 0, 1);
    });
    assert_eq!(brief(&script_of(&file)), "[t/1] lost 31 end [t/2] burn 20 end [t/3] sleep 31 end");
}

#[test]
fn a_wait_stays_a_wait_when_its_waker_has_run_through_a_loss() {
    let file = FakeKernel::record(2, |kernel| {
        kernel.then(PREEMPTED, 0, 2).then(BLOCKED, 2, 1).lost += 1;
        kernel.burn(1, 4).then(WOKEN, 1, 2).then(BLOCKED, 1, 2);
    });
    assert_eq!(brief(&script_of(&file)), "[t/1] wake 2 burn 4 end [t/2] wait 1 4 end");
}

/// `sh -c 'sleep 0.01; exit 3'`.
const VERSION_1: &[u8] = include_bytes!("../../samples/sched-1");

#[test]
fn a_file_of_version_1_opens_whole_and_up_to_any_cut() {
    let mut reader = Reader::new(VERSION_1).unwrap();
    let totals = totals::read(&mut reader).unwrap();
    let tasks = totals
        .iter()
        .map(|one| (&*one.identity.name, one.depth, one.exit_code, one.sleep >= 10 * MS));
    assert_eq!(Vec::from_iter(tasks), [("sh", 0, Some(3), true), ("sleep", 1, Some(0), true)]);
    assert!(reader.warnings().is_empty());
    for length in super::recording::MAGIC.len()..VERSION_1.len() {
        let mut reader = Reader::new(&VERSION_1[..length]).unwrap();
        Script::from_recording(&mut reader).unwrap().plan().unwrap();
        assert!(reader.warnings()[0].contains("cut short"));
    }
}

fn refusal(text: &str) -> String {
    let error =
        Script::parse(&text.replace(';', "\n")).and_then(|script| script.plan()).unwrap_err();
    format!("{}: {}; {}", error.line.unwrap_or(0), error.message, error.hint)
}

#[test]
fn a_mistake_or_a_deadlock_is_refused_with_its_line() {
    for (text, start) in [
        ("[a/1];brun 5;end", "2: unknown statement brun; did you mean burn?"),
        ("[a/1];burn -5;end", "2: -5 is not a valid time"),
        ("[a/1];burn 1,000ms;end", "2: 1,000ms is not a valid time"),
        ("[a/1];cgroup # none;end", "2: `cgroup` needs a value"),
        ("[a/1];cgroup \"/a b\";end", "2: a cgroup takes no quotes"),
        ("burn 5", "1: this line is outside any task"),
        ("[a/1];burn 5;[b/2];end", "1: this task has no `end`"),
        ("[a/1];end;[b/1];end", "3: the task on line 1 has the id 1 too"),
        ("[a];end", "1: this heading is not valid; write a name and an id"),
        ("[a/1];wake 2;end", "2: there is no task 2"),
        ("[a/1];exit 0;burn 1;end", "3: only `end` can follow"),
        ("[a/1];cgroup /a/../..;end", "2: this cgroup lies above the root"),
        (
            "[a/1];wait 2;wake 2;end;[b/2];wait 1;wake 1;end",
            "2: [a/1] would deadlock: it waits for 2, which is itself waiting",
        ),
        (
            "[a/1];wait 2;;wait 2;end;[b/2];wake 1;end",
            "4: [a/1] would deadlock: it waits for 2, which ends without",
        ),
        (
            "[a/1];wait 2;fork 2;end;[b/2];wake 1;end",
            "2: [a/1] would deadlock: it waits for 2, which has not been forked",
        ),
        ("[a/1];fork 2;fork 2;end;[b/2];end", "3: [a/1] forks 2, which is forked elsewhere too"),
        ("[a/1];fork 2;end;[b/2];fork 1;end", "1: [a/1] never starts"),
    ] {
        assert!(refusal(text).starts_with(start), "{}", refusal(text));
    }
    assert!(
        refusal(&String::from_iter((0..20_001).map(|id| format!("[a/{id}];end;"))))
            .contains("at most 20000")
    );
}

#[test]
fn a_scripts_error_keeps_its_place_and_its_hint_as_fields() {
    let error = Script::parse("[a/1]\nburn 1; 2\nend").unwrap_err();
    let failure = error.in_file("run.txt".as_ref());
    assert!(failure.is_usage());
    assert_eq!(failure.summary(), "run.txt:2: 1; 2 is not a valid time");
    assert!(failure.hint().unwrap().starts_with("write a number of nanoseconds"));
}

#[test]
fn a_script_reads_as_people_write_it() {
    let script = Script::parse(
        "# mine\n\n[ a/b] /1 ] # first\n\tBURN 1.5ms # long\n sleep 1_000\nexit\nEnd\n",
    )
    .unwrap();
    assert_eq!(script.tasks[0].name, "a/b]");
    assert_eq!(
        script.tasks[0].statements,
        [Statement::Burn(1_500_000), Statement::Sleep(1000), Statement::Exit(0)]
    );
}

#[test]
fn a_script_reads_the_same_however_it_was_saved() {
    let text = "[a/1]\nCgroup /a#b c\t# note\nburn 1 MS\nend\n[b/2]\ncgroup /b\u{a0}# note\nEND\n";
    for bytes in text_file::saved_forms(text) {
        let tasks = Script::parse(&text_file::text_from(&bytes[..], 1).unwrap()).unwrap().tasks;
        assert_eq!([&tasks[0].cgroup, &tasks[1].cgroup], ["/a#b c", "/b"]);
        assert_eq!(tasks[0].statements, [Statement::Burn(MS)]);
    }
}

/// Records in any order, possible or not, with losses, new threads and processes, and reused ids.
fn any_recording() -> impl Strategy<Value = Vec<u8>> {
    let step = (0..=Moment::FORKED, any::<[Index; 2]>(), 0..3u64, 0..10u32);
    prop::collection::vec(step, 0..80).prop_map(|steps| {
        FakeKernel::record(3, |kernel| {
            let mut processes = vec![0, 1, 2, 3];
            for (kind, tasks, ms, chance) in steps {
                let [first, mut second] = tasks.map(|task| task.index(kernel.tasks.len()));
                if kind == Moment::FORKED {
                    let id = if chance == 1 { 3 } else { 100 + processes.len() as u32 };
                    processes.push(if chance > 5 && first > 0 { processes[first] } else { id });
                    second = kernel.make(id, processes[processes.len() - 1]);
                }
                kernel.is_losing = chance == 0;
                kernel.burn(first, ms).then(kind, first, second);
            }
        })
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_part_of_any_recording_can_end_and_survives_print_and_parse(
        file in any_recording(),
        mask: u128,
        preserves: bool,
    ) {
        let mut script = script_of(&file);
        let is_selected = |task| task == 0 || mask >> task & 1 == 1;
        let selected = Vec::from_iter((0..script.tasks.len()).map(is_selected));
        script.retain(&selected, preserves);
        prop_assert_eq!(script.plan().err(), None);
        let read = Script::parse(&script.to_string()).unwrap();
        prop_assert_eq!(read.to_string(), script.to_string());
        for (parsed, original) in read.tasks.iter().zip(&script.tasks) {
            prop_assert_eq!(&parsed.statements, &original.statements);
        }
    }

    #[test]
    fn the_list_and_the_script_agree_on_every_burn(file in any_recording()) {
        let totals = totals::read(&mut Reader::new(&file[..]).unwrap()).unwrap();
        let mut listed = Vec::from_iter(totals.iter().map(|task| task.burn));
        let mut scripted = Vec::from_iter(script_of(&file).tasks.iter().map(|task| task.burn()));
        listed.sort_unstable();
        scripted.sort_unstable();
        prop_assert_eq!(listed, scripted);
    }

    #[test]
    fn any_name_survives_print_and_parse(
        name: Vec<u8>,
        cgroup in "[ \u{a0}a#\\]/]{0,8}",
        plain in "[ a#%\\]/]{0,8}",
    ) {
        for name in [&name[..], plain.as_bytes()] {
            let mut script = Script::parse("[a/1]\nend").unwrap();
            let path = crate::cgroups::CgroupPath::parse(cgroup.as_bytes()).unwrap().to_string();
            (script.tasks[0].name, script.tasks[0].cgroup) = (crate::text::escape_cell(name), path);
            prop_assert_eq!(Script::parse(&script.to_string()).unwrap(), script);
        }
    }

    #[test]
    fn a_damaged_recording_is_read_without_a_panic(
        mut file in any_recording(),
        place: Index,
        byte: u8,
    ) {
        *place.get_mut(&mut file) = byte;
        read_anything(&file);
        read_anything(&file[super::recording::MAGIC.len() + 8..]);
    }
}
