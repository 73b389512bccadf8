//! A warm cache gives the same package as an empty one, and a channel's plan detects every change of its inputs.

use crate::project::{Project, compute_sha256, format_recipe};
use crate::server::Server;

#[test]
fn every_kind_of_damage_to_every_kind_of_entry_is_repaired() {
    let project = Project::new().with_file("tree/top/source.txt", "from the archive\n");
    let server = Server::start(project.resolve_path(""));
    project.publish_dependency("dep", "1", "echo from the dependency > $PREFIX/dep.txt", "");
    project
        .run_shell("tar -czf source.tar.gz -C tree top; cd tree; git init -q; git add .; git commit -qm first")
        .assert_success();
    let sections = format!(
        "source: [{{url: 'http://{}/source.tar.gz', sha256: '{}'}}, {{git: ../tree}}]
requirements: {{host: [dep], run: [dep]}}\ntests: [{{script: grep dependency $PREFIX/dep.txt}}]",
        server.address,
        compute_sha256(&project.resolve_path("source.tar.gz"))
    );
    project.write(
        "recipe/recipe.yaml",
        format_recipe("cat source.txt top/source.txt $PREFIX/dep.txt > $PREFIX/all", &sections),
    );
    let options = format!("--override-channels -c http://{}/channel", server.address);
    let expected = project.build_package(&options).sha256;
    let overwrite = "-exec sh -c 'printf XXXX | dd of=\"$0\" conv=notrunc status=none' {} ';'";
    for damage in ["-delete", "-exec truncate -s 0 {} +", overwrite] {
        for bucket in
            ["builds", "downloads", "sources", "git", "packages", "environments", "solves", "verdicts", "repodata"]
        {
            // Remove the entries that are derived from `bucket`, so that the build reads the damaged entry.
            let derived_buckets = match bucket {
                "builds" | "verdicts" => "",
                "downloads" | "git" => "cache/{builds,sources}-v1",
                "packages" => "cache/{builds,environments}-v1",
                "repodata" => "cache/solves-v1",
                _ => "cache/builds-v1",
            };
            let files = format!("find cache/{bucket}-v1 -type f ! -name .checksum");
            project
                .run_shell(&format!(
                    "rm -rf output {derived_buckets}; test -n \"$({files})\"; chmod -R u+w cache; {files} {damage}"
                ))
                .assert_success();
            assert_eq!(project.build_package(&options).sha256, expected, "{bucket}: {damage}");
        }
    }
    assert!(!project.build_package(&options).was_built());
}

#[test]
fn a_cached_package_is_checked_by_its_contents() {
    let project = Project::with_script("seq 5000 > $PREFIX/a", "");
    let expected = project.build_package("").sha256;
    let damage = "rm -r output; cd cache/builds-v1/*; touch -r *.conda ../../time
        printf XXXX | dd of=$(echo *.conda) seek=600 bs=1 conv=notrunc status=none; touch -r ../../time *.conda";
    project.run_shell(damage).assert_success();
    assert_eq!(project.build_package("").sha256, expected);
}

#[test]
fn only_the_variant_keys_that_a_build_can_read_change_it() {
    let project = Project::new().with_file("recipe/helper.sh", "echo $flavor > $PREFIX/flavor");
    project
        .write("recipe/meta.yaml", "package: {name: demo, version: '1'}\nbuild: {script: 'sh $RECIPE_DIR/helper.sh'}");
    let build = |pins: &str| {
        project.write("pins.yaml", pins);
        project.build_package("-m pins.yaml")
    };
    let first = build("flavor: [plain]");
    let unrelated =
        build("flavor: [plain]\nzlib: ['1.3']\npython: ['3.13']\nnumpy: ['2']\npin_run_as_build: {zlib: {max_pin: x}}");
    assert!(!unrelated.was_built());
    assert_eq!(project.build_package("-m pins.yaml --force").sha256, first.sha256);
    let related = build("flavor: [spicy]");
    assert_eq!(related.read_text("flavor"), "spicy");
    project.run(&format!("verify {}", related.quote_path())).assert_success();
}

