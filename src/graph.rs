//! Reachability and topological order, for any graph of outputs, recipes or tasks.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::Hash;

use indexmap::IndexSet;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graphmap::{DiGraphMap, NodeTrait};
use petgraph::visit::{Dfs, GraphBase, GraphRef, IntoNeighbors};

/// A graph whose edges are computed on demand, so that a search visits only the nodes that it reaches.
struct ImplicitGraph<'a, N, I>(&'a dyn Fn(N) -> I);

impl<N, I> Clone for ImplicitGraph<'_, N, I> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<N, I> Copy for ImplicitGraph<'_, N, I> {}

impl<N: NodeTrait, I> GraphBase for ImplicitGraph<'_, N, I> {
    type NodeId = N;
    type EdgeId = (N, N);
}

impl<N: NodeTrait, I> GraphRef for ImplicitGraph<'_, N, I> {}

impl<N: NodeTrait, I: IntoIterator<Item = N>> IntoNeighbors for ImplicitGraph<'_, N, I> {
    type Neighbors = I::IntoIter;

    fn neighbors(self, node: N) -> I::IntoIter {
        self.0(node).into_iter()
    }
}

/// The nodes of `start`, and all that `list_successors` leads to from them.
pub fn find_reachable<N: Copy + Ord + Hash, I: IntoIterator<Item = N>>(
    start: impl IntoIterator<Item = N>,
    list_successors: impl Fn(N) -> I,
) -> BTreeSet<N> {
    let graph = ImplicitGraph(&list_successors);
    let mut search = Dfs::from_parts(Vec::from_iter(start), HashSet::<N>::new());
    std::iter::from_fn(|| search.next(graph)).collect()
}

/// Nodes with an edge from each to its dependencies.
pub struct DependencyGraph<N: NodeTrait>(DiGraphMap<N, ()>);

/// Nodes of which each depends on the next. The last is the first again.
#[derive(Debug, PartialEq)]
pub struct Cycle<N>(pub Vec<N>);

/// Takes each node with its dependencies.
impl<N: NodeTrait, I: IntoIterator<Item = N>> FromIterator<(N, I)> for DependencyGraph<N> {
    fn from_iter<T: IntoIterator<Item = (N, I)>>(nodes: T) -> Self {
        let mut graph = DiGraphMap::new();
        for (node, dependencies) in nodes {
            graph.add_node(node);
            for dependency in dependencies {
                graph.add_edge(node, dependency, ());
            }
        }
        Self(graph)
    }
}

impl<N: NodeTrait> DependencyGraph<N> {
    pub fn node_count(&self) -> usize {
        self.0.node_count()
    }

    pub fn list_dependencies(&self, node: N) -> impl Iterator<Item = N> {
        self.0.neighbors_directed(node, Outgoing)
    }

    pub fn start_traversal(&self) -> Traversal<'_, N> {
        let pending_counts: BTreeMap<N, usize> =
            self.0.nodes().map(|node| (node, self.list_dependencies(node).count())).collect();
        let ready = pending_counts.iter().filter(|(_, count)| **count == 0).map(|(node, _)| *node).collect();
        Traversal { graph: &self.0, ready, pending_counts }
    }

    /// Each node after its dependencies, and otherwise the least first. `petgraph::algo::toposort` does not promise the
    /// latter, and the order of outputs decides which of two builds with one name is kept.
    pub fn sort_topologically(&self) -> Result<Vec<N>, Cycle<N>> {
        let mut traversal = self.start_traversal();
        let mut sorted = Vec::new();
        while let Some(node) = traversal.take_ready() {
            traversal.complete(node);
            sorted.push(node);
        }
        let is_blocked = |node: &N| traversal.pending_counts[node] > 0;
        let mut path = IndexSet::new();
        let mut next = self.0.nodes().filter(is_blocked).min();
        while let Some(node) = next {
            if let (start, false) = path.insert_full(node) {
                return Err(Cycle(path.into_iter().skip(start).chain([node]).collect()));
            }
            next = self.list_dependencies(node).filter(is_blocked).min();
        }
        Ok(sorted)
    }
}

/// A pass over a [`DependencyGraph`] in which a node becomes ready once all its dependencies are complete.
pub struct Traversal<'a, N: NodeTrait> {
    graph: &'a DiGraphMap<N, ()>,
    ready: BTreeSet<N>,
    /// For each node, the number of its dependencies that are not complete.
    pending_counts: BTreeMap<N, usize>,
}

impl<N: NodeTrait> Traversal<'_, N> {
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Removes the least of the ready nodes.
    pub fn take_ready(&mut self) -> Option<N> {
        self.ready.pop_first()
    }

    pub fn complete(&mut self, node: N) {
        for dependent in self.graph.neighbors_directed(node, Incoming) {
            let count = self.pending_counts.entry(dependent).and_modify(|count| *count -= 1).or_default();
            if *count == 0 {
                self.ready.insert(dependent);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_graph(dependencies: &[&[usize]]) -> DependencyGraph<usize> {
        dependencies.iter().map(|list| list.iter().copied()).enumerate().collect()
    }

    #[test]
    fn dependencies_come_first_and_ties_go_to_the_least_node() {
        let cases: [(&[&[usize]], &[usize]); 4] = [
            (&[], &[]),
            (&[&[], &[], &[]], &[0, 1, 2]),
            (&[&[2], &[], &[]], &[1, 2, 0]),
            (&[&[3], &[0, 0], &[], &[2]], &[2, 3, 0, 1]),
        ];
        for (dependencies, expected) in cases {
            assert_eq!(create_graph(dependencies).sort_topologically().unwrap(), expected);
        }
    }

    #[test]
    fn a_cycle_lists_only_its_own_nodes() {
        let cases: [(&[&[usize]], &[usize]); 3] =
            [(&[&[0]], &[0, 0]), (&[&[1], &[2], &[1]], &[1, 2, 1]), (&[&[], &[0, 3], &[1], &[2]], &[1, 3, 2, 1])];
        for (dependencies, expected) in cases {
            assert_eq!(create_graph(dependencies).sort_topologically().unwrap_err().0, expected);
        }
    }

    #[test]
    fn reachable_nodes_include_the_start_and_survive_cycles() {
        let edges: [&[usize]; 5] = [&[1], &[2], &[0], &[4], &[]];
        let cases: [(&[usize], &[usize]); 4] = [(&[], &[]), (&[1], &[0, 1, 2]), (&[4], &[4]), (&[3, 3], &[3, 4])];
        for (start, expected) in cases {
            let actual = find_reachable(start.iter().copied(), |node| edges[node].iter().copied());
            assert_eq!(Vec::from_iter(actual), expected);
        }
    }
}
