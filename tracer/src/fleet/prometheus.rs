//! The two calls of Prometheus's HTTP API that we need.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use ureq::RequestBuilder;
use ureq::config::RedirectAuthHeaders;
use ureq::http::{HeaderMap, Uri};
use ureq::tls::TlsConfig;

use super::access::Access;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 256 << 20;
const MAX_REDIRECTS: u32 = 10;
/// A longer one may not fit a proxy's limit on URLs once it is encoded, so it is posted.
const LONGEST_QUERY_IN_URL: usize = 2000;

pub struct Prometheus {
    agent: ureq::Agent,
    headers: HeaderMap,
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

    /// A label that the daemon set, which Prometheus renames if the target has one of that name.
    pub(super) fn own_label(&self, name: &str) -> String {
        self.metric.get(&format!("exported_{name}")).cloned().unwrap_or_else(|| self.label(name))
    }

    /// The value of what cannot be negative.
    pub(super) fn amount(&self) -> u64 {
        self.value().max(0).unsigned_abs()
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
        Self::with_access(url, &Access::default())
    }

    pub(crate) fn with_access(url: &str, access: &Access) -> Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let uri: Uri =
            url.parse().context("--prometheus is not a URL; percent-encode any password in it")?;
        let (scheme, authority) =
            uri.scheme_str().zip(uri.authority()).context("the URL has no host")?;
        ensure!(matches!(scheme, "http" | "https"), "the URL must start with http:// or https://");
        // People paste the address of the page they are looking at.
        let path = uri.path().trim_end_matches('/');
        let pages = ["/api/v1/query", "/api/v1", "/graph", "/query"];
        let path = pages.iter().find_map(|page| path.strip_suffix(page)).unwrap_or(path);
        let (user, host) = match authority.as_str().rsplit_once('@') {
            Some((user, host)) => (Some(user), host),
            None => (None, authority.as_str()),
        };
        // A `/` or `#` in a password ends the host early, which would then be `USER:PASS`.
        let has_port = host.rsplit(']').next().is_some_and(|it| it.contains(':'));
        ensure!(
            !has_port || authority.port().is_some(),
            "the URL's port is not a number; percent-encode any password in it"
        );
        let has_later_host = url.split('?').next().is_some_and(|it| it.contains('@'));
        ensure!(
            !(has_port && user.is_none() && has_later_host),
            "the URL has an @ after its host; percent-encode any password in it"
        );
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(TIMEOUT))
            // Unlike `Authorization`, a `--header` would follow a redirect to any host.
            .max_redirects(if access.has_own_headers() { 0 } else { MAX_REDIRECTS })
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .tls_config(TlsConfig::builder().root_certs(access.roots()?).build());
        Ok(Self {
            agent: config.http_status_as_error(false).build().into(),
            headers: access.headers(user)?,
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
        let (url, pairs) = (format!("{name}/api/v1/{route}"), parameters.iter().copied());
        let sent = match parameters.iter().all(|(_, value)| value.len() <= LONGEST_QUERY_IN_URL) {
            true => self.with_headers(self.agent.get(url)).query_pairs(pairs).call(),
            false => self.with_headers(self.agent.post(url)).send_form(pairs),
        };
        let mut response = sent.map_err(|error| {
            let is_untrusted = error.to_string().contains("UnknownIssuer");
            let remedy = if is_untrusted { "; name its CA with --ca-file" } else { "" };
            anyhow!("cannot reach Prometheus at {name}: {error}{remedy}")
        })?;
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
                    "{name} answered {status}: give a user and password as https://USER:PASSWORD@HOST, or use --token-file"
                )
            }
            _ if status.is_redirection() => {
                bail!(
                    "{name} redirects (HTTP {status}), and this request must not follow: give the final URL"
                )
            }
            _ => bail!("{name} did not answer as Prometheus does (HTTP {status})"),
        }
    }

    fn with_headers<Body>(&self, request: RequestBuilder<Body>) -> RequestBuilder<Body> {
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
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
        for url in [
            "https://me:sec/ret@localhost",
            "https://me:sec#ret@localhost",
            "https://me:2024/sec@localhost",
        ] {
            let refusal = Prometheus::new(url).err().unwrap().to_string();
            assert!(refusal.contains("percent-encode") && !refusal.contains("sec"), "{refusal}");
        }
    }
}
