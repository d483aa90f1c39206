//! Reads a crate's modules: what each one defines, and which paths it mentions.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use super::tokens::{is_name, production_tokens};

/// The names between the `::` of a path. For a module they start below the crate's root.
pub type Names = Vec<String>;

pub type Modules = BTreeMap<Names, Module>;

#[derive(Clone, Default)]
pub struct SourceFile {
    /// Relative to the source directory.
    pub path: PathBuf,
    pub module: Names,
}

#[derive(Default)]
pub struct Module {
    /// An inline module has the file of its parent.
    pub file: SourceFile,
    pub defined: BTreeSet<String>,
    /// The path behind each name that a `use` brings in.
    pub bindings: BTreeMap<String, Names>,
    /// The paths in front of each `::*`.
    pub globs: Vec<Names>,
    /// The paths in code and in private `use` items.
    pub used: BTreeSet<Names>,
    /// The paths in `pub use` items.
    pub reexported: BTreeSet<Names>,
}

/// Follows the `mod` items from `lib.rs` in the directory `source`.
pub fn read_crate(source: &Path) -> Modules {
    let mut reader = Reader { source, modules: Modules::new() };
    reader.read_file(&SourceFile { path: "lib.rs".into(), module: Names::new() });
    reader.modules
}

struct Reader<'a> {
    source: &'a Path,
    modules: Modules,
}

impl Reader<'_> {
    fn read_file(&mut self, file: &SourceFile) {
        let text = fs::read_to_string(self.source.join(&file.path))
            .unwrap_or_else(|error| panic!("cannot read {}: {error}", file.path.display()));
        self.read_module(file, &file.module, &mut production_tokens(&text).as_slice());
    }

    fn file_of(&self, module: Names) -> SourceFile {
        let stem: PathBuf = module.iter().collect();
        let flat = stem.with_extension("rs");
        let path = if self.source.join(&flat).exists() { flat } else { stem.join("mod.rs") };
        SourceFile { path, module }
    }

    /// Consumes `tokens` up to the brace that closes the module, or to their end.
    fn read_module(&mut self, file: &SourceFile, name: &Names, tokens: &mut &[&str]) {
        let mut module = Module { file: file.clone(), ..Module::default() };
        let child = |last: &str| [name.as_slice(), &[last.to_owned()]].concat();
        let mut depth = 0;
        loop {
            match **tokens {
                [] => break,
                ["mod", last, ";", ref rest @ ..] => {
                    *tokens = rest;
                    self.read_file(&self.file_of(child(last)));
                }
                ["mod", last, "{", ref rest @ ..] => {
                    *tokens = rest;
                    self.read_module(file, &child(last), tokens);
                }
                ["pub", "use", ref rest @ ..] | ["pub", "(", _, ")", "use", ref rest @ ..] => {
                    *tokens = rest;
                    let paths = module.read_use_tree(Names::new(), tokens);
                    module.reexported.extend(paths);
                }
                ["use", ref rest @ ..] => {
                    *tokens = rest;
                    let paths = module.read_use_tree(Names::new(), tokens);
                    module.used.extend(paths);
                }
                [keyword, item, ref rest @ ..] if defines_item(keyword, item) => {
                    *tokens = rest;
                    if depth == 0 {
                        module.defined.insert(item.to_owned());
                    }
                }
                // A range, unlike a single dot, may be followed by a path.
                [".", ".", ref rest @ ..] => *tokens = rest,
                // A field, method or parameter may share its name with an item.
                [".", local, ref rest @ ..] | [local, ":", ref rest @ ..] if is_name(local) => {
                    *tokens = rest;
                }
                [first, ..] if is_name(first) => _ = module.used.insert(read_path(tokens)),
                [mark, ref rest @ ..] => {
                    *tokens = rest;
                    match mark {
                        "{" => depth += 1,
                        "}" if depth == 0 => break,
                        "}" => depth -= 1,
                        _ => {}
                    }
                }
            }
        }
        self.modules.insert(name.clone(), module);
    }
}

impl Module {
    /// Consumes a tree such as `a::{b as c, d::*}`, binds its names, and returns its paths.
    fn read_use_tree(&mut self, mut path: Names, tokens: &mut &[&str]) -> Vec<Names> {
        path.extend(read_path(tokens));
        if path.len() > 1 && path.ends_with(&["self".to_owned()]) {
            path.pop();
        }
        if let ["::", rest @ ..] = *tokens {
            *tokens = rest;
        }
        match *tokens {
            ["{", rest @ ..] => {
                *tokens = rest;
                let mut paths = Vec::new();
                while tokens[0] != "}" {
                    paths.extend(self.read_use_tree(path.clone(), tokens));
                    *tokens = tokens.strip_prefix(&[","]).unwrap_or(tokens);
                }
                *tokens = &tokens[1..];
                return paths;
            }
            ["*", rest @ ..] => {
                *tokens = rest;
                self.globs.push(path.clone());
            }
            ["as", alias, rest @ ..] => {
                *tokens = rest;
                self.bindings.insert((*alias).to_owned(), path.clone());
            }
            _ => {
                if let Some(last) = path.last() {
                    self.bindings.insert(last.clone(), path.clone());
                }
            }
        }
        vec![path]
    }
}

fn defines_item(keyword: &str, name: &str) -> bool {
    let keywords = ["fn", "struct", "enum", "trait", "type", "const", "static"];
    keywords.contains(&keyword) && is_name(name) && name != "fn"
}

/// Consumes `a::b::c`, which may be empty.
fn read_path(tokens: &mut &[&str]) -> Names {
    let mut path = Names::new();
    loop {
        match (path.is_empty(), *tokens) {
            (true, [name, rest @ ..]) | (false, ["::", name, rest @ ..]) if is_name(name) => {
                path.push((*name).to_owned());
                *tokens = rest;
            }
            _ => return path,
        }
    }
}
