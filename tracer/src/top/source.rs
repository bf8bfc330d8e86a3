//! Where snapshots come from, on a thread of its own so that a slow one never blocks the keys.

use std::io::Write;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::census::{Limits, Series, unwatched};
use crate::daemon::client::Client;
use crate::daemon::incident::Incident;
use crate::model::snapshot::{Level, Process, Snapshot};
use crate::render::{self, Format, Options};

/// The screen stands still meanwhile.
const CENSUS_TIME: Duration = Duration::from_secs(10);

pub trait Source: Send + 'static {
    /// Of one process, or of all.
    fn snapshot(&mut self, pid: Option<u32>, sites: bool) -> Result<Snapshot>;
    fn set_level(&mut self, pid: u32, level: Level) -> Result<()>;
    /// Newest first.
    fn incidents(&mut self) -> Result<Vec<Incident>> {
        bail!("Only the daemon keeps incidents")
    }
}

impl Source for Client {
    fn snapshot(&mut self, pid: Option<u32>, sites: bool) -> Result<Snapshot> {
        Client::snapshot(self, pid, sites)
    }

    fn set_level(&mut self, pid: u32, level: Level) -> Result<()> {
        Client::set_level(self, pid, level)
    }

    fn incidents(&mut self) -> Result<Vec<Incident>> {
        Client::incidents(self)
    }
}

#[derive(Debug, PartialEq)]
pub enum Order {
    /// Sites are costly, so they are read only for the process whose sites are on screen.
    ReadSitesOf(Option<u32>),
    SetLevel(u32, Level),
    Save(Option<u32>),
    Census(u32),
    ListIncidents,
}

pub enum News {
    /// Every process; one of them may have its sites.
    Snapshot(Result<Snapshot>),
    Outcome(Result<String>),
    Census(Box<Process>),
    Incidents(Vec<Incident>),
}

pub struct Worker {
    orders: Sender<Order>,
    news: Receiver<News>,
}

impl Worker {
    pub fn start(source: impl Source, interval: Duration) -> Self {
        let (orders, inbox) = mpsc::channel();
        let (outbox, news) = mpsc::sync_channel(2);
        std::thread::spawn(move || serve(source, interval, &inbox, &outbox));
        Self { orders, news }
    }

    pub fn order(&self, order: Order) {
        // If the thread has ended, `news` says so.
        let _ = self.orders.send(order);
    }

    pub fn news(&self) -> Result<Option<News>> {
        match self.news.try_recv() {
            Err(TryRecvError::Disconnected) => bail!("the thread that reads snapshots has ended"),
            news => Ok(news.ok()),
        }
    }
}

/// Ends when the worker is dropped.
fn serve(
    mut source: impl Source,
    interval: Duration,
    inbox: &Receiver<Order>,
    outbox: &mpsc::SyncSender<News>,
) -> Option<()> {
    let mut sites_of = None;
    let mut censuses = Series::new(Limits { time: Some(CENSUS_TIME), ..Limits::default() });
    loop {
        match inbox.recv_timeout(interval) {
            Ok(Order::ReadSitesOf(pid)) => sites_of = pid,
            Ok(Order::SetLevel(pid, level)) => {
                let done =
                    source.set_level(pid, level).map(|()| format!("{pid} is now at level {level}"));
                outbox.send(News::Outcome(done)).ok()?;
            }
            Ok(Order::Save(pid)) => outbox.send(News::Outcome(save(&mut source, pid))).ok()?,
            Ok(Order::Census(pid)) => {
                let news = census(&mut source, &mut censuses, pid).map(News::Census);
                outbox.send(news.unwrap_or_else(|error| News::Outcome(Err(error)))).ok()?;
            }
            Ok(Order::ListIncidents) => {
                let news = source.incidents().map(News::Incidents);
                outbox.send(news.unwrap_or_else(|error| News::Outcome(Err(error)))).ok()?;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return None,
        }
        outbox.send(News::Snapshot(read(&mut source, sites_of))).ok()?;
    }
}

fn read(source: &mut impl Source, sites_of: Option<u32>) -> Result<Snapshot> {
    let mut all = source.snapshot(None, false)?;
    if let Some(brief) = all.processes.iter_mut().find(|process| Some(process.pid) == sites_of)
        && let Some(full) = source.snapshot(sites_of, true)?.processes.pop()
    {
        *brief = full;
    }
    Ok(all)
}

fn census(source: &mut impl Source, censuses: &mut Series, pid: u32) -> Result<Box<Process>> {
    let mut processes = source.snapshot(Some(pid), false)?.processes;
    censuses.add_to(&mut processes, &unwatched());
    processes.pop().map(Box::new).with_context(|| format!("{pid} has ended"))
}

fn save(source: &mut impl Source, pid: Option<u32>) -> Result<String> {
    let snapshot = source.snapshot(pid, true)?;
    let subject = pid.map_or("all".into(), |pid| pid.to_string());
    let name =
        format!("nmt-trace-{subject}-{}.json", snapshot.taken_at.strftime("%Y%m%dT%H%M%S%.3fZ"));
    let json =
        render::snapshot(&snapshot, &Options { format: Format::Json, ..Options::default() })?;
    let write = || -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(".")?;
        file.write_all(&json)?;
        file.persist_noclobber(&name)?;
        Ok(())
    };
    write().with_context(|| format!("cannot save {name}"))?;
    Ok(format!("Saved {name}"))
}
