//! Survival rates by age, from cohorts of blocks born in the same tick.

use std::time::Duration;

use super::history::{AgeRow, Ages};

/// Ages from this one on are not told apart.
pub const AGES: usize = 100;

/// The weight that a prediction keeps for the past when a new cohort reaches its age.
const DECAY: f64 = 0.7;

/// Ticks that must have passed before growth is projected.
const TICKS_TO_PROJECT: u64 = 8;

/// The malloc bytes that one category allocated in one tick.
#[derive(Clone, Debug, PartialEq)]
pub struct Cohort {
    pub tick: u64,
    pub born_bytes: u64,
    /// By age: the tick of death less the tick of birth.
    pub died_bytes: [u64; AGES],
}

impl Default for Cohort {
    fn default() -> Self {
        Self { tick: 0, born_bytes: 0, died_bytes: [0; AGES] }
    }
}

/// What is kept of the cohorts that have passed every age.
#[derive(Clone, Debug)]
pub struct Survival {
    first_tick: Option<u64>,
    all: [Passage; AGES],
    recent: [Passage; AGES],
}

/// Bytes that reached an age, and those of them that reached the next.
#[derive(Clone, Copy, Debug, Default)]
struct Passage {
    reached: f64,
    survived: f64,
}

impl Passage {
    fn decay_and_add(self, decay: f64, other: Self) -> Self {
        Self {
            reached: self.reached * decay + other.reached,
            survived: self.survived * decay + other.survived,
        }
    }

    fn sum(passages: &[Self]) -> Self {
        passages.iter().fold(Self::default(), |sum, &next| sum.decay_and_add(1.0, next))
    }

    fn rate(self) -> Option<f64> {
        (self.reached > 0.0).then(|| (self.survived / self.reached).min(1.0))
    }
}

impl Default for Survival {
    fn default() -> Self {
        let none = [Passage::default(); AGES];
        Self { first_tick: None, all: none, recent: none }
    }
}

impl Survival {
    /// Folds in a cohort that is [`AGES`] or more ticks old. Oldest first.
    pub fn retire(&mut self, cohort: &Cohort) {
        self.observe(cohort, AGES);
    }

    fn observe(&mut self, cohort: &Cohort, finished_ages: usize) {
        self.first_tick.get_or_insert(cohort.tick);
        let mut alive = cohort.born_bytes;
        for (age, &died) in cohort.died_bytes.iter().enumerate().take(finished_ages) {
            if alive == 0 {
                break;
            }
            let reached = alive as f64;
            alive = alive.saturating_sub(died);
            let passage = Passage { reached, survived: alive as f64 };
            self.all[age] = self.all[age].decay_and_add(1.0, passage);
            self.recent[age] = self.recent[age].decay_and_add(DECAY, passage);
        }
    }

    /// The table during `now_tick`, given the cohorts not yet retired, in any order.
    ///
    /// A cohort counts at an age only once that age is over for it, so live blocks are never deaths.
    pub fn ages(&self, open: &[Cohort], now_tick: u64, unit: Duration) -> Ages {
        let mut oldest_first: Vec<&Cohort> = open.iter().collect();
        oldest_first.sort_by_key(|cohort| cohort.tick);
        let mut seen = self.clone();
        for cohort in oldest_first {
            seen.observe(cohort, now_tick.saturating_sub(cohort.tick) as usize);
        }
        let singly = (0..10).map(|age| (age, age));
        let in_tens = (10..AGES).step_by(10).map(|age| (age, age + 9));
        Ages {
            unit_millis: unit.as_millis() as u64,
            rows: singly.chain(in_tens).filter_map(|(first, last)| seen.row(first, last)).collect(),
            expected_growth_per_hour: seen
                .growth_per_tick(open, now_tick)
                .map(|per_tick| (per_tick * 3600.0 / unit.as_secs_f64()).round() as u64),
        }
    }

    fn row(&self, first: usize, last: usize) -> Option<AgeRow> {
        let all = Passage::sum(&self.all[first..=last]);
        Some(AgeRow {
            first_age: first as u32,
            last_age: last as u32,
            observed_bytes: all.reached as u64,
            survival: all.rate()?,
            predicted: Passage::sum(&self.recent[first..=last]).rate()?,
        })
    }

    /// Recent births, thinned by the predicted rate of every age.
    fn growth_per_tick(&self, open: &[Cohort], now_tick: u64) -> Option<f64> {
        let watched = now_tick.checked_sub(self.first_tick?)?;
        if watched < TICKS_TO_PROJECT {
            return None;
        }
        // The later half only: what a program allocates as it starts does not recur.
        let window = watched.min(AGES as u64) / 2;
        let recent = open.iter().filter(|c| (now_tick - window..now_tick).contains(&c.tick));
        let born: f64 = recent.map(|cohort| cohort.born_bytes as f64).sum();
        let lasting: f64 = self.recent.iter().filter_map(|passage| passage.rate()).product();
        Some(born / window as f64 * lasting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The table after `ticks`, where `born(tick)` lists (bytes, age at death).
    fn simulate(ticks: u64, born: impl Fn(u64) -> Vec<(u64, Option<usize>)>) -> Ages {
        let (mut survival, mut open) = (Survival::default(), Vec::new());
        for tick in 0..=ticks {
            let mut cohort = Cohort { tick, ..Default::default() };
            for (bytes, age) in born(tick) {
                cohort.born_bytes += bytes;
                if let Some(age) = age.filter(|&age| tick + age as u64 <= ticks) {
                    cohort.died_bytes[age] += bytes;
                }
            }
            if ticks - tick >= AGES as u64 { survival.retire(&cohort) } else { open.push(cohort) }
        }
        survival.ages(&open, ticks, Duration::from_secs(1))
    }

    #[test]
    fn known_lifetimes_give_their_rates_before_and_after_cohorts_retire() {
        for ticks in [20, 500] {
            let ages = simulate(ticks, |_| vec![(600, Some(0)), (300, Some(3)), (100, None)]);
            let rates: Vec<f64> = ages.rows.iter().take(5).map(|row| row.survival).collect();
            assert_eq!(rates, [0.4, 1.0, 1.0, 0.25, 1.0]);
            assert_eq!(ages.rows[3].observed_bytes, (ticks - 3) * 400);
            assert_eq!((ages.rows[10].first_age, ages.rows[10].last_age), (10, 19));
            assert_eq!(ages.rows.len(), if ticks == 20 { 11 } else { 19 });
            assert_eq!(ages.expected_growth_per_hour, Some(100 * 3600));
        }
    }

    #[test]
    fn the_prediction_follows_a_change_that_the_average_hides() {
        let ages = simulate(300, |tick| vec![(1000, (tick < 280).then_some(0))]);
        assert!(ages.rows[0].survival < 0.07 && ages.rows[0].predicted > 0.99, "{ages:?}");
    }

    #[test]
    fn a_start_up_table_projects_no_growth() {
        let table = |tick| if tick == 0 { vec![(1 << 30, None)] } else { vec![] };
        assert_eq!(simulate(20, table).expected_growth_per_hour, Some(0));
        assert_eq!(simulate(3, table).expected_growth_per_hour, None);
    }
}
