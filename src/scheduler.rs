//! Runs tasks that depend on each other, a few at a time. It knows nothing of what a task does.

use parking_lot::{Condvar, Mutex};
use petgraph::graphmap::NodeTrait;

use crate::graph::{DependencyGraph, Traversal};

struct State<'a, T: NodeTrait> {
    traversal: Traversal<'a, T>,
    running_count: usize,
}

/// Runs each task after its dependencies on up to `concurrency` threads, the least of the ready tasks first.
/// `run_task` returns whether the task succeeded. The dependents of a task that failed never run.
pub fn run_tasks<T: NodeTrait + Send + Sync>(
    concurrency: usize,
    tasks: &DependencyGraph<T>,
    run_task: impl Fn(T) -> bool + Sync,
) {
    let state = Mutex::new(State { traversal: tasks.start_traversal(), running_count: 0 });
    let state_changed = Condvar::new();
    let take_task = || {
        let mut state = state.lock();
        state_changed.wait_while(&mut state, |state| !state.traversal.has_ready() && state.running_count > 0);
        let task = state.traversal.take_ready()?;
        state.running_count += 1;
        Some(task)
    };
    let run_worker = || {
        while let Some(task) = take_task() {
            let succeeded = run_task(task);
            let mut state = state.lock();
            if succeeded {
                state.traversal.complete(task);
            }
            state.running_count -= 1;
            state_changed.notify_all();
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..concurrency.min(tasks.node_count()) {
            scope.spawn(run_worker);
        }
        run_worker();
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_blocks_only_the_dependents() {
        let tasks: DependencyGraph<char> = [('a', ""), ('b', "a"), ('c', "b"), ('d', "a"), ('e', "cd")]
            .map(|(task, list)| (task, list.chars()))
            .into_iter()
            .collect();
        for concurrency in [1, 2, 8] {
            let started = Mutex::new(Vec::new());
            run_tasks(concurrency, &tasks, |task| {
                started.lock().push(task);
                task != 'b'
            });
            let mut started = started.into_inner();
            started[1..].sort();
            assert_eq!(started, ['a', 'b', 'd'], "concurrency {concurrency}");
        }
    }
}
