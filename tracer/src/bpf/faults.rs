//! The program that watches page faults. It is attached only while some process needs it.

use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;
use aya::Ebpf;
use aya::programs::RawTracePoint;
use aya::programs::raw_trace_point::RawTracePointLink;

use super::object::program;

const TRACEPOINTS: [&str; 2] = ["page_fault_user", "page_fault_kernel"];

#[derive(Default)]
pub struct FaultHook(Mutex<Weak<Vec<RawTracePointLink>>>);

impl FaultHook {
    /// The program stays attached until the last of the returned guards is dropped.
    pub fn share(&self, ebpf: &Mutex<Ebpf>) -> Result<impl Send + use<>> {
        let mut shared = self.0.lock().unwrap();
        if let Some(links) = shared.upgrade() {
            return Ok(links);
        }
        let mut ebpf = ebpf.lock().unwrap();
        let program: &mut RawTracePoint = program(&mut ebpf, "on_page_fault")?.try_into()?;
        if program.fd().is_err() {
            program.load()?;
        }
        let attach = |name| program.attach(name).and_then(|link| program.take_link(link));
        let links = Arc::new(TRACEPOINTS.into_iter().map(attach).collect::<Result<_, _>>()?);
        *shared = Arc::downgrade(&links);
        Ok(links)
    }
}
