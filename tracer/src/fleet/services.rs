//! Selects a metric so that its `service` label is the name that the summary groups by.
//!
//! Two things can stand between. Prometheus renames our label to `exported_service` if the target
//! has a `service` label of its own. And a container's service is its id, which differs for each
//! replica, so it is replaced by the workload's name where the daemon knows one.

use anyhow::Result;
use serde_json::Value;

use super::prometheus::Prometheus;

const WORKLOADS: &str = "nmt_workload_info";
const SAME_SERVICE: &str = "on (job, instance, service)";

pub struct Services {
    /// The label matcher for `--service`, without the label's name.
    only: Option<String>,
    are_renamed: bool,
    have_workloads: bool,
}

impl Services {
    /// Asks which of the two occur in the `seconds` before `at`. `only` names a service or a workload.
    pub fn find(server: &Prometheus, at: f64, seconds: u64, only: Option<&str>) -> Result<Self> {
        // A series counts for five minutes after its last sample.
        let seen = |selector: &str| format!("last_over_time({selector}[{}s])", seconds + 300);
        let any = |selector| server.instant(&format!("count({})", seen(selector)), at);
        let only = only.map(|name| -> Result<String> {
            let workloads = server.instant(&seen(WORKLOADS), at)?;
            let replicas = workloads.iter().filter(|it| it.own_label("workload") == name);
            let names = replicas.map(|it| it.own_label("service")).chain([name.to_owned()]);
            // JSON's string escapes are all valid in PromQL.
            let pattern = Vec::from_iter(names.map(|it| escape_pattern(&it))).join("|");
            Ok(format!("=~{}", Value::from(pattern)))
        });
        Ok(Self {
            only: only.transpose()?,
            are_renamed: !any(r#"{__name__="nmt_processes", exported_service!=""}"#)?.is_empty(),
            have_workloads: !any(WORKLOADS)?.is_empty(),
        })
    }

    /// `offset` is empty, or like ` offset 60s`.
    pub fn select(&self, metric: &str, offset: &str) -> String {
        let own = self.with_own_labels(metric, offset);
        if !self.have_workloads {
            return own;
        }
        let at = |offset| {
            copy(&self.with_own_labels(WORKLOADS, offset), "exported_workload", "workload")
        };
        // Before an upgrade the daemon named no workloads, and both ends must have the same name.
        let workloads = match offset {
            "" => at(""),
            _ => format!("({} or {SAME_SERVICE} {})", at(""), at(offset)),
        };
        let joined = format!("{own} * {SAME_SERVICE} group_left (workload) {workloads}");
        // Two replicas on one host must still differ in some label.
        let named = copy(&copy(&joined, "service", "nmt_replica"), "workload", "service");
        format!("({named} or ({own} unless {SAME_SERVICE} {workloads}))")
    }

    fn with_own_labels(&self, metric: &str, offset: &str) -> String {
        let selected = match (&self.only, self.are_renamed) {
            (None, _) => format!("{metric}{offset}"),
            (Some(only), false) => format!("{metric}{{service{only}}}{offset}"),
            (Some(only), true) => format!(
                r#"{metric}{{exported_service{only}}}{offset} or {metric}{{exported_service="", service{only}}}{offset}"#
            ),
        };
        if self.are_renamed { copy(&selected, "exported_service", "service") } else { selected }
    }
}

/// Sets the label `to` wherever there is a label `from`.
fn copy(query: &str, from: &str, to: &str) -> String {
    format!(r#"label_replace({query}, "{to}", "$1", "{from}", "(.+)")"#)
}

fn escape_pattern(text: &str) -> String {
    let escaped = |it: char| it.is_ascii_punctuation().then_some('\\').into_iter().chain([it]);
    text.chars().flat_map(escaped).collect()
}
