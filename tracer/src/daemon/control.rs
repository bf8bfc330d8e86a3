//! The daemon's end of the control socket.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::connections::{self, REQUEST_TIMEOUT, SerialExecutor};
use super::protocol::{IncidentsReply, LaterRequest, Reply, Request};
use super::watch::{NotWatched, Watch};

const MAX_REQUEST_BYTES: u64 = 4096;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(120);

pub async fn serve(listener: UnixListener, watch: Arc<Watch>) {
    let executor = SerialExecutor::default();
    connections::serve(CONNECTION_LIFETIME, async || {
        let (mut stream, _) = listener.accept().await?;
        let (watch, executor) = (watch.clone(), executor.clone());
        Ok(async move {
            let line = read_request(&mut stream).await;
            if let Ok(Ok(LaterRequest::Incidents)) = line.as_deref().map(serde_json::from_slice) {
                let reply = IncidentsReply::Incidents(watch.incidents());
                return stream.write_all((serde_json::to_string(&reply)? + "\n").as_bytes()).await;
            }
            let parse =
                |line: Vec<u8>| serde_json::from_slice(&line).context("the request is malformed");
            let reply = match line.and_then(parse) {
                // Lowering a level must not wait behind a slow report.
                Ok(request @ Request::SetLevel { .. }) => {
                    SerialExecutor::default().run(move || answer(&watch, request)).await
                }
                Ok(request) => {
                    let job = move || answer(&watch, request).map_err(|it| explain(&watch, it));
                    executor.run(job).await
                }
                Err(error) => Err(error),
            };
            let reply = reply.unwrap_or_else(|error| Reply::Error(format!("{error:#}")));
            let mut line = serde_json::to_vec(&reply)?;
            drop(reply);
            line.push(b'\n');
            stream.write_all(&line).await
        })
    })
    .await;
}

async fn read_request(stream: &mut UnixStream) -> Result<Vec<u8>> {
    let mut line = Vec::new();
    let mut reader = BufReader::new(stream.take(MAX_REQUEST_BYTES + 1));
    tokio::time::timeout(REQUEST_TIMEOUT, reader.read_until(b'\n', &mut line))
        .await
        .context("no request came in time")??;
    ensure!(
        line.len() as u64 <= MAX_REQUEST_BYTES,
        "the request is over {MAX_REQUEST_BYTES} bytes"
    );
    // Checked after reading: closing on an unread request would reset the refusal away.
    let caller = stream.peer_cred()?.uid();
    ensure!(caller == 0 || caller == nix::unistd::geteuid().as_raw(), "only root may ask");
    Ok(line)
}

/// For a process that has died, says how, and where its snapshot is.
fn explain(watch: &Watch, error: anyhow::Error) -> anyhow::Error {
    let Some(&NotWatched(pid)) = error.downcast_ref() else { return error };
    let incidents = watch.incidents();
    let Some(death) = incidents.iter().find(|it| it.pid == pid && it.is_death()) else {
        return error;
    };
    let remedy =
        death.snapshot.as_ref().map(|it| format!("; run `nmt-trace report {}`", it.display()));
    anyhow!(
        "{error}: at {}, {}{}",
        death.at.strftime("%FT%TZ"),
        death.text,
        remedy.unwrap_or_default()
    )
}

fn answer(watch: &Watch, request: Request) -> Result<Reply> {
    Ok(match request {
        Request::Snapshot { pid, sites } => Reply::Snapshot(watch.snapshot(pid, sites)?),
        Request::Baseline { pid } => {
            watch.set_baseline(pid)?;
            Reply::Done
        }
        Request::SinceBaseline { pid, sites } => {
            let mut baseline = watch.baseline(pid)?;
            for process in baseline.processes.iter_mut().filter(|_| !sites) {
                process.sites = None;
            }
            Reply::SinceBaseline { baseline, now: watch.snapshot(pid, sites)? }
        }
        Request::SetLevel { pid, level } => {
            watch.set_level(pid, level)?;
            Reply::Done
        }
    })
}
