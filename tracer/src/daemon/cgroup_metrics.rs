//! The series of each cgroup's charge.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::placement::service;
use super::series::label;
use crate::model::cgroup::{Cgroup, Charge};
use crate::model::printable;
use crate::model::snapshot::Snapshot;

/// The largest are listed. Cgroups nest, so the rest have no sum.
const MOST_CGROUPS: usize = 500;

/// A name, its help, and each sample of a charge with the name of its part, if it has one.
type Family = (&'static str, &'static str, fn(&Charge) -> Vec<(Option<&'static str>, u64)>);

fn whole(figure: Option<u64>) -> Vec<(Option<&'static str>, u64)> {
    Vec::from_iter(figure.map(|value| (None, value)))
}

pub const GAUGES: [Family; 7] = [
    ("cgroup_current_bytes", "A cgroup's charge.", |it| whole(it.current)),
    ("cgroup_limit_bytes", "Its limit, or an ancestor's that is lower.", |it| whole(it.limit)),
    ("cgroup_room_bytes", "What is left under the limit, page cache aside.", |it| whole(it.room)),
    ("cgroup_working_set_bytes", "The charge less inactive file pages.", |it| {
        whole(it.working_set)
    }),
    ("cgroup_reclaimable_bytes", "Clean page cache.", |it| whole(it.reclaimable_page_cache)),
    ("cgroup_part_bytes", "The parts of the charge, which add up to it.", |it| {
        it.parts.iter().map(|(part, &bytes)| (Some(part.name()), bytes)).collect()
    }),
    ("cgroup_outside_bytes", "What a cgroup uses outside its charge.", |it| {
        it.outside.iter().map(|(part, &bytes)| (Some(part.name()), bytes)).collect()
    }),
];

pub const OOM_KILLS: Family =
    ("cgroup_oom_kills", "OOM kills in a cgroup.", |it| whole(it.oom_kills));

pub struct Listed<'a> {
    /// Whole: the paths of Kubernetes differ only at their ends.
    path: String,
    service: String,
    charge: &'a Charge,
}

pub fn listed(snapshot: &Snapshot) -> Vec<Listed<'_>> {
    let placed = snapshot.processes.iter().rev();
    let services: HashMap<&str, &str> = placed
        .filter_map(|it| Some((it.placement.as_ref()?.cgroup.as_deref()?, service(it))))
        .collect();
    let mut cgroups: Vec<&Cgroup> = snapshot.cgroups.iter().collect();
    cgroups.sort_by_key(|cgroup| Reverse(cgroup.charge.current));
    let listed = cgroups.into_iter().take(MOST_CGROUPS).map(|cgroup| {
        let name = cgroup.path.rsplit('/').next().unwrap_or_default();
        let service = label(services.get(&*cgroup.path).unwrap_or(&name));
        Listed { path: printable(&cgroup.path), service, charge: &cgroup.charge }
    });
    listed.collect()
}

impl Listed<'_> {
    /// Each with its labels.
    pub fn samples(
        &self,
        family: &Family,
    ) -> impl Iterator<Item = (Vec<(&'static str, &str)>, u64)> + use<'_> {
        let (service, path) = (&*self.service, &*self.path);
        family.2(self.charge).into_iter().map(move |(part, value)| {
            let mut labels = vec![("service", service), ("cgroup", path)];
            labels.extend(part.map(|part| ("part", part)));
            (labels, value)
        })
    }
}
