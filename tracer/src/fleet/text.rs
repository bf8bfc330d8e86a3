//! The fleet's summary in the layout of an NMT diff.

use std::cmp::Reverse;
use std::fmt::{self, Write};
use std::time::Duration;

use super::summary::{Figure, Figures, Host, Leak, OomKill, Service, Summary};
use crate::model::scale::Scale;
use crate::model::words::printable;

/// Where HotSpot's report opens a category's parenthesis.
const INDENT: usize = 28;

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Some(host) => write!(f, "{} ({})", printable(host), printable(&self.instance)),
            None => write!(f, "{}", printable(&self.instance)),
        }
    }
}

/// Lists the `top` largest services, and any other that is among the fastest growers.
pub fn render(summary: &Summary, scale: Scale, top: usize) -> Result<String, fmt::Error> {
    let mut out = String::new();
    heading(&mut out, summary)?;
    incidents(&mut out, summary, scale)?;
    growers(&mut out, summary, scale)?;
    writeln!(out, "\nTotal: {}", sizes(&summary.total, scale))?;
    let (mut omitted, mut omitted_bytes) = (0, 0u64);
    for (rank, each) in summary.services.iter().enumerate() {
        if rank < top || summary.growers.iter().any(|grower| grower.service == each.name) {
            service(&mut out, each, scale)?;
        } else {
            omitted += 1;
            omitted_bytes = omitted_bytes.saturating_add(each.total.size());
        }
    }
    if omitted > 0 {
        writeln!(out, "\n(smaller services #{omitted}, resident={})", scale.amount(omitted_bytes))?;
    }
    Ok(out)
}

fn heading(out: &mut String, summary: &Summary) -> fmt::Result {
    let (up, down) = (summary.hosts_up, summary.hosts_down.len());
    writeln!(out, "Native Memory Tracking: fleet at {}\n", summary.taken_at)?;
    writeln!(out, "Hosts: {up} up, {down} down")?;
    for host in &summary.hosts_down {
        writeln!(out, "  down: {host}")?;
    }
    for host in &summary.hosts_gone {
        writeln!(out, "  no longer scraped: {host}")?;
    }
    for notice in &summary.notices {
        writeln!(out, "({notice})")?;
    }
    if summary.since_seconds.is_some() && summary.hosts_compared < up {
        let compared = summary.hosts_compared;
        writeln!(
            out,
            "(Changes cover only the {compared} of {up} hosts with figures at both ends.)"
        )?;
    }
    writeln!(out, "(A peak is the highest of any one process.)")
}

fn incidents(out: &mut String, summary: &Summary, scale: Scale) -> fmt::Result {
    if !summary.leaks.is_empty() {
        writeln!(out, "\nLeaks found in the last day:")?;
    }
    for Leak { service, frame, bytes_per_hour, hosts } in &summary.leaks {
        let (rate, plural) = (scale.amount(*bytes_per_hour), if *hosts == 1 { "" } else { "s" });
        let place = printable(&format!("{service}: {frame}"));
        writeln!(out, "{rate:>14} an hour  {place}, on {hosts} host{plural}")?;
    }
    if !summary.oom_kills.is_empty() {
        writeln!(out, "\nOOM kills in the last day:")?;
    }
    for OomKill { at, service, host } in &summary.oom_kills {
        writeln!(out, "  {at}  {} on {host}", printable(service))?;
    }
    Ok(())
}

