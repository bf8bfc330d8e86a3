//! The exit status of `--fail-on-leak`, and the line that explains it.

use crate::model::findings::gate::{self, Gate};
use crate::model::scale::human;
use crate::model::snapshot::Snapshot;
use crate::model::{printable, verdict};

const LEAKED: u8 = 3;
const COULD_NOT_JUDGE: u8 = 4;

pub fn status(snapshot: &Snapshot, limit: u64) -> u8 {
    match gate::judge(&snapshot.processes, limit) {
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
