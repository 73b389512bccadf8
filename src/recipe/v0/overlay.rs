//! Merges `recipe_append.yaml` and `recipe_clobber.yaml` into a rendered meta.yaml.

use anyhow::Result;

use crate::diagnostic::File;
use crate::jinja::selector::{self, SelectorEvaluator};
use crate::recipe::directory::RecipeDirectory;
use crate::yaml::{self, DuplicateKeys, Node, Value};

#[derive(Clone, Copy, PartialEq)]
enum MergeMode {
    Append,
    Clobber,
}

pub fn apply_overlays(root: &mut Node, directory: &RecipeDirectory, selectors: &mut SelectorEvaluator) -> Result<()> {
    for (name, mode) in [("recipe_append.yaml", MergeMode::Append), ("recipe_clobber.yaml", MergeMode::Clobber)] {
        if let Some(file) = directory.read_if_present(name)? {
            let text = selectors.apply_to_file(&file)?.replace(selector::DESELECTED, "");
            let overlay = yaml::parse(&File::new(&file.path, &text), DuplicateKeys::LastWins)?;
            merge_node(root, &overlay, mode);
        }
    }
    Ok(())
}

/// Merges maps key by key. Lists are appended or replaced, according to `mode`; any other value is replaced.
fn merge_node(target: &mut Node, overlay: &Node, mode: MergeMode) {
    match (&mut target.value, &overlay.value) {
        (_, Value::Null) if mode == MergeMode::Append => {}
        (Value::Map(entries), Value::Map(overlay_entries)) => {
            for (key, (key_span, overlay_value)) in overlay_entries {
                if let Some((_, value)) = entries.get_mut(key) {
                    merge_node(value, overlay_value, mode);
                } else {
                    entries.insert(key.clone(), (key_span.clone(), overlay_value.clone()));
                }
            }
        }
        (Value::Map(_), Value::Null) => {}
        (Value::List(items), Value::List(overlay_items)) if mode == MergeMode::Append => {
            items.extend_from_slice(overlay_items);
        }
        _ => *target = overlay.clone(),
    }
}
