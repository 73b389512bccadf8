//! Several outputs, pins and run exports.

use serde_json::json;

use crate::project::{Package, Project, format_recipe};

fn find_package<'a>(packages: &'a [Package], name: &str) -> &'a Package {
    packages.iter().find(|package| package.read_info("index")["name"] == name).unwrap()
}

fn publish_exporter(project: &Project, name: &str) {
    for export_kind in ["weak", "strong", "plain"] {
        project.publish_dependency(&format!("{name}-{export_kind}"), "1", "true", "");
    }
    let exports = format!(
        "{{weak: [{name}-weak], strong: [{name}-strong], noarch: [{name}-plain], weak_constraints: [{name}-wc <2], strong_constraints: [{name}-sc <2]}}"
    );
    project.publish_dependency(name, "1", "true", &format!("requirements: {{run_exports: {exports}}}"));
}

#[test]
fn each_kind_of_run_export_applies_to_its_section() {
    let project = Project::new();
    publish_exporter(&project, "b");
    publish_exporter(&project, "h");
    let build = |sections: &str| {
        project.write(
            "recipe/recipe.yaml",
            format_recipe("ls $PREFIX/conda-meta/b-strong* > $PREFIX/seen || true", sections),
        );
        project.build_package("")
    };
    let package = build("requirements: {build: [b], host: [h]}");
    assert_eq!(package.read_depends(), ["b-strong", "h-strong", "h-weak"]);
    assert_eq!(package.read_info("index")["constrains"], json!(["b-sc <2", "h-sc <2", "h-wc <2"]));
    assert!(
        build("requirements: {build: [b], host: }").read_text("seen").contains("b-strong-1"),
        "strong exports are installed in an empty host"
    );
    assert_eq!(build("  noarch: generic\nrequirements: {build: [b], host: [h]}").read_depends(), ["h-plain"]);
    assert_eq!(
        build("requirements: {build: [b], host: [h], ignore_run_exports: {from_package: [b =1], by_name: [h-weak]}}")
            .read_depends(),
        ["h-strong"]
    );
}

#[test]
fn pins_use_solved_versions_and_a_plain_list_of_run_exports_is_weak() {
    let requirements = "requirements:\n  host: [dep]\n  run: [\"${{ pin_compatible('dep', upper_bound='x.x') }}\"]\n  run_exports: [other, \"${{ pin_subpackage('demo', exact=True) }}\"]";
    let project = Project::with_script("true", requirements);
    project.publish_dependency("dep", "2.3.4", "true", "");
    let package = project.build_package("");
    assert_eq!(package.read_depends(), ["dep >=2.3.4,<2.4.0a0"]);
    assert_eq!(package.read_info("run_exports"), json!({"weak": ["other", "demo ==1.0 hb0f4dca_0"]}));
}

const STAGING_RECIPE: &str = r#"
recipe: {name: demo, version: "1.0"}
outputs:
  - staging: {name: compiled}
    requirements: {host: [h]}
    build: {script: "mkdir $PREFIX/{lib,include}; echo $RANDOM$RANDOM | tee $PREFIX/lib/a note > $PREFIX/include/a"}
  - staging: {name: more}
    inherit: compiled
    build: {script: "touch $PREFIX/lib/b"}
  - package: {name: binding}
    inherit: {from: compiled, run_exports: false}
    build: {script: "test -e $PREFIX/lib/b; echo ${{ flavour }} $(cat note) > $PREFIX/binding; rm note", files: [binding]}
    requirements: {host: [lib]}
    tests: [{script: "test -e $PREFIX/lib/a"}]
  - package: {name: lib}
    inherit: more
    build: {files: [lib]}
    requirements: {run_exports: ["${{ pin_subpackage('lib', exact=True) }}"]}
"#;

#[test]
fn a_staging_output_runs_once_and_each_output_selects_its_files() {
    let project = Project::new()
        .with_file("recipe/recipe.yaml", STAGING_RECIPE)
        .with_file("recipe/variants.yaml", "flavour: [x, y]");
    publish_exporter(&project, "h");
    let packages = project.build("");
    let lib = find_package(&packages, "lib");
    assert_eq!(lib.list_files(), ["lib/a", "lib/b"]);
    assert_eq!(lib.read_depends(), ["h-strong", "h-weak"]);
    let bindings: Vec<_> = packages.iter().filter(|package| package.list_files() == ["binding"]).collect();
    assert_eq!(
        bindings.iter().map(|package| package.read_text("binding")).collect::<Vec<_>>(),
        ["x", "y"].map(|flavor| format!("{flavor} {}", lib.read_text("lib/a")))
    );
    assert_eq!(bindings[0].read_depends(), ["lib ==1.0 hb0f4dca_0"]);
    assert_eq!(project.build("--up-to lib --output-dir other").len(), 1);
}

#[test]
fn a_cycle_of_outputs_is_reported() {
    let recipe = "recipe: {name: demo, version: 1}\noutputs:\n- {package: {name: a}, requirements: {host: [b]}}\n- {package: {name: b}, requirements: {host: [a]}}";
    Project::new()
        .with_file("recipe/recipe.yaml", recipe)
        .run("build -r recipe")
        .assert_fails_with("cycle: a -> b -> a");
}

