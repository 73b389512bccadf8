//! Depth-first postorder of a plan's nodes.
//!
//! `DependencyGraph::sort_topologically` gives a different order: it delays a node until its dependencies are reached
//! in their own order, whereas postorder moves the dependencies ahead of their first dependent. It also has no result
//! for a cyclic graph, which exact pins may form.

use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{DfsEvent, depth_first_search};

use super::node::NodeId;

pub struct Postorder {
    /// The reachable nodes, each after its successors, except for a successor that closes a cycle.
    pub nodes: Vec<NodeId>,
    /// The first cycle that the search detected. Its last node equals its first.
    pub first_cycle: Option<Vec<NodeId>>,
}

/// Searches from each of `roots`. The successors of a node are visited in the order of `edges`.
pub fn compute_postorder(roots: &[NodeId], edges: impl IntoIterator<Item = (NodeId, NodeId)>) -> Postorder {
    let graph = DiGraphMap::<NodeId, ()>::from_edges(edges);
    let mut path = Vec::new();
    let mut nodes = Vec::new();
    let mut first_cycle = None;
    depth_first_search(&graph, roots.iter().copied(), |event| match event {
        DfsEvent::Discover(id, _) => path.push(id),
        DfsEvent::Finish(id, _) => {
            path.pop();
            nodes.push(id);
        }
        DfsEvent::BackEdge(_, target) if first_cycle.is_none() => {
            first_cycle = Some(path.iter().copied().skip_while(|id| *id != target).chain([target]).collect());
        }
        _ => {}
    });
    Postorder { nodes, first_cycle }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn successors_precede_their_first_dependent() {
        for (roots, edges, expected) in [
            (vec![0, 1, 2], vec![], vec![0, 1, 2]),
            (vec![0, 1, 2], vec![(0, 2)], vec![2, 0, 1]),
            (vec![0], vec![(0, 2), (0, 1), (3, 0)], vec![2, 1, 0]),
            (vec![0, 1], vec![(0, 1), (1, 0)], vec![1, 0]),
        ] {
            assert_eq!(compute_postorder(&roots, edges).nodes, expected);
        }
    }

    #[test]
    fn a_cycle_excludes_the_path_that_leads_to_it() {
        for (edges, expected) in [
            (vec![(0, 1), (0, 2), (2, 1)], None),
            (vec![(0, 0)], Some(vec![0, 0])),
            (vec![(0, 1), (1, 2), (2, 1), (2, 0)], Some(vec![1, 2, 1])),
        ] {
            assert_eq!(compute_postorder(&[0], edges).first_cycle, expected);
        }
    }
}
