//! libjvm's symbols at their addresses in one process.

use std::ops::Range;
use std::sync::Arc;

use super::library::Library;

#[derive(Clone)]
pub struct Symbols {
    pub library: Arc<Library>,
    /// A process address less the ELF address of the same byte.
    pub bias: u64,
}

impl Symbols {
    pub(super) fn extent(&self, name: &str) -> Option<Range<u64>> {
        let extent = self.library.symbols.get(name)?;
        Some(extent.start.checked_add(self.bias)?..extent.end.checked_add(self.bias)?)
    }

    pub(super) fn address(&self, name: &str) -> Option<u64> {
        self.extent(name).map(|extent| extent.start)
    }

    pub(super) fn any_starts_with(&self, start: &str) -> bool {
        self.library.symbols.keys().any(|name| name.starts_with(start))
    }
}
