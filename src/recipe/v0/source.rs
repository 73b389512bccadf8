//! Reads one item of meta.yaml's `source`.

use anyhow::Result;
use regex::{Regex, regex};

use crate::diagnostic::Diagnostic;
use crate::digest::DigestAlgorithm;
use crate::model::{Digest, GitRef, Origin, PathFilter, Source, substitute_late_variables};
use crate::recipe::sections;
use crate::yaml::{Fields, Node};

const UNSUPPORTED_KEYS: [&str; 7] =
    ["hg_url", "hg_tag", "svn_url", "svn_rev", "svn_ignore_externals", "svn_username", "svn_password"];
const GIT_KEYS: [&str; 5] = ["git_url", "git_rev", "git_tag", "git_branch", "git_depth"];
const PATH_KEYS: [&str; 2] = ["path", "path_via_symlink"];
const CONTENT_DIGEST_KEYS: [(DigestAlgorithm, &str, usize); 3] = [
    (DigestAlgorithm::Sha256, "content_sha256", 64),
    (DigestAlgorithm::Sha384, "content_sha384", 96),
    (DigestAlgorithm::Sha512, "content_sha512", 128),
];

/// Makes `path` relative to the recipe directory if it starts with the late variable `RECIPE_DIR`.
pub fn bind_recipe_directory(path: &str) -> String {
    substitute_late_variables(path, &[("RECIPE_DIR".to_owned(), ".".to_owned())].into())
}

/// Returns `None` for an item that has no origin after selectors. Adds a diagnostic to `ignored_keys` for each key that
/// is unknown or belongs to another origin.
pub fn read_source(node: &Node, ignored_keys: &mut Vec<Diagnostic>) -> Result<Option<Source>> {
    let mut fields = Fields::new(node, "source")?;
    fields.reject_unsupported_keys(&UNSUPPORTED_KEYS)?;
    // The sandbox cannot write to the original directory, so `path_via_symlink` gives a copy too.
    fields.accept_keys(&PATH_KEYS);
    fields.accept_keys(&GIT_KEYS);
    let mut digests = sections::read_digests(&mut fields)?;
    let content_digests = read_content_digests(&mut fields)?;
    let Some(origin) = read_origin(&mut fields, &mut digests)? else {
        // An unknown key is an error here, because a misspelled origin would leave the work directory empty.
        fields.accept_keys(&["fn", "no_hoist", "patches", "folder", "content_hash_skip"]);
        fields.reject_unknown_keys()?;
        return Ok(None);
    };
    let content_hash_skip = fields.get_strings("content_hash_skip")?;
    let source = Source {
        digests,
        file_name: sections::read_inner_path(fields.get("fn"))?,
        unpack: true,
        archive_name_pattern: get_archive_name_pattern(&origin),
        uses_response_file_name: false,
        // conda-build tests only whether the key is present, so `no_hoist: false` keeps the directory too.
        strips_top_directory: fields.get("no_hoist").is_none(),
        filter: PathFilter::default(),
        content_hash_skip: if content_digests.is_empty() { Vec::new() } else { content_hash_skip },
        attestations: Vec::new(),
        content_digests,
        patches: fields.get_strings("patches")?.iter().map(|patch| bind_recipe_directory(patch)).collect(),
        target_directory: sections::read_inner_path(fields.get("folder"))?,
        span: node.span.clone(),
        origin,
    };
    ignored_keys.extend(fields.list_unknown_key_errors());
    ignored_keys.extend(list_keys_of_other_origins(node, &source.origin));
    Ok(Some(source))
}

/// Of several origins, conda-build uses the first in this order. Adds the digests of a `pypi` map to `digests`.
fn read_origin(fields: &mut Fields, digests: &mut Vec<Digest>) -> Result<Option<Origin>> {
    let urls = fields.get_strings("url")?;
    if !urls.is_empty() {
        return Ok(Some(Origin::Url { urls: urls.iter().map(|url| bind_recipe_directory(url)).collect() }));
    }
    if let Some(url) = fields.get("git_url") {
        return read_git_origin(url, fields).map(Some);
    }
    if let Some(path) = fields.get_string("path")? {
        return Ok(Some(Origin::Path { path: bind_recipe_directory(&path), use_gitignore: false }));
    }
    let Some(pypi) = fields.get("pypi") else { return Ok(None) };
    let (origin, pypi_digests) = sections::read_pypi_origin(pypi, fields)?;
    digests.extend(pypi_digests);
    Ok(Some(origin))
}

fn read_git_origin(url: &Node, fields: &mut Fields) -> Result<Origin> {
    let mut revisions = Vec::new();
    for key in ["git_rev", "git_tag", "git_branch"] {
        revisions.extend(fields.get_string(key)?.filter(|revision| !revision.is_empty()));
    }
    if revisions.len() > 1 {
        return Err(url.error("a git source has at most one of `git_rev`, `git_tag` and `git_branch`").into());
    }
    Ok(Origin::Git {
        url: bind_recipe_directory(url.expect_str()?),
        reference: revisions.pop().filter(|name| name != "HEAD").map_or(GitRef::Head, GitRef::Rev),
        depth: sections::read_git_depth(fields, "git_depth")?,
        submodules: true,
        lfs: true,
        expected_commit: None,
    })
}

fn read_content_digests(fields: &mut Fields) -> Result<Vec<Digest>> {
    let mut digests = Vec::new();
    for (algorithm, key, length) in CONTENT_DIGEST_KEYS {
        let Some(node) = fields.get(key) else { continue };
        let hex = node.expect_str()?.trim().to_ascii_lowercase();
        if hex.len() != length || hex::decode(&hex).is_err() {
            return Err(node.error(format!("a {key} digest has {length} hexadecimal digits")).into());
        }
        digests.push(Digest { algorithm, hex, span: node.span.clone() });
    }
    Ok(digests)
}

/// conda-build unpacks the file of a `url` with one of these extensions, and never the file of a `path`.
fn get_archive_name_pattern(origin: &Origin) -> Option<&'static Regex> {
    match origin {
        Origin::Url { .. } => Some(regex!(r"(?i)\.(7z|deb|rpm|tar(\.(bz2|gz|lzma|xz|z|zst))?|tgz|whl|zip)$")),
        Origin::Pypi { .. } => Some(regex!(r"\.(tar(\.\w+)?|zip)$")),
        Origin::Git { .. } | Origin::Path { .. } => None,
    }
}

fn list_keys_of_other_origins(node: &Node, origin: &Origin) -> Vec<Diagnostic> {
    let (origin_key, other_keys) = match origin {
        Origin::Url { .. } => ("url", [GIT_KEYS.as_slice(), &PATH_KEYS].concat()),
        Origin::Pypi { .. } => ("pypi", [GIT_KEYS.as_slice(), &PATH_KEYS].concat()),
        Origin::Git { .. } => ("git_url", PATH_KEYS.to_vec()),
        Origin::Path { .. } => ("path", GIT_KEYS.to_vec()),
    };
    let mut diagnostics = Vec::new();
    for key in other_keys {
        if let Some(value) = node.get(key) {
            diagnostics.push(value.error(format!("`{key}` has no effect in a source with `{origin_key}`")));
        }
    }
    diagnostics
}
