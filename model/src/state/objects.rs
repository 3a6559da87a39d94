//! A record's objects in a snapshot. Ranks in different rows have different ids, but equal states.

use std::collections::BTreeMap;
use std::ops::Index;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{ObjectState, Shared};
use crate::CommunicatorId;

/// In the order of their ids.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SharedObjects(pub(crate) Box<[(CommunicatorId, Shared<ObjectState>)]>);

impl SharedObjects {
    #[inline]
    pub fn get(&self, id: &CommunicatorId) -> Option<&ObjectState> {
        let at = self.0.binary_search_by_key(id, |(id, _)| *id).ok()?;
        Some(&self.0[at].1)
    }

    pub fn contains_key(&self, id: &CommunicatorId) -> bool {
        self.get(id).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&CommunicatorId, &ObjectState)> {
        self.0.iter().map(|(id, state)| (id, &**state))
    }

    pub fn keys(&self) -> impl Iterator<Item = &CommunicatorId> {
        self.iter().map(|(id, _)| id)
    }

    pub fn values(&self) -> impl Iterator<Item = &ObjectState> {
        self.iter().map(|(_, state)| state)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut ObjectState> {
        self.0.iter_mut().map(|(_, state)| &mut **state)
    }
}

impl Index<&CommunicatorId> for SharedObjects {
    type Output = ObjectState;

    #[inline]
    fn index(&self, id: &CommunicatorId) -> &ObjectState {
        self.get(id).expect("the record has this object")
    }
}

impl From<BTreeMap<CommunicatorId, ObjectState>> for SharedObjects {
    fn from(objects: BTreeMap<CommunicatorId, ObjectState>) -> Self {
        Self(
            objects
                .into_iter()
                .map(|(id, it)| (id, it.into()))
                .collect(),
        )
    }
}

impl Serialize for SharedObjects {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for SharedObjects {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(input).map(Self::from)
    }
}
