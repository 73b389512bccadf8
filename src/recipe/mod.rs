//! Renders a recipe and one variant to units.
//!
//! This is the only module that distinguishes the two formats. Rendering does not use the network: a template
//! requests data from its sources with a [`TemplateQuery`].

mod accelerators;
mod backends;
mod build_number;
mod directory;
mod error_recovery;
mod errors;
mod scope;
mod sections;
mod template_data;
mod toolchain;
mod v0;
mod v1;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use regex::regex;

pub use self::directory::CLOBBER_FILE_NAME;
use self::directory::RecipeDirectory;
use self::scope::Scope;
pub use self::v1::{list_language_tags, read_stored_tests};
use crate::diagnostic::{Diagnostic, DiagnosticKind, File, create_hinted_error};
use crate::model::{HostEnvironment, Platforms, Source, Unit, Variant};
use crate::variant::{self, Dialect, Policy, VariantConfig};
use crate::yaml::{self, Node};

pub const RECIPE_FILE_NAMES: [&str; 4] = ["recipe.yaml", "meta.yaml", "recipe.yml", "meta.yml"];

const MISSING_RECIPE_HINT: &str = "name the recipe's directory or file with `-r`, or write one with `diecast new`";

pub struct Recipe {
    /// Absolute.
    pub directory: PathBuf,
    pub file: Arc<File>,
    /// A recipe from a package is untrusted, and cannot read files outside its directory.
    pub is_trusted: bool,
    /// Replaces the build number of every output.
    pub build_number: Option<u64>,
    /// Replaces the directory's [`CLOBBER_FILE_NAME`].
    clobber_file: Option<Arc<File>>,
    format: Format,
}

enum Format {
    /// meta.yaml, which can be parsed only after templating.
    V0,
    /// recipe.yaml, with its parsed tree.
    V1(Node),
}

impl Format {
    fn from_file(file: &Arc<File>) -> Result<Self> {
        if file.path.file_name().unwrap_or_default().to_string_lossy().starts_with("meta.") {
            return Ok(Self::V0);
        }
        Ok(Self::V1(yaml::parse(file, yaml::DuplicateKeys::Reject)?))
    }
}

/// A request for data from outside the recipe.
pub enum TemplateQuery<'a> {
    /// `GIT_DESCRIBE_TAG` and the like, as a map.
    Git(&'a Source),
    /// A file of the unpacked and patched sources, as text; null if it is missing.
    File { sources: &'a [Source], path: &'a str },
    /// The arguments that a `setup.py` passes to `setup`. Without sources, the path is in the recipe directory.
    SetupPy { sources: &'a [Source], path: &'a str },
    /// The build epoch, in seconds.
    Time,
}

pub type TemplateQueryHandler = dyn Fn(TemplateQuery) -> Result<serde_json::Value> + Send + Sync;

/// Everything besides the recipe that rendering depends on.
pub struct RenderInputs<'a> {
    pub variant: &'a Variant,
    pub policy: &'a Policy,
    pub platforms: Platforms,
    pub host_environment: &'a Arc<HostEnvironment>,
    pub query_handler: &'a Arc<TemplateQueryHandler>,
}

/// What a rendering reports besides its units, even if it fails.
#[derive(Default)]
pub struct RenderMetadata {
    /// The variant keys that determine the build matrix, even if every output is skipped.
    pub matrix_keys: BTreeSet<String>,
    /// Keys that a template read but that do not affect the matrix.
    pub other_read_keys: BTreeSet<String>,
    /// The version of each skipped output that other outputs may still pin.
    pub skipped_versions: BTreeMap<String, String>,
    /// conda-build builds a noarch recipe with one Python, however many are listed.
    pub newest_python_only: bool,
    /// The digest of each file that the recipe named and that was read.
    pub file_digests: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}

/// A recipe without one of its errors.
pub struct RecoveredRecipe {
    pub recipe: Recipe,
    /// The range of the list or map in which a child was removed or replaced. An error there is caused by the recovery.
    pub altered_range: Option<Range<usize>>,
}

impl Recipe {
    /// Opens a recipe file, or the recipe in a directory. `cwd` makes the directory absolute.
    pub fn open(path: &Path, cwd: &Path) -> Result<Self> {
        let recipe_path = find_recipe_file(path)?;
        let file = File::read(&recipe_path)?;
        let directory = fs_err::canonicalize(cwd.join(&recipe_path).parent().unwrap_or(cwd))?;
        let format = Format::from_file(&file)?;
        Ok(Self { directory, file, is_trusted: true, build_number: None, clobber_file: None, format })
    }

