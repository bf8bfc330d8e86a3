//! Two censuses in a JSON diff, where every figure is `{before, after, delta}`.

use serde_json::{Value, json};

use crate::model::diff::ProcessDiff;
use crate::model::diff::census::CensusDiff;

/// None unless both sides have a census.
pub fn diff(compared: &ProcessDiff) -> Option<Value> {
    let (before, after) =
        (compared.sides.before?.census.as_ref()?, compared.sides.after?.census.as_ref()?);
    let diff = CensusDiff::between(before, after);
    let heaps = diff.heaps.iter().map(|heap| {
        json!({
            "kind": heap.after.kind,
            "resident": heap.figure(|it| it.resident),
            "used": heap.figure(|it| it.used),
            "blocks": heap.figure(|it| it.blocks),
            "free": heap.figure(|it| it.free),
            "free_resident": heap.figure(|it| it.free_resident),
        })
    });
    let classes = diff.classes.iter().map(|class| {
        json!({
            "heap": class.after.heap,
            "name": class.after.name,
            "count": class.figure(|it| Some(it.count)),
            "bytes": class.figure(|it| Some(it.bytes)),
            "unreachable_bytes": class.figure(|it| it.unreachable_bytes),
        })
    });
    let holders = diff.holders.iter().map(|holder| {
        json!({
            "path": holder.after.path,
            "length": holder.figure(|it| Some(it.length)),
            "bytes": holder.figure(|it| Some(it.bytes)),
        })
    });
    let sites = diff.sites.iter().map(|site| {
        json!({
            "stack": site.after.stack,
            "count": site.figure(|it| Some(it.count)),
            "bytes": site.figure(|it| Some(it.bytes)),
        })
    });
    Some(json!({
        "baseline_taken_at": before.taken_at,
        "taken_at": after.taken_at,
        "complete": before.complete && after.complete,
        "heaps": Vec::from_iter(heaps),
        "classes": Vec::from_iter(classes),
        "holders": Vec::from_iter(holders),
        "sites": Vec::from_iter(sites),
    }))
}
