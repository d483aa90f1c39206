//! The two rules for imports: the order of the top level, and no cycle in any directory.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::Path,
};

use super::{
    imports::{Import, imports},
    modules::{Modules, read_crate},
};

/// Describes each breach of the rules by the crate in `source`. `page` has the table of
/// directories.
pub fn violations(source: &Path, page: &str) -> Vec<String> {
    let modules = read_crate(source);
    let imports = imports(&modules);
    let mut violations = order_violations(&modules, &imports, &table_rows(page));
    violations.extend(cycles(&imports));
    violations
}

/// The row of each module in the table of directories.
fn table_rows(page: &str) -> BTreeMap<&str, usize> {
    let table = page.lines().skip_while(|line| !line.starts_with("| directory |"));
    let first_cells = table.map_while(|line| line.strip_prefix('|')?.split('|').next());
    let mut rows = BTreeMap::new();
    for (row, cell) in first_cells.enumerate() {
        for name in cell.split('`').skip(1).step_by(2) {
            rows.insert(name, row);
        }
    }
    rows
}

fn order_violations(
    modules: &Modules,
    imports: &[Import],
    rows: &BTreeMap<&str, usize>,
) -> Vec<String> {
    let mut violations = BTreeSet::new();
    for name in modules.keys().filter_map(|module| module.first()) {
        if !rows.contains_key(name.as_str()) {
            violations.insert(format!("the table of directories lacks {name}"));
        }
    }
    for import in imports {
        let (Some(from), Some(to)) = (import.from.module.first(), import.to.module.first()) else {
            continue;
        };
        if from != to
            && rows.get(from.as_str()).is_some_and(|row| rows.get(to.as_str()) >= Some(row))
        {
            let file = import.from.path.display();
            violations.insert(format!("{file} imports from {to}, which is not above {from}"));
        }
    }
    violations.into_iter().collect()
}

/// A file or subdirectory of one directory, as the path of its module. The directory's own path
/// stands for its `mod.rs`.
type Entry<'a> = &'a [String];

/// One example of each dependency between two entries of the same directory.
type Graph<'a> = BTreeMap<Entry<'a>, BTreeMap<Entry<'a>, &'a Import<'a>>>;

fn cycles(imports: &[Import]) -> Vec<String> {
    let mut directories: BTreeMap<&[String], Graph> = BTreeMap::new();
    for import in imports.iter().filter(|import| !import.is_reexport) {
        let from = &import.from.module;
        let to = &import.to.module;
        let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
        let graph = directories.entry(&from[..shared]).or_default();
        let edges = graph.entry(from.get(..=shared).unwrap_or(from)).or_default();
        edges.entry(to.get(..=shared).unwrap_or(to)).or_insert(import);
    }
    let mut descriptions = Vec::new();
    for graph in directories.values() {
        let mut reported = BTreeSet::new();
        for &entry in graph.keys() {
            if reported.contains(entry) {
                continue;
            }
            let Some(cycle) = shortest_cycle(graph, entry) else { continue };
            let mut description = "import cycle:".to_owned();
            for step in cycle.windows(2) {
                let Import { from, to, path, .. } = graph[step[0]][step[1]];
                let line =
                    format!("{} uses {path} from {}", from.path.display(), to.path.display());
                description = format!("{description}\n    {line}");
            }
            descriptions.push(description);
            reported.extend(cycle);
        }
    }
    descriptions
}

/// The entries on the shortest way from `start` back to it, with `start` at both ends.
fn shortest_cycle<'a>(graph: &Graph<'a>, start: Entry<'a>) -> Option<Vec<Entry<'a>>> {
    let mut visited = BTreeSet::new();
    let mut routes = VecDeque::from([vec![start]]);
    while let Some(route) = routes.pop_front() {
        let Some(edges) = graph.get(route.last()?) else { continue };
        for &next in edges.keys() {
            let longer = [route.as_slice(), &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if visited.insert(next) {
                routes.push_back(longer);
            }
        }
    }
    None
}