const OUTPUT_KINDS_RECIPE: &str = r#"
package: {name: top, version: 7.10}
outputs:
  - name: listed
    files: [lib/*, share/dep]
    requirements:
      host: [dep]
      run_constrained: ["{{ pin_subpackage('second', exact=True) }}"]
  - name: mapped
    files: {include: [lib/*], exclude: [lib/b]}
  - name: first
    script: first.sh
  - name: second
    build: {string: "s_h{{ PKG_HASH }}_0", script: "cp left $PREFIX/second-{{ flavour }}"}
  - name: empty
  - name: top
"#;

#[test]
fn each_kind_of_meta_yaml_output_has_its_own_file_scope() {
    let project = Project::new()
        .with_file("recipe/meta.yaml", OUTPUT_KINDS_RECIPE)
        .with_file("recipe/conda_build_config.yaml", "flavour: [x]");
    project
        .write("recipe/build.sh", "test $PKG_NAME-$PKG_VERSION = top-7.10; mkdir $PREFIX/lib; touch $PREFIX/lib/{a,b}");
    project.write(
        "recipe/first.sh",
        "test -e $PREFIX/lib/a; echo $PIP_NO_DEPENDENCIES $PKG_NAME | tee left > $PREFIX/first",
    );
    project.publish_dependency("dep", "1", "mkdir $PREFIX/share; touch $PREFIX/share/dep", "");
    let packages = project.build("");
    let files = ["listed", "mapped", "first", "second", "empty", "top"]
        .map(|name| find_package(&packages, name).list_files().join(" "));
    assert_eq!(files, ["lib/a lib/b share/dep", "lib/a", "first", "second-x", "", ""]);
    let listed = find_package(&packages, "listed");
    let second = find_package(&packages, "second");
    assert_eq!(second.read_text("second-x"), "True first", "outputs share one work directory");
    assert_eq!(
        listed.read_info("index")["constrains"][0],
        format!("second 7.10 {}", second.read_info("index")["build"].as_str().unwrap())
    );
    assert!(listed.format_warnings().contains("selects `share/dep` from host dependencies"));
    for package in &packages {
        project.run(&format!("verify {} -c ./channel", package.quote_path())).assert_success();
    }
}

#[test]
fn a_meta_yaml_hash_includes_exported_virtual_packages() {
    let meta = "package: {name: demo, version: 1}\nrequirements: {build: [sysroot], host: []}";
    let project = Project::new().with_file("recipe/meta.yaml", meta);
    project.publish_dependency("sysroot", "1", "true", "requirements: {run_exports: {strong: ['__glibc >=2.17']}}");
    let package = project.build_package("");
    assert_eq!(package.read_info("hash_input"), json!({"__glibc": "__glibc >=2.17"}));
    assert_eq!(project.run("build -r recipe --output").assert_success().stdout.trim(), package.path.to_str().unwrap());
}

#[test]
fn without_a_host_section_the_prefixes_are_merged_and_link_scripts_are_packaged() {
    let meta = "package: {name: demo, version: 1}\nbuild: {script: 'test $PREFIX = $BUILD_PREFIX -a -e $PREFIX/dep'}\nrequirements: {build: [dep]}\ntest: {commands: [test -e $PREFIX/linked]}";
    let project =
        Project::new().with_file("recipe/meta.yaml", meta).with_file("recipe/post-link.sh", "touch $PREFIX/linked");
    project.publish_dependency("dep", "1", "touch $PREFIX/dep", "");
    assert_eq!(project.build_package("").list_files(), ["bin/.demo-post-link.sh"]);
}

#[test]
fn two_builds_with_one_name_are_refused() {
    let project = Project::with_script("echo ${{ flavour }}", "  string: same")
        .with_file("recipe/variants.yaml", "flavour: [x, y]");
    project.run("build -r recipe").assert_fails_with("would both be `demo-1.0-same`");
}

#[test]
fn a_misspelled_variant_or_an_empty_selection_is_an_error() {
    let project = Project::with_script("echo ${{ flavour }}", "  skip: flavour == 'sour'")
        .with_file("recipe/variants.yaml", "flavour: [sweet, sour]");
    project.run("build -r recipe --variant flavor=sweet").assert_fails_with("did you mean `flavour`?");
    project.run("build -r recipe --variant flavour=swet").assert_fails_with("did you mean `sweet`?");
    project.run("build -r recipe --variant flavour=sour").assert_fails_with("skips every variant");
    project.run("build -r recipe --target-platform osx-arm64").assert_fails_with("Linux only");
}

#[test]
fn a_directory_of_recipes_is_built_in_order_and_existing_packages_can_be_skipped() {
    let project = Project::new()
        .with_file("all/a/recipe.yaml", format_recipe("cp $PREFIX/z $PREFIX/a", "requirements: {host: [z]}"));
    project.write("all/z/meta.yaml", "package: {name: z, version: 1}\nbuild: {script: touch $PREFIX/z}");
    project.run("build --recipe-dir all").assert_success();
    assert_eq!(project.list_indexed_files("output").len(), 2);
    let report = project.run("build --recipe-dir all --skip-existing --json").assert_success().parse_json();
    assert_eq!(report[0]["status"], json!("existing"));
    assert_eq!(report[1]["status"], json!("existing"));
    project
        .run("build -r all/z --output-dir other -c ./output --skip-existing=all")
        .assert_success()
        .assert_stderr_contains("exists");
}
