//! The JSON schemas for editors, checked against every example and against diecast's parser.

use std::collections::BTreeSet;
use std::path::Path;

use diecast::internals::walk;
use serde_json::{Value, json};

use crate::project::Project;
use crate::{ROOT, manual};

fn read_schema(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(format!("{ROOT}/schemas/{name}.json")).unwrap()).unwrap()
}

fn validate(name: &str, text: &str) -> Result<(), String> {
    let mut compiler = boon::Compiler::new();
    let mut schemas = boon::Schemas::new();
    compiler.add_resource("urn:schema", read_schema(name)).unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    let value: Value = yaml_serde::from_str(text).map_err(|error| error.to_string())?;
    schemas.validate(&value, index).map_err(|error| format!("{error:#}"))
}

#[test]
fn every_example_file_is_valid() {
    let mut example_count = 0;
    for directory in ["recipes", "channels", "benches"].map(|name| Path::new(ROOT).join(name)) {
        for (path, _) in walk(&directory, |_, _| true).unwrap() {
            for name in ["recipe", "channel"].into_iter().filter(|name| path.ends_with(format!("{name}.yaml"))) {
                let text = std::fs::read_to_string(directory.join(&path)).unwrap();
                validate(name, &text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
                example_count += 1;
            }
        }
    }
    assert!(example_count >= 12);
}

#[test]
fn every_example_in_the_manual_is_valid() {
    let recipe = read_schema("recipe");
    let mut example_count = 0;
    for page in manual::list_pages() {
        for block in manual::parse_blocks(&page).iter().filter(|block| block.language == "yaml") {
            let keys: Vec<_> = block.text.lines().filter_map(|line| Some(line.split_once(':')?.0)).collect();
            let name = if keys.contains(&"recipes") {
                "channel"
            } else if keys.iter().any(|key| recipe["properties"].get(key).is_some()) {
                "recipe"
            } else {
                // A variant file, a lock file or a workflow.
                continue;
            };
            validate(name, &block.text).unwrap_or_else(|error| panic!("{page}:\n{}\n{error}", block.text));
            example_count += 1;
        }
    }
    assert!(example_count >= 14);
}

#[test]
fn invalid_documents_are_rejected() {
    for (name, text) in [
        ("recipe", "bild: {}"),
        ("recipe", "build: {number: one}"),
        ("recipe", "build: {wheel: {projet: .}}"),
        ("recipe", "requirements: {host: [{if: linux}]}"),
        ("recipe", "outputs: [{if: linux, then: [{package: {name: a}, tests: [{python: {import: a}}]}]}]"),
        ("channel", "platforms: [linux-64]"),
        ("channel", "{recipes: '*', page: maybe}"),
    ] {
        assert!(validate(name, text).is_err(), "{text}");
    }
}

#[test]
fn the_schema_has_the_keys_that_diecast_reads() {
    let schema = read_schema("recipe");
    let project = Project::new();
    for (section, pointer) in [
        ("/build", "build"),
        ("/build/python", "build/properties/python"),
        ("/build/variant", "build/properties/variant"),
        ("/build/wheel", "build/properties/wheel"),
        ("/build/sdks", "build/properties/sdks"),
        ("/build/dynamic_linking", "build/properties/dynamic_linking"),
        ("/build/prefix_detection", "build/properties/prefix_detection"),
        ("/build/script", "script/then"),
        ("/requirements", "requirements"),
        ("/about", "about"),
    ] {
        let mut recipe = json!({"package": {"name": "a", "version": "1"}});
        section.split('/').skip(1).fold(&mut recipe, |value, key| &mut value[key])["unheard_of"] = json!(1);
        project.write("recipe/recipe.yaml", recipe.to_string());
        let stderr = project.run("render").assert_exit_code(1).stderr;
        let listed = stderr.lines().find_map(|line| line.strip_prefix("hint: the keys here are ")).unwrap();
        let declared = schema.pointer(&format!("/definitions/{pointer}/properties")).unwrap().as_object().unwrap();
        // `skip` is evaluated before the rest of `build` is read.
        let declared: BTreeSet<_> = declared.keys().map(String::as_str).filter(|key| *key != "skip").collect();
        assert_eq!(listed.split(", ").collect::<BTreeSet<_>>(), declared, "{section}");
    }
}
