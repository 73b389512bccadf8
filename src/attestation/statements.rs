//! The in-toto statements that diecast signs: CEP 27's publish attestation, and SLSA provenance 1.

use itertools::Itertools;
use serde_json::{Value, json};

use super::run_context::{Commit, RunContext};
use crate::record::BuildRecord;

const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PUBLISH_PREDICATE: &str = "https://schemas.conda.org/attestations-publish-1.schema.json";
const PROVENANCE_PREDICATE: &str = "https://slsa.dev/provenance/v1";
/// The `buildType` of the run that publishes a package.
pub const BUILD_TYPE: &str = "urn:diecast:build:v1";
/// The `buildType` of a run of `verify` that gave the same bytes.
pub const REBUILD_TYPE: &str = "urn:diecast:rebuild:v1";
/// The builder outside a known CI service.
const LOCAL_BUILDER: &str = "urn:diecast:builder:local";

/// The package that a statement is about.
pub struct Subject<'a> {
    pub file_name: &'a str,
    pub sha256: &'a str,
}

impl Subject<'_> {
    pub(super) fn is_subject_of(&self, statement: &Value) -> bool {
        let is_same = |subject: &Value| subject["name"] == self.file_name && subject["digest"]["sha256"] == self.sha256;
        match statement["subject"].as_array().map(Vec::as_slice) {
            Some([subject]) => is_same(subject),
            // CEP 27 allows only one.
            Some(subjects) => statement["predicateType"] != PUBLISH_PREDICATE && subjects.iter().any(is_same),
            None => false,
        }
    }

    fn create_statement(&self, predicate_type: &str, predicate: Value) -> Value {
        json!({
            "_type": STATEMENT_TYPE,
            "subject": [{ "name": self.file_name, "digest": { "sha256": self.sha256 } }],
            "predicateType": predicate_type,
            "predicate": predicate,
        })
    }

    pub(super) fn create_publish_statement(&self, channel_url: &str) -> Value {
        self.create_statement(PUBLISH_PREDICATE, json!({ "targetChannel": channel_url.trim_end_matches('/') }))
    }

    /// `record` is `None` for a package without a build record. `times` are the start and the end of the run.
    pub(super) fn create_provenance_statement(
        &self,
        build_type: &str,
        record: Option<&BuildRecord>,
        context: &RunContext,
        times: [jiff::Timestamp; 2],
    ) -> Value {
        let mut builder = json!({ "id": context.builder.as_deref().unwrap_or(LOCAL_BUILDER) });
        let mut parameters = json!({});
        let mut dependencies = context.commit.iter().map(describe_commit).collect_vec();
        if let Some(record) = record {
            let version =
                if build_type == REBUILD_TYPE { crate::record::describe_builder() } else { record.builder.clone() };
            builder["version"] = json!({ "diecast": version });
            parameters =
                json!({ "recipe": record.recipe, "recipeDigest": record.recipe_digest, "output": record.output });
            dependencies.extend(list_recorded_inputs(record));
        }
        let mut metadata = json!({ "startedOn": format!("{:.0}", times[0]), "finishedOn": format!("{:.0}", times[1]) });
        if let Some(run) = &context.actor.run {
            metadata["invocationId"] = run.as_str().into();
        }
        let definition = json!({
            "buildType": build_type,
            "externalParameters": parameters,
            "internalParameters": { "user": context.actor.user },
            "resolvedDependencies": dependencies,
        });
        let predicate =
            json!({ "buildDefinition": definition, "runDetails": { "builder": builder, "metadata": metadata } });
        self.create_statement(PROVENANCE_PREDICATE, predicate)
    }
}

fn describe_commit(commit: &Commit) -> Value {
    let mut resource = json!({ "name": "recipes", "digest": { "gitCommit": commit.id } });
    if let Some(url) = &commit.repository {
        resource["uri"] = format!("git+{url}").into();
    }
    if commit.is_modified {
        resource["annotations"] = json!({ "modified": true });
    }
    resource
}

fn list_recorded_inputs(record: &BuildRecord) -> impl Iterator<Item = Value> {
    let sources = record.lock.sources.iter().map(|(name, pin)| {
        let algorithm = if pin.len() == 40 { "gitCommit" } else { "sha256" };
        json!({ "name": name, "digest": { algorithm: pin } })
    });
    let environments = record.lock.environments.iter().map(|used| &used.environment).chain(&record.base_systems);
    let packages = environments.flat_map(|environment| &environment.solution.packages).sorted().dedup();
    sources.chain(packages.filter_map(|package| {
        Some(json!({ "uri": package.format_purl(), "digest": { "sha256": package.sha256.as_ref()? } }))
    }))
}

/// What `statement` claims, in a form that two signatures of the same claim share.
pub(super) fn identify_claim(statement: &Value) -> [&Value; 4] {
    let predicate = &statement["predicate"];
    [
        &statement["subject"],
        &statement["predicateType"],
        &predicate["targetChannel"],
        &predicate["buildDefinition"]["buildType"],
    ]
}

/// One line for users.
pub(super) fn describe_statement(statement: &Value) -> String {
    let predicate = &statement["predicate"];
    let get_text =
        |pointer: &str| predicate.pointer(pointer).and_then(Value::as_str).unwrap_or("?").escape_debug().to_string();
    match statement["predicateType"].as_str().unwrap_or_default() {
        PUBLISH_PREDICATE if predicate.is_null() => "published".to_owned(),
        PUBLISH_PREDICATE => format!("published to {}", get_text("/targetChannel")),
        PROVENANCE_PREDICATE => {
            let is_rebuild = predicate["buildDefinition"]["buildType"] == REBUILD_TYPE;
            let kind = if is_rebuild { "rebuilt with the same bytes" } else { "provenance" };
            let mut text = format!(
                "{kind}: {} at {}",
                get_text("/runDetails/builder/id"),
                get_text("/runDetails/metadata/finishedOn")
            );
            let first_input = &predicate["buildDefinition"]["resolvedDependencies"][0];
            if first_input["name"] == "recipes" {
                text += &format!(", commit {}", get_text("/buildDefinition/resolvedDependencies/0/digest/gitCommit"));
                text += if first_input["annotations"]["modified"] == true { " with changes" } else { "" };
            }
            text
        }
        other => format!("a statement of type {}", other.escape_debug()),
    }
}