    /// This recipe as it would be if its file contained `text`.
    pub fn with_text(&self, text: &str) -> Result<Self> {
        let file = File::new(&self.file.path, text);
        let format = Format::from_file(&file)?;
        Ok(self.with_content(file, format))
    }

    pub fn clobber_file(&self) -> Option<&File> {
        self.clobber_file.as_deref()
    }

    /// Reads `path` instead of the directory's [`CLOBBER_FILE_NAME`]. As in conda-build, neither applies if `path` does
    /// not exist; conda-smithy passes such a path.
    pub fn set_clobber_file(&mut self, path: &Path) -> Result<()> {
        if path.exists() {
            ensure!(
                self.dialect() == Dialect::CondaBuild,
                "`--clobber-file` applies only to a meta.yaml, and the recipe is `{}`",
                self.file.path.display()
            );
            self.clobber_file = Some(File::read(path)?);
        } else if self.directory.join(CLOBBER_FILE_NAME).is_file() {
            self.clobber_file = Some(File::new(path, ""));
        }
        Ok(())
    }

    /// Warns about the first meta.yaml selector in a recipe.yaml, where it is valid but has no effect.
    pub fn list_warnings(&self) -> Vec<String> {
        // Compiling the pattern would take much of a small rendering's time.
        if self.dialect() != Dialect::Rattler || !self.file.text.contains("# [") {
            return Vec::new();
        }
        let selector =
            regex!(r"(?m)^ *[^#\s].*\s(#\s*\[(not )?(linux|osx|win|unix|aarch64|x86|ppc64le|py\b)[^\]\n]*\]) *$");
        let Some(comment) = selector.captures(&self.file.text).and_then(|captures| captures.get(1)) else {
            return Vec::new();
        };
        let span = self.file.get_span(comment.range());
        vec![format!("{span}: `{}` is only a comment in recipe.yaml\nhint: use `if` and `then`", comment.as_str())]
    }

