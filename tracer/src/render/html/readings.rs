//! The points of the timeline's chart. They end at the tables' figures, and in a diff they start
//! at the baseline's, so that the chart and the tables agree.

use jiff::Timestamp;

use super::section::Section;
use crate::model::diff::Pair;
use crate::model::history::Series;
use crate::render::estimates::Spread;

pub struct Readings {
    /// At least two.
    pub at: Vec<Timestamp>,
    pub bands: Vec<Band>,
    pub anonymous: Vec<Option<u64>>,
    pub starts_at_baseline: bool,
}

/// One category's committed bytes at each point, and the highest since the point before.
pub struct Band {
    pub name: String,
    pub values: Vec<u64>,
    pub highest: Vec<u64>,
    /// Even its peak rests on too few samples, so it is shown only as part of a sum.
    pub is_rough: bool,
}

impl Band {
    pub fn top(&self) -> u64 {
        self.highest.iter().copied().fold(0, u64::max)
    }

    pub fn swing(&self) -> u64 {
        self.top() - self.values.iter().copied().fold(self.top(), u64::min)
    }

    /// It was well above both ends of the stretch that leads to this point.
    pub fn spiked(&self, index: usize) -> bool {
        let ends = self.values[index].max(self.values[index.saturating_sub(1)]);
        self.highest[index].saturating_sub(ends) > ends / 10
    }
}

impl Readings {
    pub fn of(section: &Section) -> Option<Self> {
        let process = section.compared.sides.after?;
        let timeline = process.timeline.as_ref()?;
        let end = process.exit.map_or(section.now, |exit| exit.at);
        let baseline = section.baseline.filter(|&at| at < end && is_one_trace(section));
        let inner = (0..timeline.at.len())
            .filter(|&index| timeline.at[index] < end && baseline < Some(timeline.at[index]));
        let inner = Vec::from_iter(inner);
        let at = baseline.into_iter().chain(inner.iter().map(|&index| timeline.at[index]));
        let at = Vec::from_iter(at.chain([end]));

        let mut names = Vec::from_iter(process.categories.iter().map(|it| it.name.as_str()));
        let others = timeline.series.iter().map(|series| series.category.as_str());
        for name in others.chain(section.compared.categories.iter().map(|it| it.name)) {
            names.extend((!names.contains(&name)).then_some(name));
        }
        let band = |name: &str| {
            let ends: Pair<u64> = section.compared.sides.map(|side| {
                let found = side.and_then(|it| it.categories.iter().find(|it| it.name == name));
                found.map_or(0, |category| category.usage.committed)
            });
            let series = timeline.series.iter().find(|series| series.category == name);
            let line = |read: fn(&Series) -> &Vec<u64>| {
                let value = |&index: &usize| series.and_then(|it| read(it).get(index).copied());
                let middle = inner.iter().map(|index| value(index).unwrap_or(0));
                let first = baseline.map(|_| ends.before);
                Vec::from_iter(first.into_iter().chain(middle).chain([ends.after]))
            };
            let (values, mut highest) = (line(|it| &it.committed), line(|it| &it.highest));
            if baseline.is_some() && highest.len() > 1 {
                // That point may have begun before the baseline.
                highest[1] = 0;
            }
            highest.iter_mut().zip(&values).for_each(|(most, &value)| *most = value.max(*most));
            let is_rough = process.categories.iter().any(|it| {
                let mapped = Spread::of(it.usage.mmap.peak_committed, 1, None);
                it.name == name && !section.peak_spread(&it.usage).plus(mapped).gives_bytes()
            });
            Band { name: section.holder_name(name), values, highest, is_rough }
        };
        let bands = Vec::from_iter(names.into_iter().map(band).filter(|band| band.top() > 0));

        let anonymous = inner.iter().map(|&index| *timeline.anonymous.get(index)?);
        let anonymous = baseline.map(|_| None).into_iter().chain(anonymous).chain([None]).collect();
        let starts_at_baseline = baseline.is_some();
        (at.len() > 1 && !bands.is_empty()).then_some(Self {
            at,
            bands,
            anonymous,
            starts_at_baseline,
        })
    }
}

/// The baseline is an earlier moment of the later snapshot's timeline, counted in the same way.
fn is_one_trace(section: &Section) -> bool {
    let traces = section.compared.sides.map(|side| {
        side.map(|it| {
            (it.pid, it.attached_at, it.level_changed_at, it.total.usage.malloc.bytes.is_some())
        })
    });
    traces.before == traces.after
}
