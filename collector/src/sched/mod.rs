//! Recording a workload's scheduling, and playing it back.
//!
//! The `writer` turns the kernel's records into the events of a `recording`. `intentions` reads
//! those as what each task meant to do, for `totals` and for a `script`, which `replay` plays.

pub mod choice;
mod intentions;
pub mod recording;
pub mod replay;
pub mod script;
pub mod session;
#[cfg(test)]
mod tests;
pub mod timeline;
pub mod totals;
pub mod writer;

/// Reads any bytes as a recording and as a script, and checks what must hold of whatever is read.
#[cfg(any(test, feature = "fuzzing"))]
pub fn read_anything(bytes: &[u8]) {
    use recording::Reader;
    use script::Script;

    let check = |script: Script| {
        let (text, _) = (script.to_string(), script.plan());
        assert!(text.is_empty() || Script::parse(&text).is_ok_and(|read| read.to_string() == text));
    };
    // A fuzzer cannot guess a checksum, so the bytes are also tried as a whole chunk.
    for file in [bytes, &[recording::MAGIC, &recording::chunk_head(bytes), bytes].concat()] {
        let _ = Reader::new(file).map(|mut reader| totals::of(&mut reader));
        let _ =
            Reader::new(file).map(|mut reader| timeline::write(&mut reader, &mut std::io::sink()));
        let _ = Reader::new(file).and_then(|mut reader| Script::of(&mut reader)).map(check);
    }
    let _ = Script::parse(&String::from_utf8_lossy(bytes)).map(check);
}