fn growers(out: &mut String, summary: &Summary, scale: Scale) -> fmt::Result {
    let Some(seconds) = summary.since_seconds else { return Ok(()) };
    let span = humantime::format_duration(Duration::from_secs(seconds));
    let visible =
        summary.growers.iter().map(|grower| (delta(grower.resident_delta, scale), grower));
    let visible: Vec<_> = visible.filter(|(delta, _)| !delta.is_empty()).collect();
    let none = if visible.is_empty() { " none" } else { "" };
    writeln!(out, "\nFastest growth of resident memory over {span}:{none}")?;
    for (delta, grower) in visible {
        write!(out, "{delta:>14}  {} on {}", printable(&grower.service), grower.host)?;
        if let Some(category) = &grower.category {
            write!(out, ", most in {}", printable(category))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn service(out: &mut String, service: &Service, scale: Scale) -> fmt::Result {
    writeln!(out, "\n{}: {}", printable(&service.name), sizes(&service.total, scale))?;
    write!(out, "       (hosts #{}", service.hosts)?;
    for (name, counter) in [
        ("processes", service.processes),
        ("threads", service.threads),
        ("classes", service.classes),
    ] {
        if let Some(counter) = counter {
            write!(out, ", {name} #{}", figure(counter, Scale::B))?;
        }
    }
    writeln!(out, ")")?;
    extras(out, &service.total, scale, "Total:".len() + 1)?;
    if service.lost_events > 0 {
        // No count: a run that the kernel skipped is charged to every process of its host.
        writeln!(out, "       (incomplete: events were lost)")?;
    }
    let mut categories: Vec<_> = service.categories.iter().collect();
    categories.sort_by_key(|(_, figures)| Reverse(figures.size()));
    for (name, figures) in categories.into_iter().filter(|(_, figures)| is_visible(figures, scale))
    {
        writeln!(
            out,
            "-{:>width$} ({})",
            printable(name),
            sizes(figures, scale),
            width = INDENT - 2
        )?;
        extras(out, figures, scale, INDENT)?;
    }
    Ok(())
}

fn is_visible(figures: &Figures, scale: Scale) -> bool {
    let sizes = [figures.reserved, figures.resident, figures.malloc].into_iter().flatten();
    let sizes = sizes.flat_map(|figure| [figure.now, figure.delta.unwrap_or(0).unsigned_abs()]);
    sizes
        .chain(figures.peak_committed)
        .chain(figures.peak_malloc)
        .any(|bytes| scale.round(bytes) > 0)
}

fn extras(out: &mut String, figures: &Figures, scale: Scale, indent: usize) -> fmt::Result {
    if let Some(peak) = figures.peak_committed.filter(|&peak| peak > 0) {
        writeln!(out, "{:indent$}(peak committed={})", "", scale.amount(peak))?;
    }
    let peak = figures.peak_malloc.filter(|&peak| peak > 0);
    if let Some(malloc) = figures.malloc.filter(|malloc| malloc.now > 0 || peak.is_some()) {
        let peak = peak.map(|peak| format!(", peak={}", scale.amount(peak))).unwrap_or_default();
        writeln!(out, "{:indent$}(malloc={}{peak}, where traced)", "", scale.amount(malloc.now))?;
    }
    Ok(())
}

fn sizes(figures: &Figures, scale: Scale) -> String {
    let named = [
        ("reserved", figures.reserved),
        ("committed", figures.committed),
        ("resident", figures.resident),
    ];
    let shown = named.map(|(name, size)| Some(format!("{name}={}", figure(size?, scale))));
    let shown: Vec<_> = shown.into_iter().flatten().collect();
    if shown.is_empty() { "no mappings".into() } else { shown.join(", ") }
}

fn figure(figure: Figure, scale: Scale) -> String {
    scale.amount(figure.now) + &delta(figure.delta.unwrap_or(0), scale)
}

/// ` +12KB`; empty if it rounds to nothing.
fn delta(bytes: i64, scale: Scale) -> String {
    match (scale.round(bytes.unsigned_abs()), if bytes < 0 { '-' } else { '+' }) {
        (0, _) => String::new(),
        (size, sign) => format!(" {sign}{size}{}", scale.suffix()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::summary::Grower;

    #[test]
    fn a_small_grower_is_listed_with_its_deltas() {
        let figures = |now, delta| Figures {
            resident: Some(Figure { now, delta: Some(delta) }),
            ..Figures::default()
        };
        let service = |name: &str, now| Service {
            name: name.into(),
            hosts: 2,
            classes: Some(Figure { now: 900, delta: Some(-4) }),
            total: figures(now, 3 << 20),
            categories: [("gone".into(), figures(0, -5 << 30)), ("tiny".into(), figures(9, 9))]
                .into(),
            ..Service::default()
        };
        let host = Host { host: Some("a\x1b".into()), instance: "a:1".into() };
        let summary = Summary {
            since_seconds: Some(3600),
            growers: vec![Grower {
                service: "web".into(),
                host,
                resident_delta: 3 << 20,
                category: None,
            }],
            services: vec![service("db", 9 << 20), service("web", 4 << 20)],
            ..Summary::default()
        };
        let text = render(&summary, Scale::MB, 0).unwrap();
        let expected = "\nweb: resident=4MB +3MB\n       (hosts #2, classes #900 -4)\n\
            -                      gone (resident=0MB -5120MB)\n\n(smaller services #1, resident=9MB)\n";
        assert!(text.ends_with(expected) && !text.contains('\x1b'), "{text}");
    }
}
