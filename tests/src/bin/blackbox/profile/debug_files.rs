//! Debug information: source lines, inlined functions, debuginfod, and files that are damaged.

use std::{
    fs,
    io::{BufRead as _, BufReader, Write as _},
    net::TcpListener,
    os::unix::fs::FileExt as _,
    sync::mpsc::{self, Receiver},
    thread,
};

use collector_tests::{peers::Peers, program, run::collector, wait_until};
use rustix::process::Signal;

use super::{FAULTS, shop::Shop};

tests! {
    inlined_functions_and_source_lines_are_in_every_format needs Host Cc Pprof,
    debug_files_come_from_debuginfod_and_are_cached needs Host Cc,
    a_server_that_fails_or_never_answers_costs_only_names needs Host Cc,
    damaged_files_lose_names_and_callers_but_no_samples needs Host Cc,
}

const STACK: [&str; 4] = ["main", "frameless", "touch", "poke"];

fn inlined_functions_and_source_lines_are_in_every_format() {
    let shop = Shop::build("-g");
    assert_eq!(shop.profile(collector(FAULTS)).0.samples(&[], &STACK), 20);
    shop.split_off_debug_file();
    let lines =
        ["main (shop.c:22)", "frameless (shop.c:15)", "touch (shop.c:12)", "poke (shop.c:5)"];
    assert_eq!(shop.profile(collector(FAULTS).arg("--lines")).0.samples(&[], &lines), 20);
    for (options, text) in [
        ("", "  shop  touch\n"),
        ("--lines", "  shop  poke (shop.c:5)\n"),
        ("--format svg", ">poke</text>"),
    ] {
        let (output, _) = shop.output(collector(FAULTS).words(options));
        assert!(output.contains(text), "{output}");
    }
    let file = shop.directory.path().join("faults.pb.gz");
    shop.output(collector(FAULTS).arg("-o").arg(&file));
    let call = Peers::Pprof.call("pprof").words("-symbolize=none -top -lines").arg(&file);
    let top = call.output().success().stdout;
    let line = top.lines().find(|line| line.contains(" poke ")).expect(&top);
    assert!(line.trim().starts_with("20 ") && line.ends_with("/shop.c:5 (inline)"), "{top}");
}

/// A debuginfod server that has one file. Returns its URL, and the paths that it is asked for.
fn serve(build_id: &str, file: Vec<u8>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (known, (asked, requests)) = (format!("/buildid/{build_id}/debuginfo"), mpsc::channel());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let path = head[0].split(' ').nth(1).unwrap().to_owned();
            let (status, body) =
                if path == known { ("200 OK", &file[..]) } else { ("404 Not Found", &[][..]) };
            let _ = asked.send(path);
            let head = format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            let _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    (url, requests)
}

/// The program with no debug file on this machine, and the contents of that file.
fn stripped() -> (Shop, Vec<u8>) {
    let shop = Shop::build("-g");
    let path = shop.split_off_debug_file();
    let contents = fs::read(&path).unwrap();
    fs::remove_file(path).unwrap();
    (shop, contents)
}

fn with_servers(shop: &Shop, urls: &str) -> collector_tests::run::Call {
    let mut call = collector(FAULTS);
    call.0
        .env("DEBUGINFOD_URLS", urls)
        .env("DEBUGINFOD_CACHE_PATH", shop.directory.path().join("cache"));
    call
}

fn debug_files_come_from_debuginfod_and_are_cached() {
    let (shop, debug_file) = stripped();
    let id = shop.build_id();
    assert_eq!(shop.profile(with_servers(&shop, "")).0.samples(&[], &STACK), 0);
    let ((empty, _), (url, requests)) = (serve("00", Vec::new()), serve(&id, debug_file.clone()));
    for downloads in [1, 0] {
        let (folded, warnings) = shop.profile(with_servers(&shop, &format!("{empty} {url}")));
        assert_eq!(folded.samples(&[], &STACK), 20, "{folded:?}");
        assert!(!warnings.contains("warning"), "{warnings}");
        assert_eq!(requests.try_iter().filter(|path| path.contains(&id)).count(), downloads);
    }
    assert_eq!(
        fs::read(shop.directory.path().join(format!("cache/{id}/debuginfo"))).unwrap(),
        debug_file
    );
}

fn a_server_that_fails_or_never_answers_costs_only_names() {
    let (shop, _) = stripped();
    let id = shop.build_id();
    let (wrong, _) = serve(&id, fs::read(program("confine")).unwrap());
    let (folded, warnings) = shop.profile(with_servers(&shop, &wrong));
    assert!(folded.through(&format!("shop@{id}+0x")) >= 20, "{folded:?}");
    assert!(warnings.contains("it sent another file"), "{warnings}");
    assert_eq!(fs::read_dir(shop.directory.path().join(format!("cache/{id}"))).unwrap().count(), 0);

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://me:secret@{}", silent.local_addr().unwrap());
    let mut call = with_servers(&shop, &url);
    call.0.env("DEBUGINFOD_TIMEOUT", "1");
    let (_, warnings) = shop.profile(call);
    assert_eq!(
        warnings.matches("cannot download debug files from 127.0.0.1").count(),
        1,
        "{warnings}"
    );
    assert!(!warnings.contains("secret"), "{warnings}");

    let mut worker = shop.start();
    let run = with_servers(&shop, &url).words(format!("-p {}", worker.pid())).start_as_it_is(None);
    worker.ask("touch 20");
    run.signal(Signal::INT);
    wait_until("it says that it waits", || run.stderr_so_far().contains("press Ctrl-C to go on"));
    assert!(run.interrupt().says("were not read").stdout.contains("shop+0x"));

    let mut call = with_servers(&shop, &url).words("-d 1ms");
    call.0.env("DEBUGINFOD_TIMEOUT", "1m");
    call.output().fails(2, "DEBUGINFOD_TIMEOUT is not a number");
}

/// The loader needs neither the section headers, which come last, nor the sections for debuggers.
fn damaged_files_lose_names_and_callers_but_no_samples() {
    let shop = Shop::build("-g");
    let intact = fs::read(&shop.program).unwrap();
    let sections = shop.run("readelf --section-headers --wide shop");
    let offset_of = |name: &str| {
        let (_, rest) = sections.split_once(&format!(" {name} ")).unwrap();
        let [offset, size] = [2, 3].map(|field| {
            u64::from_str_radix(rest.split_whitespace().nth(field).unwrap(), 16).unwrap()
        });
        offset..offset + size
    };
    let mut random = fastrand::Rng::with_seed(1);
    let mut affected = 0;
    for range in [offset_of(".eh_frame"), offset_of(".debug_info").start..intact.len() as u64] {
        for _ in 0..6 {
            fs::write(&shop.program, &intact).unwrap();
            let file = fs::File::options().write(true).open(&shop.program).unwrap();
            for _ in 0..(range.end - range.start) / 20 {
                file.write_all_at(&[random.u8(..)], random.u64(range.clone())).unwrap();
            }
            drop(file);
            let (folded, _) = shop.profile(collector(FAULTS));
            assert!((20..23).contains(&folded.samples(&[], &[])), "{folded:?}");
            affected += u32::from(folded.samples(&[], &STACK) == 0);
        }
    }
    assert!(affected >= 6, "{affected}");
}
