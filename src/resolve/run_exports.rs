//! Computes the dependencies and constraints that the run exports of a unit's environments add to its package.

use rattler_conda_types::package::RunExportsJson;

use crate::model::{Unit, parse_spec_name};

/// The run exports that one package of an environment declares.
pub struct DeclaredExports {
    pub package_name: String,
    pub exports: RunExportsJson,
}

#[derive(Clone)]
pub struct Export {
    pub spec: String,
    /// The name of the package that declares the export.
    pub exporter: String,
}

/// The run exports that apply to a package.
#[derive(Clone, Default)]
pub struct AppliedExports {
    pub depends: Vec<Export>,
    pub constrains: Vec<Export>,
    /// The dependencies that apply instead if the package is noarch.
    pub noarch: Vec<Export>,
}

impl AppliedExports {
    /// Selects the exports that apply to `unit` from those of its `build` and `host` packages.
    pub fn new(unit: &Unit, build: &[DeclaredExports], host: &[DeclaredExports]) -> Self {
        // With abi3, the exports of `python-abi3` determine the compatible Python versions.
        let is_abi3 = unit.package.as_ref().is_some_and(|package| package.python.version_independent);
        let collect_exports = |packages: &[DeclaredExports], get_specs: fn(&RunExportsJson) -> &[String]| {
            let mut collected = Vec::new();
            for DeclaredExports { package_name, exports } in packages {
                if is_abi3 && package_name == "python" {
                    continue;
                }
                for spec in get_specs(exports) {
                    collected.push(Export { spec: spec.clone(), exporter: package_name.clone() });
                }
            }
            collected
        };
        let depends = [
            collect_exports(build, |exports| &exports.strong),
            collect_exports(host, |exports| &exports.strong),
            collect_exports(host, |exports| &exports.weak),
        ];
        let constrains = [
            collect_exports(build, |exports| &exports.strong_constrains),
            collect_exports(host, |exports| &exports.strong_constrains),
            collect_exports(host, |exports| &exports.weak_constrains),
        ];
        let noarch = collect_exports(host, |exports| &exports.noarch);
        let mut applied = Self { depends: depends.concat(), constrains: constrains.concat(), noarch };
        applied.remove_ignored(unit);
        applied
    }

    /// Removes the exports that the `ignore_run_exports` settings of `unit` match.
    pub fn remove_ignored(&mut self, unit: &Unit) {
        let is_ignored = |export: &Export| {
            unit.environments.ignore_run_exports_from.contains(&export.exporter)
                || unit.environments.ignore_run_exports_by_name.contains(&parse_spec_name(&export.spec))
        };
        for exports in [&mut self.depends, &mut self.constrains, &mut self.noarch] {
            exports.retain(|export| !is_ignored(export));
        }
    }

    pub fn append(&mut self, other: Self) {
        self.depends.extend(other.depends);
        self.constrains.extend(other.constrains);
        self.noarch.extend(other.noarch);
    }
}
