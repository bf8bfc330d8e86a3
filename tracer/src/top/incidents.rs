//! The screen that lists the daemon's incidents.

use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::daemon::incident::Incident;
use crate::render::wrap::wrap_to;

pub fn lines(incidents: &[Incident], width: u16) -> Vec<Line<'static>> {
    let title = if incidents.is_empty() { "No incidents" } else { "Incidents, newest first" };
    let mut lines = vec![Line::from(title).bold()];
    for incident in incidents {
        lines.extend([Line::default(), Line::from(incident.heading()).bold()]);
        let path = incident.snapshot.as_ref().map(|it| it.display().to_string());
        for text in [&incident.text].into_iter().chain(&path) {
            lines.extend(wrap_to(width.into(), "  ", text, usize::MAX).into_iter().map(Line::from));
        }
    }
    lines
}
