//! Reads a process's sites so that equal frames are in memory once, as they are in the tracer.

use std::collections::HashSet;
use std::sync::Arc;

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::site::Site;

pub(super) fn sites<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Vec<Site>>, D::Error> {
    Ok(Option::<Sites>::deserialize(json)?.map(|sites| sites.0))
}

struct Sites(Vec<Site>);

impl<'de> Deserialize<'de> for Sites {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Sites {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list of sites")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        let mut frames = HashSet::new();
        while let Some(mut site) = list.next_element::<Site>()? {
            for frame in &mut site.stack {
                match frames.get(frame) {
                    Some(earlier) => *frame = Arc::clone(earlier),
                    None => _ = frames.insert(Arc::clone(frame)),
                }
            }
            site.stack.shrink_to_fit();
            self.0.push(site);
        }
        Ok(self)
    }
}
