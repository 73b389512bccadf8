//! Signs and verifies a package's attestations with a user's own key. They are stored beside the package, because a
//! signature and the time differ in each run.

mod keys;
mod run_context;
mod statements;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::Value;

pub use self::keys::{PublicKey, SigningKey};
pub use self::run_context::{RunContext, identify_actor};
pub use self::statements::Subject;
use self::statements::{BUILD_TYPE, REBUILD_TYPE, describe_statement, identify_claim};
use crate::index::{Index, SIDECAR_SUFFIX, extend_sidecar, split_sidecar};
use crate::model::Clock;
use crate::record::{BuildRecord, STATE_DIRECTORY};
use crate::{digest, fs};

pub struct Signer {
    key: SigningKey,
    context: RunContext,
    clock: Clock,
    start_time: jiff::Timestamp,
}

fn get_sidecar_path(package: &Path) -> PathBuf {
    package.with_added_extension(SIDECAR_SUFFIX.trim_start_matches('.'))
}

fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The bundles in the sidecar beside `package`. `None` if there is no such file.
fn read_sidecar(package: &Path) -> Result<Option<Vec<String>>> {
    let path = get_sidecar_path(package);
    if !path.exists() {
        return Ok(None);
    }
    split_sidecar(&fs_err::read(&path)?).map(Some).with_context(|| format!("`{}` is not valid", path.display()))
}

/// The bundles beside `package` that are about `subject`, whoever has signed them.
pub fn list_local_bundles(package: &Path, subject: &Subject) -> Result<Vec<String>> {
    let mut bundles = read_sidecar(package)?.unwrap_or_default();
    bundles.retain(|bundle| keys::read_unverified_statement(bundle).is_some_and(|claim| subject.is_subject_of(&claim)));
    Ok(bundles)
}

/// Describes each attestation beside `package` that `key` has signed. Fails if there is none, or if one is about
/// another file.
pub fn verify_attestations(package: &Path, key: &PublicKey) -> Result<Vec<String>> {
    let sidecar_path = get_sidecar_path(package);
    let sidecar_path = sidecar_path.display();
    let bundles =
        read_sidecar(package)?.with_context(|| format!("it has no attestations: `{sidecar_path}` does not exist"))?;
    let subject = Subject { file_name: &get_file_name(package), sha256: &digest::compute_file_sha256(package)? };
    let mut descriptions = Vec::new();
    for (bundle, number) in bundles.iter().zip(1..) {
        let Some(statement) = key.verify_bundle(bundle) else {
            ensure!(!key.is_named_by(bundle), "attestation {number} of `{sidecar_path}` has an invalid signature");
            continue;
        };
        if !subject.is_subject_of(&statement) {
            let expected = &statement["subject"][0];
            bail!(
                "attestation {number} of `{sidecar_path}` is about another file: expected {} with sha256 {}, actual \"{}\" with sha256 \"{}\"",
                expected["name"],
                expected["digest"]["sha256"],
                subject.file_name,
                subject.sha256
            );
        }
        descriptions.push(describe_statement(&statement));
    }
    ensure!(!descriptions.is_empty(), "no attestation in `{sidecar_path}` is signed with this key");
    Ok(descriptions)
}

impl Signer {
    pub fn new(key: SigningKey, context: RunContext, clock: Clock) -> Self {
        Self { key, context, clock, start_time: clock() }
    }

    /// A bundle for each of `statements`, unless this key has signed the same claim in `existing`.
    fn sign_new_claims(&self, statements: &[Value], existing: &[String]) -> Result<Vec<String>> {
        let signed = existing.iter().filter_map(|bundle| self.key.public_key.verify_bundle(bundle)).collect_vec();
        let is_new =
            |statement: &&Value| !signed.iter().any(|other| identify_claim(other) == identify_claim(statement));
        statements.iter().filter(is_new).map(|statement| self.key.sign_statement(statement)).collect()
    }

    fn create_provenance(&self, build_type: &str, package: &Path, subject: &Subject) -> Result<Value> {
        let record = BuildRecord::from_package(package)?;
        let times = [self.start_time, (self.clock)()];
        Ok(subject.create_provenance_statement(build_type, record.as_ref(), &self.context, times))
    }

    /// The publish attestation and the provenance of `package`, except those that `existing` has.
    pub fn sign_publication(
        &self,
        package: &Path,
        subject: &Subject,
        channel_url: &str,
        existing: &[String],
    ) -> Result<Vec<String>> {
        let statements =
            [subject.create_publish_statement(channel_url), self.create_provenance(BUILD_TYPE, package, subject)?];
        self.sign_new_claims(&statements, existing)
    }

    /// Attests beside `package` that a rebuild had its `sha256`, and returns the path of the sidecar.
    pub fn sign_rebuild(&self, package: &Path, sha256: &str) -> Result<PathBuf> {
        let file_name = get_file_name(package);
        let statement = self.create_provenance(REBUILD_TYPE, package, &Subject { file_name: &file_name, sha256 })?;
        let create_bundles = |existing: &[String]| self.sign_new_claims(std::slice::from_ref(&statement), existing);
        let sidecar_path = get_sidecar_path(package);
        let directory = fs_err::canonicalize(std::path::absolute(package)?.with_file_name(""))?;
        let subdir = get_file_name(&directory);
        if let Some(root) =
            directory.parent().filter(|root| root.join(STATE_DIRECTORY).join(format!("{subdir}.json")).exists())
        {
            let index = Index::lock_published(root)?;
            index.add_attestations(&format!("{subdir}/{file_name}"), create_bundles)?;
            index.update(self.clock)?;
        } else {
            let lock = std::fs::File::open(package)?;
            // A network file system does not lock a file that is open read-only.
            let _ = lock.lock();
            let old_bytes = sidecar_path.exists().then(|| fs_err::read(&sidecar_path)).transpose()?;
            let bytes = extend_sidecar(old_bytes.as_deref(), create_bundles)
                .with_context(|| format!("cannot add to `{}`", sidecar_path.display()))?;
            fs::write_atomically(&sidecar_path, &bytes)?;
        }
        Ok(sidecar_path)
    }
}
