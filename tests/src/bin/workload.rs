//! Work whose counts are known.
//!
//! Each line of input, or each argument, is a list of steps with `;` between them. A line of input
//! is answered with its last step's number.
//!
//! | step | what it does |
//! |---|---|
//! | `touch N` | causes N page faults |
//! | `thrash FILE` | reads pages of a file at random, for ever |
//! | `call N` | calls `getppid` N times |
//! | `emit TYPE CONFIG CONFIG1 N` | causes that event of the stand-in PMU N times |
//! | `loop N` | runs N instructions in user mode |
//! | `burn MS` | runs for that much CPU time |
//! | `clock MS` | reads the clock in the vDSO for that long |
//! | `spin` | runs for ever, with no system call |
//! | `split N`, `frameless N`, `fault PLACE N` | run the functions of `collector_tests::code` |
//! | `name NAME` | names its thread; `%XX` is a byte |
//! | `nap N US` | sleeps N times |
//! | `pin CPU` | stays on that CPU |
//! | `write FILE` | writes `0` to a file, such as a `cgroup.procs` |
//! | `tour DIR N` | moves itself through the cgroups 0 to N - 1 there, with `call` 1 + number % 7 in each |
//! | `watch FILE` | calls `getppid` until the file's first word is set, and keeps the count in its second |
//! | `await FILE` | sleeps until that first word is set |
//! | `echo DIR`, `ping DIR BURSTS TRIPS CLOCK` | the two ends of `Pair` |
//! | `rally DIR MS PATTERN STEP N` | one end of `Pair::rally`; gives the sum of the numbers that it ran STEP with |
//! | `crowd DIR N MS` | for that long, runs a child in each of the cgroups 0 to N - 1 there, which wakes often |
//! | `repeat N ...`, `fork ...`, `thread ...` | runs the rest of the line so, and waits for it |
//! | `chain ...`, `signal ...` | runs the rest of the line below the calls of `collector_tests::chain`, or in a signal handler |
//! | `beside ...` | runs the rest of the line in a thread, and gives the thread's id at once |

use std::{
    env,
    fs::{self, File},
    io::{self, Read as _, Write as _},
    sync::{atomic::Ordering, mpsc},
    thread,
    time::Duration,
};

use collector_tests::{chain, code, stand_in::FIRST_DESCRIPTOR};
use rustix::{
    process::{WaitOptions, getppid, wait},
    thread::{CpuSet, gettid, sched_setaffinity},
    time::{ClockId, clock_gettime},
};

fn main() {
    if env::args().len() > 1 {
        return env::args().skip(1).for_each(|line| _ = run(&line));
    }
    for line in io::stdin().lines() {
        println!("{}", run(&line.unwrap()));
    }
}

