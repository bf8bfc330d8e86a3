//! The exit status of `--fail-on-leak`, and the line that explains it.

use crate::model::finding::FindingKind;
use crate::model::findings::gate::{self, Gate};
use crate::model::scale::human;
use crate::model::snapshot::Snapshot;
use crate::model::{printable, verdict};

const LEAKED: u8 = 3;
const COULD_NOT_JUDGE: u8 = 4;

pub fn status(snapshot: &Snapshot, limit: u64) -> u8 {
    // What the cgroup that was asked for keeps outside its processes.
    let asked_for = snapshot.cgroups.iter().filter(|cgroup| !cgroup.implied);
    let leaks = asked_for.flat_map(|it| &it.findings).filter(|it| it.kind == FindingKind::Leak);
    let gate = match leaks.map(|leak| leak.bytes).sum() {
        bytes if bytes > limit => Gate::Leak(bytes),
        _ => gate::judge(&snapshot.processes, limit),
    };
    match gate {
        Gate::Leak(bytes) => {
            let (bytes, limit) = (human(bytes), human(limit));
            log::error!("leaks and unexplained growth come to {bytes}, over the limit of {limit}");
            LEAKED
        }
        Gate::Unseen { process, growth, reason } => {
            let (comm, growth) = (printable(&process.comm), human(growth));
            log::error!("cannot judge {comm}: it grew by {growth} while {reason}");
            COULD_NOT_JUDGE
        }
        Gate::Pass => {
            warn_of_undecided_sites(snapshot, limit);
            0
        }
    }
}

fn warn_of_undecided_sites(snapshot: &Snapshot, limit: u64) {
    for process in &snapshot.processes {
        let undecided =
            verdict::undecided(process).map(|site| site.live_bytes()).fold(0, u64::saturating_add);
        if undecided > limit {
            let (comm, size) = (printable(&process.comm), human(undecided));
            log::warn!(
                "no leak is proven, but sites of {comm} that hold {size} are undecided: run longer, or lower --age-unit"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::cgroup::Part;
    use crate::model::findings::cgroup::tests::cgroup;

    #[test]
    fn a_leak_of_the_cgroup_that_was_asked_for_fails_the_gate() {
        let mut snapshot =
            Snapshot { cgroups: vec![cgroup(Part::Tmpfs, 0..31)], ..Snapshot::default() };
        assert_eq!([29, 30].map(|megabytes| status(&snapshot, megabytes << 20)), [LEAKED, 0]);
        snapshot.cgroups[0].implied = true;
        assert_eq!(status(&snapshot, 0), 0);
    }
}
