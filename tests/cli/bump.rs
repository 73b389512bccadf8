//! `bump`.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use sha2::{Digest, Sha256};

use crate::project::Project;
use crate::server::Server;

/// Recipes in which `@VERSION`, `@SHA256` and `@NUMBER` must change. `@OLD` and `@STALE` are the old version and sha256
/// where they must remain.
const TEMPLATES: [(&str, &str); 5] = [
    (
        "meta.yaml",
        "{% set version = \"@VERSION\" %}\n{% set build = @NUMBER %}\n{% set offset = 100 %}\n# café: version: @OLD\n\
         package:\n  name: demo\n  version: {{ version }}\nsource:\n  url: ../demo-{{ version }}.txt\n\
         \x20 sha256: @SHA256  # was @STALE\nbuild:\n  number: {{ build }}\n  string: b{{ offset }}\n\
         requirements:\n  run:\n    - other @OLD\nextra:\n  number: 5\n",
    ),
    (
        "meta.yaml",
        "package:\n  name: demo\n  version:   '@VERSION'   # @OLD\nsource:\n  - url: ../demo-@VERSION.txt\n\
         \x20   sha256: \"@SHA256\"\n  - url: ../demo-@OLD.txt\n    sha256: @STALE\n    folder: vendored\n\
         build:\n  number: @NUMBER\t\n",
    ),
    (
        "meta.yaml",
        "package: {name: split, version: '@VERSION'}\nsource: {url: ../demo-@VERSION.txt, sha256: @SHA256}\n\
         outputs:\n  - name: demo\n    version: @VERSION\n    build:\n      number: @NUMBER\n",
    ),
    (
        "recipe.yaml",
        "context:\n  version: \"@VERSION\"\n  build_number: @NUMBER\n\n\npackage:\n  name: demo\n  version: ${{ version }}\n\
         source:\n  sha256: @SHA256\n  url:\n    - ../demo-${{ version }}.txt\nbuild:\n  number: ${{ build_number }}\n\
         \x20 script: |\n    echo version: @OLD\n    build=4\n",
    ),
    (
        "recipe.yaml",
        "recipe: {name: demo, version: '@VERSION'}\nsource: {url: ../demo-@VERSION.txt, sha256: '@SHA256'}\n\
         build: {number: @NUMBER}\noutputs:\n- package: {name: demo}\n\
         - {package: {name: extra, version: \"@VERSION\"}, about: {summary: since @OLD}}\n",
    ),
];

