//! The census on the page.

use super::cell::Cell;
use super::section::Section;
use super::tables::Table;
use crate::render::census;

pub struct Census {
    pub summary: String,
    pub tables: Vec<(&'static str, Table)>,
    pub notes: Vec<String>,
}

pub fn of(section: &Section) -> Option<Census> {
    let diff = census::of(section.compared, section.is_diff())?;
    let table = |census::Table { title, columns, rows }| {
        let rows = rows.into_iter().map(|(name, figures): (String, Vec<_>)| {
            let cells = columns.iter().zip(figures).map(
                |(column, figure): (&census::Column, Option<_>)| {
                    figure.map(if column.is_size { Cell::size } else { Cell::count })
                },
            );
            (name, cells.collect())
        });
        let rows = rows.collect();
        (
            title,
            Table {
                columns: columns.iter().map(|it| (it.title.into(), it.meaning)).collect(),
                rows,
            },
        )
    };
    Some(Census {
        summary: census::summary(&diff),
        tables: census::tables(&diff, section.top).into_iter().map(table).collect(),
        notes: census::notes(&diff),
    })
}
