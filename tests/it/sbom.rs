//! `diecast sbom`. Every document must pass the strict validator of `cyclonedx-python-lib`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::project::{Project, compute_sha256};
use crate::server::Server;

const VALIDATE: &str = "import sys
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
sys.exit(JsonStrictValidator(SchemaVersion.V1_6).validate_str(open('sbom.json').read()))";

/// Runs `diecast sbom` with `arguments`, and checks what holds for every document.
pub fn read_sbom(project: &Project, arguments: &str) -> Value {
    let output = project.run(&format!("sbom {arguments}")).assert_success().assert_output_lacks("diecast é");
    assert_eq!(
        project.run_shell(&format!("DIECAST_CACHE_DIR=empty-cache diecast sbom {arguments}")).stdout,
        output.stdout
    );
    project.write("sbom.json", &output.stdout);
    project.write("validate.py", VALIDATE);
    project.run_shell("\"$TOOLS/python\" validate.py").assert_success();
    let document = output.parse_json();
    let components = document["components"].as_array().unwrap();
    let references: BTreeSet<_> = components.iter().map(|component| component["bom-ref"].as_str()).collect();
    assert_eq!(references.len(), components.len());
    let direct = document["dependencies"][0]["dependsOn"].as_array().unwrap();
    assert_eq!(direct.iter().map(Value::as_str).collect::<BTreeSet<_>>(), references);
    document
}

/// The component whose `bom-ref` starts with `prefix`.
#[track_caller]
pub fn find_component<'a>(document: &'a Value, prefix: &str) -> &'a Value {
    let mut components = document["components"].as_array().unwrap().iter();
    let found = components.find(|component| component["bom-ref"].as_str().unwrap().starts_with(prefix));
    found.unwrap_or_else(|| panic!("no component `{prefix}` in {document:#}"))
}

fn format_hash(algorithm: &str, digest: &str) -> Value {
    json!({ "alg": algorithm, "content": digest })
}

#[test]
fn an_output_lists_its_own_inputs_and_those_of_its_staging_output() {
    let project = Project::new().with_tools().with_file("www/data.txt", "old\n").with_file("local/file", "");
    let server = Server::start(project.resolve_path("www"));
    project.publish_dependency("words", "1", "touch $PREFIX/words", "about: {license: MIT OR Apache-2.0}");
    project.publish_dependency("tool", "2", "touch $PREFIX/tool", "about: {license: Our own terms}");
    project.publish_dependency("unrelated", "3", "touch $PREFIX/unrelated", "");
    let setup = "git init -q upstream; git -C upstream commit -q --allow-empty -m first; git -C upstream tag v1
        git clone -q --bare upstream www/upstream.git; git -C www/upstream.git update-server-info
        git -C upstream rev-parse HEAD; for name in md5 sha512; do ${name}sum < www/data.txt; done | tr -d ' -'";
    let digests = project.run_shell(setup).assert_success().stdout;
    let [commit, md5, sha512] = digests.lines().collect::<Vec<_>>()[..] else { panic!("{digests}") };
    project.write("recipe/fix.patch", "--- a/data.txt\n+++ b/data.txt\n@@ -1 +1 @@\n-old\n+new\n");
    let (address, local) = (&server.address, project.resolve_path("local").display().to_string());
    let recipe = format!(
        "recipe: {{name: demo, version: '1.0'}}
outputs:
  - staging: {{name: compiled}}
    source:
      - {{url: 'http://user:the-password@{address}/data.txt', md5: '{md5}', sha512: '{sha512}', patches: [fix.patch]}}
      - {{git: 'http://{address}/upstream.git', tag: v1, target_directory: git}}
    requirements: {{build: [tool, words], host: [words]}}
    build: {{script: cp data.txt $PREFIX}}
  - package: {{name: demo}}
    inherit: compiled
    source: {{path: '{local}', filter: [file]}}
    requirements: {{host: [tool], run: ['words >=1', '${{{{ pin_subpackage(\"other\") }}}}']}}
    tests: [{{script: 'true', requirements: {{run: [unrelated]}}}}]
    about: {{license: BSD-3-Clause, homepage: 'https://example.org/a|b'}}
  - package: {{name: other}}
    requirements: {{host: [unrelated]}}"
    );
    project.write("recipe/recipe.yaml", recipe);
    let packages = project.build("");
    let package = packages.iter().find(|package| package.read_info("index")["name"] == "demo").unwrap();
    let document = read_sbom(&project, &format!("{} --published-in team", package.quote_path()));

    let subject = &document["metadata"]["component"];
    assert!(subject["purl"].as_str().unwrap().starts_with("pkg:conda/team/demo@1.0?build="));
    assert_eq!(subject["hashes"], json!([format_hash("SHA-256", &package.sha256)]));
    let sha256 = compute_sha256(&project.resolve_path("www/data.txt"));
    let expected = json!([format_hash("SHA-256", &sha256), format_hash("SHA-512", sha512), format_hash("MD5", md5)]);
    assert_eq!(find_component(&document, "compiled/source:1")["hashes"], expected);
    let patch_sha256 = compute_sha256(&project.resolve_path("recipe/fix.patch"));
    assert_eq!(find_component(&document, "compiled/patch:1")["hashes"][0]["content"], patch_sha256);
    assert_eq!(document["dependencies"][1]["dependsOn"], json!(["compiled/patch:1:fix.patch"]));
    assert!(find_component(&document, "compiled/source:2")["purl"].as_str().unwrap().ends_with(commit));
    assert!(find_component(&document, "source:1")["properties"][0]["value"].as_str().unwrap().starts_with("path:"));
    for (prefix, scope, license) in [
        ("compiled/host:words", "required", json!({ "expression": "MIT OR Apache-2.0" })),
        ("compiled/build:words", "excluded", json!({ "expression": "MIT OR Apache-2.0" })),
        ("host:tool", "required", json!({ "license": { "name": "Our own terms" } })),
    ] {
        let component = find_component(&document, prefix);
        assert_eq!((&component["scope"], &component["licenses"][0]), (&json!(scope), &license), "{prefix}");
    }
    assert_eq!(find_component(&document, "run:words")["properties"][0]["value"], "words >=1");
    assert!(!document.to_string().contains("unrelated") && !document.to_string().contains("the-password"));
}

