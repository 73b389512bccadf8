//! Runs tasks that block on locks, processes or the network. They must not run on rayon's pool, where a blocked
//! thread steals other tasks and can deadlock with itself.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, LazyLock};
use std::{panic, thread};

use anyhow::Result;
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Enough for any recursion within the nesting limit of a recipe.
const LARGE_STACK_BYTES: usize = 64 << 20;

/// Applies `task` to `items` on up to `concurrency` threads, and returns the results in the order of `items`.
/// After an error, no further item is started.
pub fn try_map<T: Send, U: Send>(
    concurrency: usize,
    items: Vec<T>,
    task: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let thread_count = concurrency.min(items.len());
    let queue = Mutex::new(items.into_iter().enumerate());
    let results = Mutex::new(Vec::new());
    // A closure, so that the lock is released before the body of the loop runs.
    let take_item = || queue.lock().next();
    let run_worker = || {
        while let Some((index, item)) = take_item() {
            let result = task(item);
            if result.is_err() {
                for skipped_item in queue.lock().by_ref() {
                    drop(skipped_item);
                }
            }
            results.lock().push((index, result));
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread_count {
            scope.spawn(run_worker);
        }
        run_worker();
    });
    let mut results = results.into_inner();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs `first` on a new thread and `second` on the current one.
pub fn join<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let first_thread = scope.spawn(first);
        let second_result = second();
        let first_result = first_thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
        (first_result, second_result)
    })
}

/// Runs `task` on a thread pool with stacks of [`LARGE_STACK_BYTES`].
pub fn run_with_large_stack<T: Send>(task: impl FnOnce() -> T + Send) -> T {
    static POOL: LazyLock<Option<ThreadPool>> =
        LazyLock::new(|| ThreadPoolBuilder::new().stack_size(LARGE_STACK_BYTES).build().ok());
    match &*POOL {
        Some(pool) => pool.install(task),
        None => task(),
    }
}

/// A map that computes each value once, however many threads request it. Errors are not cached.
pub struct OnceMap<K, V>(Mutex<HashMap<K, Arc<Mutex<Option<V>>>>>);

impl<K, V> Default for OnceMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> OnceMap<K, V> {
    /// Removes the entries whose keys satisfy `predicate`.
    pub fn remove_matching(&self, predicate: impl Fn(&K) -> bool) {
        // The values are dropped after the lock is released.
        let _removed_entries: Vec<_> = self.0.lock().extract_if(|key, _| predicate(key)).collect();
    }

    /// Returns the value of `key`, and calls `compute` if there is none. Concurrent calls with that key block.
    pub fn get_or_try_init(&self, key: K, compute: impl FnOnce() -> Result<V>) -> Result<V> {
        let cell = self.0.lock().entry(key).or_default().clone();
        let mut cached_value = cell.lock();
        if let Some(value) = &*cached_value {
            return Ok(value.clone());
        }
        let value = compute()?;
        *cached_value = Some(value.clone());
        Ok(value)
    }
}
