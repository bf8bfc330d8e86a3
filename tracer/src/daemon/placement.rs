//! A process's cgroup, and the systemd unit and container that its path names.

use crate::model::snapshot::{Placement, Process};

const CONTAINER_ID_LENGTH: usize = 64;
/// As `docker ps` shortens it.
const SHORT_ID_LENGTH: usize = 12;

/// None once the process is gone.
pub fn read(pid: u32) -> Option<Placement> {
    let bytes = std::fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    Some(parse(&String::from_utf8_lossy(&bytes)))
}

/// The systemd unit, else the container, else the command name.
pub fn service(process: &Process) -> &str {
    let placement = process.placement.as_ref();
    let unit = placement.and_then(|placement| placement.unit.as_deref());
    let container = placement.and_then(|placement| placement.container.as_deref());
    let short_id = container.map(|id| id.get(..SHORT_ID_LENGTH).unwrap_or(id));
    unit.or(short_id).unwrap_or(&process.comm)
}

fn parse(proc_cgroup: &str) -> Placement {
    let path_in = |hierarchy: &str| {
        proc_cgroup.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            (controllers == hierarchy).then_some(path)
        })
    };
    // On a host with cgroup v1 the unified hierarchy is absent, or holds everything at its root.
    let paths = ["", "name=systemd"].map(path_in);
    let Some(path) = paths.into_iter().flatten().find(|path| *path != "/").or(paths[0]) else {
        return Placement::default();
    };
    let container = path.rsplit('/').find_map(container_id);
    // A container's own scope, or its runtime's service, says nothing about what runs in it. Nor
    // does a login session's scope.
    let unit = path.rsplit('/').find(|part| part.ends_with(".service") || part.ends_with(".scope"));
    let unit = unit.filter(|unit| container.is_none() && !unit.starts_with("session-"));
    Placement {
        cgroup: Some(path.to_owned()),
        unit: unit.map(str::to_owned),
        container: container.map(str::to_owned),
        workload: None,
    }
}

/// Runtimes name the cgroup `ID`, or `RUNTIME-ID.scope` under systemd.
fn container_id(part: &str) -> Option<&str> {
    let id = part.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    let is_id = id.len() == CONTAINER_ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_id && !part.contains("conmon")).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_service_is_the_unit_else_the_container_else_comm() {
        let id = "0123456789abcdef".repeat(4);
        for (file, expected) in [
            ("0::/system.slice/redis.service\n".to_owned(), "redis.service"),
            ("0::/system.slice/udev.service/worker\n".to_owned(), "udev.service"),
            ("0::/user.slice/user@1000.service/app.slice/a:b.service\n".to_owned(), "a:b.service"),
            ("0::/user.slice/user-0.slice/session-4.scope\n".to_owned(), "comm"),
            ("1:name=systemd:/system.slice/old.service\n0::/\n".to_owned(), "old.service"),
            (format!("0::/system.slice/docker-{id}.scope\n"), "0123456789ab"),
            (format!("0::/kubepods/burstable/pod1/{id}\n"), "0123456789ab"),
            (format!("0::/../../kubepods.slice/cri-containerd-{id}.scope\n"), "0123456789ab"),
            (format!("0::/containerd.service/pod.slice:cri-containerd:{id}\n"), "0123456789ab"),
            (format!("0::/machine.slice/libpod-{id}.scope/container\n"), "0123456789ab"),
            ("0::/\n".to_owned(), "comm"),
            (String::new(), "comm"),
        ] {
            let placement = Some(parse(&file));
            let process = Process { comm: "comm".into(), placement, ..Process::default() };
            assert_eq!(service(&process), expected, "{file}");
        }
    }
}
