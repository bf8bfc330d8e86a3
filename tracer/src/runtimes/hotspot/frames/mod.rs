//! Java frames: the layout with which the kernel side walks them, and their names.

mod layout;
mod method;
mod nmethod;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use tracer_common::frame::RawFrame;
use tracer_common::runtimes::hotspot::{JavaFrame, Layout};

use self::method::{Call, Methods};
use self::nmethod::Nmethod;
use crate::hotspot::Vm;
use crate::model::site::Frame;

/// The JVM's tables give most of the layout, but not the shape of a frame or of its compressed data.
const KNOWN_JDKS: RangeInclusive<u64> = 11..=25;
const MOST_REMEMBERED: usize = 1 << 13;

pub struct JavaFrames {
    pub layout: Layout,
    jdk: u64,
    /// Most frames of a new site are those of earlier ones.
    named: HashMap<RawFrame, Vec<Arc<Frame>>>,
}

impl JavaFrames {
    /// For a JVM that has started. The error says why it has no Java frames.
    pub fn open(vm: &Vm) -> Result<Self, String> {
        let Some(jdk) = vm.jdk().filter(|jdk| KNOWN_JDKS.contains(jdk)) else {
            return Err(format!(
                "only JDK {} to {} are read",
                KNOWN_JDKS.start(),
                KNOWN_JDKS.end()
            ));
        };
        let layout = layout::read(vm).ok_or("this JVM's tables are not as expected")?;
        Ok(Self { layout, jdk, named: HashMap::new() })
    }

    /// The calls that a frame stands for, inlined ones first. None if its code is gone.
    pub fn name(&mut self, vm: &Vm, raw: RawFrame) -> Option<Vec<Arc<Frame>>> {
        if let Some(frames) = self.named.get(&raw) {
            return Some(frames.clone());
        }
        let mut calls = Vec::from_iter(self.read(vm, raw)?.into_iter().flatten());
        calls.iter_mut().rev().skip(1).for_each(|call| call.inlined = true);
        let frames = Vec::from_iter(calls.into_iter().map(Arc::new));
        if self.named.len() == MOST_REMEMBERED {
            self.named.clear();
        }
        self.named.insert(raw, frames.clone());
        Some(frames)
    }

    fn read(&self, vm: &Vm, raw: RawFrame) -> Option<Vec<Call>> {
        let (Layout { method: offsets, blob, .. }, jdk) = (&self.layout, self.jdk);
        let methods = Methods { vm, offsets, jdk };
        match JavaFrame::decode(raw.value, raw.detail) {
            JavaFrame::Interpreted { method, fingerprint, bytecode } => {
                Some(vec![methods.interpreted(method, fingerprint, bytecode)?])
            }
            JavaFrame::Compiled { nmethod: address, compile_id, offset } => {
                let nmethod = Nmethod { vm, offsets: blob, jdk, address };
                let method = nmethod.method(compile_id)?;
                let scopes = nmethod.scopes(method, offset)?.into_iter();
                let calls = scopes.map(|it| methods.call(it.method, it.bytecode_index)).collect();
                // The JVM drops compiled code before it frees any method that was compiled into it.
                if nmethod.method(compile_id) == Some(method) { calls } else { None }
            }
        }
    }
}
