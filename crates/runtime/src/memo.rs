//! A bounded map for plans and compiled functions.

use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

/// A map that forgets everything when it is full. What it holds can be made again, and programs
/// that fill it are rare.
pub(crate) struct Memo<K, V> {
    entries: Mutex<FxHashMap<K, V>>,
    capacity: usize,
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self {
            entries: Mutex::default(),
            capacity,
        }
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: std::borrow::Borrow<Q>,
    {
        self.lock().get(key).cloned()
    }

    /// No lock is held while `make` runs, so a slow compilation holds up no other call.
    pub fn get_or_make<E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<V, E> {
        if let Some(value) = self.get(&key) {
            return Ok(value);
        }
        let value = make()?;
        let mut entries = self.lock();
        if entries.len() >= self.capacity {
            entries.clear();
        }
        Ok(entries.entry(key).or_insert(value).clone())
    }

    /// Keeps a value that is already there.
    pub fn insert(&self, key: K, value: V) {
        let Ok(_) = self.get_or_make(key, || Ok::<_, std::convert::Infallible>(value));
    }

    pub fn clear(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, FxHashMap<K, V>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The value of `slot`, which is made first if there is none. No lock is held meanwhile.
#[inline]
pub(crate) fn get_or_make<V, E>(
    slot: &OnceLock<V>,
    make: impl FnOnce() -> Result<V, E>,
) -> Result<&V, E> {
    match slot.get() {
        Some(value) => Ok(value),
        None => make().map(|value| slot.get_or_init(|| value)),
    }
}
