//! The image, run as the README and the DaemonSet say, beside another container.

use std::fs;

use nmt_trace_tests::{Program, workspace_root};
use serde_json::Value;

use crate::{Cleanup, assert_explains_slow_leak, page, shell, watched};

/// Starts `slow_leak.py` in a container that has the guest's /usr, and returns its pid on the host.
fn start_shop() -> u32 {
    // The guest has no network to give a container.
    fs::write("/etc/containers/containers.conf", "[containers]\nnetns = 'none'\n").unwrap();
    shell("mkdir -p /srv/shop/app; cp -d /bin /lib /lib64 /srv/shop");
    fs::copy(Program::source("slow_leak.py"), "/srv/shop/app/main.py").unwrap();
    shell(
        "podman run --detach --rm --name=shop-web --user=65534 --memory=1g --volume=/usr:/usr:ro \
         --rootfs /srv/shop /usr/bin/python3 /app/main.py",
    );
    shell("podman inspect --format '{{.State.Pid}}' shop-web").parse().unwrap()
}

/// The rest of the line after `start`, up to any of `ends`.
fn quoted(file: &str, start: &str, ends: &[char]) -> String {
    let text = fs::read_to_string(workspace_root().join(file)).unwrap();
    text.split_once(start).expect(start).1.split(ends).next().unwrap().to_owned()
}

#[test]
#[ignore = "only under `cargo xtask deploy`"]
fn the_image_explains_another_container_under_its_name() {
    let _remove = Cleanup("podman logs daemon; podman rm --all --force --time=0");
    let pid = start_shop();
    shell(r#"podman load --input "$NMT_TRACE_TEST_IMAGE""#);

    let why = quoted("README.md", "docker run ", &['\n']).replace("PID", &pid.to_string());
    let brief =
        shell(&format!("mkdir /srv/out; podman run --volume=/srv/out:/out {why} -o /out/why.json"));
    assert!(brief.starts_with(&format!("python3 ({pid}) in container shop-web: ")));
    let snapshot: Value = fs::read_to_string("/srv/out/why.json").unwrap().parse().unwrap();
    assert_explains_slow_leak(&snapshot["processes"][0]);
    assert_eq!(snapshot["cgroups"][0]["limit"], 1 << 30, "{}", snapshot["cgroups"]);
    assert_eq!(snapshot["host"], shell("uname -n"));

    let image = quoted("packaging/daemonset.yml", "image: ", &['\n']);
    let arguments = quoted("packaging/daemonset.yml", "args: [", &[']']).replace(',', "");
    shell(&format!(
        "podman run --detach --name=daemon --privileged --pid=host --network=host --cgroupns=host \
         --memory=1g {image} {arguments}"
    ));
    let placement = &watched(pid, |_| true)["placement"];
    assert_eq!(placement["workload"], "shop-web");
    let id = shell("podman ps --quiet --filter name=shop-web");
    let series = format!(r#"nmt_workload_info{{service="{id}",workload="shop-web"}} 1"#);
    assert!(page("/metrics").unwrap().contains(&series), "no {series}");
    assert!(shell(&format!("podman exec daemon nmt-trace query {pid}")).contains("python3"));
}
