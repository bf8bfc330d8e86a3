//! The job that gives a language runtime its news, and polls it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::bpf::Kernel;
use crate::process::View;
use crate::runtimes::{Instance, Request};
use crate::tracing::jobs::{PollRequest, RuntimeAnswer, RuntimeNews, RuntimeTask};

/// A panic ends only this runtime, with `panicked` as the reason.
pub fn ask(
    kernel: &Kernel,
    ledger: u64,
    view: View,
    task: RuntimeTask,
    panicked: &str,
) -> RuntimeAnswer {
    let RuntimeTask { index, mut instance, news, poll } = task;
    let mut unreadable_frames = 0;
    let request = |poll: PollRequest| Request {
        view,
        kernel,
        ledger,
        traces_heap: poll.traces_heap,
        wants_frames: poll.wants_frames,
        samples_objects: poll.samples_objects,
        has_new_mappings: poll.has_new_mappings,
        figures_max_age: poll.figures_max_age,
    };
    let update = catch_unwind(AssertUnwindSafe(|| {
        unreadable_frames = news.into_iter().map(|news| tell(&mut *instance, news)).sum();
        poll.map(|poll| instance.poll(&request(poll))).transpose()
    }));
    let result = match update {
        Ok(Ok(update)) => Ok((instance, update)),
        // Its last figures stand.
        Ok(Err(_)) if !view.is_alive() => Ok((instance, None)),
        Ok(Err(error)) => Err(format!("{error:#}")),
        Err(_) => Err(panicked.into()),
    };
    RuntimeAnswer { index, result, unreadable_frames }
}

/// Returns the number of frames that got no name.
fn tell(instance: &mut dyn Instance, news: RuntimeNews) -> usize {
    match news {
        RuntimeNews::Event(event, tail) => {
            instance.receive(&event, &tail);
            0
        }
        RuntimeNews::Stack(stack, kind, frames) => {
            let names =
                stack.runtime_names[kind as usize].get_or_init(|| instance.name_frames(&frames));
            names.iter().filter(|calls| calls.is_none()).count()
        }
    }
}
