//! Drafts the recipe of an R package from its `DESCRIPTION`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use regex::regex;

use super::license::to_spdx_expression;
use super::package_names::PackageNames;
use super::project_files::read_optional_text;
use super::version::matches_range;
use super::{Dependency, RecipeDraft};
use crate::fs;

/// In the order of preference.
const R_VERSIONS: [&str; 3] = ["4.5", "4.6", "4.4"];

/// The packages that `r-base` contains.
const BASE_PACKAGES: [&str; 14] = [
    "base",
    "compiler",
    "datasets",
    "grDevices",
    "graphics",
    "grid",
    "methods",
    "parallel",
    "splines",
    "stats",
    "stats4",
    "tcltk",
    "tools",
    "utils",
];

/// The fields of a `DESCRIPTION` file, each on one line.
struct Description {
    fields: BTreeMap<String, String>,
}

impl Description {
    fn read(directory: &Path) -> Result<Self> {
        let text = read_optional_text(&directory.join("DESCRIPTION"))?;
        let entries = regex!(r"(?m)^([^\s:#]+):(.*(?:\n[ \t].*)*)").captures_iter(&text);
        let fields = entries.map(|entry| (entry[1].to_owned(), entry[2].split_whitespace().join(" "))).collect();
        Ok(Self { fields })
    }

    fn get_field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }

    /// The name and conda version range of each package in the fields `names`, other than the base packages.
    fn list_dependencies(&self, names: &[&str]) -> Result<Vec<(String, String)>> {
        let pattern = regex!(r"^([A-Za-z][\w.]*) ?(?:\( ?([<>=!]=|[<>]) ?(\d[\d.-]*) ?\))?$");
        let mut dependencies = Vec::new();
        for name in names {
            for entry in self.get_field(name).split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
                let captures = pattern.captures(entry).with_context(|| {
                    format!("`{name}` in `DESCRIPTION`: expected `NAME` or `NAME (>= VERSION)`, actual `{entry}`")
                })?;
                let range = captures.iter().skip(2).flatten().map(|part| part.as_str().replace('-', "_")).join("");
                if !BASE_PACKAGES.contains(&&captures[1]) {
                    dependencies.push((captures[1].to_owned(), range));
                }
            }
        }
        Ok(dependencies.into_iter().unique().collect())
    }
}

/// Other kinds of project have a `DESCRIPTION` that is free text.
pub fn is_r_package(directory: &Path) -> Result<bool> {
    Ok(Description::read(directory)?.fields.contains_key("Package"))
}

pub fn draft_project(directory: &Path, package_names: &PackageNames) -> Result<RecipeDraft> {
    let description = Description::read(directory)?;
    let name = description.get_field("Package");
    let mut draft = RecipeDraft {
        name: format!("r-{name}"),
        version: description.get_field("Version").to_owned(),
        source_directory: directory.to_owned(),
        script: vec!["R CMD INSTALL $R_ARGS .".to_owned()],
        test_r_libraries: vec![name.to_owned()],
        summary: description.fields.get("Title").cloned(),
        homepage: regex!(r"https?://[^\s,>]+").find(description.get_field("URL")).map(|url| url.as_str().to_owned()),
        license: convert_license(description.get_field("License")),
        ..RecipeDraft::default()
    };
    add_requirements(&mut draft, &description, package_names)?;
    if directory.join("src").is_dir() {
        draft.languages = list_languages(&directory.join("src"))?;
        draft.build_requirements.push("make".into());
        draft.rpaths = vec!["lib/R/lib/".to_owned(), "lib/".to_owned()];
    } else {
        draft.noarch = Some("generic");
    }
    if let Some(license) = description.fields.get("License")
        && draft.license.is_none()
    {
        draft.notes.push(format!("the license `{license}` has no known SPDX expression; add it under `about`"));
    }
    if let Some(requirements) = description.fields.get("SystemRequirements") {
        draft.notes.push(format!("add the packages for `SystemRequirements: {requirements}` under `requirements`"));
    }
    Ok(draft)
}

