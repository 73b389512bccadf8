//! Writes a first recipe for a project on disk or in the Python package index.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use regex::regex;

use super::event::Event;
use super::session::Session;
use crate::diagnostic::create_hinted_error;
use crate::recipe::RECIPE_FILE_NAMES;
use crate::scaffold::{PackageNames, RecipeDraft, SourceOrigin};
use crate::source::{describe_checkout, find_top_directory};
use crate::{archive, fs};

pub enum ProjectSource {
    Directory(PathBuf),
    /// `NAME` or `NAME==VERSION`.
    Pypi(String),
}

struct DraftedRecipe {
    draft: RecipeDraft,
    /// The name and contents of each file.
    files: Vec<(&'static str, String)>,
}

/// Returns the files that it wrote to `recipe_directory`. It replaces none.
pub fn create_recipe(
    session: &Session,
    source: &ProjectSource,
    recipe_directory: &Path,
    with_matrix: bool,
) -> Result<Vec<PathBuf>> {
    let native = session.context.detect_native_subdir()?;
    for name in RECIPE_FILE_NAMES.iter().chain(&["variants.yaml"]) {
        let path = recipe_directory.join(name);
        if fs::exists(&path) {
            let hint = "choose another directory with `-r DIR`";
            return Err(create_hinted_error(format!("`{}` exists already", path.display()), hint));
        }
    }
    let task = recipe_directory.display().to_string();
    let channels = session.list_channels(&[])?;
    let start_step = |step: &str| session.emit(Event::Step { task: &task, step });
    let list_names = || {
        start_step("looking up names in the channels");
        session.channels.list_package_names(&channels, native)
    };
    // Like the list of names, this is empty if the channels cannot be read: `new` works without a network.
    let list_records = |name: &str| session.channels.find_records(&channels, native, name).unwrap_or_default();
    let depends_on_python = |name: &str| {
        let mut specs = list_records(name).into_iter().flat_map(|record| record.package_record.depends);
        specs.any(|spec| regex!(r"^python($|[ <>=!~\[])").is_match(&spec))
    };
    let package_names = PackageNames::new(list_names, &depends_on_python);
    let drafted = match source {
        ProjectSource::Directory(directory) => {
            let absolute_directory = session.context.working_directory.join(recipe_directory);
            draft_local_project(&package_names, directory, &absolute_directory, with_matrix)
        }
        ProjectSource::Pypi(requested) => {
            start_step(&format!("downloading {requested}"));
            draft_pypi_release(session, &package_names, requested, with_matrix)
        }
    };
    session.emit(Event::End { task: &task });
    let DraftedRecipe { draft, files } = drafted?;
    fs_err::create_dir_all(recipe_directory)?;
    let mut paths = Vec::new();
    for (name, contents) in files {
        let path = recipe_directory.join(name);
        fs_err::File::create_new(&path)?.write_all(contents.as_bytes())?;
        paths.push(path);
    }
    for note in draft.notes.iter().unique() {
        session.emit(Event::Note(note));
    }
    Ok(paths)
}

fn draft_local_project(
    package_names: &PackageNames,
    directory: &Path,
    recipe_directory: &Path,
    with_matrix: bool,
) -> Result<DraftedRecipe> {
    if !directory.is_dir() {
        let hint = "name a project's directory, or a published package with `--pypi NAME`";
        return Err(create_hinted_error(format!("`{}` is not a directory", directory.display()), hint));
    }
    let directory = fs_err::canonicalize(directory)?;
    let find_tag = || directory.join(".git").exists().then(|| describe_checkout(&directory));
    let draft = RecipeDraft::from_project(&directory, package_names, &find_tag)?;
    // `..` in the recipe starts from the real directory, which may not exist yet.
    let existing = recipe_directory.ancestors().find(|path| path.exists()).unwrap_or(recipe_directory);
    let real_directory =
        fs::normalize_path(&fs_err::canonicalize(existing)?.join(recipe_directory.strip_prefix(existing)?));
    let files =
        draft.format_files(&SourceOrigin::Local { recipe: &real_directory.unwrap_or_default() }, with_matrix)?;
    Ok(DraftedRecipe { draft, files })
}

fn draft_pypi_release(
    session: &Session,
    package_names: &PackageNames,
    requested: &str,
    with_matrix: bool,
) -> Result<DraftedRecipe> {
    let captures = regex!(r"^([A-Za-z0-9][\w.-]*)(?:==?([\w.+!-]+))?$")
        .captures(requested)
        .with_context(|| format!("`{requested}` is neither `NAME` nor `NAME==VERSION`"))?;
    let name = &captures[1];
    let version = captures.get(2).map(|version| version.as_str());
    let temp_directory = session.cache().create_temp_directory()?;
    let sources = session.create_sources(session.context.working_directory.clone());
    let (release, file) = sources.download_pypi_release(name, version, &temp_directory)?;
    let unpacked = temp_directory.join("files");
    archive::unpack(&file, &unpacked)?;
    let draft = if release.is_wheel() {
        RecipeDraft::from_wheel(&unpacked, package_names)?
    } else {
        RecipeDraft::from_project(&find_top_directory(unpacked)?, package_names, &|| None)?
    };
    let files = draft
        .format_files(&SourceOrigin::Pypi { name, version: &release.version, sha256: &release.sha256 }, with_matrix)?;
    Ok(DraftedRecipe { draft, files })
}
