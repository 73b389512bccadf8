//! Finds the secrets of a planned recipe.

use std::collections::BTreeSet;

use super::event::Event;
use super::session::Session;
use crate::model::{Dependency, HostEnvironment, Script, Source, TestKind, Unit};
use crate::plan::Plan;
use crate::redact::{Secrets, UrlCredentials};

/// Warns of each secret of `scripts` that `host_environment` lacks, as in the CI run of a pull request from a fork.
pub fn warn_of_unset_secrets<'a>(
    session: &Session,
    host_environment: &HostEnvironment,
    scripts: impl Iterator<Item = &'a Script>,
) {
    let names: BTreeSet<&String> = scripts.flat_map(|script| &script.secrets).collect();
    for name in names.into_iter().filter(|name| host_environment.get(name).is_none()) {
        let hint = "`test` and `verify` take it from `--env`";
        session.emit(Event::Warning(&format!("the secret `{name}` is not set, so scripts run without it; {hint}")));
    }
}

/// The build script and the test scripts of `unit`.
pub fn list_scripts(unit: &Unit) -> impl Iterator<Item = &Script> {
    unit.steps.script.iter().chain(list_test_scripts(unit))
}

/// Whether `script` gets a secret from `host_environment`.
pub fn receives_secrets(script: &Script, host_environment: &HostEnvironment) -> bool {
    script.secrets.iter().any(|name| host_environment.get(name).is_some())
}

/// Whether `script` gets any variable from `host_environment`. A meta.yaml has no other way to pass a secret.
pub fn receives_variables(script: &Script, host_environment: &HostEnvironment) -> bool {
    script.secrets.iter().chain(&script.passed_variables).any(|name| host_environment.get(name).is_some())
}

pub fn list_test_scripts(unit: &Unit) -> impl Iterator<Item = &Script> {
    let tests = unit.package.iter().flat_map(|package| &package.tests);
    tests.filter_map(|test| match &test.kind {
        TestKind::Script { script, .. } => Some(script),
        _ => None,
    })
}

/// The credentials in the URLs of a plan's sources and channels.
pub fn list_url_credentials(plan: &Plan) -> UrlCredentials {
    let mut credentials = UrlCredentials::default();
    for unit in plan.nodes.iter().map(|node| &node.unit) {
        for url in unit.sources.iter().flat_map(Source::urls) {
            credentials.add_source_url(url);
        }
        for url in unit.sources.iter().flat_map(|source| &source.attestations).flat_map(|policy| &policy.bundle_url) {
            credentials.add_source_url(url);
        }
        for url in &unit.environments.channels {
            credentials.add_channel_url(url);
        }
        let run = unit.package.iter().flat_map(|package| &package.run);
        for requirement in unit.environments.build.iter().chain(&unit.environments.host).chain(run) {
            if let Dependency::Spec(spec) = &requirement.dependency {
                credentials.add_channel_url(&spec.replacen("::", "/", 1));
            }
        }
    }
    credentials
}

/// Adds the values of a recipe's secrets, and of the variables it gets that look like secrets or supply a credential.
/// `plan` is `None` if planning failed, whose error must not show a secret either.
pub fn register_secrets(session: &Session, host_environment: &HostEnvironment, plan: Option<&Plan>) {
    let credentials = plan.map(list_url_credentials).unwrap_or_default();
    let mut secrets = session.context.secrets.write();
    secrets.add_credentials(&credentials);
    let template_variables = host_environment.list_tracked_reads();
    let mut names: BTreeSet<&String> =
        template_variables.keys().chain(session.settings.access.variables.keys()).collect();
    for node in plan.iter().flat_map(|plan| &plan.nodes) {
        for script in list_scripts(&node.unit) {
            for value in script.secrets.iter().filter_map(|name| host_environment.get(name)) {
                secrets.add_secret(value);
            }
            names.extend(&script.passed_variables);
        }
    }
    for name in names {
        let Some(value) = host_environment.get(name) else { continue };
        if Secrets::is_likely_secret(name, value)
            || (template_variables.contains_key(name) && credentials.is_supplied_by(value))
        {
            secrets.add_secret(value);
        }
    }
}