fn add_requirements(draft: &mut RecipeDraft, description: &Description, package_names: &PackageNames) -> Result<()> {
    let run_dependencies = description.list_dependencies(&["Depends", "Imports"])?;
    let (r_dependencies, packages): (Vec<_>, Vec<_>) = description
        .list_dependencies(&["Depends", "Imports", "LinkingTo"])?
        .into_iter()
        .partition(|(name, _)| name == "R");
    let r_range = r_dependencies.iter().map(|(_, range)| range).filter(|range| !range.is_empty()).join(",");
    let r_version = R_VERSIONS.into_iter().find(|version| matches_range(&r_range, &format!("{version}.99")));
    draft.r_version = Some(r_version.with_context(|| {
        format!("`{}` requires R {r_range}, which none of {} satisfies", draft.name, R_VERSIONS.join(", "))
    })?);
    draft.host_requirements.push("r-base".into());
    draft.run_requirements.push("r-base".into());
    for dependency in &packages {
        let (name, range) = dependency;
        let conda_name = format!("r-{}", name.to_lowercase());
        if package_names.find_package(&conda_name).is_none() {
            draft.notes.push(format!("no channel has `{conda_name}`"));
        }
        let spec = format!("{conda_name} {range}");
        // `R CMD INSTALL` loads the package, so the host environment needs the run dependencies too.
        draft.host_requirements.push(Dependency::from(spec.trim_end()));
        if run_dependencies.contains(dependency) {
            draft.run_requirements.push(Dependency::from(spec.trim_end()));
        }
    }
    Ok(())
}

fn list_languages(source_directory: &Path) -> Result<Vec<&'static str>> {
    let entries = fs::walk(source_directory, |_, _| true)?;
    let mut languages = vec!["c"];
    for (language, pattern) in [("cxx", regex!(r"\.(cc|cpp)$")), ("fortran", regex!(r"\.(f|f90|f95)$"))] {
        if entries.iter().any(|(path, _)| pattern.is_match(&path.to_string_lossy())) {
            languages.push(language);
        }
    }
    Ok(languages)
}

/// The SPDX expression for the field `License`, in which `|` separates alternatives.
fn convert_license(field: &str) -> Option<String> {
    let alternatives: Vec<_> = field.split('|').map(convert_license_name).collect::<Option<_>>()?;
    to_spdx_expression(&alternatives.join(" OR "))
}

fn convert_license_name(text: &str) -> Option<String> {
    let name = regex!(r"\+ ?file LICEN[CS]E").replace(text, "").trim().to_owned();
    let gnu_license = regex!(r"^([AL]?GPL)(?:-| ?\((>=|==) ?)(\d)(\.\d)?\)?$");
    if let Some(captures) = gnu_license.captures(&name) {
        let minor = captures.get(4).map_or(".0", |minor| minor.as_str());
        let allows_later = captures.get(2).is_some_and(|operator| operator.as_str() == ">=");
        let suffix = if allows_later { "or-later" } else { "only" };
        return Some(format!("{}-{}{minor}-{suffix}", &captures[1], &captures[3]));
    }
    let identifier = match name.as_str() {
        "MIT" | "Artistic-2.0" | "MPL-2.0" | "BSL-1.0" => &name,
        "BSD_2_clause" => "BSD-2-Clause",
        "BSD_3_clause" => "BSD-3-Clause",
        "CC0" => "CC0-1.0",
        "CC BY 4.0" => "CC-BY-4.0",
        _ if regex!(r"^Apache License (\([>=]= ?)?2(\.0)?\)?$").is_match(&name) => "Apache-2.0",
        _ => return None,
    };
    Some(identifier.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn licenses_become_spdx_expressions() {
        for (field, expected) in [
            ("MIT + file LICENSE", Some("MIT")),
            ("GPL (>= 2)", Some("GPL-2.0-or-later")),
            ("GPL-3 | LGPL-2.1", Some("GPL-3.0-only OR LGPL-2.1-only")),
            ("Apache License (== 2.0)", Some("Apache-2.0")),
            ("GPL", None),
            ("file LICENSE", None),
        ] {
            assert_eq!(convert_license(field).as_deref(), expected, "{field}");
        }
    }
}
