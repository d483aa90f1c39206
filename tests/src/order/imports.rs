//! Finds the file that defines each item that another file uses.

use super::modules::{Modules, Names, SourceFile};

/// Ends the search for a name that seems to refer to itself, as in `use anyhow::anyhow`.
const MAX_HOPS: usize = 8;

pub struct Import<'a> {
    pub from: &'a SourceFile,
    pub to: &'a SourceFile,
    /// As `from` spells it.
    pub path: String,
    /// One of the two files only passes the item on.
    pub is_reexport: bool,
}

pub fn imports(modules: &Modules) -> Vec<Import<'_>> {
    let mut imports = Vec::new();
    for (name, module) in modules {
        for (paths, is_reexport) in [(&module.used, false), (&module.reexported, true)] {
            for path in paths {
                let Some(target) = resolve(modules, name, path, MAX_HOPS) else { continue };
                // A lone name is a variable, and `super::*` uses nothing by itself.
                if target.is_module && (path.len() == 1 || name.starts_with(&target.module)) {
                    continue;
                }
                let import = |to: &Names, is_reexport| Import {
                    from: &module.file,
                    to: &modules[to].file,
                    path: path.join("::"),
                    is_reexport,
                };
                imports.push(import(&target.module, is_reexport));
                for reexporter in &target.reexporters {
                    imports.push(import(reexporter, true));
                }
            }
        }
    }
    imports.retain(|import| import.from.path != import.to.path);
    imports
}

struct Target {
    /// The module that the path names, or else the one that defines the item.
    module: Names,
    is_module: bool,
    reexporters: Vec<Names>,
}

/// What `path` means inside the module `start`. `None` if it is not an item of this crate.
fn resolve(modules: &Modules, start: &Names, path: &[String], hops: usize) -> Option<Target> {
    let hops = hops.checked_sub(1)?;
    let mut current = start.clone();
    for (at, name) in path.iter().enumerate() {
        let module = &modules[&current];
        let child = [current.as_slice(), &path[at..=at]].concat();
        // With `pub use walk::walk`, the name is a function at the end of a path, else a module.
        let is_reexported_item = at + 1 == path.len() && module.bindings.contains_key(name);
        match name.as_str() {
            "crate" => current.clear(),
            "super" => _ = current.pop(),
            "self" => {}
            _ if modules.contains_key(&child) && !is_reexported_item => current = child,
            _ if module.defined.contains(name) => {
                return Some(Target { module: current, is_module: false, reexporters: Vec::new() });
            }
            _ => {
                let mut target = resolve_imported(modules, &current, &path[at..], hops)?;
                target.reexporters.push(current);
                return Some(target);
            }
        }
    }
    Some(Target { module: current, is_module: true, reexporters: Vec::new() })
}

/// Resolves a path whose first name comes from a `use` in the module `name`.
fn resolve_imported(
    modules: &Modules,
    name: &Names,
    path: &[String],
    hops: usize,
) -> Option<Target> {
    let module = &modules[name];
    if let Some(bound) = module.bindings.get(&path[0]) {
        return resolve(modules, name, &[bound, &path[1..]].concat(), hops);
    }
    // A glob's own path must not be looked up in the globs again.
    let mut globs = module.globs.iter().filter(|glob| glob.first() != path.first());
    globs.find_map(|glob| resolve(modules, name, &[glob, path].concat(), hops))
}
