//! A small C program, for the tests that need their own choice of compiler flags.

use std::{fs, path::PathBuf, process::Command};

use collector_tests::{folded::Folded, run::Call, worker::Worker};
use tempfile::TempDir;

/// It answers each line, as the workload does: `touch N` and `frameless N` cause N page faults.
const SOURCE: &str = r#"#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
static inline __attribute__((always_inline)) void poke(volatile char *at) {
    *at = 1;
}
__attribute__((noinline)) void touch(long count) {
    long page = getpagesize();
    char *memory = mmap(0, count * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, count * page, MADV_NOHUGEPAGE);
    for (long done = 0; done < count; done++)
        poke(memory + done * page);
}
__attribute__((noinline, optimize("omit-frame-pointer"))) void frameless(long count) {
    touch(count);
    __asm__ volatile("");
}
int main(void) {
    char line[99], word[99];
    long count;
    while (fgets(line, sizeof line, stdin) && sscanf(line, "%s %ld", word, &count) == 2) {
        if (*word == 'f') frameless(count); else touch(count);
        puts("0");
        fflush(stdout);
    }
}
"#;

pub struct Shop {
    pub directory: TempDir,
    pub program: PathBuf,
}

impl Shop {
    pub fn build(flags: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("shop.c"), SOURCE).unwrap();
        let shop = Self { program: directory.path().join("shop"), directory };
        shop.run(&format!("cc -O1 -Wl,--build-id {flags} -o shop shop.c"));
        shop
    }

    /// Runs a command in the program's directory.
    pub fn run(&self, words: &str) -> String {
        let (program, words) = words.split_once(' ').unwrap();
        let mut call = Call(Command::new(program)).words(words);
        call.0.current_dir(&self.directory);
        call.output().success().stdout
    }

    /// Strips the program, and returns the path of its debug file.
    pub fn split_off_debug_file(&self) -> PathBuf {
        self.run("objcopy --only-keep-debug --compress-debug-sections shop shop.debug");
        self.run("objcopy --strip-all --add-gnu-debuglink=shop.debug shop");
        self.program.with_extension("debug")
    }

    pub fn build_id(&self) -> String {
        let notes = self.run("readelf --notes shop");
        notes.split("Build ID:").nth(1).unwrap().split_whitespace().next().unwrap().into()
    }

    pub fn start(&self) -> Worker {
        let mut worker = Worker::of(Command::new(&self.program));
        worker.ask("frameless 1");
        worker
    }

    /// The output and the warnings of a profile of 20 faults below `frameless`.
    pub fn output(&self, profile: Call) -> (String, String) {
        let mut worker = self.start();
        let run = profile.words(format!("-p {}", worker.pid())).start_as_it_is(None);
        worker.ask("frameless 20");
        let ended = run.interrupt();
        (ended.stdout, ended.stderr)
    }

    pub fn profile(&self, profile: Call) -> (Folded, String) {
        let (stacks, warnings) = self.output(profile.words("--format folded"));
        (Folded::parse(&stacks), warnings)
    }
}
