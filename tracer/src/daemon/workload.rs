//! A container's name that outlasts its restarts and is the same for its replicas, from the files
//! that its runtime keeps on the host.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use serde_json::Value;

use super::pod_name;

const MAX_FILE_BYTES: u64 = 8 << 20;
/// Ours, and the host's when we run in a container that shares its pids.
const ROOTS: [&str; 2] = ["/", "/proc/1/root"];

/// The OCI configurations that containerd, k3s, k0s and CRI-O write for the container `ID`.
const OCI_CONFIGS: [&str; 4] = [
    "run/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json",
    "run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json",
    "run/k0s/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json",
    "run/containers/storage/overlay-containers/ID/userdata/config.json",
];
const DOCKER_CONFIG: &str = "var/lib/docker/containers/ID/config.v2.json";
/// The second has those that were started with `--rm`, and the third those of a transient store.
const PODMAN_LISTS: [&str; 3] = [
    "var/lib/containers/storage/overlay-containers/containers.json",
    "var/lib/containers/storage/overlay-containers/volatile-containers.json",
    "run/containers/storage/overlay-containers/volatile-containers.json",
];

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
    let podman = |path| {
        let list = read(path)?;
        Some(list.as_array()?.iter().find(|it| it["id"] == id)?["names"][0].as_str()?.to_owned())
    };
    let pod = OCI_CONFIGS.iter().find_map(|path| kubernetes(&read(path)?["annotations"]));
    pod.or_else(docker).or_else(|| PODMAN_LISTS.into_iter().find_map(podman))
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
    let node = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().to_lowercase();
    Some(format!("{namespace}/{}/{container}", pod_name::owner(pod, &node)))
}

/// `PROJECT/SERVICE`, or the service of a swarm.
fn compose(labels: &Value) -> Option<String> {
    let get = |key: &str| labels[format!("com.docker.{key}")].as_str();
    // An image that Compose built passes the last two on to any container, but not the first.
    let composed = get("compose.oneoff").and(get("compose.project")).zip(get("compose.service"));
    let composed = composed.map(|(project, service)| format!("{project}/{service}"));
    composed.or_else(|| get("swarm.service.name").map(str::to_owned))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The name of the container `ab`, on a host that has only this file.
    fn name_from(path: &str, contents: Value) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents.to_string()).unwrap();
        under(root.path(), "ab")
    }

    fn kubelet_labels() -> Value {
        json!({
            "io.kubernetes.pod.namespace": "shop",
            "io.kubernetes.pod.name": "db-0",
            "io.kubernetes.container.name": "postgres",
        })
    }

    /// containerd's core/runtime/v2/bundle.go has the path, and internal/cri/annotations the keys.
    #[test]
    fn containerd_annotates_the_bundle() {
        let pause = json!({ "annotations": {
            "io.kubernetes.cri.container-type": "sandbox",
            "io.kubernetes.cri.sandbox-namespace": "shop",
            "io.kubernetes.cri.sandbox-name": "web-7d9f8b6c5d-x2x4q",
        }});
        let mut app = pause.clone();
        app["annotations"]["io.kubernetes.cri.container-type"] = "container".into();
        app["annotations"]["io.kubernetes.cri.container-name"] = "app".into();
        for state in ["run/containerd", "run/k3s/containerd", "run/k0s/containerd"] {
            let path = format!("{state}/io.containerd.runtime.v2.task/k8s.io/ab/config.json");
            assert_eq!(name_from(&path, app.clone()).unwrap(), "shop/web/app");
            assert_eq!(name_from(&path, pause.clone()).unwrap(), "shop/web/POD");
            assert_eq!(name_from(&path, json!([1])), None);
        }
    }

    /// CRI-O's server/container_create.go has the path, and internal/factory/container the keys.
    #[test]
    fn cri_o_copies_the_kubelets_labels_into_the_bundle() {
        let path = "run/containers/storage/overlay-containers/ab/userdata/config.json";
        let config = json!({ "annotations": kubelet_labels() });
        assert_eq!(name_from(path, config).unwrap(), "shop/db/postgres");
    }

    /// Docker's daemon/container/container.go has the file.
    #[test]
    fn docker_keeps_labels_and_a_name() {
        let of_image =
            json!({ "com.docker.compose.project": "shop", "com.docker.compose.service": "web" });
        let mut composed = of_image.clone();
        composed["com.docker.compose.oneoff"] = "False".into();
        for (labels, name) in [
            (kubelet_labels(), "shop/db/postgres"),
            (composed, "shop/web"),
            (json!({ "com.docker.swarm.service.name": "shop_web" }), "shop_web"),
            (of_image, "cache"),
            (Value::Null, "cache"),
        ] {
            let config = json!({ "ID": "ab", "Name": "/cache", "Config": { "Labels": labels } });
            let path = "var/lib/docker/containers/ab/config.v2.json";
            assert_eq!(name_from(path, config).unwrap(), name);
        }
    }

    /// The lists are those of containers.go in its storage library.
    #[test]
    fn podman_lists_its_containers() {
        for path in [
            "var/lib/containers/storage/overlay-containers/containers.json",
            "var/lib/containers/storage/overlay-containers/volatile-containers.json",
            "run/containers/storage/overlay-containers/volatile-containers.json",
        ] {
            let [other, ours] = [("cd", "db"), ("ab", "web")]
                .map(|(id, name)| json!({ "id": id, "names": [name], "layer": "ef" }));
            assert_eq!(name_from(path, json!([other, ours])).unwrap(), "web");
            assert_eq!(name_from(path, json!([other])), None);
        }
    }
}
