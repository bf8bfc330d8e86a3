//! The points of a program's timeline.

use std::collections::BTreeMap;

use super::program::Program;
use super::step::Now;
use crate::model::history::Timeline;
use crate::model::snapshot::Category;
use crate::model::timeline::Recorder;

/// A reading that arrived longer ago than this was not taken for the snapshot.
const FRESH_NANOS: u64 = 500_000_000;

/// `with_anonymous` also asks for a reading of the process's anonymous memory, to go with the point.
pub fn add_point(program: &mut Program, now: Now, categories: &[Category], with_anonymous: bool) {
    record_committed(&mut program.timeline, now, categories);
    if with_anonymous {
        (program.wants_anonymous, program.point_lacks_anonymous) = (true, true);
        program.vitals_readings.want();
    }
}

/// The recorded points and one for this moment.
pub fn until_now(program: &Program, now: Now, categories: &[Category]) -> Timeline {
    let mut recorder = program.timeline.clone();
    record_committed(&mut recorder, now, categories);
    let is_fresh = |nanos: u64| now.nanos - nanos < FRESH_NANOS;
    if let Some((bytes, _)) = program.anonymous.filter(|&(_, nanos)| is_fresh(nanos)) {
        recorder.record_anonymous(bytes);
    }
    if program.mappings.resident.as_ref().is_some_and(|it| is_fresh(it.arrived)) {
        record_resident(program, &mut recorder);
    }
    recorder.timeline()
}

/// Adds the latest resident figures to the recorder's last point.
pub fn record_resident(program: &Program, recorder: &mut Recorder) {
    let Some(resident) = &program.mappings.resident else { return };
    let mut by_name = BTreeMap::<String, u64>::new();
    for &owner in program.mappings.space.regions.owners().keys() {
        *by_name.entry(program.name(owner)).or_default() += resident.pages.of_owner(owner).resident;
    }
    recorder.record_resident(by_name.iter().map(|(name, &bytes)| (name.as_str(), bytes)));
}

fn record_committed(recorder: &mut Recorder, now: Now, categories: &[Category]) {
    recorder.record(now.time, categories.iter().map(|it| (it.name.as_str(), it.usage.committed)));
}
