use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;

use super::source::{News, Order};
use super::*;
use crate::model::snapshot::Level;
use crate::render::tests::census::sample_with_census;
use crate::render::tests::sample;
use crate::render::tests::several::database;

fn started() -> App {
    let mut app = App::default();
    app.receive(sample());
    app
}

/// Types the keys, a newline being Enter, and returns the last order.
fn typing(app: &mut App, keys: &str) -> Option<Order> {
    let code = |key| if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) };
    keys.chars().filter_map(|key| keys::press(app, code(key).into())).last()
}

fn screen(app: &mut App, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw::screen(frame, app, true)).unwrap();
    terminal.backend().to_string()
}

fn column(app: &App, index: usize) -> Vec<String> {
    app.rows().iter().map(|row| row.cells[index].text.clone()).collect()
}

#[test]
fn each_view_at_80_by_24() {
    let mut app = started();
    let views = ["", "\n", "/libz\n\n", "?"].map(|keys| {
        typing(&mut app, keys);
        screen(&mut app, 80, 24)
    });
    insta::assert_snapshot!(views.join("\n"));
}

#[test]
fn no_size_of_terminal_is_too_small() {
    let mut app = started();
    for keys in ["", "\njjjjjj", "kkk\n", "?"] {
        typing(&mut app, keys);
        for (width, height) in [(1, 1), (80, 2), (3, 24), (20, 5), (500, 200)] {
            assert_eq!(screen(&mut app, width, height).lines().count(), usize::from(height));
        }
    }
}

#[test]
fn the_selection_follows_its_row_and_stays_on_screen() {
    let mut app = started();
    typing(&mut app, "\njjj");
    assert!(screen(&mut app, 80, 8).contains("\"Class "));
    typing(&mut app, "k>");
    assert_eq!(column(&app, 0)[..2], ["Allocator", "Class"]);
    assert_eq!(typing(&mut app, "I\n"), Some(Order::ReadSitesOf(Some(4242))));
    assert_eq!(app.category.as_deref(), Some("libz.so.1"));
}

#[test]
fn growth_counts_from_the_baseline() {
    let mut app = started();
    typing(&mut app, "\n/libz\n");
    let mut later = sample();
    later.processes[0].categories[3].usage.committed += 3 << 20;
    app.receive(later);
    assert_eq!(column(&app, 6), ["+3.0MB"]);
    assert!(screen(&mut app, 80, 24).contains("▁█"));
    typing(&mut app, "b");
    app.receive(sample());
    assert_eq!(column(&app, 6), ["-3.0MB"]);
}

#[test]
fn levels_move_one_step_and_letters_in_a_filter_are_no_commands() {
    let mut app = started();
    assert_eq!(typing(&mut app, "+"), None);
    assert_eq!(typing(&mut app, "-"), Some(Order::SetLevel(4242, Level::Summary)));
    assert_eq!((typing(&mut app, "/qs-"), app.quit), (None, false));
}

#[test]
fn a_census_is_asked_for_shown_scrolled_and_left() {
    let mut app = started();
    assert_eq!(typing(&mut app, "c"), Some(Order::Census(4242)));
    app.hear(News::Census(sample_with_census().processes.remove(0).into()));
    let shown = screen(&mut app, 80, 24);
    assert!(
        shown.contains("app.SESSIONS: list of 400,000") && shown.contains("36.0MB +2.0MB"),
        "{shown}"
    );
    keys::press(&mut app, KeyCode::End.into());
    let end = screen(&mut app, 80, 5);
    assert!(end.contains("2008-byte blocks") && !end.contains("Census of"), "{end}");
    keys::press(&mut app, KeyCode::Esc.into());
    assert!(screen(&mut app, 80, 24).contains("COMMAND"));
}

#[test]
fn old_figures_and_a_vanished_process_are_announced() {
    let mut app = started();
    typing(&mut app, "\n");
    app.hear(News::Snapshot(Err(anyhow::anyhow!("no daemon"))));
    assert!(screen(&mut app, 80, 24).contains("Not updating: no daemon"));
    app.receive(Default::default());
    assert!(screen(&mut app, 80, 24).contains("no longer watched"));
}

#[test]
fn several_processes_open_as_a_tree_and_each_can_still_be_reached() {
    let mut app = App::default();
    app.receive(database());
    let mut later = database();
    later.processes[2..4].iter_mut().for_each(|it| it.footprint.as_mut().unwrap().bytes += 1 << 20);
    app.receive(later);
    assert_eq!(column(&app, 0), ["1", "30", "", "2"]);
    assert_eq!(
        (&*column(&app, 1)[2], &*column(&app, 5)[2]),
        ("  8 x postgres: app shop", "+2.0MB")
    );
    assert!(screen(&mut app, 80, 24).contains("processes 11, 209MB in all"));
    typing(&mut app, "t");
    assert_eq!(app.rows().len(), 11);
    typing(&mut app, "t/0.0.12\n");
    assert_eq!(column(&app, 0), ["12"]);
}
