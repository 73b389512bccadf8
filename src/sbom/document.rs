//! Assembles the CycloneDX document of a conda package from its inventory.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::components::{convert_package, convert_source, convert_vendored, parse_remote_url, strip_host_directories};
use super::cyclonedx::{Component, create_document, create_property};
use super::inventory::{CondaPackage, Inventory, Role, Stage};
use crate::model::parse_spec_name;
use crate::redact::redact_channel_url;

// The scopes of CycloneDX.
const REQUIRED: &str = "required";
const OPTIONAL: &str = "optional";
const EXCLUDED: &str = "excluded";

#[derive(Default)]
struct Graph {
    components: Vec<Component>,
    references: BTreeSet<String>,
    /// The `dependencies` of the components.
    edges: Vec<Value>,
}

impl Graph {
    /// Returns the reference of `component`, which gets a suffix if another component has the same.
    fn add_component(
        &mut self,
        mut component: Component,
        role: &str,
        scope: &'static str,
        stage: Option<&str>,
    ) -> String {
        let base = stage.map_or(component.reference.clone(), |name| format!("{name}/{}", component.reference));
        component.reference.clone_from(&base);
        let mut count = 1;
        while !self.references.insert(component.reference.clone()) {
            count += 1;
            component.reference = format!("{base}#{count}");
        }
        component.scope = Some(scope);
        component.add_property("role", role);
        if let Some(name) = stage {
            component.add_property("stage", name);
        }
        self.components.push_mut(component).reference.clone()
    }

    fn add_stage(&mut self, stage: &Stage, patch_digests: &BTreeMap<String, String>) {
        let stage_name = stage.name.as_deref();
        for (source, number) in stage.sources.iter().zip(1..) {
            let component = convert_source(format!("source:{number}"), source);
            let reference = self.add_component(component, "source", REQUIRED, stage_name);
            let mut patch_references = Vec::new();
            for patch in &source.patches {
                let name = strip_host_directories(patch);
                let mut component = Component::new_file(format!("patch:{number}:{name}"), name);
                if let Some(sha256) = patch_digests.get(patch) {
                    component.add_digest("sha256", sha256);
                }
                patch_references.push(self.add_component(component, "patch", REQUIRED, stage_name));
            }
            if !patch_references.is_empty() {
                self.edges.push(json!({ "ref": reference, "dependsOn": patch_references }));
            }
        }
        for (role, package) in &stage.packages {
            let reference = format!("{}:{}-{}-{}", role.name(), package.name, package.version, package.build);
            // The code of a host package can be linked statically.
            let scope = if matches!(role, Role::Build | Role::BaseSystem) { EXCLUDED } else { REQUIRED };
            self.add_component(convert_package(reference, package), role.name(), scope, stage_name);
        }
    }

    /// Adds one component without a version for each of `specs`, since the installer selects the version.
    fn add_requirements(&mut self, specs: &Value, extra: Option<&str>) {
        for spec in specs.as_array().into_iter().flatten().filter_map(Value::as_str) {
            let name = parse_spec_name(spec);
            let mut component = Component::new_library(format!("run:{name}"), &name);
            component.add_property("spec", &redact_channel_url(spec));
            if let Some(extra) = extra {
                component.add_property("extra", extra);
            }
            self.add_component(component, "run", if extra.is_some() { OPTIONAL } else { REQUIRED }, None);
        }
    }
}

fn convert_subject(subject: &CondaPackage, about: &Value) -> Component {
    let mut component = convert_package("package".to_owned(), subject);
    component.description = about["summary"].as_str().map(str::to_owned);
    for (key, reference_type) in [("home", "website"), ("dev_url", "vcs"), ("doc_url", "documentation")] {
        if let Some(url) = about[key].as_str().and_then(parse_remote_url) {
            component.add_url(reference_type, &url);
        }
    }
    component
}

/// `index` and `about` are the metadata files of `subject`.
pub fn describe_package(
    subject: &CondaPackage,
    index: &Value,
    about: &Value,
    inventory: &Inventory,
    patch_digests: &BTreeMap<String, String>,
) -> Value {
    let mut graph = Graph::default();
    graph.add_requirements(&index["depends"], None);
    for (extra, specs) in index["extra_depends"].as_object().into_iter().flatten() {
        graph.add_requirements(specs, Some(extra));
    }
    for stage in &inventory.stages {
        graph.add_stage(stage, patch_digests);
    }
    for source in &inventory.unattributed_sources {
        let component = convert_source("unattributed:source".to_owned(), source);
        graph.add_component(component, Role::Unattributed.name(), REQUIRED, None);
    }
    for vendored in &inventory.vendored {
        graph.add_component(convert_vendored(vendored), "vendored", REQUIRED, None);
    }
    let subject = convert_subject(subject, about);
    let mut document = create_document(&subject, &graph.components);
    if let Some(dependencies) = document["dependencies"].as_array_mut() {
        dependencies.extend(graph.edges);
    }
    if !inventory.gaps.is_empty() {
        document["compositions"] = json!([{ "aggregate": "incomplete", "dependencies": [subject.reference] }]);
        document["metadata"]["properties"] =
            inventory.gaps.iter().map(|gap| create_property("incomplete", gap)).collect();
    }
    document
}
