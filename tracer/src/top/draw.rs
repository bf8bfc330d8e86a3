//! Lays the screen out. Everything essential fits in 80 by 24, and reads the same without colour.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Table, TableState, Wrap};

use super::app::{App, Mode};
use super::rows::{Column, Row};
use super::{census, incidents, keys, tree};
use crate::model::printable;
use crate::model::scale::human;
use crate::model::snapshot::{Level, Process};
use crate::model::words::{elapsed, span};
use crate::render::remarks;

pub fn screen(frame: &mut Frame, app: &mut App, colour: bool) {
    let tint = |hue| if colour { Style::new().fg(hue) } else { Style::new() };
    let notes_height = frame.area().height / if app.category.is_some() { 3 } else { 5 };
    let heights = [2, 0, notes_height, 1, 1]
        .map(|rows| if rows == 0 { Constraint::Fill(1) } else { Constraint::Length(rows) });
    let [head, body, foot, status, bar] = Layout::vertical(heights).areas(frame.area());

    let rows = app.rows();
    let index = app.selected_index(&rows);
    let page_rows = usize::from(body.height.saturating_sub(1)).max(1);
    let furthest = rows.len().saturating_sub(page_rows).min(index);
    let first_shown =
        app.view().first_shown.min(furthest).max((index + 1).saturating_sub(page_rows));

    let mut scroll = app.scroll;
    let page = match (app.mode, &app.census) {
        (Mode::Census, Some(process)) => Some(census::lines(process, head.width)),
        (Mode::Incidents, _) => Some(incidents::lines(&app.incidents, head.width)),
        _ => None,
    };
    if let Some(lines) = page {
        let area = head.union(foot);
        scroll = scroll.min(lines.len().saturating_sub(area.height.into()));
        frame.render_widget(Paragraph::new(lines[scroll..].to_vec()), area);
    } else if app.mode == Mode::Help {
        frame.render_widget(heading(app, rows.get(index)), head);
        frame.render_widget(help(), body.union(foot));
    } else {
        frame.render_widget(heading(app, rows.get(index)), head);
        let shown = &rows[first_shown..rows.len().min(first_shown + page_rows)];
        let mut state = TableState::new().with_selected(index - first_shown);
        frame.render_stateful_widget(table(app, shown, body, tint), body, &mut state);
        if rows.is_empty() {
            let [_, below] =
                Layout::vertical([Constraint::Length(2), Constraint::Fill(1)]).areas(body);
            frame.render_widget(Line::from(why_empty(app)), below);
        }
        frame.render_widget(notes(app, rows.get(index)), foot);
    }
    frame.render_widget(
        Line::from(printable(&status_line(app))).style(tint(Color::Yellow)).bold(),
        status,
    );
    let key = |(key, what)| {
        [Span::raw(key), Span::styled(format!("{what} "), tint(Color::Cyan).reversed())]
    };
    frame.render_widget(Line::from_iter(keys::BAR.into_iter().flat_map(key)), bar);

    (app.view_mut().first_shown, app.page_rows) = (first_shown, page_rows);
    app.scroll = scroll;
}

fn heading(app: &App, selected: Option<&Row>) -> Paragraph<'static> {
    let snapshot = &app.snapshot;
    let mut path = vec![snapshot.host.clone()];
    path.extend(app.entered().map(|process| format!("{} ({})", process.comm, process.pid)));
    path.extend(app.category.clone());

    let mut facts = match app.entered() {
        Some(process) => totals(process),
        None => {
            let count = format!("processes {}", snapshot.processes.len());
            [count].into_iter().chain(tree::total(&snapshot.processes)).collect()
        }
    };
    facts.extend(selected.map(|row| {
        let seconds = elapsed(row.trend.0.since, snapshot.taken_at).as_secs();
        format!("growth over {}", span(std::time::Duration::from_secs(seconds)))
    }));
    Paragraph::new(vec![Line::from(printable(&path.join(" > "))).bold(), facts.join(", ").into()])
}

fn totals(process: &Process) -> Vec<String> {
    let total = &process.total;
    let sizes = [("resident", total.resident), ("committed", Some(total.usage.committed))];
    let sizes =
        sizes.into_iter().filter_map(|(name, bytes)| Some(format!("{name} {}", human(bytes?))));
    let classes = process.classes.map(|it| it.total());
    let counts = [("threads", process.threads), ("classes", classes)].into_iter();
    sizes.chain(counts.filter_map(|(name, count)| Some(format!("{name} {}", count?)))).collect()
}

