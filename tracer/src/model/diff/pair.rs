//! A value at the baseline and now.

use serde::ser::{Serialize, SerializeStruct, Serializer};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pair<T> {
    pub before: T,
    pub after: T,
}

impl<T> Pair<T> {
    pub fn same(value: T) -> Self
    where
        T: Clone,
    {
        Self { before: value.clone(), after: value }
    }

    pub fn map<'a, U>(&'a self, mut part: impl FnMut(&'a T) -> U) -> Pair<U> {
        Pair { before: part(&self.before), after: part(&self.after) }
    }
}

impl Pair<u64> {
    /// Wide enough for the difference of any two sizes.
    pub fn delta(self) -> i128 {
        i128::from(self.after) - i128::from(self.before)
    }

    pub fn add(&mut self, other: Self) {
        self.before = self.before.saturating_add(other.before);
        self.after = self.after.saturating_add(other.after);
    }

    pub fn larger(self) -> u64 {
        self.before.max(self.after)
    }
}

impl<T: Copy> Pair<Option<T>> {
    /// The present value, unchanged if the baseline did not measure it.
    pub fn known(self) -> Option<Pair<T>> {
        self.after.map(|after| Pair { before: self.before.unwrap_or(after), after })
    }

    /// For what is left out when it is zero.
    pub fn or_zero(self) -> Option<Pair<T>>
    where
        T: Default,
    {
        self.before.or(self.after).map(|_| self.map(|side| side.unwrap_or_default()))
    }
}

impl Serialize for Pair<Option<u64>> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let delta = self.before.and(self.known()).map(Pair::delta);
        let mut fields = serializer.serialize_struct("Pair", 3)?;
        fields.serialize_field("before", &self.before)?;
        fields.serialize_field("after", &self.after)?;
        fields.serialize_field("delta", &delta)?;
        fields.end()
    }
}
