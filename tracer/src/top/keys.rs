//! The keys, which follow htop's where it has one.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::app::{App, Mode, View};
use super::rows::{self, Row};
use super::source::Order;
use crate::model::snapshot::Level;

pub const BAR: [(&str, &str); 9] = [
    ("F1", "Help"),
    ("F2", "Baseline"),
    ("F4", "Filter"),
    ("F5", "Save"),
    ("F6", "Sort"),
    ("F7", "Level-"),
    ("F8", "Level+"),
    ("F9", "Census"),
    ("F10", "Quit"),
];

pub const HELP: [(&str, &str); 15] = [
    ("Up Down k j", "move; PgUp, PgDn, Home and End go further"),
    ("Enter Right", "open: a process's categories, a category's sites"),
    ("Left Esc", "go back; Esc first clears a filter"),
    ("F4 F3 / \\", "filter rows; a site matches by any frame of its stack"),
    ("F6 > <", "sort by the next or the previous column"),
    ("M", "sort by size again"),
    ("I", "invert the order"),
    ("t", "list every process, or go back to the tree of like workers"),
    ("F2 b", "set the baseline that GROWTH counts from"),
    ("F8 +", "raise the level: maps, summary, detail (slows malloc)"),
    ("F7 -", "lower the level"),
    ("F9 c", "take a census: what the heaps hold, old memory too"),
    ("i", "list the daemon's incidents: leaks found, processes that died"),
    ("F5 s", "save a JSON snapshot in the current directory"),
    ("F10 q", "quit"),
];

/// Returns what the source must do about the key.
pub fn press(app: &mut App, key: KeyEvent) -> Option<Order> {
    app.message = None;
    if key.modifiers.contains(KeyModifiers::CONTROL) {
        app.quit = key.code == KeyCode::Char('c');
        return None;
    }
    match (app.mode, key.code) {
        (_, KeyCode::F(10)) => app.quit = true,
        (Mode::Census | Mode::Incidents, code) => return read_page(app, code),
        (Mode::Help, _) | (Mode::Filter, KeyCode::Enter) => app.mode = Mode::Browse,
        (Mode::Filter, KeyCode::Char(letter)) => app.view_mut().filter.push(letter),
        (Mode::Filter, KeyCode::Backspace) => drop(app.view_mut().filter.pop()),
        (mode, KeyCode::Esc) if mode == Mode::Filter || !app.view().filter.is_empty() => {
            app.view_mut().filter.clear();
            app.mode = Mode::Browse;
        }
        (_, code) => return browse(app, code),
    }
    None
}

fn browse(app: &mut App, code: KeyCode) -> Option<Order> {
    use KeyCode::*;
    let page = app.page_rows.max(1) as isize;
    let columns = app.columns().len();
    match code {
        Char('q') => app.quit = true,
        F(1) | Char('h' | '?') => app.mode = Mode::Help,
        F(3 | 4) | Char('/' | '\\') => app.mode = Mode::Filter,
        Up | Char('k') => step(app, -1),
        Down | Char('j') => step(app, 1),
        PageUp => step(app, -page),
        PageDown => step(app, page),
        Home => step(app, isize::MIN),
        End => step(app, isize::MAX),
        F(6) | Char('>' | '.') => sort(app, |now| now.map_or(0, |now| (now + 1) % columns)),
        Char('<' | ',') => sort(app, |now| (now.unwrap_or(0) + columns - 1) % columns),
        Char('M') => (app.view_mut().sort, app.view_mut().inverted) = (None, false),
        Char('t') => app.is_flat ^= true,
        Char('I') => app.view_mut().inverted ^= true,
        F(2) | Char('b') => {
            app.set_baseline();
            app.message = Some("Baseline set".into());
        }
        F(5) | Char('s') => return Some(Order::Save(app.entered().map(|process| process.pid))),
        F(7) | Char('-') => return change_level(app, false),
        F(8) | Char('+' | '=') => return change_level(app, true),
        F(9) | Char('c') => {
            let pid = app.entered().or_else(|| selected(app).map(|row| row.process))?.pid;
            return Some(take_census(app, pid));
        }
        Char('i') => return Some(Order::ListIncidents),
        Enter | Right => return open(app),
        Left | Esc | Backspace => return back(app),
        _ => {}
    }
    None
}

fn read_page(app: &mut App, code: KeyCode) -> Option<Order> {
    use KeyCode::*;
    let (page, line) = (app.page_rows, app.scroll);
    match code {
        Char('q') => app.quit = true,
        Up | Char('k') => app.scroll = line.saturating_sub(1),
        Down | Char('j') => app.scroll = line.saturating_add(1),
        PageUp => app.scroll = line.saturating_sub(page),
        PageDown => app.scroll = line.saturating_add(page),
        Home => app.scroll = 0,
        End => app.scroll = usize::MAX,
        F(9) | Char('c') if app.mode == Mode::Census => {
            return Some(take_census(app, app.census.as_ref()?.pid));
        }
        Char('i') => return Some(Order::ListIncidents),
        Left | Esc | Backspace => app.mode = Mode::Browse,
        _ => {}
    }
    None
}

fn take_census(app: &mut App, pid: u32) -> Order {
    app.message = Some(format!("Taking a census of {pid}..."));
    Order::Census(pid)
}

fn selected(app: &App) -> Option<Row<'_>> {
    let rows = app.rows();
    let index = app.selected_index(&rows);
    rows.into_iter().nth(index)
}

fn step(app: &mut App, by: isize) {
    let rows = app.rows();
    let index = app.selected_index(&rows).saturating_add_signed(by);
    app.view_mut().selected = rows.get(index).or(rows.last()).map(|row| row.key);
}

fn sort(app: &mut App, column: impl Fn(Option<usize>) -> usize) {
    let view = app.view_mut();
    view.sort = Some(column(view.sort));
}

fn open(app: &mut App) -> Option<Order> {
    let row = selected(app).filter(|row| row.site.is_none())?;
    let (key, pid, process) = (row.key, row.process.pid, rows::process_key(row.process));
    let category = row.category.map(str::to_owned);
    app.view_mut().selected = Some(key);
    (app.process, app.category, app.mode) = (Some(process), category, Mode::Browse);
    let view = app.view_mut();
    *view = View { sort: view.sort, inverted: view.inverted, ..View::default() };
    app.category.is_some().then_some(Order::ReadSitesOf(Some(pid)))
}

fn back(app: &mut App) -> Option<Order> {
    app.mode = Mode::Browse;
    if app.category.take().is_some() {
        return Some(Order::ReadSitesOf(None));
    }
    app.process = None;
    None
}

fn change_level(app: &mut App, raise: bool) -> Option<Order> {
    let process = app.entered().or_else(|| selected(app).map(|row| row.process))?;
    let (pid, now) = (process.pid, process.level);
    let level = match (now, raise) {
        (Level::Maps, true) | (Level::Detail, false) => Level::Summary,
        (_, true) => Level::Detail,
        (_, false) => Level::Maps,
    };
    if level == now {
        app.message = Some(format!("{pid} is at level {level} already"));
        return None;
    }
    // Rows move as they grow: a second press must mean the same process.
    if app.process.is_none() {
        step(app, 0);
    }
    app.message = Some(format!("Moving {pid} to level {level}..."));
    Some(Order::SetLevel(pid, level))
}
