//! The text being written, and NMT's way of spelling figures.

use crate::model::diff::Pair;
use crate::model::printable;
use crate::model::scale::Scale;
use crate::model::usage::{Mmap, Usage};
use crate::render::{Options, View};

pub struct Page {
    text: String,
    pub scale: Scale,
    pub top: usize,
    pub view: View,
    /// A diff shows no peaks.
    pub is_diff: bool,
    /// Follows each figure of the current process that rests on inexact malloc figures.
    pub mark: String,
}

impl Page {
    pub fn new(options: &Options, view: View, is_diff: bool) -> Self {
        Self {
            text: String::new(),
            scale: options.scale,
            top: options.top,
            view,
            is_diff,
            mark: String::new(),
        }
    }

    /// All text passes through here, so no name can forge a line or steer the terminal.
    pub fn line(&mut self, line: &str) {
        self.text.push_str(&printable(line));
        self.blank();
    }

    pub fn blank(&mut self) {
        self.text.push('\n');
    }

    /// A line under a category's heading.
    pub fn item(&mut self, item: &str) {
        put!(self, "{:28}{item}", "");
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn amount(&self, bytes: u64) -> String {
        self.scale.amount(bytes)
    }

    /// It does not round to zero.
    pub fn shows(&self, bytes: u64) -> bool {
        self.scale.round(bytes) > 0
    }

    /// Worth a line: for its size on either side, or for its peak.
    pub fn shows_any(&self, bytes: Pair<u64>, peak: u64) -> bool {
        self.shows(bytes.larger()) || !self.is_diff && self.shows(peak)
    }

    /// ` +3KB`, or nothing.
    pub fn delta(&self, bytes: Pair<u64>) -> String {
        signed(self.scale.delta(bytes.before, bytes.after), self.scale.suffix())
    }

    /// `12KB +3KB`.
    pub fn size(&self, bytes: Pair<u64>) -> String {
        self.amount(bytes.after) + &self.delta(bytes)
    }

    /// `#12 +3`.
    pub fn count(&self, count: Pair<u64>) -> String {
        format!("#{}{}", count.after, signed(count.delta(), ""))
    }

    /// `reserved=12KB +3KB, committed=8KB`.
    pub fn extent(&self, reserved: Pair<u64>, committed: Pair<u64>) -> String {
        format!("reserved={}, committed={}", self.size(reserved), self.size(committed))
    }

    pub fn mapped(&self, mmap: Pair<Mmap>) -> String {
        self.extent(mmap.map(|mmap| mmap.reserved), mmap.map(|mmap| mmap.committed))
    }

    /// `(mmap: reserved=12KB, committed=8KB, at peak)`.
    pub fn mmap(&self, mmap: Pair<Mmap>) -> String {
        let peak = match mmap.after {
            _ if self.is_diff => String::new(),
            now if now.peak_committed <= now.committed => ", at peak".into(),
            now => format!(", peak={}", self.amount(now.peak_committed)),
        };
        format!("(mmap: {}{peak})", self.mapped(mmap))
    }

    /// `(malloc=12KB #3) (peak=20KB #5)`, and the same for an arena.
    pub fn blocks(&self, name: &str, blocks: &Blocks) -> String {
        let peak = match blocks {
            _ if self.is_diff => String::new(),
            _ if blocks.peak_bytes <= blocks.bytes.after => " (at peak)".into(),
            // The count is not known where the peak is a sum of sites.
            _ if blocks.peak_count == 0 => format!(" (peak={})", self.amount(blocks.peak_bytes)),
            _ => format!(" (peak={} #{})", self.amount(blocks.peak_bytes), blocks.peak_count),
        };
        format!("({name}={} {}){peak}", self.size(blocks.bytes), self.count(blocks.count))
    }
}

fn signed(delta: i128, unit: &str) -> String {
    if delta == 0 { String::new() } else { format!(" {delta:+}{unit}") }
}

/// The figures that malloc and arenas have in common.
pub struct Blocks {
    pub bytes: Pair<u64>,
    pub count: Pair<u64>,
    pub peak_bytes: u64,
    pub peak_count: u64,
}

impl Blocks {
    pub fn malloc(usage: &Pair<Usage>) -> Option<Self> {
        Some(Self {
            bytes: usage.map(|usage| usage.malloc.bytes).known()?,
            count: usage.map(|usage| usage.malloc.count).known()?,
            peak_bytes: usage.after.malloc.peak_bytes.unwrap_or(0),
            peak_count: usage.after.malloc.peak_count.unwrap_or(0),
        })
    }

    pub fn arena(usage: &Pair<Usage>) -> Option<Self> {
        usage.map(|usage| usage.arena).or_zero().map(|arena| Self {
            bytes: arena.map(|arena| arena.bytes),
            count: arena.map(|arena| arena.count),
            peak_bytes: arena.after.peak_bytes,
            peak_count: arena.after.peak_count,
        })
    }
}
