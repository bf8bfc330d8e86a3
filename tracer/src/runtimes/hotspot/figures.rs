//! A JVM's own figures, and their place in a snapshot.

use crate::hotspot::{self, category};
use crate::model::jvm::{Classes, Jvm};
use crate::model::regions::Regions;
use crate::model::snapshot::{Category, Process, Total};
use crate::runtimes::interface::Figures;

#[derive(Clone, Default)]
pub struct JvmFigures {
    pub jvm: Jvm,
    pub classes: Option<Classes>,
    /// The names of its categories, in its order. A stripped libjvm has none.
    pub tags: Vec<String>,
    pub nmt_header: u64,
}

impl Figures for JvmFigures {
    fn regroup(&self, categories: &mut Vec<Category>, total: &mut Total) {
        let tags = Vec::from_iter(self.tags.iter().map(String::as_str));
        let tags = if tags.is_empty() { &category::BY_ADDRESS[..] } else { &tags };
        hotspot::recast(categories, total, tags, self.nmt_header);
    }

    fn add_to(&self, process: &mut Process, regions: &Regions) {
        (process.classes, process.jvm) = (self.classes, Some(self.jvm.clone()));
        if regions.has_aliases() {
            process.notices.push("ZGC maps the Java heap three times: it is committed once, but resident figures count every view.".into());
        }
    }
}
