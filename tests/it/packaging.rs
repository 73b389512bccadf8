//! File selection for a package, and the metadata of those files.

use serde_json::json;

use crate::project::{Package, Project};

fn build_in_prefix(script: &str, sections: &str) -> Package {
    Project::with_script(&format!("cd $PREFIX\n{script}"), sections).build_package("")
}

#[test]
fn modes_are_normalized_and_headers_have_a_fixed_owner_and_mtime() {
    let project = Project::with_script(
        "cd $PREFIX; touch private open tool; chmod 0 private; chmod 666 open; chmod 4700 tool",
        "",
    );
    let package = project.build_package("--package-format tar-bz2");
    let listing = project
        .run_shell(&format!("TZ=UTC tar -tvf {} --force-local | grep -v info/ | tr -s ' '", package.quote_path()))
        .assert_success()
        .stdout;
    assert_eq!(
        listing,
        "-rw-r--r-- 0/0 0 2020-01-01 00:00 open\n-rw-r--r-- 0/0 0 2020-01-01 00:00 private\n-rwxr-xr-x 0/0 0 2020-01-01 00:00 tool\n"
    );
}

#[test]
fn symlinks_are_relative_and_have_the_digest_of_their_target() {
    let package = build_in_prefix(
        "mkdir a b; echo x > a/file; ln -s $PREFIX/a/file b/absolute; ln -s $PREFIX/a/none b/dangling; ln -s absolute b/twice",
        "",
    );
    assert_eq!(package.resolve_path("b/absolute").read_link().unwrap().to_str(), Some("../a/file"));
    assert_eq!(package.resolve_path("b/dangling").read_link().unwrap().to_str(), Some("../a/none"));
    assert_eq!(package.get_path_entry("b/twice")["sha256"], package.get_path_entry("a/file")["sha256"]);
}

#[test]
fn only_exact_matches_of_the_default_exclusions_are_dropped() {
    let package = build_in_prefix(
        "mkdir -p .git tools.git share/info conda-meta; touch .git/x tools.git/x .gitignore a.la data.lab share/info/dir conda-meta/x",
        "",
    );
    assert_eq!(package.list_files(), [".gitignore", "data.lab", "tools.git/x"]);
}

#[test]
fn unusual_file_names_are_preserved_and_unsupported_files_are_reported() {
    let long = "n".repeat(200);
    let project = Project::with_script(&format!("cd $PREFIX; mkdir {long}; touch 'é ü' -- -dash $'new\\nline' 'back\\slash' {long}/{long}; ln -s {long}/{long} link"), "").with_env("LC_ALL", "C");
    let package = project.build_package("");
    assert_eq!(package.list_files(), ["-dash", "back\\slash", "link", "new\nline", &format!("{long}/{long}"), "é ü"]);
    assert!(package.list_files().iter().all(|name| package.resolve_path(name).exists()));
    Project::with_script("touch $PREFIX/$'\\377'", "").run("build -r recipe").assert_fails_with("is not UTF-8");
    Project::with_script("mkfifo $PREFIX/pipe", "").run("build -r recipe").assert_fails_with("`pipe` is a pipe");
}

#[test]
fn the_prefix_is_detected_as_text_or_binary_and_the_recipe_can_override_the_mode() {
    let script = r#"echo '*' > .gitignore; echo $PREFIX | tee text ignored forced > copy.cfg; (echo $PREFIX; seq 100000; printf '\0') > late-nul
                    echo $PREFIX | iconv -t UTF-16 > wide; echo none > plain"#;
    let package = build_in_prefix(
        script,
        "  prefix_detection: {ignore: [ignored], force_file_type: {binary: [forced]}}\n  always_copy_files: ['*.cfg']",
    );
    let modes = ["text", "late-nul", "forced", "ignored", "plain"]
        .map(|path| package.get_path_entry(path)["file_mode"].clone());
    assert_eq!(json!(modes), json!(["text", "binary", "binary", null, null]));
    assert_eq!(package.get_path_entry("text")["prefix_placeholder"].as_str().unwrap().len(), 255);
    assert_eq!(package.get_path_entry("copy.cfg")["no_link"], true);
    assert!(
        package.format_warnings().contains("`wide` as UTF-16")
            && package.format_warnings().contains("binary data of `forced`, `late-nul`"),
        "{}",
        package.format_warnings()
    );
    Project::with_script("printf '%s\\0' $PREFIX > $PREFIX/a", "")
        .run("build -r recipe --error-prefix-in-binary")
        .assert_fails_with("binary data of `a`");
}