#[test]
fn a_pinned_base_system_is_listed_and_its_licenses_can_be_fetched() {
    let project = Project::with_script("touch $PREFIX/file", "").with_conda_forge().with_tools();
    let package = project.build_package("--base-system pinned");
    let document = read_sbom(&project, &package.quote_path());
    let bash = find_component(&document, "base-system:bash-");
    assert!(bash["purl"].as_str().unwrap().starts_with("pkg:conda/conda-forge/bash@"));
    assert_eq!((&bash["licenses"], &document["compositions"]), (&Value::Null, &Value::Null));
    let fetched = project.run(&format!("sbom {} --fetch-licenses", package.quote_path())).assert_success().parse_json();
    assert!(find_component(&fetched, "base-system:bash-")["licenses"].to_string().contains("GPL"));
    project.run(&format!("verify {}", package.quote_path())).assert_success();
}

#[test]
fn a_released_package_lists_its_host_environment() {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/diecast-0.1.0/channel/published");
    let project = Project::new().with_tools().with_env("PUBLISHED", fixtures);
    let package = "\"$PUBLISHED\"/linux-64/greeting-2.0-0.conda";
    let document = read_sbom(&project, package);
    let sha256 = compute_sha256(format!("{fixtures}/noarch/words-1.0-h4616a5c_0.conda").as_ref());
    assert_eq!(find_component(&document, "host:words")["hashes"][0]["content"], sha256);
    project.run(&format!("sbom {package} --fetch-licenses")).assert_fails_with("cannot get the package `words-1.0");
    project.run(&format!("sbom {package} --fetch-licenses -c \"$PUBLISHED\"")).assert_success();
}

#[test]
fn a_package_without_a_record_is_marked_incomplete() {
    let project = Project::with_script("touch $PREFIX/file", "requirements: {run: [words]}").with_tools();
    let package = project.build_package("--no-include-recipe --test skip");
    let document = read_sbom(&project, &package.quote_path());
    assert_eq!(document["compositions"][0]["aggregate"], "incomplete");
    assert_eq!(document["dependencies"][0]["dependsOn"], json!(["run:words"]));

    project.write("info/index.json", r#"{"name": "foreign", "version": "1!2", "build": "0"}"#);
    project.write(
        "info/recipe/meta.yaml",
        "source: {git_url: 'git@example.org:a/b.git', git_rev: v1}\nrequirements: {host: [zlib 1.3 h0_0]}",
    );
    project.run_shell("tar -cjf meta.tar.bz2 info").assert_success();
    let document = read_sbom(&project, "meta.tar.bz2");
    assert_eq!(find_component(&document, "source:1")["externalReferences"][0]["url"], "ssh://example.org/a/b.git");
    assert_eq!(find_component(&document, "host:zlib")["version"], "1.3");

    project.write(
        "info/recipe/rendered_recipe.yaml",
        "finalized_dependencies: {host: {resolved: [
          {name: a, version: '1', build: b, channel: 'https://example.org/t/the-token/c/', md5: invalid},
          {name: b, version: '1', build: b, channel: 'file:///home/user/output/'}]}}",
    );
    project.run_shell("tar -cjf rendered.tar.bz2 info; rm info/index.json; tar -cjf bad.tar.bz2 info").assert_success();
    let document = read_sbom(&project, "rendered.tar.bz2");
    let expected = "pkg:conda/a@1?build=b&repository_url=https%3A%2F%2Fexample.org%2Fc";
    assert_eq!(find_component(&document, "host:a")["purl"], expected);
    assert_eq!(find_component(&document, "host:b")["purl"], "pkg:conda/b@1?build=b");
    project.run("sbom bad.tar.bz2").assert_fails_with("it has no `info/index.json`");
}
