//! Putting a file's probes in place, each with the kernel program that its hook calls for.

use std::fs::File;

use anyhow::Result;

use crate::bpf::{Kernel, Links, Point, SESSION_PROGRAM, Scope};
use crate::elf::{Hook, Probe};

/// In the order of attaching: exits and releases come first, so that once a call's entry is seen, its
/// return and its block's free are too.
const WITH_SESSIONS: &[(&str, Hook)] = &[
    ("on_exit", Hook::Exit),
    ("on_release", Hook::Entry),
    (SESSION_PROGRAM, Hook::EntryAndReturn),
    ("on_throwing_call", Hook::EntryWithExits),
];
const WITHOUT_SESSIONS: &[(&str, Hook)] = &[
    ("on_return", Hook::EntryAndReturn),
    ("on_exit", Hook::Exit),
    ("on_release", Hook::Entry),
    ("on_call", Hook::EntryAndReturn),
    ("on_throwing_call", Hook::EntryWithExits),
];

fn programs(kernel: &Kernel, scope: Scope) -> &'static [(&'static str, Hook)] {
    if kernel.uprobes.has_sessions(scope) { WITH_SESSIONS } else { WITHOUT_SESSIONS }
}

/// The verifier takes its time, and no probe should be slowing the process meanwhile.
pub fn load_programs(kernel: &Kernel, probes: &[Probe], scope: Scope) -> Result<()> {
    let mut used =
        programs(kernel, scope).iter().filter(|it| probes.iter().any(|probe| probe.hook == it.1));
    used.try_for_each(|(program, _)| kernel.uprobes.load(program, scope))
}

/// The links come out in the opposite order, with `earlier` last.
pub fn heap_probes(
    kernel: &Kernel,
    file: &File,
    probes: &[Probe],
    scope: Scope,
    mut earlier: Links,
) -> Result<Links> {
    for &(program, hook) in programs(kernel, scope) {
        let points = points(probes, |it| it == hook);
        let mut links = kernel.uprobes.attach(program, file, &points, scope)?;
        links.extend(earlier);
        earlier = links;
    }
    Ok(earlier)
}

pub fn points(probes: &[Probe], wanted: impl Fn(Hook) -> bool) -> Vec<Point> {
    probes.iter().filter(|probe| wanted(probe.hook)).map(|&probe| probe.into()).collect()
}
