//! Records a workload's scheduling, and replays it.
//!
//! `writer` turns the BPF programs' records into the events of a `recording`. `steps` interprets
//! those as what each task did. The steps are summed into `totals`, or become a `script`, which
//! `replay` runs. A burn is a stretch of CPU time that a task uses.

pub mod filter;
pub mod input;
mod list;
pub mod output;
mod pauses;
pub mod recording;
pub mod replay;
mod script;
pub mod session;
mod steps;
#[cfg(test)]
mod tests;
mod timeline;
mod totals;
pub mod wording;
pub mod writer;

/// Reads any bytes as a recording and as a script, and checks that whatever is read prints and
/// parses back unchanged.
#[cfg(any(test, feature = "fuzzing"))]
pub fn read_anything(bytes: &[u8]) {
    use recording::Reader;
    use script::Script;

    let check = |script: Script| {
        let _ = script.plan();
        let text = script.to_string();
        assert!(text.is_empty() || Script::parse(&text).is_ok_and(|read| read.to_string() == text));
    };
    // A fuzzer cannot guess a checksum, so the bytes are also tried as a whole chunk.
    for file in [bytes, &[recording::MAGIC, &recording::chunk_header(bytes), bytes].concat()] {
        let _ = Reader::new(file).map(|mut reader| totals::read(&mut reader));
        let _ =
            Reader::new(file).map(|mut reader| timeline::write(&mut reader, &mut std::io::sink()));
        let _ =
            Reader::new(file).and_then(|mut reader| Script::from_recording(&mut reader)).map(check);
    }
    let _ = Script::parse(&String::from_utf8_lossy(bytes)).map(check);
}
