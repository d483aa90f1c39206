//! `--workload GLOB=KIND[:NAME]`: the kind and the name of cgroups that follow no known convention.

use super::{
    Kind, Labels, UNIT,
    conventions::{enter, put},
};
use crate::{
    cgroups::{Patterns, USUAL_MOUNTS, split_globs},
    error::{Failure, Result},
    text::{escape_os, nearest, respell, suggest},
};

/// Paths have fewer levels than this that a name would refer to.
const MAX_LEVEL: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct WorkloadRules {
    globs: Patterns,
    /// One for each glob.
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
struct Rule {
    kind: Kind,
    /// `{N}` in it stands for the Nth name in the path. `None` for the last name.
    name: Option<String>,
}

impl WorkloadRules {
    pub fn parse(texts: &[String]) -> Result<Self> {
        let mut globs = Vec::new();
        let mut rules = Vec::new();
        for text in texts {
            let (list, rule) = parse(text)
                .map_err(|failure| failure.within(format!("--workload {}", escape_os(text))))?;
            globs.extend(list);
            rules.resize(globs.len(), rule);
        }
        Ok(Self { globs: Patterns::new(globs)?, rules })
    }

    /// Applies the first rule that matches the cgroup at `path`, and returns its kind.
    pub fn apply(&self, path: &str, labels: &mut Labels) -> Option<Kind> {
        if self.rules.is_empty() {
            return None;
        }
        let Rule { kind, name } = &self.rules[self.globs.matches(path).into_iter().min()?];
        let name = name.as_ref().map(|template| fill(template, path));
        let name = name.filter(|name| !name.is_empty());
        let name = name.or_else(|| path.rsplit('/').next().map(Into::into))?;
        match kind {
            Kind::Container | Kind::Vm => _ = enter(labels, *kind, ["", "", &name]),
            Kind::Service => put(labels, UNIT, &name),
            Kind::Job => put(labels, "job_id", &name),
            Kind::Pod => {
                let (namespace, pod) = name.split_once('/').unwrap_or(("default", &name));
                put(labels, "namespace", namespace);
                put(labels, "pod", pod);
            }
            Kind::Other => {}
        }
        Some(*kind)
    }
}

fn parse(text: &str) -> Result<(Vec<String>, Rule)> {
    let parts = text.rsplit_once('=').filter(|(glob, _)| !glob.trim().is_empty());
    let (glob, rest) = parts.ok_or_else(|| {
        Failure::usage("expected GLOB=KIND or GLOB=KIND:NAME")
            .with_hint("for example, write '/batch/*=job'")
    })?;
    let (kind, name) = rest.split_once(':').unwrap_or((rest, ""));
    let word = kind.trim().to_lowercase();
    let kinds = Kind::ALL.map(Kind::as_str);
    let kind = Kind::ALL.into_iter().find(|kind| kind.as_str() == word).ok_or_else(|| {
        let otherwise = format!("the kinds are {}", kinds.join(", "));
        Failure::usage(format!("{:?} is not a kind", escape_os(&word)))
            .with_hint(suggest(nearest(&word, kinds), &otherwise))
    })?;
    if fill(name, &"/a".repeat(MAX_LEVEL)).contains(['{', '}']) {
        return Err(Failure::usage(format!(
            "braces in the name must hold a number from 1 to {MAX_LEVEL}"
        ))
        .with_hint("for example, {2} stands for the second name in the cgroup's path"));
    }
    if glob.contains('=') {
        return Err(Failure::usage("this looks like more than one rule").with_hint(
            "give --workload once for each rule; if a cgroup's name has an equals sign, write ?",
        ));
    }
    let name = Some(respell(name.trim())).filter(|name| !name.is_empty());
    // The mounts go first, because one of them has a comma in its path.
    let without = |list: String, mount| list.replace(&format!("{mount}/"), "/");
    let list = USUAL_MOUNTS.into_iter().fold(glob.into(), without);
    Ok((split_globs(&list).into_iter().map(from_the_root).collect(), Rule { kind, name }))
}

fn from_the_root(glob: &str) -> String {
    let glob = respell(glob.trim());
    let glob = glob.trim_end_matches('/');
    match glob.contains('/') {
        true => format!("/{}", glob.trim_start_matches('/')),
        false => format!("**/{glob}"),
    }
}

/// A level that the path does not have stands for nothing.
fn fill(template: &str, path: &str) -> String {
    let mut name = String::new();
    for piece in template.split_inclusive('}') {
        let reference = piece.strip_suffix('}').and_then(|piece| piece.rsplit_once('{'));
        let level = reference.and_then(|(text, level)| Some((text, level.parse().ok()?)));
        match level {
            Some((text, level @ 1..=MAX_LEVEL)) => {
                name += text;
                name += path.split('/').nth(level).unwrap_or_default();
            }
            _ => name += piece,
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::labels::path::labels_with_rules;

    fn rules(texts: &[&str]) -> Result<WorkloadRules> {
        WorkloadRules::parse(&Vec::from_iter(texts.iter().map(ToString::to_string)))
    }

    #[test]
    fn the_first_rule_that_matches_gives_the_kind_and_the_name() {
        let rules = rules(&[
            "/batch/special=vm:big",
            " batch/*/ = Job ",
            "/apps/*/main=service:app-{2}",
            "/teams/*/*=pod:{2}/{3}",
            "box-*, /sys/fs/cgroup/cpu,cpuacct/jail/*=container:{9}",
            "/system.slice/noise.service=other",
        ])
        .unwrap();
        for (path, kind, name) in [
            ("/batch/special", Kind::Vm, "big"),
            ("/batch/17", Kind::Job, "job 17"),
            ("/batch/17/step", Kind::Other, "/batch/17/step"),
            ("/apps/db/main", Kind::Service, "app-db"),
            ("/teams/shop/web", Kind::Pod, "shop/web"),
            ("/any/depth/box-1", Kind::Container, "box-1"),
            ("/jail/2", Kind::Container, "2"),
            ("/system.slice/noise.service", Kind::Other, "noise.service"),
            ("/system.slice/db.service", Kind::Service, "db.service"),
        ] {
            let labels = labels_with_rules(path, &rules);
            assert_eq!((labels.kind(), &*labels.name_or_path(path)), (kind, name));
        }
        assert_eq!(labels_with_rules("/batch/17/step", &rules).get("job_id"), Some("17"));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, words) in [
            ("/a/*", "expected GLOB=KIND"),
            ("=job", "expected GLOB=KIND"),
            ("/a/*=contaner", "did you mean container?"),
            ("/a/*=job:{name}", "must hold a number"),
            ("/a/*=job,/b/*=vm", "once for each rule"),
            ("/a/[=job", "unclosed character class"),
        ] {
            let error = rules(&[text]).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_from_a_rule_is_safe_text(template in r"[-+@{}12a\x1b%]{0,6}", name: Vec<u8>) {
            let Ok(rules) = rules(&[&format!("*=container:{template}")]) else { return Ok(()) };
            let labels = labels_with_rules(&format!("/{}", crate::text::escape(&name)), &rules);
            for (_, value) in labels.iter() {
                prop_assert!(!value.starts_with(['=', '+', '-', '@']) && !value.contains(char::is_control));
            }
        }
    }
}
