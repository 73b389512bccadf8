//! Adds the channels that other channels declare as `base` or `overrides`, and orders all of them (CEP 42).

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rattler_conda_types::{ChannelRelations, Subdir};

use super::channel::Channel;
use super::repodata_cache::RepodataCache;
use super::resolver::ChannelResolver;
use crate::diagnostic::create_hinted_error;
use crate::graph::{Cycle, DependencyGraph};

const DISABLE_HINT: &str = "`channel_relations_max_depth: 0` in `.condarc` makes diecast ignore `channel_relations`";

/// `higher` has priority over `lower`.
struct Edge {
    higher: Channel,
    lower: Channel,
}

struct RelationGraph<'a> {
    resolver: &'a ChannelResolver,
    repodata: &'a RepodataCache,
    platform: Subdir,
    user_channels: &'a [Channel],
    /// The channels that only a relation names.
    discovered_channels: Vec<Channel>,
    /// Each visited channel next to those that it relates to. This order applies wherever `edges` permit it.
    preferred_order: Vec<Channel>,
    edges: Vec<Edge>,
}

/// `user_channels` and their transitive relations for `platform`, from the highest priority to the lowest.
pub fn follow_relations(
    resolver: &ChannelResolver,
    repodata: &RepodataCache,
    user_channels: &[Channel],
    platform: Subdir,
) -> Result<Vec<Channel>> {
    if resolver.max_relation_depth == 0 {
        return Ok(user_channels.to_vec());
    }
    // This call loads all of the channels in parallel.
    if repodata.list_relations(user_channels, platform)?.is_empty() {
        return Ok(user_channels.to_vec());
    }
    let user_channels = user_channels.iter().unique().cloned().collect_vec();
    let mut graph = RelationGraph {
        resolver,
        repodata,
        platform,
        user_channels: &user_channels,
        discovered_channels: Vec::new(),
        preferred_order: Vec::new(),
        edges: user_channels.iter().cloned().tuple_windows().map(|(higher, lower)| Edge { higher, lower }).collect(),
    };
    for channel in &user_channels {
        graph.visit_channel(channel, 0).map_err(|error| create_hinted_error(format!("{error:#}"), DISABLE_HINT))?;
    }
    graph.sort_channels()
}

impl RelationGraph<'_> {
    /// `depth` is the number of relations between a user's channel and `channel`.
    fn visit_channel(&mut self, channel: &Channel, depth: usize) -> Result<()> {
        let relations = self.repodata.list_relations(std::slice::from_ref(channel), self.platform)?;
        let mut overridden_channels = Vec::new();
        for ChannelRelations { base, overrides } in &relations {
            let base = base.as_ref().map(|reference| self.resolve_reference(channel, reference)).transpose()?;
            let overridden =
                overrides.as_ref().map(|reference| self.resolve_reference(channel, reference)).transpose()?;
            ensure!(
                base.is_none() || base != overridden,
                "the channel `{}` declares the same channel as `base` and as `overrides`",
                channel.to_display_name()
            );
            if let Some(base) = base {
                self.add_edge(&base, channel);
                self.visit_related_channel(channel, &base, depth + 1)?;
            }
            overridden_channels.extend(overridden);
        }
        self.preferred_order.push(channel.clone());
        for overridden in overridden_channels {
            self.add_edge(channel, &overridden);
            self.visit_related_channel(channel, &overridden, depth + 1)?;
        }
        Ok(())
    }

    fn visit_related_channel(&mut self, declaring: &Channel, related: &Channel, depth: usize) -> Result<()> {
        if self.user_channels.contains(related) || self.discovered_channels.contains(related) {
            return Ok(());
        }
        let name = declaring.to_display_name();
        let max_depth = self.resolver.max_relation_depth;
        ensure!(depth <= max_depth, "the relations of `{name}` exceed `channel_relations_max_depth` ({max_depth})");
        let describe_error = || format!("cannot follow a relation of the channel `{name}`");
        // A mirror can contain only the declaring channel.
        if !self.repodata.has_repodata(related, self.platform).with_context(describe_error)? {
            self.repodata.report_missing_relation(declaring, related);
            return Ok(());
        }
        self.discovered_channels.push(related.clone());
        self.visit_channel(related, depth).with_context(describe_error)
    }

    /// The channel that `reference` names, relative to `declaring`. A known channel retains its credentials.
    fn resolve_reference(&self, declaring: &Channel, reference: &str) -> Result<Channel> {
        let related = declaring
            .join_reference(reference)
            .and_then(|url| self.resolver.resolve_channel(url.as_str()))
            .with_context(|| {
            format!("cannot follow a relation of the channel `{}`", declaring.to_display_name())
        })?;
        let mut known_channels = self.user_channels.iter().chain(&self.discovered_channels);
        let known = known_channels.find(|known| !known.is_output_directory() && known.has_same_location(&related));
        Ok(known.cloned().unwrap_or(related))
    }

    /// Ignores an edge that contradicts the order of the user's channels.
    fn add_edge(&mut self, higher: &Channel, lower: &Channel) {
        let find_index = |channel: &Channel| self.user_channels.iter().position(|other| other == channel);
        if let (Some(higher_index), Some(lower_index)) = (find_index(higher), find_index(lower))
            && higher_index > lower_index
        {
            return;
        }
        self.edges.push(Edge { higher: higher.clone(), lower: lower.clone() });
    }

    fn sort_channels(&self) -> Result<Vec<Channel>> {
        let channels = &self.preferred_order;
        let list_higher_indexes = |channel: &Channel| {
            let has_edge_from =
                |other: &Channel| self.edges.iter().any(|edge| edge.higher == *other && edge.lower == *channel);
            channels.iter().positions(has_edge_from).collect_vec()
        };
        let graph: DependencyGraph<usize> = channels.iter().map(list_higher_indexes).enumerate().collect();
        match graph.sort_topologically() {
            Ok(indexes) => Ok(indexes.into_iter().map(|index| channels[index].clone()).collect()),
            Err(Cycle(indexes)) => {
                let names =
                    indexes.iter().map(|index| format!("`{}`", channels[*index].to_display_name())).join(" -> ");
                Err(create_hinted_error(format!("the `channel_relations` form a cycle: {names}"), DISABLE_HINT))
            }
        }
    }
}
