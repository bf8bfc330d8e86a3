//! Serving a listener with bounded memory, whatever its clients do.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::Bytes;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, oneshot};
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

/// Bounds the bytes of the answers that clients have yet to read.
#[derive(Clone)]
pub struct Outbox(Arc<Semaphore>);

impl Default for Outbox {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(Self::BYTES)))
    }
}

impl Outbox {
    const BYTES: usize = 32 << 20;

    /// None while there is no room. An answer larger than the box gets it when it is empty.
    pub fn admit(&self, body: Vec<u8>) -> Option<Bytes> {
        struct Held {
            body: Vec<u8>,
            _room: OwnedSemaphorePermit,
        }
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.body
            }
        }
        let room =
            self.0.clone().try_acquire_many_owned(body.len().min(Self::BYTES) as u32).ok()?;
        Some(Bytes::from_owner(Held { body, _room: room }))
    }
}

/// Runs blocking jobs one at a time and rests between them, so that a flood of requests leaves
/// the tracer's state free for its events.
#[derive(Clone, Default)]
pub struct SerialExecutor(Arc<Mutex<()>>);

impl SerialExecutor {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unread_answer_keeps_its_room() {
        let outbox = Outbox::default();
        let unread = outbox.admit(vec![0; Outbox::BYTES + 1]).unwrap();
        assert_eq!(outbox.admit(vec![0]), None);
        drop(unread);
        assert!(outbox.admit(vec![0]).is_some());
    }
}
