//! Reads one item of recipe.yaml's `source`.

use anyhow::Result;
use regex::{Regex, regex};

use super::attestations::read_attestations;
use crate::model::{GitRef, Globs, Origin, Source};
use crate::recipe::sections;
use crate::yaml::{Fields, Node};

pub fn read_source(node: &Node) -> Result<Source> {
    let mut fields = Fields::new(node, "source")?;
    let mut digests = sections::read_digests(&mut fields)?;
    let mut attestations = Vec::new();
    let origin = match (fields.get("url"), fields.get("git"), fields.get("path"), fields.get("pypi")) {
        (Some(url), None, None, None) if url.iter_items().next().is_some() => {
            attestations = read_attestations(&mut fields)?;
            Origin::Url { urls: url.expect_strings()? }
        }
        (None, Some(url), None, None) => read_git_origin(url, &mut fields)?,
        (None, None, Some(path), None) => Origin::Path {
            path: path.expect_str()?.to_owned(),
            use_gitignore: fields.get_bool_or("use_gitignore", true)?,
        },
        (None, None, None, Some(pypi)) => {
            let (origin, pypi_digests) = sections::read_pypi_origin(pypi, &mut fields)?;
            digests.extend(pypi_digests);
            origin
        }
        _ => return Err(node.error("a source needs exactly one of `url`, `git`, `path` and `pypi`").into()),
    };
    let file_name = sections::read_inner_path(fields.get("file_name"))?;
    let source = Source {
        origin,
        digests,
        unpack: file_name.is_none(),
        file_name,
        archive_name_pattern: Some(get_archive_name_pattern()),
        uses_response_file_name: true,
        strips_top_directory: true,
        filter: sections::read_selection(fields.get("filter"), Globs::new)?,
        content_digests: Vec::new(),
        content_hash_skip: Vec::new(),
        attestations,
        patches: fields.get_strings("patches")?,
        target_directory: sections::read_inner_path(fields.get("target_directory"))?,
        span: node.span.clone(),
    };
    fields.reject_unknown_keys()?;
    Ok(source)
}

/// The extensions that rattler-build unpacks, which are case-sensitive.
fn get_archive_name_pattern() -> &'static Regex {
    regex!(r"\.(7z|tar(\.(bz2|gz|lz|lzma|lzo|xz|Z|zst))?|taz|taZ|tbz|tbz2|tgz|tlz|txz|tz2|tzst|zip)$")
}

fn read_git_origin(url: &Node, fields: &mut Fields) -> Result<Origin> {
    let reference = match (fields.get_string("rev")?, fields.get_string("tag")?, fields.get_string("branch")?) {
        (None, None, None) => GitRef::Head,
        (Some(rev), None, None) => GitRef::Rev(rev),
        (None, Some(tag), None) => GitRef::Tag(tag),
        (None, None, Some(branch)) => GitRef::Branch(branch),
        _ => return Err(url.error("a git source has at most one of `rev`, `tag` and `branch`").into()),
    };
    Ok(Origin::Git {
        url: url.expect_str()?.to_owned(),
        reference,
        depth: sections::read_git_depth(fields, "depth")?,
        submodules: fields.get_bool_or("submodules", true)?,
        lfs: fields.get_bool_or("lfs", false)?,
        expected_commit: fields.get_string("expected_commit")?,
    })
}