fn hash_text(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

/// A project in which `demo-VERSION.txt` contains `VERSION`, for each of `versions`.
fn create_project(versions: &[&str]) -> Project {
    versions.iter().fold(Project::new(), |project, version| project.with_file(&format!("demo-{version}.txt"), version))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        max_shrink_iters: 16,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn only_the_version_the_checksum_and_the_build_number_change(
        (file_name, template) in select(&TEMPLATES[..]),
        old in r"[0-4](\.[0-9]{1,2}){0,2}",
        new in r"[5-9](\.[0-9]{1,2}){0,3}(rc1)?",
        number in 0..2000,
        line_ending in select(&["\n", "\r\n"][..]),
        byte_order_mark in select(&["", "\u{feff}"][..]),
        has_final_newline: bool,
    ) {
        let format_recipe = |version: &str, number: i32| {
            let text = template
                .replace("@VERSION", version)
                .replace("@SHA256", &hash_text(version))
                .replace("@NUMBER", &number.to_string())
                .replace("@OLD", &old)
                .replace("@STALE", &hash_text(&old));
            let text = if has_final_newline { &text } else { text.trim_end() };
            format!("{byte_order_mark}{}", text.replace('\n', line_ending))
        };
        let path = format!("recipe/{file_name}");
        let project = create_project(&[&old, &new]).with_file(&path, format_recipe(&old, number));
        project.run(&format!("bump {new}")).assert_success();
        prop_assert_eq!(project.read(&path), format_recipe(&new, 0));
    }
}

#[test]
fn each_linux_platform_gets_its_checksum_and_any_other_a_warning() {
    let format_recipe = |version: &str, md5: &str| {
        let [x86, arm] = ["x86", "arm"].map(|name| hash_text(&format!("{version}-{name}")));
        format!(
            "{{% set version = '{version}' %}}\npackage: {{name: demo, version: '{{{{ version }}}}'}}\nsource:\n\
             \x20 url: ../demo-{{{{ version }}}}-x86.txt  # [not aarch64]\n\
             \x20 url: ../demo-{{{{ version }}}}-arm.txt  # [aarch64]\n\
             \x20 sha256: {x86}  # [linux and not aarch64]\n  sha256: {arm}  # [aarch64]\n  md5: {md5}  # [aarch64]\n\
             \x20 sha256: {}  # [win]\n",
            "f".repeat(64)
        )
    };
    let project =
        create_project(&["2-x86", "2-arm"]).with_file("recipe/meta.yaml", format_recipe("1", &"a".repeat(32)));
    project.run("bump 2").assert_success().assert_stderr_contains("meta.yaml:9: this checksum is unchanged");
    let md5 = hex::encode(md5::Md5::digest("2-arm"));
    assert_eq!(project.read("recipe/meta.yaml"), format_recipe("2", &md5));
}

#[test]
fn a_failure_leaves_the_recipe_unchanged() {
    let sha256 = hash_text("1.0");
    for (version, url, arguments, expected) in [
        ("1.0", "../demo-1.0.txt", "3.0", "demo-3.0.txt` does not exist"),
        ("1.0", "../demo-1.0.txt", "'2\" x'", "is not a conda version"),
        ("1.0", "../demo-1.0.txt", "", "pass the version"),
        ("1.0", "../demo-latest.txt", "2.0", "does not depend on the version"),
        ("${{ 1 }}.${{ 0 }}", "../demo-1.0.txt", "2.0", "cannot set the version"),
    ] {
        let recipe = format!("package: {{name: demo, version: '{version}'}}\nsource: {{url: {url}, sha256: {sha256}}}");
        let project = create_project(&["1.0", "2.0", "latest"]).with_file("recipe/recipe.yaml", &recipe);
        project.run(&format!("bump {arguments}")).assert_fails_with(expected);
        assert_eq!(project.read("recipe/recipe.yaml"), recipe);
    }
}

#[test]
fn the_default_is_the_newest_final_release_in_the_package_index() {
    let project = Project::new();
    let mut page = String::new();
    for (name, attribute) in [
        ("demo-1.2.tar.gz", ""),
        ("demo-1.9.tar.gz", ""),
        ("demo-1.10-py3-none-any.whl", ""),
        ("demo-1.10.tar.gz", ""),
        ("demo-2.0rc1.tar.gz", ""),
        ("demo-3.0.tar.gz", "data-yanked"),
    ] {
        project.write(&format!("site/packages/source/d/demo/{name}"), name);
        page += &format!("<a href='/packages/source/d/demo/{name}#sha256={}' {attribute}>", hash_text(name));
    }
    project.write("site/simple/demo/index.html", page);
    let server = Server::start(project.resolve_path("site"));
    let project = project.with_env("PIP_INDEX_URL", &format!("http://{}/simple", server.address));
    let url = format!("url: 'http://{}/packages/source/d/demo/demo-${{{{ version }}}}.tar.gz'", server.address);
    for origin in [url.as_str(), "pypi: demo, version: '${{ version }}'"] {
        let format_recipe = |version: &str, number: u32| {
            format!(
                "context: {{version: '{version}'}}\npackage: {{name: demo, version: '${{{{ version }}}}'}}\n\
                 source: {{{origin}, sha256: {}}}\nbuild: {{number: {number}}}\n",
                hash_text(&format!("demo-{version}.tar.gz"))
            )
        };
        project.write("recipe/recipe.yaml", format_recipe("1.2", 4));
        project.run("bump").assert_success().assert_stderr_contains("1.2 -> 1.10");
        assert_eq!(project.read("recipe/recipe.yaml"), format_recipe("1.10", 0));
        project.write("recipe/recipe.yaml", format_recipe("1.10", 4));
        project.run("bump").assert_success().assert_stderr_contains("already at 1.10");
        assert_eq!(project.read("recipe/recipe.yaml"), format_recipe("1.10", 4));
    }
}

#[test]
fn the_default_is_the_newest_git_tag_of_the_same_form() {
    let project = Project::new();
    let commit_and_tag = "git commit -q --allow-empty -m $tag; git tag -a -m $tag $tag";
    project
        .run_shell(&format!(
            "git init -q src; cd src; for tag in v1.2 v1.10 v1.9 v2.0rc1 docs-5; do {commit_and_tag}; done"
        ))
        .assert_success();
    let format_recipe = |version: &str| {
        let commit = project.run_shell(&format!("git -C src rev-list -1 v{version}")).assert_success().stdout;
        format!(
            "context: {{version: '{version}'}}\npackage: {{name: demo, version: '${{{{ version }}}}'}}\n\
             source:\n  git: ../src\n  tag: v${{{{ version }}}}\n  expected_commit: {commit}"
        )
    };
    project.write("recipe/recipe.yaml", format_recipe("1.2"));
    project.run("bump").assert_success();
    assert_eq!(project.read("recipe/recipe.yaml"), format_recipe("1.10"));
}

/// A project whose meta.yaml has version 1.2 and `sections`, in which `@SHA256` is the digest of `demo-1.2.txt`.
fn create_meta_project(sections: &str) -> Project {
    let header = "{% set version = '1.2' %}\npackage: {name: demo, version: '{{ version }}'}\n";
    let recipe = format!("{header}{}\n", sections.replace("@SHA256", &hash_text("1.2")));
    create_project(&["1.2", "1.3", "1.2-data", "1.3-data", "pinned"]).with_file("recipe/meta.yaml", recipe)
}

#[test]
fn a_main_source_that_stays_is_an_error_although_another_location_changes() {
    let data = "{url: '../demo-{{ version }}-data.txt', folder: data}";
    for sections in [
        format!("source: [{{url: ../demo-pinned.txt}}, {data}]"),
        format!("source: [{{git_url: ../repository, git_rev: abcdef0}}, {data}]"),
        format!("source:\n  - url: ../demo-pinned.txt  # [not aarch64]\n  - {data}  # [aarch64]"),
        "source: {url: [../demo-pinned.txt, '../demo-{{ version }}.txt']}".to_owned(),
        format!("source: [{data}, {{url: [../demo-pinned.txt, '../demo-{{{{ version }}}}.txt']}}]"),
    ] {
        let project = create_meta_project(&sections);
        let recipe = project.read("recipe/meta.yaml");
        project.run("bump 1.3").assert_fails_with("does not depend on the version");
        assert_eq!(project.read("recipe/meta.yaml"), recipe);
    }
}

#[test]
fn a_literal_version_is_replaced_in_the_main_source_of_each_platform_and_in_each_mirror() {
    for sections in [
        "source:\n  - {url: ../demo-1.2.txt, sha256: @SHA256}  # [not aarch64]\n\
         \x20 - url: ../demo-{{ version }}-data.txt  # [aarch64]",
        "source: {url: [../demo-1.2.txt, '../v{{ version }}/demo-{{ version }}.txt'], sha256: @SHA256}",
    ] {
        let project = create_meta_project(sections);
        let expected = project.read("recipe/meta.yaml").replace("1.2", "1.3");
        project.run("bump 1.3").assert_success();
        assert_eq!(project.read("recipe/meta.yaml"), expected.replace(&hash_text("1.2"), &hash_text("1.3")));
    }
}

#[test]
fn an_output_whose_own_source_stays_gets_a_warning() {
    let recipe = "context: {version: '1.2'}\nrecipe: {name: demo, version: '${{ version }}'}\noutputs:\n\
                  - {package: {name: demo}, source: {url: '../demo-${{ version }}.txt'}}\n\
                  - {package: {name: data}, source: {url: ../demo-pinned.txt}}";
    let project = create_project(&["1.3"]).with_file("recipe/recipe.yaml", recipe);
    project.run("bump 1.3").assert_success().assert_stderr_contains("demo-pinned.txt` of `data` is unchanged");
}

#[test]
fn build_numbers_keep_their_offsets_and_those_of_unchanged_versions() {
    let by_selector = "build:\n  number: @A  # [mpi == 'nompi']\n  number: @B  # [mpi != 'nompi']";
    let by_platform = "build:\n  number: @A  # [aarch64]\n  number: @B  # [not aarch64]";
    let by_condition = "{% set build = @B %}{% if mpi == 'nompi' %}{% set build = @A %}{% endif %}\n\
                        build: {number: {{ build }} }";
    let by_sum = "{% set build = @B %}{% if mpi == 'nompi' %}{% set build = @A + build %}{% endif %}\n\
                  build: {number: {{ build }} }";
    let by_output = "outputs:\n- {name: a, build: {number: @B}}\n- {name: mutex, version: '7', build: {number: @A}}";
    let shared = "{% set build = @A %}\noutputs:\n- {name: a, build: {number: {{ build }} } }\n\
                  - {name: mutex, version: '7', build: {number: {{ build }} } }";
    let unrendered = "build:\n  number: @A  # [osx]\n  number: @B  # [linux]";
    for (sections, old, expected, warning) in [
        (by_selector, "103", "100", None),
        (by_platform, "103", "0", None),
        (by_condition, "103", "100", None),
        (by_sum, "100", "100", None),
        (by_output, "5", "5", None),
        (shared, "5", "5", Some("meta.yaml:3: this build number is unchanged, because `mutex` uses it too")),
        (unrendered, "4", "4", Some("meta.yaml:4: this build number is unchanged, because no rendered variant")),
    ] {
        let project = create_meta_project(&sections.replace("@A", old).replace("@B", "3"))
            .with_file("recipe/conda_build_config.yaml", "mpi: [nompi, mpich]");
        let output = project.run("bump 1.3").assert_success();
        match warning {
            Some(warning) => output.assert_stderr_contains(warning),
            None => output.assert_output_lacks("warning"),
        };
        let actual = project.read("recipe/meta.yaml");
        assert!(actual.contains(&sections.replace("@A", expected).replace("@B", "0")), "{actual}");
    }
}

#[test]
fn the_version_of_an_r_package_keeps_its_hyphen() {
    let format_recipe = |version: &str| {
        format!(
            "{{% set version = '{version}' %}}\npackage:\n  name: r-demo\n  version: {{{{ version|replace('-', '_') }}}}\n\
             source:\n  url: ../demo-{{{{ version }}}}.txt\n  sha256: {}\n",
            hash_text(version)
        )
    };
    let project = create_project(&["1.2-4", "1.2-5", "1.3.0", "1.3-1"]);
    project.write("recipe/meta.yaml", format_recipe("1.2-3"));
    for (argument, expected) in [("1.2-4", "1.2-4"), ("1.2_5", "1.2-5"), ("1.3.0", "1.3.0"), ("1.3-1", "1.3-1")] {
        project.run(&format!("bump {argument}")).assert_success();
        assert_eq!(project.read("recipe/meta.yaml"), format_recipe(expected));
    }
    create_meta_project("").run("bump 1.2-4").assert_fails_with("`1.2-4` is not a conda version");
}

#[test]
fn an_unrendered_checksum_gets_a_warning_whatever_its_key() {
    let sections = format!(
        "{{% set digests = {{\n  'linux-64': '@SHA256',\n  'osx-64': '{}',\n}} %}}\n\
         source: {{url: '../demo-{{{{ version }}}}.txt', sha256: '{{{{ digests['linux-64'] }}}}'}}\n\
         about: {{dev_url: 'https://example.invalid/tree/{}'}}",
        "e".repeat(64),
        "f".repeat(40)
    );
    let output = create_meta_project(&sections).run("bump 1.3").assert_success();
    let output = output.assert_stderr_contains("meta.yaml:5: this checksum is unchanged, because no rendered variant");
    assert_eq!(output.stderr.matches("this checksum").count(), 1, "{output}");
}
