//! A container's name that outlasts its restarts and is the same for its replicas, from the files
//! that its runtime keeps on the host.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use serde_json::Value;

const MAX_FILE_BYTES: u64 = 8 << 20;
/// Ours, and the host's when we run in a container that shares its pids.
const ROOTS: [&str; 2] = ["/", "/proc/1/root"];

/// The OCI configurations that containerd, k3s and CRI-O write for the container `ID`.
const OCI_CONFIGS: [&str; 3] = [
    "run/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json",
    "run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json",
    "run/containers/storage/overlay-containers/ID/userdata/config.json",
];
const DOCKER_CONFIG: &str = "var/lib/docker/containers/ID/config.v2.json";
const PODMAN_LIST: &str = "var/lib/containers/storage/overlay-containers/containers.json";

/// The characters of the random parts of a pod's name.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";

/// `id` is the container's, in hexadecimal.
pub fn of(id: &str) -> Option<String> {
    ROOTS.iter().find_map(|root| under(Path::new(root), id))
}

fn under(root: &Path, id: &str) -> Option<String> {
    let read = |path: &str| -> Option<Value> {
        let file = File::open(root.join(path.replace("ID", id))).ok()?;
        serde_json::from_reader(BufReader::new(file.take(MAX_FILE_BYTES))).ok()
    };
    let docker = || {
        let config = read(DOCKER_CONFIG)?;
        let labels = &config["Config"]["Labels"];
        let name = || Some(config["Name"].as_str()?.trim_start_matches('/').to_owned());
        kubernetes(labels).or_else(|| compose(labels)).or_else(name)
    };
    let podman = || {
        let list = read(PODMAN_LIST)?;
        Some(list.as_array()?.iter().find(|it| it["id"] == id)?["names"][0].as_str()?.to_owned())
    };
    let pod = OCI_CONFIGS.iter().find_map(|path| kubernetes(&read(path)?["annotations"]));
    pod.or_else(docker).or_else(podman)
}

/// `NAMESPACE/WORKLOAD/CONTAINER`. containerd has keys of its own; the others keep the kubelet's.
fn kubernetes(keys: &Value) -> Option<String> {
    let get = |containerd: &str, kubelet: &str| {
        let value = |key: &str| keys[format!("io.kubernetes.{key}")].as_str();
        value(containerd).or_else(|| value(kubelet))
    };
    let namespace = get("cri.sandbox-namespace", "pod.namespace")?;
    let pod = get("cri.sandbox-name", "pod.name")?;
    // The pause container has no name.
    let container = get("cri.container-name", "container.name").unwrap_or("POD");
    Some(format!("{namespace}/{}/{container}", without_replica_suffix(pod)))
}

/// `PROJECT/SERVICE`, or the service of a swarm.
fn compose(labels: &Value) -> Option<String> {
    let get = |key: &str| labels[format!("com.docker.{key}")].as_str();
    let composed = get("compose.project").zip(get("compose.service"));
    let composed = composed.map(|(project, service)| format!("{project}/{service}"));
    composed.or_else(|| get("swarm.service.name").map(str::to_owned))
}

/// The node is not told a pod's owner, but the pod is named after it.
fn without_replica_suffix(pod: &str) -> &str {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    let is_generated = |part: &str| part.chars().all(|it| GENERATED.contains(it));
    match pod.rsplit_once('-') {
        // A Deployment's pod has a hash before that, and a CronJob's a time.
        Some((rest, last)) if last.len() == 5 && is_generated(last) => {
            let is_suffix = |part: &str| {
                (6..=10).contains(&part.len()) && (is_generated(part) || is_number(part))
            };
            rest.rsplit_once('-').filter(|it| is_suffix(it.1)).map_or(rest, |it| it.0)
        }
        // A StatefulSet's.
        Some((rest, last)) if is_number(last) => rest,
        _ => pod,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn replicas_of_each_kind_of_owner_share_its_name() {
        for (pod, owner) in [
            ("web-api-7d9f8b6c5d-x2x4q", "web-api"),
            ("node-exporter-k8s7w", "node-exporter"),
            ("backup-29012340-7fjq2", "backup"),
            ("kafka-12", "kafka"),
            ("my-redis", "my-redis"),
        ] {
            assert_eq!(without_replica_suffix(pod), owner);
        }
    }

    #[test]
    fn each_runtimes_files_are_read() {
        let containerd = json!({ "annotations": {
            "io.kubernetes.cri.sandbox-namespace": "shop",
            "io.kubernetes.cri.sandbox-name": "web-7d9f8b6c5d-x2x4q",
            "io.kubernetes.cri.container-name": "app",
        }});
        let kubelet = json!({
            "io.kubernetes.pod.namespace": "shop",
            "io.kubernetes.pod.name": "db-0",
            "io.kubernetes.container.name": "postgres",
        });
        let compose =
            json!({ "com.docker.compose.project": "shop", "com.docker.compose.service": "web" });
        let docker = |labels| json!({ "Name": "/cache", "Config": { "Labels": labels } });
        let podman =
            json!([{ "id": "cd", "names": ["other"] }, { "id": "ab", "names": ["systemd-web"] }]);
        for (path, contents, name) in [
            (OCI_CONFIGS[0], containerd, Some("shop/web/app")),
            (OCI_CONFIGS[2], json!({ "annotations": kubelet }), Some("shop/db/postgres")),
            (DOCKER_CONFIG, docker(kubelet), Some("shop/db/postgres")),
            (DOCKER_CONFIG, docker(compose), Some("shop/web")),
            (DOCKER_CONFIG, docker(Value::Null), Some("cache")),
            (PODMAN_LIST, podman, Some("systemd-web")),
            (OCI_CONFIGS[0], json!([1]), None),
        ] {
            let root = tempfile::tempdir().unwrap();
            let path = root.path().join(path.replace("ID", "ab"));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, contents.to_string()).unwrap();
            assert_eq!(under(root.path(), "ab").as_deref(), name, "{contents}");
        }
    }
}
