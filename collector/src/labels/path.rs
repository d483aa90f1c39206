//! What a cgroup's path says by itself.

use super::{
    Kind, Labels, UNIT,
    conventions::{Step, put},
    rules::WorkloadRules,
};

const UNIT_TYPES: [&str; 6] = [".service", ".scope", ".slice", ".mount", ".socket", ".swap"];

/// Whether a cgroup of this name may be one that the kubelet or a runtime has a name for.
pub fn may_have_runtime_labels(name: &[u8]) -> bool {
    name.iter().filter(|byte| byte.is_ascii_hexdigit()).count() >= 32
}

/// systemd puts `_` before a name that could clash with a control file's.
pub fn as_unit(name: &str) -> Option<&str> {
    let is_unit = UNIT_TYPES.iter().any(|ending| name.ends_with(ending));
    is_unit.then(|| name.strip_prefix('_').unwrap_or(name))
}

/// `path` is as the output spells it.
pub fn labels_of(path: &str) -> Labels {
    labels_with_rules(path, &WorkloadRules::default())
}

/// The user's rules come before the runtimes' conventions.
pub fn labels_with_rules(path: &str, rules: &WorkloadRules) -> Labels {
    let names: Vec<_> = path.split('/').skip(1).collect();
    let mut labels = Labels::default();
    // For each kind, where the innermost so far ends.
    let mut ends = [None; Kind::ALL.len()];
    let mut end = 0;
    for (level, &name) in names.iter().enumerate() {
        end += 1 + name.len();
        let step = Step { name, above: &names[..level], parent: labels.kind };
        if let Some(unit) = as_unit(name) {
            put(&mut labels, UNIT, unit);
        }
        labels.kind = match rules.apply(&path[..end], &mut labels) {
            Some(kind) => kind,
            None => step.read(&mut labels),
        };
        let outer = ends[labels.kind as usize].replace(end).filter(|_| labels.kind != Kind::Other);
        put(&mut labels, "within", outer.map_or("", |end| &path[..end]));
    }
    labels
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A path, then labels that it must have. `key=` means that it must lack that one.
    const CASES: &str = include_str!("paths.txt");

    fn spelt_out(text: &str) -> String {
        let uid = "0f3c9a52-7d14-4e6b-9c08-5a1d2e3f4b67";
        text.replace("<id>", &"a1".repeat(32))
            .replace("<outer>", &"b2".repeat(32))
            .replace("<hash>", &"5c".repeat(16))
            .replace("<uid>", uid)
            .replace("<u_id>", &uid.replace('-', "_"))
    }

    #[test]
    fn each_makers_path_gives_its_labels_and_no_wrong_one() {
        for case in spelt_out(CASES).lines() {
            let mut words = case.split_whitespace();
            let labels = labels_of(words.next().unwrap());
            for (name, value) in words.map(|word| word.split_once('=').unwrap()) {
                assert_eq!(labels.get(name).unwrap_or(""), value, "{name} of {case}");
            }
        }
    }

    #[test]
    fn a_cgroup_goes_by_the_name_that_people_know() {
        for (path, name) in [
            ("/system.slice/db.service", "db.service"),
            ("/system.slice/app.service/libpod-payload-<id>", "app.service"),
            ("/system.slice/app.service/runtime", "/system.slice/app.service/runtime"),
            ("/machine.slice/libpod-<id>.scope", "podman/a1a1a1a1a1a1"),
            ("/podruntime/etcd", "etcd"),
        ] {
            let path = spelt_out(path);
            assert_eq!(labels_of(&path).name_or_path(&path), name);
        }
        assert_eq!(labels_of("/podruntime/etcd").title().as_deref(), Some("etcd"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_label_is_safe_text_whatever_the_name(front in "(|lxc.payload.|runc-|machine-qemu-1-|machine.slice/machine-|a.service/jobid/1)", name: Vec<u8>, back in "(|.service|.scope)") {
            let labels = labels_of(&format!("/{front}{}{back}", crate::text::escape(&name)));
            for (_, value) in labels.iter() {
                prop_assert!(!value.starts_with(['=', '+', '-', '@']) && !value.contains(char::is_control));
            }
        }
    }
}