#[test]
fn a_build_with_network_access_is_recorded_as_such_and_not_cached() {
    for (sections, options) in [("", "--sandbox off"), ("", "--allow-network"), ("  network: true", "")] {
        let project = Project::with_script(r#"touch "$PREFIX/a""#, sections);
        project.build_package(options);
        let second = project.build_package(options);
        assert!(second.was_built(), "{sections}{options}");
        assert_eq!(second.read_info("recipe/build_record")["conditions"]["network"], true, "{sections}{options}");
    }
}

#[test]
fn an_output_is_packaged_before_a_later_script_changes_the_shared_work_directory() {
    let recipe = "package: {name: demo, version: '1'}\nbuild: {script: echo original > NOTICE}\noutputs:
- {name: slow, script: slow.sh}
- {name: first, requirements: {host: [slow]}, about: {license_file: NOTICE}}
- {name: second, script: change.sh}";
    let project =
        Project::new().with_file("recipe/meta.yaml", recipe).with_file("recipe/slow.sh", "touch $PREFIX/slow");
    project.write("recipe/change.sh", "echo changed > NOTICE; touch $PREFIX/second");
    for job_count in [1, 4] {
        assert_eq!(project.build(&format!("--force -j {job_count}"))[1].read_text("info/licenses/NOTICE"), "original");
    }
}

#[test]
fn the_cache_and_the_plan_detect_the_same_changes() {
    let recipe = "{% set shared = load_file_data('../shared.json', from_recipe_dir=True) %}
package: {name: demo, version: '1'}
build:\n  script: cat $RECIPE_DIR/.settings > $PREFIX/a; sh $RECIPE_DIR/helper.sh\n  include_recipe: INCLUDED
  no_link: [{{ shared.copied }}]\nabout: {license_file: licenses/TERMS}";
    for included in ["true", "false"] {
        let project = Project::new().with_file("recipe/meta.yaml", recipe.replace("INCLUDED", included));
        project.write("channel.yaml", "recipes: recipe\npins: pins.yaml");
        let setup = "mkdir licenses; ln -s ../licenses recipe; echo old | tee licenses/TERMS recipe/.settings
            echo 'echo $flavor > $PREFIX/b' > recipe/helper.sh; echo 'flavor: [old]' > pins.yaml; echo '{\"copied\": \"old\"}' > shared.json";
        project.run_shell(setup).assert_success();
        project.run("channel build .").assert_success();
        for path in ["licenses/TERMS", "recipe/.settings", "shared.json", "pins.yaml"] {
            project.run_shell(&format!("sed -i s/old/new/ {path}")).assert_success();
            let report = project.run("channel build . --json").assert_success().parse_json();
            assert_eq!(report[0]["status"], "built", "{path}");
            project.run("channel plan .").assert_success().assert_stdout_contains("0 packages to build");
        }
        project.run_shell("echo 'unused: [1]' >> pins.yaml").assert_success();
        project.run("channel plan .").assert_success().assert_stdout_contains("0 packages to build");
    }
}

#[test]
fn a_rebuild_needs_a_higher_build_number_than_the_published_build() {
    let project = Project::new().with_file("channel.yaml", "recipes: recipe\npins: pins.yaml\npublish: published");
    let publish_build = |number: u32, pins: &str| {
        project.write(
            "recipe/recipe.yaml",
            format_recipe("echo ${{ flavor }} > $PREFIX/a", &format!("  number: {number}")),
        );
        project.write("pins.yaml", format!("flavor: [{pins}]"));
        project.run_shell("diecast channel build . && diecast channel publish .")
    };
    publish_build(1, "first").assert_success();
    publish_build(1, "first, added").assert_success();
    publish_build(1, "moved, added").assert_fails_with("needs the build number 2");
    publish_build(0, "first, added").assert_fails_with("needs the build number 2");
    assert_eq!(project.list_indexed_files("published").len(), 2);
    publish_build(2, "moved, added").assert_success();
    assert_eq!(project.list_indexed_files("published").len(), 4);
}

#[test]
fn data_files_of_the_recipe_keep_their_bytes() {
    let data = "\u{feff}key: value\r\n";
    let project = Project::with_script("cp $RECIPE_DIR/data.yml $PREFIX", "").with_file("recipe/data.yml", data);
    let package = project.build_package("");
    for path in ["data.yml", "info/recipe/data.yml"] {
        assert_eq!(std::fs::read_to_string(package.resolve_path(path)).unwrap(), data);
    }
}

#[test]
fn a_variant_key_that_only_the_sources_read_is_planned_and_verified() {
    let recipe = "package: {name: demo, version: '1'}\nsource: {path: ../source}\nbuild: {script: sh configure}";
    let project =
        Project::new().with_file("recipe/meta.yaml", recipe).with_file("source/configure", "echo $level > $PREFIX/a");
    project.write("channel.yaml", "recipes: recipe\npins: pins.yaml");
    for (pins, pending_count) in [("{level: [1], other: [1]}", 1), ("{level: [1], other: [2]}", 0), ("{level: [2]}", 1)]
    {
        project.write("pins.yaml", pins);
        project.run("channel plan .").assert_success().assert_stdout_contains(&format!("{pending_count} package"));
        project
            .run_shell("diecast channel build .; diecast verify output/linux-64/*.conda --sources .")
            .assert_success();
    }
}

#[test]
fn a_variant_key_that_only_a_dependency_reads_changes_the_cache_key() {
    let recipe = "package: {name: demo, version: '1'}\nrequirements: {host: [tool]}\nbuild: {script: sh $PREFIX/tool}";
    let project = Project::new().with_file("recipe/meta.yaml", recipe);
    project.publish_dependency("tool", "1", "echo 'echo $level > $PREFIX/a' > $PREFIX/tool", "");
    for level in ["1", "2"] {
        project.write("pins.yaml", format!("level: [{level}]"));
        assert_eq!(project.build_package("-m pins.yaml").read_text("a"), level);
    }
}

#[test]
fn build_numbers_are_compared_across_equal_versions_and_noarch() {
    let project = Project::new().with_file("channel.yaml", "recipes: recipe\npublish: published");
    let release = |version: &str, build: &str| {
        project.write("recipe/recipe.yaml", format!("package: {{name: demo, version: '{version}'}}\nbuild: {build}"));
        project.run_shell("diecast channel build . && diecast channel publish .")
    };
    release("1", "{number: 1}").assert_success();
    release("1", "{number: 1, noarch: generic}").assert_fails_with("needs the build number 2");
    release("1.0", "{number: 0}").assert_fails_with("needs the build number 2");
    release("1", "{number: 2, noarch: generic}").assert_success();
}

#[test]
fn a_damaged_package_does_not_count_as_existing() {
    let project = Project::with_script("touch $PREFIX/a", "");
    let package = project.build_package("");
    project
        .run_shell(&format!("truncate -s 100 {}; mkfifo output/noarch/pipe-1-0.conda", package.quote_path()))
        .assert_success();
    assert_eq!(project.build_package("--skip-existing").sha256, package.sha256);
}

#[test]
fn a_published_page_log_and_signature_are_excluded_from_a_path_source() {
    let project = Project::with_script("true", "source: {path: ..}");
    project.write(".gitignore", "home\n");
    project.write("channel.yaml", "recipes: recipe\npublish: published\npage: true");
    let script = "mkdir -p home; openssl ecparam -name prime256v1 -genkey -out home/key.pem
                  diecast channel build .; diecast channel publish . --sign-key home/key.pem";
    project.run_shell(script).assert_success();
    project.run("channel plan .").assert_success().assert_stdout_contains("0 packages to build");
}
