//! What is on screen, and what the user has chosen.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use jiff::Timestamp;

use super::history::History;
use super::rows::{self, Column, Row};
use super::source::News;
use super::tree;
use crate::daemon::incident::Incident;
use crate::model::snapshot::{Process, Snapshot};

#[derive(Default)]
pub struct App {
    pub snapshot: Snapshot,
    /// The key of the process that was entered.
    pub process: Option<u64>,
    /// The category that was entered.
    pub category: Option<String>,
    /// For processes, categories and sites.
    views: [View; 3],
    /// By process key.
    categories: HashMap<u64, History>,
    sites: HashMap<u64, History>,
    /// Every process has a row of its own, in place of the tree.
    pub is_flat: bool,
    pub mode: Mode,
    /// The process whose census is on screen, as it was then.
    pub census: Option<Box<Process>>,
    pub incidents: Vec<Incident>,
    /// The first line that is shown of the census or the incidents.
    pub scroll: usize,
    /// The outcome of the last command, until the next key.
    pub message: Option<String>,
    /// Why the figures on screen are old.
    pub failure: Option<String>,
    /// Rows that fit on screen.
    pub page_rows: usize,
    pub quit: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Browse,
    Filter,
    Help,
    Census,
    Incidents,
}

#[derive(Default)]
pub struct View {
    /// The key of the selected row, which stays selected as rows change places.
    pub selected: Option<u64>,
    /// None is by size.
    pub sort: Option<usize>,
    pub inverted: bool,
    pub filter: String,
    pub first_shown: usize,
}

impl App {
    pub fn hear(&mut self, news: News) {
        match news {
            News::Snapshot(Ok(snapshot)) => self.receive(snapshot),
            News::Snapshot(Err(error)) => self.failure = Some(format!("Not updating: {error:#}")),
            News::Census(process) => {
                (self.census, self.scroll) = (Some(process), 0);
                (self.mode, self.message) = (Mode::Census, None);
            }
            News::Incidents(incidents) => {
                (self.incidents, self.scroll) = (incidents, 0);
                (self.mode, self.message) = (Mode::Incidents, None);
            }
            News::Outcome(outcome) => {
                self.message = Some(outcome.unwrap_or_else(|error| format!("{error:#}")))
            }
        }
    }

    pub fn receive(&mut self, snapshot: Snapshot) {
        let at = snapshot.taken_at;
        let present: HashMap<u64, &Process> =
            snapshot.processes.iter().map(|p| (rows::process_key(p), p)).collect();
        self.categories.retain(|key, _| present.contains_key(key));
        self.sites.retain(|key, _| present.contains_key(key));
        for (&key, process) in &present {
            let categories =
                process.categories.iter().map(|c| (rows::key(&c.name), c.usage.committed));
            let total = (rows::TOTAL, process.total.usage.committed);
            let footprint = process.footprint.filter(|_| !process.exited).map_or(0, |it| it.bytes);
            record(
                self.categories.entry(key),
                at,
                categories.chain([total, (tree::FOOTPRINT, footprint)]),
            );
            if let Some(sites) = &process.sites {
                record(
                    self.sites.entry(key),
                    at,
                    sites.iter().map(|site| (rows::site_key(site), site.live_bytes())),
                );
            }
        }
        if self.process.is_some_and(|key| !present.contains_key(&key)) {
            (self.process, self.category) = (None, None);
            self.message = Some("That process is no longer watched".into());
        }
        (self.snapshot, self.failure) = (snapshot, None);
    }

    /// Sites that are not being read now start from their next reading.
    pub fn set_baseline(&mut self) {
        let on_screen = self.process.filter(|_| self.category.is_some());
        self.sites.retain(|&key, _| Some(key) == on_screen);
        for history in self.categories.values_mut().chain(self.sites.values_mut()) {
            history.set_baseline(self.snapshot.taken_at);
        }
    }

    pub fn entered(&self) -> Option<&Process> {
        self.snapshot
            .processes
            .iter()
            .find(|process| Some(rows::process_key(process)) == self.process)
    }

    fn depth(&self) -> usize {
        usize::from(self.process.is_some()) + usize::from(self.category.is_some())
    }

    pub fn view(&self) -> &View {
        &self.views[self.depth()]
    }

    pub fn view_mut(&mut self) -> &mut View {
        &mut self.views[self.depth()]
    }

    /// A filter or an order applies to single processes, so either ends the tree.
    fn shows_tree(&self) -> bool {
        let (view, processes) = (self.view(), &self.snapshot.processes);
        let is_plain = view.sort.is_none() && !view.inverted && view.filter.is_empty();
        let has_pss = processes.iter().any(|process| process.footprint.is_some());
        self.depth() == 0 && !self.is_flat && is_plain && processes.len() > 1 && has_pss
    }

    pub fn columns(&self) -> &'static [Column] {
        if self.shows_tree() {
            return tree::COLUMNS;
        }
        [rows::PROCESS_COLUMNS, rows::CATEGORY_COLUMNS, rows::SITE_COLUMNS][self.depth()]
    }

    /// Filtered and sorted.
    pub fn rows(&self) -> Vec<Row<'_>> {
        if self.shows_tree() {
            return tree::rows(&self.snapshot.processes, &self.categories).unwrap_or_default();
        }
        let view = self.view();
        let mut rows = self.all_rows().unwrap_or_default();
        let wanted = view.filter.to_lowercase();
        if !wanted.is_empty() {
            rows.retain(|row| {
                let frames = row.site.iter().flat_map(|site| &site.stack).map(|frame| frame.name());
                let mut texts =
                    row.cells.iter().map(|cell| cell.text.as_str().into()).chain(frames);
                texts.any(|text| text.to_lowercase().contains(&wanted))
            });
        }
        rows.sort_by_key(|row| (Reverse(row.size), row.key));
        if let Some(column) = view.sort {
            rows.sort_by(|a, b| a.cells[column].order(&b.cells[column]));
        }
        if view.inverted {
            rows.reverse();
        }
        rows
    }

    fn all_rows(&self) -> Option<Vec<Row<'_>>> {
        let (Some(key), Some(process)) = (self.process, self.entered()) else {
            let row = |process| {
                Some(rows::process(process, self.categories.get(&rows::process_key(process))?))
            };
            return self.snapshot.processes.iter().map(row).collect();
        };
        let Some(name) = &self.category else {
            let history = self.categories.get(&key)?;
            return Some(
                process.categories.iter().map(|c| rows::category(process, c, history)).collect(),
            );
        };
        let history = self.sites.get(&key)?;
        let sites = process.sites.as_ref()?.iter().filter(|site| site.category == *name);
        Some(sites.map(|site| rows::site(process, site, history)).collect())
    }

    /// The first row, until one is chosen.
    pub fn selected_index(&self, rows: &[Row]) -> usize {
        rows.iter().position(|row| Some(row.key) == self.view().selected).unwrap_or(0)
    }
}

fn record(history: Entry<u64, History>, at: Timestamp, values: impl Iterator<Item = (u64, u64)>) {
    let values: Vec<_> = values.collect();
    history
        .and_modify(|history| history.record(&values))
        .or_insert_with(|| History::new(at, &values));
}