fn run(line: &str) -> u64 {
    let (step, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
    match step {
        "repeat" => {
            let (times, rest) = rest.split_once(' ').unwrap();
            (0..times.parse().unwrap()).fold(0, |_, _: u64| run(rest))
        }
        "thread" => thread::scope(|scope| scope.spawn(|| run(rest)).join().unwrap()),
        "chain" => {
            chain::below_the_chain(&mut || _ = run(rest));
            0
        }
        "signal" => {
            let rest = rest.to_owned();
            chain::in_a_signal_handler(Box::new(move || _ = run(&rest)));
            0
        }
        "beside" => {
            let ((sender, receiver), rest) = (mpsc::channel(), rest.to_owned());
            thread::spawn(move || sender.send(gettid().as_raw_pid() as u64).map(|()| run(&rest)));
            receiver.recv().unwrap()
        }
        "fork" => {
            // SAFETY: the tests fork only workers that have one thread.
            if unsafe { libc::fork() } == 0 {
                run(rest);
                std::process::exit(0);
            }
            wait(WaitOptions::empty()).unwrap().unwrap().0.as_raw_pid() as u64
        }
        _ => match line.split_once(';') {
            Some((first, rest)) => [first, rest].map(run)[1],
            None => simple(step, &rest.split_whitespace().collect::<Vec<_>>()),
        },
    }
}

fn simple(step: &str, words: &[&str]) -> u64 {
    let number = |index: usize| words[index].parse::<u64>().unwrap();
    match step {
        "touch" => touch(number(0)),
        "thrash" => thrash(words[0]),
        "call" => call(number(0)),
        "emit" => emit(number(0) as u32, [number(1), number(2)], number(3)),
        "loop" => instructions(number(0)),
        "burn" => {
            let until = now(ClockId::ThreadCPUTime) + number(0) * 1_000_000;
            while now(ClockId::ThreadCPUTime) < until {}
        }
        "clock" => {
            let until = std::time::Instant::now() + Duration::from_millis(number(0));
            while std::time::Instant::now() < until {}
        }
        "spin" => loop {
            instructions(1 << 30);
        },
        "split" => code::split(number(0)),
        "frameless" => code::spin_without_a_frame(number(0)),
        "fault" => code::fault(words[0], number(1)),
        "name" => name(words[0]),
        "nap" => (0..number(0)).for_each(|_| thread::sleep(Duration::from_micros(number(1)))),
        "pin" => {
            let mut cpus = CpuSet::new();
            cpus.set(number(0) as usize);
            sched_setaffinity(None, &cpus).unwrap();
        }
        "write" => fs::write(words[0], "0").unwrap(),
        "tour" => (0..number(1)).for_each(|stop| {
            fs::write(format!("{}/{stop}/cgroup.procs", words[0]), "0").unwrap();
            call(1 + stop % 7);
        }),
        "await" => {
            let [word, _] = collector_tests::worker::shared_words(words[0].as_ref());
            while word.load(Ordering::SeqCst) == 0 {
                thread::sleep(Duration::from_millis(20));
            }
        }
        "watch" => return watch(words[0]),
        "rally" => return rally(words[0], number(1), words[2], words[3], number(4)),
        "crowd" => crowd(words[0], number(1), number(2)),
        "echo" => echo(words[0]),
        "ping" => {
            return ping(
                words[0],
                number(1),
                number(2),
                if words[3] == "cpu" { ClockId::ThreadCPUTime } else { ClockId::Monotonic },
            );
        }
        _ => panic!("there is no step {step}"),
    }
    0
}

fn now(clock: ClockId) -> u64 {
    Duration::try_from(clock_gettime(clock)).unwrap().as_nanos() as u64
}

fn touch(pages: u64) {
    // A piece at a time, so that a guest's memory is enough.
    const PIECE: u64 = 1024;
    let page = rustix::param::page_size();
    for first in (0..pages).step_by(PIECE as usize) {
        let mut memory =
            memmap2::MmapMut::map_anon(PIECE.min(pages - first) as usize * page).unwrap();
        let _ = memory.advise(memmap2::Advice::NoHugePage);
        memory.iter_mut().step_by(page).for_each(|byte| *byte = 1);
        std::hint::black_box(&memory);
    }
}

fn thrash(file: &str) {
    let file = File::open(file).unwrap();
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random).unwrap();
    let length = file.metadata().unwrap().len();
    let mut random = fastrand::Rng::with_seed(1);
    loop {
        let page = random.u64(..length);
        // The kernel counts a page that comes back as a refault only if it was in use, which takes two
        // reads that do not follow each other.
        for offset in [page, 0, page, 0] {
            rustix::io::pread(&file, &mut [0], offset).unwrap();
        }
    }
}

fn name(text: &str) {
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    for (hex, rest) in parts.map(|part| part.split_at(2)) {
        bytes.push(u8::from_str_radix(hex, 16).unwrap());
        bytes.extend(rest.bytes());
    }
    fs::write("/proc/thread-self/comm", bytes).unwrap();
}

fn call(times: u64) {
    (0..times).for_each(|_| _ = std::hint::black_box(getppid()));
}

