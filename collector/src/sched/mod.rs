//! Recording a workload's scheduling, and playing it back.
//!
//! The `scribe` turns the kernel's records into the events of a `recording`. `intentions` reads
//! those as what each task meant to do, for `totals` and for a `script`, which `replay` plays.

pub mod choice;
mod intentions;
pub mod recording;
pub mod replay;
pub mod scribe;
pub mod script;
#[cfg(test)]
mod tests;
pub mod timeline;
pub mod totals;

/// Reads any bytes as a recording and as a script, and checks what must hold of whatever is read.
#[cfg(any(test, feature = "fuzzing"))]
pub fn read_anything(bytes: &[u8]) {
    use script::Script;

    // A fuzzer cannot guess a checksum, so the bytes are also tried as a whole chunk.
    let mut framed = recording::MAGIC.to_vec();
    framed.extend(recording::chunk_head(bytes).into_iter().chain(bytes.iter().copied()));
    for file in [bytes, &framed] {
        let Ok(mut reader) = recording::Reader::new(file) else { continue };
        let _ = totals::of(&mut reader);
        let _ = recording::Reader::new(file)
            .map(|mut reader| timeline::write(&mut reader, &mut std::io::sink()));
        if let Ok(script) =
            recording::Reader::new(file).and_then(|mut reader| Script::of(&mut reader))
        {
            assert_eq!(
                Script::parse(&script.to_string()).map(|read| read.to_string()),
                Ok(script.to_string())
            );
        }
    }
    if let Ok(script) = Script::parse(&String::from_utf8_lossy(bytes)) {
        assert_eq!(
            Script::parse(&script.to_string()).map(|read| read.to_string()),
            Ok(script.to_string())
        );
        let _ = script.plan();
    }
}
