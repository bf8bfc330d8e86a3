//! What owns a Kubernetes pod. The runtime is not told, but the pod is named after it.

/// A generated name is a prefix, cut to fit, and five of these.
const RANDOM: &str = "bcdfghjklmnpqrstvwxz2456789";
const RANDOM_LENGTH: usize = 5;
const LONGEST_PREFIX: usize = 58;
/// A ReplicaSet's hash is a 32-bit number in decimal, with these for digits.
const HASH: &str = "456789bcdf";
const DIGITS: &str = "0123456789";

/// `node` is the name of the host that the pod runs on.
pub fn owner<'a>(pod: &'a str, node: &str) -> &'a str {
    if let Some(static_pod) = pod.strip_suffix(node).and_then(|it| it.strip_suffix('-')) {
        return static_pod;
    }
    let split = pod.len().checked_sub(RANDOM_LENGTH).and_then(|at| pod.split_at_checked(at));
    let prefix = split.filter(|(_, end)| is_made_of(end, RANDOM)).map_or("", |it| it.0);
    if let Some(owner) = prefix.strip_suffix('-') {
        // A ReplicaSet ends in its hash. A Job may end in its CronJob's time, and then an index.
        without(owner, HASH, 6..=10).unwrap_or_else(|| {
            let job = without(owner, DIGITS, 1..=5).unwrap_or(owner);
            without(job, DIGITS, 8..=10).unwrap_or(job)
        })
    } else if prefix.len() == LONGEST_PREFIX {
        // The cut took the last dash, and perhaps some of the hash or the time.
        without(prefix, HASH, 1..=10).or(without(prefix, DIGITS, 1..=10)).unwrap_or(prefix)
    } else {
        // A StatefulSet numbers its pods.
        without(pod, DIGITS, 1..=10).unwrap_or(pod)
    }
}

/// `name` without its last part, if that has such characters and such a length.
fn without<'a>(
    name: &'a str,
    characters: &str,
    length: std::ops::RangeInclusive<usize>,
) -> Option<&'a str> {
    let (rest, last) = name.rsplit_once('-')?;
    (length.contains(&last.len()) && is_made_of(last, characters)).then_some(rest)
}

fn is_made_of(text: &str, characters: &str) -> bool {
    text.chars().all(|it| characters.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: &str = "ip-10-0-1-23";

    #[test]
    fn replicas_of_each_kind_of_owner_share_its_name() {
        for (pod, expected) in [
            ("web-api-7d9f8b6c5d-x2x4q", "web-api"),
            ("web-2-7d9f8b6c5d-x2x4q", "web-2"),
            ("node-exporter-k8s7w", "node-exporter"),
            ("log-shpprs-k8s7w", "log-shpprs"),
            ("backup-29012340-7fjq2", "backup"),
            ("backup-29012340-3-7fjq2", "backup"),
            ("render-17-7fjq2", "render"),
            ("kafka-12", "kafka"),
            ("etcd-ip-10-0-1-23", "etcd"),
            ("my-redis", "my-redis"),
            ("é-éé", "é-éé"),
        ] {
            assert_eq!(owner(pod, NODE), expected);
        }
    }

    /// As the API server does it, in pkg/storage/names/generate.go.
    #[test]
    fn a_long_name_is_cut_before_the_random_part() {
        for length in 40..70 {
            let name = "a".repeat(length);
            for suffix in ["-7d9f8b6c5d-", "-29012340-", "-"] {
                let pod = format!("{:.58}x2x4q", name.clone() + suffix);
                assert_eq!(owner(&pod, NODE), format!("{name:.58}"), "{pod}");
            }
        }
    }
}