    pub fn file_name(&self) -> String {
        self.file.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn dialect(&self) -> Dialect {
        match self.format {
            Format::V1(_) => Dialect::Rattler,
            Format::V0 => Dialect::CondaBuild,
        }
    }

    /// Normalizes the variant key `key` as this recipe's format does.
    pub fn normalize_variant_key(&self, key: &str) -> String {
        if self.dialect() == Dialect::Rattler { variant::normalize_key(key) } else { key.to_owned() }
    }

    /// Parses a variant value from the command line with the types of this recipe's variant files.
    pub fn parse_variant_value(&self, text: &str) -> serde_json::Value {
        if self.dialect() == Dialect::Rattler { yaml::infer_scalar_type(text) } else { text.into() }
    }

    /// The variant files that apply without being named, lowest precedence first.
    pub fn list_variant_files(&self, home: Option<&Path>, cwd: &Path) -> Vec<PathBuf> {
        let recipe_directory = self.file.path.parent().unwrap_or(Path::new(""));
        let mut paths = Vec::new();
        if self.dialect() == Dialect::CondaBuild {
            for directory in home.into_iter().chain([cwd]).filter(|directory| *directory != self.directory) {
                paths.push(directory.join("conda_build_config.yaml"));
            }
        }
        paths.push(recipe_directory.join("conda_build_config.yaml"));
        paths.push(recipe_directory.join("variants.yaml"));
        paths.retain(|path| path.is_file());
        paths
    }

    /// Reads and merges variant files for one platform.
    pub fn read_variant_config(
        &self,
        files: &[Arc<File>],
        platforms: Platforms,
        host_environment: &Arc<HostEnvironment>,
    ) -> Result<VariantConfig> {
        let scope = self.create_scope(Variant::new(), platforms, host_environment);
        let evaluate = |node: &Node| v1::Evaluator::new(&scope, None).evaluate(node);
        let reader = variant::VariantFileReader {
            dialect: self.dialect(),
            platforms,
            host_environment,
            evaluate_node: &evaluate,
        };
        VariantConfig::merge(files.iter().map(|file| reader.read(file)).collect::<Result<_>>()?, self.dialect())
    }

    /// Adds the values that the format assumes where neither a file nor the command line gives one.
    pub fn add_defaults(&self, config: &mut VariantConfig) {
        if self.dialect() == Dialect::CondaBuild {
            v0::add_defaults(config);
        }
    }

    /// The units that are not skipped, in the recipe's order.
    pub fn render(&self, inputs: &RenderInputs) -> (RenderMetadata, Result<Vec<Unit>>) {
        let scope = self.create_scope(inputs.variant.clone(), inputs.platforms, inputs.host_environment);
        let mut metadata = RenderMetadata::default();
        let mut result = match &self.format {
            Format::V0 => v0::render(&self.file, &scope, inputs, self.build_number, &mut metadata),
            Format::V1(root) => self.render_v1(root, &scope, inputs, &mut metadata),
        };
        if let Ok(units) = &mut result {
            accelerators::apply_levels(units, &self.file.get_span(0..0));
        }
        metadata.file_digests = scope.directory.take_digests();
        (metadata, result)
    }

    /// rattler-build hashes the variant keys that `build.number` reads, even if the number is overridden. So the
    /// override is rendered separately, and supplies only the number and the build string.
    fn render_v1(
        &self,
        root: &Node,
        scope: &Arc<Scope>,
        inputs: &RenderInputs,
        metadata: &mut RenderMetadata,
    ) -> Result<Vec<Unit>> {
        let mut units = v1::render(root, scope, inputs.query_handler, metadata)?;
        let Some(number) = self.build_number else { return Ok(units) };
        let mut renumbered_root = root.clone();
        build_number::set_in_all_packages(&mut renumbered_root, number);
        let renumbered = v1::render(&renumbered_root, scope, inputs.query_handler, &mut RenderMetadata::default())?;
        for (unit, renumbered_unit) in units.iter_mut().zip(renumbered) {
            if let (Some(package), Some(renumbered_package)) = (&mut unit.package, renumbered_unit.package) {
                package.naming.build_number = number;
                package.naming.custom_build_string = renumbered_package.naming.custom_build_string;
            }
        }
        Ok(units)
    }

    /// Removes the cause of `error`. Returns `None` if rendering again could not reveal another error.
    pub fn recover_from(&self, error: &Diagnostic) -> Option<RecoveredRecipe> {
        let span = error.span.as_ref().filter(|span| span.file.path == self.file.path)?;
        let suggestion = match &error.kind {
            // Each further rendering would be slow and exceed the limit again.
            DiagnosticKind::LimitExceeded => return None,
            DiagnosticKind::MisspelledKey { suggestion } => Some(suggestion.as_str()),
            DiagnosticKind::Unsolvable | DiagnosticKind::MissingChannel | DiagnosticKind::Other => None,
        };
        match &self.format {
            Format::V0 => {
                let file = error_recovery::erase_list_item(&self.file, span.range.start)?;
                Some(RecoveredRecipe { recipe: self.with_content(file, Format::V0), altered_range: None })
            }
            Format::V1(root) => {
                let tree = error_recovery::recover_tree(root, &span.range, suggestion)?;
                let recipe = self.with_content(self.file.clone(), Format::V1(tree.root));
                Some(RecoveredRecipe { recipe, altered_range: tree.altered_range })
            }
        }
    }

    fn with_content(&self, file: Arc<File>, format: Format) -> Self {
        Self { directory: self.directory.clone(), clobber_file: self.clobber_file.clone(), file, format, ..*self }
    }

    fn create_scope(
        &self,
        variant: Variant,
        platforms: Platforms,
        host_environment: &Arc<HostEnvironment>,
    ) -> Arc<Scope> {
        let directory =
            RecipeDirectory::new(&self.directory, self.is_trusted).with_clobber_file(self.clobber_file.clone());
        Scope::new(directory, variant, platforms, host_environment)
    }
}

/// Returns `path` if it is a file, or else the recipe file in that directory or in a conventional subdirectory.
fn find_recipe_file(path: &Path) -> Result<PathBuf> {
    if !path.exists() {
        return Err(create_hinted_error(
            format!("the recipe `{}` does not exist", path.display()),
            MISSING_RECIPE_HINT,
        ));
    }
    if !path.is_dir() {
        return Ok(path.to_owned());
    }
    for subdirectory in ["", "recipe", "conda.recipe"] {
        for file_name in RECIPE_FILE_NAMES {
            let candidate = path.join(subdirectory).join(file_name);
            if candidate.is_file() {
                return Ok(candidate);
            }
        }
    }
    Err(create_hinted_error(
        format!("`{}` contains no `recipe.yaml` or `meta.yaml`", path.display()),
        MISSING_RECIPE_HINT,
    ))
}
