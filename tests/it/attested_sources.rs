//! The `attestations` of a source, with the real keyless bundles in the test data of the crate `sigstore-verify`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::project::{CommandOutput, Project, compute_sha256, format_recipe, quote_path};
use crate::server::Server;

const PUBLISHER: &str = "github:prefix-dev/sigstore-example";
const SIGNED_FILE: &str = "signed-package-2.1.0-hb0f4dca_0.conda";

static TEST_DATA: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut command = Command::new(env!("CARGO"));
    command.args(["metadata", "--format-version=1", "--offline", "--filter-platform=host-tuple"]);
    let output = command.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    let metadata = CommandOutput::from(output).assert_success().parse_json();
    let package = metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "sigstore-verify");
    PathBuf::from(package.unwrap()["manifest_path"].as_str().unwrap()).with_file_name("test_data/bundles")
});

fn read_bundle(stem: &str) -> Value {
    serde_json::from_slice(&std::fs::read(TEST_DATA.join(format!("{stem}.sigstore.json"))).unwrap()).unwrap()
}

/// A project whose server has the signed file at `path`, and its bundle at `bundle.json`.
fn create_project(path: &str) -> (Project, Server) {
    let project = Project::new()
        .with_file(&format!("www/{path}"), std::fs::read(TEST_DATA.join(SIGNED_FILE)).unwrap())
        .with_file("www/bundle.json", read_bundle("conda-attestation").to_string());
    let server = Server::start(project.resolve_path("www"));
    (project, server)
}

/// Writes a recipe whose source is `path` on `server`. In `keys`, `SERVER` stands for the URL of `server`.
fn write_recipe(project: &Project, server: &Server, path: &str, keys: &str) {
    let source = format!("source: {{url: 'SERVER/{path}', file_name: data, {keys}}}");
    let sections = source.replace("SERVER", &format!("http://{}", server.address));
    project.write("recipe/recipe.yaml", format_recipe("cp data $PREFIX", &sections));
}

fn format_attestation(publishers: &str) -> String {
    format!("attestations: {{bundle_url: 'SERVER/bundle.json?token=the-token', publishers: [{publishers}]}}")
}

#[test]
fn a_warm_cache_works_offline_and_still_checks_the_publishers() {
    let (project, server) = create_project("file");
    let sha256 = compute_sha256(&project.resolve_path("www/file"));
    let write_publishers = |publishers: &str| {
        write_recipe(&project, &server, "file", &format!("sha256: {sha256}, {}", format_attestation(publishers)));
    };
    write_publishers(&format!("'{PUBLISHER}@refs/heads/main', 'github:Prefix-Dev(111356225)/sigstore-example'"));
    let package = project.build_package("");
    server.take_requests();
    assert!(!project.build_package("").was_built());
    project.run(&format!("verify {} --offline", package.quote_path())).assert_success();
    assert_eq!(server.take_requests(), [""; 0]);
    project.run_shell(&format!("DIECAST_CACHE_DIR=other diecast verify {}", package.quote_path())).assert_success();
    project.run_shell(&format!("grep -r the-token {}", quote_path(&package.resolve_path("")))).assert_exit_code(1);

    let other_ref = format!("'{PUBLISHER}@refs/tags/1'");
    let second_publisher = format!("'{PUBLISHER}', 'github:other/other'");
    for publishers in [
        "'github:prefix-dev/sigstore'",
        "'gitlab:prefix-dev/sigstore-example'",
        "{github: prefix-dev/sigstore-example, repository_id: 1}",
        "{github: prefix-dev/sigstore-example, environment: release}",
        &other_ref,
        &second_publisher,
    ] {
        write_publishers(publishers);
        project.run("build -r recipe --offline").assert_fails_with(&format!("but it is signed by `{PUBLISHER}@"));
    }
}

#[test]
fn a_missing_forged_or_unrelated_bundle_fails_the_build() {
    let (project, server) = create_project("file");
    project.write("www/other", "other");
    let keys = format_attestation(&format!("'{PUBLISHER}'"));
    write_recipe(&project, &server, "other", &keys);
    project.run("build -r recipe").assert_fails_with("a bundle is for another file");

    write_recipe(&project, &server, "file", &keys);
    let mut forged = read_bundle("conda-attestation");
    forged["dsseEnvelope"]["signatures"] = read_bundle("dsse")["dsseEnvelope"]["signatures"].clone();
    for (document, expected) in [
        (forged.to_string().as_str(), "a signature is not valid"),
        ("<html>", "the attestation is not JSON"),
        (r#"{"attestations": []}"#, "contains no bundle"),
    ] {
        project.write("www/bundle.json", document);
        project.run("build -r recipe").assert_fails_with(expected);
    }
    project.run_shell("rm www/bundle.json; diecast build -r recipe").assert_fails_with("404");
    write_recipe(&project, &server, "file", &format!("attestation: {{publishers: '{PUBLISHER}'}}"));
    project.run("build -r recipe").assert_fails_with("cannot be derived from the source's URL");
}

#[test]
fn pep_740_provenance_is_found_on_the_source_server_or_in_the_package_index() {
    let path = "packages/source/m/my_lib/my_lib-1.0.tar.gz";
    let (project, server) = create_project(path);
    let project = project.with_env("PIP_INDEX_URL", &format!("http://{}/simple", server.address));
    let bundle = read_bundle("conda-attestation");
    let (material, envelope) = (&bundle["verificationMaterial"], &bundle["dsseEnvelope"]);
    let attestation = json!({
        "version": 1,
        "verification_material": {
            "certificate": material["certificate"]["rawBytes"],
            "transparency_entries": material["tlogEntries"],
        },
        "envelope": { "statement": envelope["payload"], "signature": envelope["signatures"][0]["sig"] },
    });
    let provenance = json!({ "version": 1, "attestation_bundles": [{ "attestations": [attestation] }] }).to_string();
    write_recipe(&project, &server, path, &format!("attestations: [{{publishers: ['{PUBLISHER}']}}]"));
    project.run("lock -r recipe").assert_fails_with("404");
    project.write("www/simple/my-lib/index.html", format!("<a href='/{path}' data-provenance='/listed.json'>"));
    project.write("www/listed.json", &provenance);
    project.run("lock -r recipe").assert_success();
    project.write("www/integrity/my-lib/1.0/my_lib-1.0.tar.gz/provenance", &provenance);
    project.run_shell("rm -r cache www/simple; diecast lock -r recipe").assert_success();
}

#[test]
fn a_release_attestation_counts_only_where_one_was_requested() {
    let (project, server) = create_project("file");
    let document = json!({ "attestations": [{ "bundle": read_bundle("github-private-attestation") }] }).to_string();
    project.write("www/repos/a/b/attestations/digest", document);
    // `lock` needs only the digest of the release's asset.
    let sha256 = "76f1fe8593bf227cca2c089e3c16dc95014a8d3e89c5dd220530469ca043c428";
    let run_lock = |query: &str, tag: &str| {
        let keys = format!(
            "sha256: {sha256}, attestations: {{bundle_url: 'SERVER/repos/a/b/attestations/digest{query}', \
             publishers: ['github:jdx/communique@refs/tags/{tag}']}}"
        );
        write_recipe(&project, &server, "file", &keys);
        project.run("lock -r recipe --update")
    };
    run_lock("?predicate_type=release", "v0.1.9").assert_success();
    run_lock("?predicate_type=release", "v2").assert_fails_with("but it is signed by");
    run_lock("", "v0.1.9").assert_fails_with("a signature is not valid");
}