fn table<'a>(app: &App, rows: &'a [Row], area: Rect, tint: impl Fn(Color) -> Style) -> Table<'a> {
    let (columns, view) = (app.columns(), app.view());
    let trend_width = (area.width.saturating_sub(56) / 3).clamp(5, 30);
    let aligned = |column: &Column, line: Line<'a>| {
        if column.width.is_some() { line.right_aligned() } else { line }
    };

    let arrow = if view.inverted { "▲" } else { "▼" };
    let titles = columns.iter().enumerate().map(|(index, column)| {
        let arrow = if view.sort == Some(index) { arrow } else { "" };
        aligned(column, format!("{arrow}{}", column.title).into())
    });
    let header = ratatui::widgets::Row::new(titles.chain(["TREND".into()]));

    let lines = rows.iter().map(|row| {
        let cells = columns
            .iter()
            .zip(&row.cells)
            .map(|(column, cell)| aligned(column, cell.text.as_str().into()));
        let (history, key) = row.trend;
        let trend = Line::from(history.sparkline(key, trend_width.into()));
        let style = if row.alarming { tint(Color::Red).bold() } else { Style::new() };
        ratatui::widgets::Row::new(cells.chain([trend])).style(style)
    });
    let widths =
        columns.iter().map(|column| column.width.map_or(Constraint::Fill(1), Constraint::Length));
    Table::new(lines, widths.chain([Constraint::Length(trend_width)]))
        .header(header.style(tint(Color::Green).reversed()))
        .row_highlight_style(tint(Color::Cyan).reversed())
}

fn why_empty(app: &App) -> &'static str {
    match app.entered() {
        _ if !app.view().filter.is_empty() => "Nothing matches the filter. Esc clears it.",
        None => "No process is watched yet.",
        Some(process) if process.level < Level::Detail => {
            "Call sites take the detail level: press + to raise it."
        }
        Some(process) if process.sites.is_none() => "Reading the sites...",
        Some(_) => "Nothing was allocated here since the detail level began.",
    }
}

/// The selected site's stack, or else what there is to know about the process.
fn notes(app: &App, selected: Option<&Row>) -> Paragraph<'static> {
    let now = app.snapshot.taken_at;
    let process = app.entered().or(selected.map(|row| row.process));
    let title = process.map(|process| format!(" {} ", remarks::status(process, now)));
    let mut lines = Vec::from_iter(process.and_then(remarks::losses));
    let site = selected.and_then(|row| row.site);
    if let Some(site) = site {
        lines.extend(site.judgement());
        lines.extend(site.stack.iter().map(|frame| frame.describe()).chain(site.gap()));
    } else if let Some(process) = process {
        lines.extend(remarks::caveats(process, now).into_iter().rev());
        lines.extend(remarks::facts(process).map(|(topic, fact)| format!("{topic}: {fact}")));
    }
    let block = Block::new().borders(Borders::TOP).title(title.unwrap_or_default());
    let text = Paragraph::new(Vec::from_iter(lines.iter().map(|line| Line::from(printable(line)))));
    if site.is_some() { text } else { text.wrap(Wrap { trim: true }) }.block(block)
}

fn status_line(app: &App) -> String {
    let filter = &app.view().filter;
    match (app.mode, app.message.as_ref().or(app.failure.as_ref())) {
        (Mode::Filter, _) => format!("Filter: {filter}_   (Enter keeps it, Esc clears it)"),
        (Mode::Help, _) => "Press any key to return.".into(),
        (_, Some(message)) => message.clone(),
        (Mode::Incidents, _) => "Esc goes back. i reads them again.".into(),
        (Mode::Census, _) => {
            "Esc goes back. c takes another, and shows the growth since the first.".into()
        }
        _ if filter.is_empty() => String::new(),
        _ => format!("Filter: {filter}"),
    }
}

fn help() -> Paragraph<'static> {
    let keys = keys::HELP
        .map(|(keys, what)| Line::from(vec![format!("{keys:>13}  ").bold(), what.into()]));
    let legend = [
        "",
        "GROWTH and TREND follow committed bytes: malloc plus mmap, with Allocator",
        "net of all malloc. Each PEAK belongs to the column on its left.",
        "~ marks a figure that is estimated or frozen, - one that does not apply.",
    ];
    Paragraph::new(Vec::from_iter(keys.into_iter().chain(legend.map(Line::from))))
        .block(Block::new().borders(Borders::TOP).title(" Keys "))
}
