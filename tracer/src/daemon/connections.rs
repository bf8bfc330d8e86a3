//! Serving a listener with bounded memory, whatever its clients do.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{Mutex, oneshot};
use tokio::task::JoinHandle;

const MAX_CONNECTIONS: usize = 128;
/// For a client to send its whole request.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs what `accept` yields, each for at most `lifetime`. When full it drops the oldest
/// connection and not the newest, so that idle clients cannot lock a scraper out.
pub async fn serve<F>(lifetime: Duration, mut accept: impl AsyncFnMut() -> io::Result<F>)
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        match accept().await {
            Ok(connection) => {
                open.retain(|task| !task.is_finished());
                if open.len() == MAX_CONNECTIONS
                    && let Some(oldest) = open.pop_front()
                {
                    oldest.abort();
                }
                open.push_back(tokio::spawn(tokio::time::timeout(lifetime, connection)));
            }
            Err(error) => {
                log::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// Runs blocking jobs one at a time and rests between them, so that a flood of requests leaves
/// the tracer's state free for its events.
#[derive(Clone, Default)]
pub struct Turns(Arc<Mutex<()>>);

impl Turns {
    const LONGEST_REST: Duration = Duration::from_millis(250);

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.0.clone().lock_owned().await;
        let (done, result) = oneshot::channel();
        tokio::task::spawn_blocking(move || {
            let start = Instant::now();
            // The client may have left meanwhile.
            let _ = done.send(job());
            std::thread::sleep(start.elapsed().min(Self::LONGEST_REST));
            drop(turn);
        });
        result.await?
    }
}
