//! Sampled allocation on the Java heap, by class.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use tracer_common::jvm::ClassSamples;
use tracer_common::ledger::ledger_of;

use crate::bpf::{Kernel, Links, Point, Scope};
use crate::elf::{ElfFile, Probe};
use crate::hotspot::{Vm, source_name};
use crate::model::jvm::ClassAllocation;
use crate::model::printable;

pub struct Objects {
    _probes: Links,
    /// The names that the kernel side could not read, by address. They outlive the process here.
    names: HashMap<u64, Vec<u8>>,
}

impl Objects {
    pub fn start(
        kernel: &Kernel,
        libjvm: &ElfFile,
        probes: impl Iterator<Item = Probe>,
        scope: Scope,
    ) -> Result<Self> {
        let points = Vec::from_iter(probes.map(Point::from));
        let probes = kernel.uprobes.attach("on_java_object", libjvm.file(), &points, scope)?;
        Ok(Self { _probes: probes, names: HashMap::new() })
    }

    /// Largest first.
    pub fn read(&mut self, kernel: &Kernel, ledger: u64, vm: &Vm) -> Result<Vec<ClassAllocation>> {
        let mut classes = BTreeMap::<String, ClassAllocation>::new();
        kernel.java_classes.for_each(|key, found| {
            // An entry is complete once its first sample is counted.
            if ledger_of(key) != ledger || found.samples == 0 {
                return;
            }
            let class =
                classes.entry(self.name(&found, vm)).or_insert_with_key(|name| ClassAllocation {
                    class: name.clone(),
                    min_size: u64::MAX,
                    ..ClassAllocation::default()
                });
            class.samples += found.samples;
            class.estimated_bytes += found.bytes;
            class.estimated_objects += found.objects;
            class.min_size = class.min_size.min(!found.min_size_inverted);
            class.max_size = class.max_size.max(found.max_size);
        })?;
        let mut classes = Vec::from_iter(classes.into_values());
        classes.sort_by_key(|class| Reverse(class.estimated_bytes));
        Ok(classes)
    }

    fn name(&mut self, found: &ClassSamples, vm: &Vm) -> String {
        let address = found.unread_name;
        let name = if address == 0 {
            Some(
                found
                    .name
                    .iter()
                    .flat_map(|word| word.to_le_bytes())
                    .take_while(|&it| it != 0)
                    .collect(),
            )
        } else {
            self.names.get(&address).cloned().or_else(|| vm.name(address))
        };
        let Some(name) = name else { return "(name not read)".into() };
        let text = printable(&source_name(&name));
        self.names.extend((address != 0).then_some((address, name)));
        text
    }
}
