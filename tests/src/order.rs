//! Holds the source to the order of directories in `docs/architecture.md`.

use std::{collections::HashMap, fs, path::Path};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../collector/src");

/// The row of each module in the table of directories.
fn rows() -> HashMap<String, usize> {
    let page = fs::read_to_string(format!("{SOURCE}/../../docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| directory |"));
    let first_cells = table.map_while(|line| line.strip_prefix('|')?.split('|').next());
    let mut rows = HashMap::new();
    for (row, cell) in first_cells.enumerate() {
        rows.extend(cell.split('`').skip(1).step_by(2).map(|name| (name.to_owned(), row)));
    }
    rows
}

/// Without its comments, which may link to anything.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The first name of a path, or of each path in braces: `a` and `d` of `{a::{b, c}, d}`.
fn heads(paths: &str) -> Vec<&str> {
    fn head(path: &str) -> &str {
        path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let (mut heads, mut depth) = (Vec::new(), 0);
    for (at, mark) in paths.char_indices() {
        depth += i32::from(mark == '{') - i32::from(mark == '}');
        match (depth, mark) {
            (0, '}') => break,
            (0, _) => return vec![head(paths)],
            (1, '{' | ',') => heads.push(head(&paths[at + 1..])),
            _ => {}
        }
    }
    heads
}

/// The module behind each name that the root passes on, such as `crate::Builder`.
fn homes(root: &str) -> HashMap<&str, &str> {
    let mut homes = HashMap::new();
    for item in root.split("pub use ").skip(1) {
        let (path, _) = item.split_once(';').unwrap();
        let (_, names) = path.rsplit_once("::").unwrap();
        homes.extend(heads(names).into_iter().map(|name| (name, heads(path)[0])));
    }
    homes
}

/// Visits the names that each file takes from the root, which lies `depth` levels above `path`.
fn imports(path: &Path, depth: usize, visit: &mut impl FnMut(&Path, &str)) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            imports(&entry.unwrap().path(), depth + 1, visit);
        }
    } else if path.extension().is_some_and(|ending| ending == "rs") {
        let (code, climb) = (code_of(path), depth - usize::from(path.ends_with("mod.rs")));
        for root in ["crate::".to_owned(), "super::".repeat(climb)] {
            code.split(&root).skip(1).flat_map(heads).for_each(|name| visit(path, name));
        }
    }
}

#[test]
fn a_directory_imports_only_from_those_above_it() {
    let (rows, root) = (rows(), code_of(&Path::new(SOURCE).join("lib.rs")));
    let (homes, mut faults) = (homes(&root), Vec::new());
    for entry in fs::read_dir(SOURCE).unwrap() {
        let path = entry.unwrap().path();
        let own = path.file_stem().unwrap().to_str().unwrap();
        let is_module = path.with_extension("rs") == path || path.join("mod.rs").exists();
        if !is_module || ["lib", "main", "order"].contains(&own) {
            continue;
        }
        let own_row =
            rows.get(own).unwrap_or_else(|| panic!("the table of directories lacks {own}"));
        imports(&path, 1, &mut |file, name| {
            let module = homes.get(name).copied().unwrap_or(name);
            if module != own && rows.get(module).is_some_and(|row| row >= own_row) {
                faults.push(format!("{} imports from {module}", file.display()));
            }
        });
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_spelling_of_an_import_is_seen() {
    assert_eq!(heads("ledger::{Report, Row};"), ["ledger"]);
    assert_eq!(
        heads("{\n    Builder,\n    host::{cpus::{Cpu}, name}, text\n}; {x}"),
        ["Builder", "host", "text"]
    );
    let homes = homes("pub use host::cpus::{Cpu, CpuSet};\npub use warning::Warning;");
    assert_eq!([homes["CpuSet"], homes["Warning"]], ["host", "warning"]);
}
