//! Finds the part of a rendering's variant that has an effect, so that an unrelated pin changes no package.

use std::sync::Arc;

use anyhow::Result;

use super::matrix::render_recipe;
use crate::model::{HostEnvironment, Unit};
use crate::parallel::run_with_large_stack;
use crate::recipe::{Recipe, TemplateQueryHandler};
use crate::record::Rendering;

enum Setting {
    VariantKey(String),
    PinRunAsBuild(String),
}

/// Computes a digest of the effective inputs of some units and their rendering.
pub type FingerprintFn<'a> = dyn Fn(&[Unit], &Rendering) -> Result<String> + Sync + 'a;

impl Rendering {
    /// Removes each setting that no template read, that `is_needed` rejects, and whose removal does not change the
    /// result of `compute_fingerprint`.
    pub fn minimize(
        &self,
        recipe: &Recipe,
        host_environment: &Arc<HostEnvironment>,
        query_handler: &Arc<TemplateQueryHandler>,
        is_needed: impl Fn(&str) -> bool,
        compute_fingerprint: &FingerprintFn,
    ) -> Result<Self> {
        let unread_keys = self.variant.keys().filter(|key| !self.read_keys.contains(*key) && !is_needed(key));
        let pins = self.policy.pin_run_as_build.keys().cloned().map(Setting::PinRunAsBuild);
        let settings: Vec<Setting> = unread_keys.cloned().map(Setting::VariantKey).chain(pins).collect();
        let mut minimal = self.clone();
        if settings.is_empty() {
            return Ok(minimal);
        }
        let render_fingerprint = |rendering: &Rendering| {
            let (_, units) = render_recipe(recipe, rendering, host_environment, query_handler);
            compute_fingerprint(&units?, rendering)
        };
        run_with_large_stack(|| {
            let expected = render_fingerprint(self)?;
            // Most settings are unused, so a group is bisected only if it cannot be removed as a whole.
            let mut pending_groups = vec![settings.as_slice()];
            while let Some(group) = pending_groups.pop() {
                let candidate = remove_settings(minimal.clone(), group);
                if render_fingerprint(&candidate).is_ok_and(|actual| actual == expected) {
                    minimal = candidate;
                } else if group.len() > 1 {
                    let (first_half, second_half) = group.split_at(group.len() / 2);
                    pending_groups.extend([first_half, second_half]);
                }
            }
            Ok(minimal)
        })
    }
}

fn remove_settings(mut rendering: Rendering, settings: &[Setting]) -> Rendering {
    for setting in settings {
        match setting {
            Setting::VariantKey(key) => {
                rendering.variant.remove(key);
            }
            Setting::PinRunAsBuild(name) => {
                rendering.policy.pin_run_as_build.remove(name);
            }
        }
    }
    rendering
}