fn instructions(count: u64) {
    // SAFETY: a loop of two instructions that touches one register and the flags.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("2:", "sub {0}, 2", "ja 2b", inout(reg) count => _, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("2:", "subs {0}, {0}, #2", "b.hi 2b", inout(reg) count => _, options(nomem, nostack));
    }
}

fn watch(file: &str) -> u64 {
    let [stop, calls] = collector_tests::worker::shared_words(file.as_ref());
    let mut count = 0;
    while stop.load(Ordering::SeqCst) == 0 {
        call(1);
        count += 1;
        calls.store(count, Ordering::SeqCst);
    }
    count
}

fn echo(pipes: &str) {
    let mut input = File::open(format!("{pipes}/to")).unwrap();
    let mut output = File::create(format!("{pipes}/fro")).unwrap();
    while input.read(&mut [0]).unwrap() == 1 {
        output.write_all(&[0]).unwrap();
    }
}

fn ping(pipes: &str, bursts: u64, trips: u64, clock: ClockId) -> u64 {
    let mut output = File::create(format!("{pipes}/to")).unwrap();
    let mut input = File::open(format!("{pipes}/fro")).unwrap();
    let burst = |_| {
        let began = now(clock);
        for _ in 0..trips {
            output.write_all(&[0]).unwrap();
            input.read_exact(&mut [0]).unwrap();
        }
        (now(clock) - began) / trips
    };
    let mut times: Vec<_> = (0..bursts).map(burst).collect();
    times.sort_unstable();
    times[times.len() / 2]
}

/// The end with a time of 0 answers, and the other begins.
fn rally(pipes: &str, ms: u64, pattern: &str, step: &str, usual: u64) -> u64 {
    let [to, fro] = ["to", "fro"].map(|name| format!("{pipes}/{name}"));
    let (mut input, mut output);
    if ms == 0 {
        input = File::open(to).unwrap();
        output = File::create(fro).unwrap();
    } else {
        output = File::create(to).unwrap();
        input = File::open(fro).unwrap();
        output.write_all(&[0]).unwrap();
    }
    let until = now(ClockId::Monotonic) + ms * 1_000_000;
    let mut random = fastrand::Rng::new();
    let mut total = 0;
    for turn in 1u64.. {
        if input.read(&mut [0]).unwrap() == 0 || (ms > 0 && now(ClockId::Monotonic) > until) {
            break;
        }
        let amount = match pattern {
            "steady" | "bursts" => usual,
            "periodic" => usual * if turn % 64 == 0 { 8 } else { turn % 2 },
            // A Pareto distribution without a variance.
            "heavy-tail" => usual * (1.0 - random.f64()).powf(-1.0 / 1.2).min(1e5) as u64,
            _ => panic!("there is no pattern {pattern}"),
        };
        if step == "call" {
            call(amount)
        } else {
            instructions(amount)
        }
        total += amount;
        if pattern == "bursts" && turn % 2000 == 0 {
            thread::sleep(Duration::from_millis(random.u64(..100)));
        }
        output.write_all(&[0]).unwrap();
    }
    total
}

fn crowd(directory: &str, children: u64, ms: u64) {
    let until = now(ClockId::Monotonic) + ms * 1_000_000;
    for child in 0..children {
        // SAFETY: the tests fork only workers that have one thread.
        if unsafe { libc::fork() } == 0 {
            fs::write(format!("{directory}/{child}/cgroup.procs"), "0").unwrap();
            let mut random = fastrand::Rng::with_seed(child);
            while now(ClockId::Monotonic) < until {
                thread::sleep(Duration::from_micros(random.u64(..200_000)));
                instructions(200_000);
            }
            std::process::exit(0);
        }
    }
    while wait(WaitOptions::empty()).is_ok() {}
}

fn emit(kind: u32, [config, config1]: [u64; 2], times: u64) {
    let descriptor = (FIRST_DESCRIPTOR + kind) as i32;
    for _ in 0..times {
        // SAFETY: the descriptor is not open, so nothing is written.
        unsafe { libc::pread(descriptor, std::ptr::null_mut(), config1 as usize, config as i64) };
    }
}
