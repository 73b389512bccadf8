//! Edits the text of a recipe in either format, without parsing it.
//!
//! An occurrence of a value is replaced only if that changes the intended part of the rendered recipe. So comments,
//! requirements and scripts that contain the same characters keep them.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rattler_conda_types::Subdir;

use crate::model::{HostEnvironment, Package, Source, Unit};
use crate::pipeline::options::RecipeSelection;
use crate::pipeline::project::create_matrix_options;
use crate::pipeline::secrets::register_secrets;
use crate::pipeline::session::Session;
use crate::pipeline::template_queries::TemplateContext;
use crate::plan::{MatrixOptions, Plan};
use crate::recipe::Recipe;

/// A recipe can have another source for each of these.
const PLATFORMS: [Subdir; 3] = [Subdir::Linux64, Subdir::LinuxAarch64, Subdir::LinuxPpc64le];

/// The units of a recipe, for all variants and platforms.
#[derive(Clone)]
pub struct RenderedUnits(pub Vec<Unit>);

impl RenderedUnits {
    pub fn iter_packages(&self) -> impl Iterator<Item = &Package> {
        self.0.iter().filter_map(|unit| unit.package.as_ref())
    }

    /// The version of each package, and that of the top-level script of a meta.yaml with outputs.
    pub fn list_all_versions(&self) -> Vec<String> {
        let script_versions = self.0.iter().filter_map(|unit| unit.script_variables.get("PKG_VERSION"));
        self.iter_packages().map(|package| &package.version).chain(script_versions).cloned().collect()
    }

    pub fn iter_sources(&self) -> impl Iterator<Item = &Source> {
        self.0.iter().flat_map(|unit| &unit.sources)
    }

    /// Whether a package has the name and the version of `package`.
    pub fn has_version_of(&self, package: &Package) -> bool {
        self.iter_packages().any(|other| other.name == package.name && other.version == package.version)
    }
}

pub struct RecipeEditor<'a> {
    session: &'a Session,
    recipe: &'a Recipe,
    matrices: Vec<MatrixOptions>,
    pub template_context: Arc<TemplateContext>,
    /// The edited file, with its own line endings and byte-order mark.
    pub text: String,
    /// The rendering of `text`.
    pub units: RenderedUnits,
}

impl<'a> RecipeEditor<'a> {
    /// Considers only the builds of `selection`, for which the recipe must render.
    pub fn from_selection(session: &'a Arc<Session>, recipe: &'a Recipe, selection: &RecipeSelection) -> Result<Self> {
        let mut editor = Self {
            session,
            recipe,
            matrices: vec![create_matrix_options(session, recipe, selection)],
            template_context: TemplateContext::new(session, recipe, selection, None, None),
            text: fs_err::read_to_string(&recipe.file.path)?,
            units: RenderedUnits(Vec::new()),
        };
        editor.units = editor.render_text(&editor.text)?;
        Ok(editor)
    }

    /// The recipe must render for `selection`. Each of [`PLATFORMS`] counts too if the recipe renders for it.
    pub fn new(session: &'a Arc<Session>, recipe: &'a Recipe, selection: &RecipeSelection) -> Result<Self> {
        let mut editor = Self::from_selection(session, recipe, selection)?;
        let matrix = editor.matrices[0].clone();
        for platform in PLATFORMS {
            if editor.units.0.iter().any(|unit| unit.platforms.host == platform) {
                continue;
            }
            let matrix = MatrixOptions { target_platforms: vec![platform], ..matrix.clone() };
            if let Ok(units) = editor.render_matrix(&editor.text, &matrix) {
                editor.units.0.extend(units);
                editor.matrices.push(matrix);
            }
        }
        Ok(editor)
    }

    fn render_matrix(&self, text: &str, matrix: &MatrixOptions) -> Result<Vec<Unit>> {
        let recipe = Arc::new(self.recipe.with_text(text)?);
        let variables = Arc::new(HostEnvironment::new(self.session.context.host_environment.variables().clone()));
        let plan = Plan::new(recipe, matrix, &variables, &self.template_context.to_query_handler());
        register_secrets(self.session, &variables, plan.as_ref().ok());
        Ok(plan?.nodes.into_iter().map(|node| node.unit).collect())
    }

    fn render_text(&self, text: &str) -> Result<RenderedUnits> {
        let mut units = Vec::new();
        for matrix in &self.matrices {
            units.extend(self.render_matrix(text, matrix)?);
        }
        Ok(RenderedUnits(units))
    }

    /// The units that the recipe would have with `replacement` at `range`.
    pub fn preview_replacement(&self, range: Range<usize>, replacement: &str) -> Result<RenderedUnits> {
        let mut text = self.text.clone();
        text.replace_range(range, replacement);
        self.render_text(&text)
    }

    /// Replaces those of `ranges`, which are ascending and disjoint, whose replacement changes the result of `observe`.
    /// Returns whether it replaced any. If it replaced none, a replacement that does not render is an error.
    pub fn replace_effective<T: PartialEq>(
        &mut self,
        ranges: Vec<Range<usize>>,
        replacement: &str,
        observe: impl Fn(&RenderedUnits) -> T,
    ) -> Result<bool> {
        let mut has_replaced = false;
        let mut first_error = None;
        for range in ranges.into_iter().rev() {
            match self.preview_replacement(range.clone(), replacement) {
                Ok(units) if observe(&units) != observe(&self.units) => {
                    self.text.replace_range(range, replacement);
                    self.units = units;
                    has_replaced = true;
                }
                Ok(_) => {}
                Err(error) => first_error = Some(error),
            }
        }
        match first_error {
            Some(error) if !has_replaced => Err(error),
            _ => Ok(has_replaced),
        }
    }

    /// The ranges of `value` in the text, in any case, except where it is part of a longer number.
    pub fn find_occurrences(&self, value: &str) -> Vec<Range<usize>> {
        let text = self.text.to_ascii_lowercase();
        let is_whole = |range: &Range<usize>| {
            let before = &text[..range.start];
            let after = &text[range.end..];
            !before.strip_suffix('.').unwrap_or(before).ends_with(|character: char| character.is_ascii_digit())
                && !after.strip_prefix('.').unwrap_or(after).starts_with(|character: char| character.is_ascii_digit())
        };
        let value = value.to_ascii_lowercase();
        text.match_indices(&value).map(|(start, _)| start..start + value.len()).filter(is_whole).collect()
    }
}
