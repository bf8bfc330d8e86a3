//! The Rust services of the verdict scoreboard; cases.c explains the arguments.

use std::collections::{HashMap, VecDeque};
use std::hint::black_box;
use std::sync::mpsc;
use std::time::{Duration, Instant};

#[derive(Default)]
struct State {
    step: usize,
    attached_at: usize,
    recent: VecDeque<Vec<u8>>,
    by_id: HashMap<usize, Vec<u8>>,
}

mod innocent {
    use super::State;

    #[inline(never)]
    pub fn ring(state: &mut State) {
        while state.recent.len() <= 2000 {
            state.recent.push_back(vec![1; 10_000]);
        }
        state.recent.pop_front();
    }

    #[inline(never)]
    pub fn flushes(state: &mut State) {
        state.recent.push_back(vec![1; 30_000]);
        if state.recent.len() == 600 {
            state.recent = Default::default();
        }
    }

    /// It is full twelve seconds after the attach.
    #[inline(never)]
    pub fn filling_cache(state: &mut State) {
        if state.step >= state.attached_at {
            state.by_id.insert(state.step % 600, vec![1; 30_000]);
        }
    }
}

mod guilty {
    use super::{State, black_box, mpsc};

    #[inline(never)]
    pub fn unbounded_map(state: &mut State) {
        state.by_id.insert(state.step, vec![1; 9000]); // culprit: unbounded_map
    }

    #[inline(never)]
    pub fn slow_consumer(queue: &(mpsc::Sender<String>, mpsc::Receiver<String>)) {
        for _ in 0..3 {
            queue.0.send("event".repeat(1000)).unwrap(); // culprit: slow_consumer
        }
        black_box((queue.1.recv().unwrap(), queue.1.recv().unwrap()));
    }

    #[inline(never)]
    pub fn leaked_labels(step: usize) {
        for index in 0..10 {
            black_box(format!("{step:>200}/{index}").leak()); // culprit: leaked_labels
        }
    }
}

fn main() {
    let arguments = Vec::from_iter(std::env::args());
    let mut state = State { attached_at: arguments[2].parse().unwrap(), ..State::default() };
    let queue = mpsc::channel();
    let mut due = Instant::now();
    for step in 0.. {
        state.step = step;
        if step == state.attached_at {
            println!("ready");
            if std::io::stdin().read_line(&mut String::new()).unwrap() == 0 {
                return;
            }
            due = Instant::now();
        }
        if step >= state.attached_at {
            due += Duration::from_millis(20);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        black_box(Vec::from_iter((1..7).map(|field| "x".repeat(field * step % 4000))));
        match arguments[1].as_str() {
            "ring" => innocent::ring(&mut state),
            "flushes" => innocent::flushes(&mut state),
            "filling_cache" => innocent::filling_cache(&mut state),
            "unbounded_map" => guilty::unbounded_map(&mut state),
            "slow_consumer" => guilty::slow_consumer(&queue),
            "leaked_labels" => guilty::leaked_labels(step),
            other => panic!("no case {other}"),
        }
    }
}