#[test]
fn post_process_rewrites_matching_files() {
    let package = build_in_prefix(
        "echo 'cc -I/old/x' | tee a.pc > b",
        "  post_process: [{files: ['*.pc'], regex: '-I/old/(\\w)', replacement: '-I$1'}]",
    );
    assert_eq!(package.read_text("a.pc"), "cc -Ix");
    assert_eq!(package.read_text("b"), "cc -I/old/x");
}

#[test]
fn files_of_a_dependency_are_excluded_unless_requested() {
    let project = Project::with_script(
        "test -e $PREFIX/linked; touch $PREFIX/own.txt",
        "  files: ['*.txt', linked]\n  always_include_files: [taken]\nrequirements: {host: [dep]}",
    );
    project.publish_dependency(
        "dep",
        "1",
        "cd $PREFIX; mkdir bin; touch dep.txt taken; echo 'touch $PREFIX/linked' > bin/.dep-post-link.sh",
        "",
    );
    assert_eq!(project.build_package("").list_files(), ["own.txt", "taken"]);
}

#[test]
fn license_files_are_found_and_symlinks_to_them_are_followed() {
    let about = "source: {path: src}\nabout: {license_file: [tool/TERMS, 'third/*.txt', OWN, ../OUTSIDE, '${{ PREFIX }}/made']}";
    let project = Project::with_script("echo made > $PREFIX/made", about)
        .with_file("recipe/src/TERMS", "terms")
        .with_file("recipe/src/third/a.txt", "a")
        .with_file("recipe/OWN", "own")
        .with_file("OUTSIDE", "outside");
    project.run_shell("mkdir recipe/src/tool; ln -s ../TERMS recipe/src/tool/TERMS").assert_success();
    let package = project.build_package("");
    assert!(!package.resolve_path("info/licenses/tool/TERMS").is_symlink());
    assert_eq!(
        ["tool/TERMS", "third/a.txt", "OWN", "OUTSIDE", "made"]
            .map(|name| package.read_text(&format!("info/licenses/{name}"))),
        ["terms", "a", "own", "outside", "made"]
    );
    project.run(&format!("verify {}", package.quote_path())).assert_success();
    project
        .run_shell("rm recipe/OWN; diecast build -r recipe")
        .assert_fails_with("the license file `OWN` does not exist");
}

#[test]
fn metadata_follows_the_specifications() {
    let project = Project::with_script("true", "about: {homepage: 'https://example.org', license: MIT}\nextra: {a: 1}")
        .with_file("recipe/.env", "private")
        .with_file("recipe/helper.txt", "kept");
    let package = project.build_package("--extra-meta run=7");
    let index = json!({"arch": "x86_64", "build": "hb0f4dca_0", "build_number": 0, "depends": [], "license": "MIT", "name": "demo", "platform": "linux",
                       "schema_version": 2, "subdir": "linux-64", "timestamp": 1_577_836_800_000_u64, "version": "1.0"});
    assert_eq!(package.read_info("index"), index);
    assert_eq!(package.read_info("about")["home"], json!("https://example.org"));
    assert_eq!(package.read_info("about")["extra"], json!({"a": 1, "run": "7"}));
    assert_eq!(package.read_info("used_build_tool")["name"], "diecast");
    assert!(
        package.resolve_path("info/recipe/helper.txt").exists()
            && package.resolve_path("info/recipe/rendered_recipe.yaml").exists()
            && !package.resolve_path("info/recipe/.env").exists()
    );
    assert!(package.format_warnings().contains("the package is empty"));
}

#[test]
fn an_epoch_before_1980_is_clamped_only_in_the_zip_headers() {
    let project = Project::with_script("echo $SOURCE_DATE_EPOCH > $PREFIX/a", "").with_env("SOURCE_DATE_EPOCH", "0");
    let package = project.build_package("");
    assert_eq!(package.read_text("a"), "0");
    project
        .run_shell(&format!("python3 -m zipfile -l {}", package.quote_path()))
        .assert_success()
        .assert_stdout_contains("1980-01-01");
}

#[test]
#[ignore = "reads and writes 4.3 GB; run with --ignored"]
fn a_payload_over_4_gib_opens_in_other_tools() {
    let project = Project::with_script("head -c 4300000000 /dev/urandom > $PREFIX/large", "");
    project.run_shell("diecast build -r recipe --package-format conda:1; unzip -tq output/linux-64/*.conda; python3 -m zipfile -t output/linux-64/*.conda").assert_success();
}
