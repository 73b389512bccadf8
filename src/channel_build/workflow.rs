//! A GitHub Actions workflow with one job for each of a channel's. Packages pass between jobs as artifacts.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::config::{BuildNumbers, ChannelConfig};
use super::graph::{Job, JobGraph};
use crate::diagnostic::create_hinted_error;
use crate::pipeline::{RecipeSelection, Session};
use crate::publish::list_credential_variables;
use crate::record::artifact_metadata;

const RUNNER: &str = "ubuntu-24.04";
const CHECKOUT_ACTION: &str = "actions/checkout@v7";
const DOWNLOAD_ACTION: &str = "actions/download-artifact@v8";
const UPLOAD_ACTION: &str = "actions/upload-artifact@v7";
/// GitHub starts no run for a larger workflow file.
const MAX_WORKFLOW_BYTES: usize = 512_000;
const INSTALL: &str =
    r#"cargo install --locked --root "$RUNNER_TEMP" --git "${DIECAST_GIT:?set this repository variable}" diecast"#;
/// Artifacts lose their modes, and this runner denies user namespaces to unprivileged users.
const PREPARE: &str = r#"sudo install "$RUNNER_TEMP/bin/diecast" /usr/local/bin
sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"#;
/// Outside the checkout, where no source can include it.
const OUTPUT: &str = "${{ runner.temp }}/output";

/// GitHub evaluates `${{ }}` in every string.
fn escape_expression(text: &str) -> String {
    text.replace("${{", "${{ '${{' }}")
}

fn format_job_id(job: &Job) -> String {
    format!("build-{}", job.key)
}

/// A job that runs `diecast channel SUBCOMMAND` with `variables`, and then `last_step`.
fn create_job(
    name: &str,
    needs: Vec<String>,
    subcommand: &str,
    variables: &Map<String, Value>,
    last_step: Option<Value>,
) -> Value {
    let packages = json!({ "pattern": "packages-*", "merge-multiple": true, "path": OUTPUT });
    let executable = json!({ "name": "diecast", "path": "${{ runner.temp }}/bin" });
    let command = format!(r#"diecast channel {subcommand} "$CHANNEL" --output-dir "$OUTPUT""#);
    let mut steps = vec![
        json!({ "uses": CHECKOUT_ACTION, "with": { "persist-credentials": false } }),
        json!({ "uses": DOWNLOAD_ACTION, "with": executable }),
        json!({ "uses": DOWNLOAD_ACTION, "with": packages }),
        json!({ "run": PREPARE }),
        json!({ "run": command, "env": variables }),
    ];
    steps.extend(last_step);
    let needs = [vec!["diecast".to_owned()], needs].concat();
    json!({ "name": escape_expression(name), "needs": needs, "runs-on": RUNNER, "steps": steps })
}

fn create_install_job() -> Value {
    let executable = json!({ "name": "diecast", "path": "${{ runner.temp }}/bin/diecast" });
    let steps = [
        json!({ "run": INSTALL, "env": { "DIECAST_GIT": "${{ vars.DIECAST_GIT }}" } }),
        json!({ "uses": UPLOAD_ACTION, "with": executable }),
    ];
    json!({ "runs-on": RUNNER, "steps": steps })
}

/// The step that saves the packages, wheels and metadata of `job` for later jobs.
fn create_upload_step(graph: &JobGraph, job: &Job) -> Value {
    let outputs = job.outputs.iter().map(|id| &graph.outputs[*id]);
    let packages = outputs.clone().map(|planned| format!("{}/{}.*", planned.output.subdir, planned.format_stem()));
    let wheels = outputs.map(|planned| {
        format!("wheels/{}/*{}", planned.output.subdir, planned.build_string.as_deref().unwrap_or_default())
    });
    let paths = packages.chain(wheels).chain([artifact_metadata::get_metadata_directory()]).unique();
    let arguments = json!({
        "name": format!("packages-{}", job.key),
        "path": paths.map(|path| format!("{OUTPUT}/{}", escape_expression(&path))).join("\n"),
        "include-hidden-files": true,
        "if-no-files-found": "ignore",
    });
    json!({ "uses": UPLOAD_ACTION, "with": arguments })
}

fn check_workflow_size(workflow: &str, job_count: usize) -> Result<()> {
    let size = workflow.len();
    if size > MAX_WORKFLOW_BYTES {
        return Err(create_hinted_error(
            format!("the workflow for {job_count} jobs has {size} bytes, and GitHub's limit is {MAX_WORKFLOW_BYTES}"),
            "split the channel into several `channel.yaml` files, or run `diecast channel build` in one job",
        ));
    }
    Ok(())
}

/// The workflow lists every job, so it stays valid as recipes change; a job that is published ends at once.
pub fn generate_workflow(
    session: &Arc<Session>,
    config: &ChannelConfig,
    selection: &RecipeSelection,
) -> Result<String> {
    let graph = JobGraph::from_recipes(session, &config.recipes, selection, &config.directory)?;
    let selected = config.filter.select_outputs(&graph)?;
    let mut graph = graph.retain_outputs(&selected)?;
    if config.build_numbers == BuildNumbers::Auto {
        // The patterns of the artifacts must match any build number.
        for planned in &mut graph.outputs {
            planned.build_string = None;
        }
    }
    let directory = pathdiff::diff_paths(&config.directory, &session.context.working_directory)
        .context("the channel has no relative path")?;
    ensure!(!directory.starts_with(".."), "run this in the root of the repository that contains the channel");
    let mut variables = Map::new();
    variables.insert("CHANNEL".to_owned(), escape_expression(&format!("./{}", directory.display())).into());
    variables.insert("OUTPUT".to_owned(), OUTPUT.into());
    let credential_names =
        config.publish_target.iter().flat_map(|target| list_credential_variables(target)).collect_vec();
    let bucket =
        config.remote_cache.as_ref().map(|cache| cache.location()).filter(|location| location.starts_with("s3://"));
    for name in credential_names.iter().copied().chain(bucket.into_iter().flat_map(list_credential_variables)) {
        variables.insert(name.to_owned(), format!("${{{{ secrets.{name} }}}}").into());
    }
    let mut jobs = Map::new();
    jobs.insert("diecast".to_owned(), create_install_job());
    for job in &graph.jobs {
        let name = &graph.outputs[job.outputs[0]].label;
        let needs = job.dependencies.iter().map(|other| format_job_id(&graph.jobs[*other])).collect();
        let subcommand = format!("build --only={}", job.key);
        let upload = create_upload_step(&graph, job);
        jobs.insert(format_job_id(job), create_job(name, needs, &subcommand, &variables, Some(upload)));
    }
    // A target without credentials is a directory, which would be lost with the runner.
    if !credential_names.is_empty() {
        let needs = graph.jobs.iter().map(format_job_id).collect();
        let mut publish = create_job("publish", needs, "publish", &variables, None);
        publish["if"] = "github.ref_name == github.event.repository.default_branch".into();
        jobs.insert("publish".to_owned(), publish);
    }
    let channel_name = config.directory.file_name().unwrap_or_default().display();
    let workflow = yaml_serde::to_string(&json!({
        "name": escape_expression(&format!("Channel {channel_name}")),
        "on": ["push", "workflow_dispatch"],
        "permissions": { "contents": "read" },
        "jobs": jobs,
    }))?;
    check_workflow_size(&workflow, graph.jobs.len())?;
    Ok(workflow)
}
