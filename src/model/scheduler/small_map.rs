//! An ordered map that allocates nothing for one entry. There may be millions of keys, and most of
//! them have one kind of task and few of those.

use std::collections::BTreeMap;

#[derive(Debug)]
pub struct SmallMap<K, V> {
    least: Option<(K, V)>,
    rest: BTreeMap<K, V>,
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        SmallMap { least: None, rest: BTreeMap::new() }
    }
}

impl<K: Ord, V> SmallMap<K, V> {
    pub fn len(&self) -> usize {
        usize::from(self.least.is_some()) + self.rest.len()
    }

    pub fn first(&self) -> Option<&(K, V)> {
        self.least.as_ref()
    }

    /// The caller must leave it the first.
    pub fn first_mut(&mut self) -> Option<&mut (K, V)> {
        self.least.as_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.least.iter().map(|(key, value)| (key, value)).chain(&self.rest)
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        match &self.least {
            Some((least, value)) if least == key => Some(value),
            _ => self.rest.get(key),
        }
    }

    /// The last entry that is not after `key`.
    pub fn floor_mut(&mut self, key: &K) -> Option<(&K, &mut V)> {
        let least = self.least.as_mut().filter(|(least, _)| least <= key)?;
        self.rest.range_mut(..=key).next_back().or(Some((&least.0, &mut least.1)))
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.floor_mut(key).filter(|(found, _)| *found == key).map(|(_, value)| value)
    }

    /// Adds a key that is not yet here.
    pub fn insert(&mut self, key: K, value: V) {
        match &self.least {
            Some((least, _)) if *least < key => drop(self.rest.insert(key, value)),
            _ => self.rest.extend(self.least.replace((key, value))),
        }
    }

    pub fn remove(&mut self, key: &K) {
        match &self.least {
            Some((least, _)) if least == key => self.least = self.rest.pop_first(),
            _ => drop(self.rest.remove(key)),
        }
    }
}
