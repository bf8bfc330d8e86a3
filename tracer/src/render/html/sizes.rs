//! Each category's malloc blocks by size.

use std::collections::BTreeMap;

use super::cell::{Cell, share};
use super::section::Section;
use crate::model::diff::Pair;
use crate::model::history::SizeClass;
use crate::model::printable;

pub struct SizeTable {
    pub title: String,
    /// Live bytes and blocks, then those ever allocated; sizes with their share of the largest.
    pub rows: Vec<(String, [(Cell, f64); 4])>,
}

pub fn tables(section: &Section) -> Vec<SizeTable> {
    let users = section.malloc_users().filter(|_| section.has_malloc());
    users.filter_map(|user| table(section, &user.name)).collect()
}

fn table(section: &Section, name: &str) -> Option<SizeTable> {
    let sides = section.compared.sides.map(|side| {
        let category = side.and_then(|it| it.categories.iter().find(|it| it.name == name));
        category.map_or(&[][..], |category| &category.size_classes)
    });
    let mut classes = BTreeMap::<u64, (String, Pair<SizeClass>)>::new();
    for (side, is_baseline) in [(sides.before, true), (sides.after, false)] {
        for class in side {
            let row = classes.entry(class.min_size).or_insert((class.label(), Pair::default()));
            *if is_baseline { &mut row.1.before } else { &mut row.1.after } = *class;
        }
    }
    let most_live = classes.values().map(|(_, class)| class.after.bytes).max()?;
    let most_allocated = classes.values().map(|(_, class)| class.after.allocated_bytes).max()?;
    let row = |(label, class): (String, Pair<SizeClass>)| {
        let cells = |bytes: Pair<u64>, count: Pair<u64>, most: u64| {
            let known = section.spread(bytes, count).gives_bytes();
            let fill = if known { share(bytes.after, most) } else { 0.0 };
            [(Cell::size(bytes).known_if(known), fill), (Cell::count(count).known_if(known), 0.0)]
        };
        let [live, blocks] = cells(class.map(|it| it.bytes), class.map(|it| it.count), most_live);
        let [allocated, calls] = cells(
            class.map(|it| it.allocated_bytes),
            class.map(|it| it.allocations),
            most_allocated,
        );
        (label, [live, blocks, allocated, calls])
    };
    Some(SizeTable { title: printable(name), rows: classes.into_values().map(row).collect() })
}
