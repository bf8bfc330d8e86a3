//! The bytes that wait in the queues of some processes' TCP and UDP sockets.

use std::collections::{BTreeMap, HashMap};

use procfs::net::TcpState;
use procfs::process::Process;

use crate::model::cgroup::Holder;

/// The sockets of `owners`, a pid for each inode, in the network namespace of the process `pid`.
pub(super) fn queued(pid: u32, owners: &HashMap<u64, u32>) -> Vec<Holder> {
    let Ok(process) = Process::new(pid.cast_signed()) else { return Vec::new() };
    let tcp = Vec::from_iter([process.tcp(), process.tcp6()].into_iter().flatten().flatten());
    let (listeners, connections): (Vec<_>, Vec<_>) =
        tcp.into_iter().partition(|socket| socket.state == TcpState::Listen);
    let ports = Vec::from_iter(listeners.iter().map(|socket| socket.local_address.port()));

    let mut groups = BTreeMap::<(u32, String), (u64, u64)>::new();
    let mut add = |inode: u64, queues: [u32; 2], place: &dyn Fn() -> String| {
        for (bytes, state) in queues.into_iter().zip(["unread", "unsent"]) {
            if let Some(&owner) = owners.get(&inode).filter(|_| bytes != 0) {
                let group =
                    groups.entry((owner, format!("{state} data of {}", place()))).or_default();
                *group = (group.0 + 1, group.1 + u64::from(bytes));
            }
        }
    };
    for socket in connections {
        // Connections are alike in their server's address; a client's port says nothing.
        add(socket.inode, [socket.rx_queue, socket.tx_queue], &|| match ports
            .contains(&socket.local_address.port())
        {
            true => format!("TCP connections accepted on {}", socket.local_address),
            false => format!("TCP connections to {}", socket.remote_address),
        });
    }
    for socket in [process.udp(), process.udp6()].into_iter().flatten().flatten() {
        let place = || format!("UDP sockets on {}", socket.local_address.ip());
        add(socket.inode, [socket.rx_queue, socket.tx_queue], &place);
    }
    let holder = |((pid, name), (count, bytes))| Holder {
        name,
        pid: Some(pid),
        count,
        bytes: Some(bytes),
        ..Holder::default()
    };
    groups.into_iter().map(holder).collect()
}
