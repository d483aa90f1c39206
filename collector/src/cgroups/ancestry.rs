//! Which cgroups' counts include which.
//!
//! That is the kernel's hierarchy, with one exception. If the kubelet uses systemd's cgroup driver
//! and the runtime does not, the runtime takes `SLICE:PREFIX:ID` for a directory's name, and creates
//! it next to itself. The pod's slice stays empty. Such a container counts in its pod, and not in the
//! cgroups that the kernel has above it.

use std::{borrow::Cow, iter::successors};

use super::UNATTRIBUTED;

const ID_DIGITS: usize = 64;

/// Splits a container's name of the form `SLICE:PREFIX:ID`.
pub fn split_systemd_request(name: &str) -> Option<[&str; 3]> {
    let (front, id) = name.split_at_checked(name.len().checked_sub(ID_DIGITS)?)?;
    let (slice, prefix) = front.strip_suffix(':')?.split_once(':')?;
    let is_id = id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    (is_id && !prefix.contains(':')).then_some([slice, prefix, id])
}

/// The path of a container's pod, if the container lies outside it.
pub fn pod_elsewhere(path: &str) -> Option<String> {
    let (directory, name) = path.rsplit_once('/')?;
    let [slice, ..] = split_systemd_request(name)?;
    let stem = slice.strip_suffix(".slice")?;
    let (above_pod, _uid) = stem.rsplit_once("-pod")?;
    if !above_pod.split('-').any(|word| word == "kubepods")
        || directory.split('/').any(|name| name == slice)
    {
        return None;
    }
    // The container is in the runtime's service on cgroup v1, and next to it on v2. What lies above
    // that service's slice is the root of the node, which may itself be a container.
    let mut node = directory;
    for ending in [".service", ".slice"] {
        if node.ends_with(ending) {
            node = node.rsplit_once('/')?.0;
        }
    }
    // systemd puts `a-b.slice` in `a.slice`.
    let mut pod = node.to_owned();
    for (end, _) in stem.match_indices('-') {
        pod += &format!("/{}.slice", &stem[..end]);
    }
    Some(format!("{pod}/{slice}"))
}

fn parent_directory(path: &str) -> Option<&str> {
    match path.rfind('/')? {
        0 => (path != "/").then_some("/"),
        end => Some(&path[..end]),
    }
}

/// The path itself, then each directory above it up to `/`. Limits such as quotas follow these.
pub fn directories(path: &str) -> impl Iterator<Item = &str> {
    successors(Some(path), |path| parent_directory(path))
}

/// The path itself, then each cgroup whose counts include it, up to `/`. The rows that are not
/// cgroups have none.
pub fn ancestors(path: &str) -> impl Iterator<Item = Cow<'_, str>> {
    successors(Some(Cow::Borrowed(path)), |path| match (pod_elsewhere(path), path) {
        (Some(pod), _) => Some(Cow::Owned(pod)),
        (None, Cow::Borrowed(path)) => parent_directory(path).map(Cow::Borrowed),
        (None, Cow::Owned(path)) => parent_directory(path).map(|above| Cow::Owned(above.into())),
    })
}

/// The same, and `/` for `(unattributed)`: every row whose counts hold this one's.
pub fn lineage(path: &str) -> impl Iterator<Item = Cow<'_, str>> {
    ancestors(path).chain((path == UNATTRIBUTED).then_some("/".into()))
}

/// Whether `path` is `above`, or one of its descendants.
pub fn is_within(path: &str, above: &str) -> bool {
    ancestors(path).any(|ancestor| ancestor == above)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ancestors_end_at_the_root() {
        assert_eq!(Vec::from_iter(ancestors("/a/b")), ["/a/b", "/a", "/"]);
        assert_eq!(Vec::from_iter(ancestors("(idle)")), ["(idle)"]);
        assert!(is_within("/a/b", "/a") && !is_within("/ab", "/a"));
    }

    #[test]
    fn a_container_outside_its_pod_has_the_pods_ancestors() {
        let pod = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice";
        let name = format!("kubepods-burstable-pod1_2.slice:cri-containerd:{}", "a1".repeat(32));
        for node in ["", "/system.slice/docker-1.scope"] {
            for place in ["/system.slice/containerd.service", "/system.slice", "/k3s.service", ""] {
                let container = format!("{node}{place}/{name}");
                let own_pod = format!("{node}{pod}");
                let inner = format!("{container}/inner");
                assert!(ancestors(&inner).skip(2).eq(directories(&own_pod)), "{container}");
            }
        }
        assert_eq!(pod_elsewhere(&format!("{pod}/{name}")), None);
        assert_eq!(pod_elsewhere(&format!("/{}", name.replace("kubepods", "other"))), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_path_leads_to_the_root_without_a_repeat(
            path in r"(/(é|a\.service|a\.slice|-?(kubepods-){1,2}pod[1é](\.slice)(:c:a{64})?)){1,6}",
        ) {
            let all = Vec::from_iter(ancestors(&path).take(100));
            prop_assert_eq!(all.last().unwrap(), "/");
            prop_assert_eq!(std::collections::HashSet::<_>::from_iter(&all).len(), all.len());
        }
    }
}
