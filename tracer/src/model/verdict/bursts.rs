//! The verdict on a site that was traced in bursts.

use super::judgement::Judgement;
use crate::model::estimate::{Estimate, MANY_SAMPLES, Survivors};
use crate::model::rate::per_hour;
use crate::model::scale::human;
use crate::model::site::Verdict;
use crate::model::words::span;

impl Estimate {
    /// The verdict on a site that is estimated to hold `bytes`.
    pub(crate) fn judge(&self, bytes: u64) -> Judgement {
        let Survivors { died, is_replacing, .. } = self.survivors;
        if let Some(duration) = self.gains_for().filter(|_| !self.has_levelled_off()) {
            let rate = per_hour(bytes, duration);
            let evidence = format!(
                "{} blocks sampled over {} are still there, about {} an hour",
                self.samples,
                span(duration),
                human(rate)
            );
            return Judgement { verdict: Verdict::Leak, evidence, leak_bytes_per_hour: Some(rate) };
        }
        let (verdict, evidence) = match self.samples {
            _ if is_replacing => (Verdict::Undecided, "its blocks seem to replace older ones"),
            0 => (Verdict::Transient, "none of the blocks that were sampled is left"),
            _ if died >= self.samples.max(MANY_SAMPLES) => {
                (Verdict::Steady, "most of the blocks that were sampled have gone")
            }
            _ if self.has_levelled_off() => (Verdict::Steady, "it has gained few blocks lately"),
            _ => (Verdict::Undecided, "too few samples; watch longer, or raise --budget"),
        };
        Judgement { verdict, evidence: evidence.into(), leak_bytes_per_hour: None }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn verdict(by_third: [u64; 3], periods: u32, died: u64) -> (Verdict, Option<u64>) {
        let duration = Duration::from_secs(60);
        let reach = duration * (24 - periods.trailing_zeros()) / 24;
        let survivors =
            Survivors { duration, reach, by_third, periods, died, ..Survivors::default() };
        let samples = by_third.iter().sum();
        let judgement = Estimate { samples, survivors, ..Estimate::default() }.judge(100);
        (judgement.verdict, judgement.leak_bytes_per_hour)
    }

    #[test]
    fn a_leak_has_samples_from_all_along() {
        assert_eq!(verdict([3, 2, 4], 0x10_2011, 0), (Verdict::Leak, Some(6000)));
        assert_eq!(verdict([30, 28, 45], 0xff_ffff, 900).0, Verdict::Leak, "it leaks a part");
        assert_eq!(verdict([6, 5, 0], 0x00_9511, 0).0, Verdict::Leak, "so few may be uneven");
        assert_eq!(verdict([0, 10, 20], 0xff_f000, 0), (Verdict::Leak, Some(12_000)), "begun late");
    }

    #[test]
    fn samples_that_mostly_lie_in_old_pages_must_be_many() {
        let is_leak = |samples: u64, in_old_pages| {
            let (duration, by_third) = (Duration::from_secs(60), [samples / 3; 3]);
            let survivors = Survivors {
                duration,
                by_third,
                periods: 0xff,
                in_old_pages,
                ..Survivors::default()
            };
            Estimate { samples, survivors, ..Estimate::default() }.judge(100).verdict
                == Verdict::Leak
        };
        assert_eq!([is_leak(9, 7), is_leak(9, 5), is_leak(42, 42)], [false, true, true]);
    }

    #[test]
    fn a_cache_a_batch_and_a_few_samples_are_no_leak() {
        assert_eq!(verdict([9, 24, 67], 0xff_ffff, 220).0, Verdict::Steady);
        assert_eq!(verdict([80, 20, 1], 0x01_ffff, 0).0, Verdict::Steady);
        assert_eq!(verdict([0, 500, 500], 0x01_8000, 0).0, Verdict::Undecided);
        assert_eq!(verdict([2, 1, 2], 0x11_1011, 0).0, Verdict::Undecided);
    }
}
