//! Asking the disk a question once, however many rules raise it.

use std::cell::RefCell;
use std::collections::BTreeMap;

pub struct Memo<K, V>(RefCell<BTreeMap<K, V>>);

impl<K: Ord, V: Clone> Memo<K, V> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    pub fn get(&self, question: K, ask: impl FnOnce() -> V) -> V {
        self.0
            .borrow_mut()
            .entry(question)
            .or_insert_with(ask)
            .clone()
    }
}
