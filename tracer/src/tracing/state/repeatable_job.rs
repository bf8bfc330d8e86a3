//! A job that runs once at a time, and again whenever someone wants a result that is newer.

/// Runs are numbered from 1.
#[derive(Default)]
pub struct RepeatableJob {
    wanted: u64,
    started: u64,
    finished: u64,
    is_stalled: bool,
}

impl RepeatableJob {
    /// Asks for a run that has yet to start, and returns its number.
    pub fn want(&mut self) -> u64 {
        self.wanted = self.started + 1;
        self.wanted
    }

    /// Whether to start a run now. If so, it counts as started.
    pub fn start(&mut self) -> bool {
        let is_due = self.wanted > self.started && !self.is_running();
        self.started += u64::from(is_due);
        is_due
    }

    pub fn is_running(&self) -> bool {
        self.finished < self.started
    }

    pub fn finish(&mut self) {
        (self.finished, self.is_stalled) = (self.started, false);
    }

    /// The run hangs, so nobody should wait for it or for a later one.
    pub fn stall(&mut self) {
        self.is_stalled = true;
    }

    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// Whether there is no point in waiting any longer for this run.
    pub fn is_over(&self, run: u64) -> bool {
        self.finished >= run || self.is_stalled
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_run_that_has_begun_is_too_old_for_a_later_wish() {
        let mut job = super::RepeatableJob::default();
        let first = job.want();
        assert!(job.start());
        let second = job.want();
        assert!(!job.start());
        job.finish();
        assert_eq!((job.is_over(first), job.is_over(second)), (true, false));
        assert!(job.start());
        job.finish();
        assert!(job.is_over(second) && !job.start());
    }
}
