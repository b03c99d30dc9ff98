//! Looking at the disk once for each question, however many rules raise it.

use std::cell::RefCell;
use std::collections::BTreeMap;

pub struct Cache<K, V>(RefCell<BTreeMap<K, V>>);

impl<K: Ord, V: Clone> Cache<K, V> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    /// The value for `key`, from `compute` the first time. That must not use this cache itself.
    pub fn get(&self, key: K, compute: impl FnOnce() -> V) -> V {
        self.0
            .borrow_mut()
            .entry(key)
            .or_insert_with(compute)
            .clone()
    }
}
