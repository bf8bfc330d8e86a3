//! One figure as the page shows it.

use crate::model::diff::Pair;
use crate::model::scale::{human, human_delta};
use crate::render::estimates::TOO_FEW;

/// A figure with its signed change, which is empty when there is none.
pub struct Cell {
    pub value: String,
    pub change: String,
}

impl Cell {
    pub fn size(bytes: Pair<u64>) -> Self {
        let change =
            if bytes.delta() == 0 { String::new() } else { human_delta(bytes.before, bytes.after) };
        Self { value: human(bytes.after), change }
    }

    pub fn count(count: Pair<u64>) -> Self {
        let change =
            if count.delta() == 0 { String::new() } else { format!("{:+}", count.delta()) };
        Self { value: count.after.to_string(), change }
    }

    pub fn at_least_if(self, is_lower_bound: bool) -> Self {
        if is_lower_bound { Self { value: format!("≥{}", self.value), ..self } } else { self }
    }

    /// Takes the figure back unless it rests on enough samples.
    pub fn known_if(self, enough_samples: bool) -> Self {
        if enough_samples { self } else { Self { value: TOO_FEW.into(), change: String::new() } }
    }

    pub fn is_known(&self) -> bool {
        self.value != TOO_FEW
    }

    pub fn grew(&self) -> bool {
        self.change.starts_with('+')
    }
}

/// Of `whole`, in percent.
pub fn share(part: u64, whole: u64) -> f64 {
    (10_000.0 * part as f64 / whole.max(1) as f64).round() / 100.0
}

/// JSON that is safe inside a `<script>` element.
pub fn script_json(value: impl Into<serde_json::Value>) -> String {
    value.into().to_string().replace('<', r"\u003c")
}
