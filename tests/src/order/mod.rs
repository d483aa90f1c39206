//! Checks that imports run one way: in the order of `docs/architecture.md` at the top level, and
//! without a cycle inside any directory.

mod imports;
mod modules;
mod rules;
mod tests;
mod tokens;

use std::{fs, path::Path};

#[test]
fn imports_run_one_way() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let page = fs::read_to_string(repository.join("docs/architecture.md")).unwrap();
    let violations = rules::violations(&repository.join("collector/src"), &page);
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}
