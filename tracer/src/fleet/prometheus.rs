//! The two calls of Prometheus's HTTP API that we need.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use ureq::http::Uri;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 256 << 20;

pub struct Prometheus {
    agent: ureq::Agent,
    base: String,
    /// The URL without its password.
    pub name: String,
}

#[derive(Deserialize)]
struct Answer {
    error: Option<String>,
    data: Option<Data>,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

#[derive(Deserialize)]
pub struct Series {
    metric: BTreeMap<String, String>,
    value: Option<(f64, String)>,
    #[serde(default)]
    values: Vec<(f64, String)>,
}

impl Series {
    pub fn label(&self, name: &str) -> String {
        self.metric.get(name).cloned().unwrap_or_default()
    }

    /// Times in seconds, and values.
    pub fn points(&self) -> impl Iterator<Item = (f64, i64)> {
        let points = self.value.iter().chain(&self.values);
        points.filter_map(|(at, value)| Some((*at, value.parse::<f64>().ok()? as i64)))
    }

    pub fn value(&self) -> i64 {
        self.points().next().map_or(0, |(_, value)| value)
    }
}

impl Prometheus {
    pub fn new(url: &str) -> Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let uri: Uri = url.parse().context("--prometheus is not a URL")?;
        let (scheme, authority) =
            uri.scheme_str().zip(uri.authority()).context("the URL has no host")?;
        ensure!(matches!(scheme, "http" | "https"), "the URL must start with http:// or https://");
        // People paste the address of the page they are looking at.
        let path = uri.path().trim_end_matches('/');
        let pages = ["/api/v1/query", "/api/v1", "/graph", "/query"];
        let path = pages.iter().find_map(|page| path.strip_suffix(page)).unwrap_or(path);
        let host = authority.as_str().rsplit('@').next().unwrap_or_default();
        let config = ureq::Agent::config_builder().timeout_global(Some(TIMEOUT));
        Ok(Self {
            agent: config.http_status_as_error(false).build().into(),
            base: format!("{scheme}://{authority}{path}"),
            name: format!("{scheme}://{host}{path}"),
        })
    }

    /// The server's clock, which may differ from ours.
    pub fn now(&self) -> Result<f64> {
        let series = self.call("query", &[("query", "vector(1)")])?;
        let point = series.first().and_then(|series| series.points().next());
        Ok(point.with_context(|| format!("{} gave an empty answer to vector(1)", self.name))?.0)
    }

    pub fn instant(&self, query: &str, at: f64) -> Result<Vec<Series>> {
        self.call("query", &[("query", query), ("time", &format!("{at:.3}"))])
    }

    pub fn range(&self, query: &str, start: f64, end: f64, step: f64) -> Result<Vec<Series>> {
        let [start, end, step] = [start, end, step].map(|seconds| format!("{seconds:.3}"));
        self.call(
            "query_range",
            &[("query", query), ("start", &start), ("end", &end), ("step", &step)],
        )
    }

    fn call(&self, route: &str, parameters: &[(&str, &str)]) -> Result<Vec<Series>> {
        let name = &self.name;
        let request = self.agent.get(format!("{}/api/v1/{route}", self.base));
        let mut response = (request.query_pairs(parameters.iter().copied()).call())
            .map_err(|error| anyhow!("cannot reach Prometheus at {name}: {error}"))?;
        let status = response.status();
        let body = (response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec())
            .map_err(|error| anyhow!("cannot read the answer of Prometheus at {name}: {error}"))?;
        match serde_json::from_slice(&body) {
            Ok(Answer { error: Some(error), .. }) => {
                bail!("Prometheus at {name} answered with an error: {error:?}")
            }
            Ok(Answer { data: Some(data), warnings, .. }) => {
                for warning in warnings {
                    log::warn!("Prometheus warns: {warning:?}");
                }
                Ok(data.result)
            }
            _ if matches!(status.as_u16(), 401 | 403) => {
                bail!(
                    "{name} answered {status}: give a user and password as https://USER:PASSWORD@HOST"
                )
            }
            _ => bail!("{name} did not answer as Prometheus does (HTTP {status})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_urls_as_people_paste_them_and_hides_the_password() {
        for (url, name) in [
            ("localhost:9090", "http://localhost:9090"),
            ("http://localhost:9090/graph?g0.expr=up", "http://localhost:9090"),
            ("https://me:secret@localhost/prom/api/v1/", "https://localhost/prom"),
        ] {
            assert_eq!(Prometheus::new(url).unwrap().name, name);
        }
        assert!(Prometheus::new("ftp://localhost").is_err());
    }
}
