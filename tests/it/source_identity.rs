//! A build gets the sources that its recipe currently specifies, regardless of the cache's contents.

use crate::project::{Package, Project, compute_sha256, format_recipe};
use crate::server::{Fault, Server};

/// Creates a project whose server has `data-1` and `data-2`, also as releases of the Python package `data`.
fn serve_releases() -> (Project, Server) {
    let project = Project::new();
    let server = Server::start(project.resolve_path("www"));
    let mut links = String::new();
    for version in ["1", "2"] {
        let name = format!("data-{version}-py3-none-any.whl");
        project.write(&format!("www/{name}"), version);
        links += &format!(
            "<a href=\"/{name}#sha256={}\">a</a>",
            compute_sha256(&project.resolve_path(&format!("www/{name}")))
        );
    }
    project.write("www/simple/data/index.html", links);
    (project.with_env("PIP_INDEX_URL", &format!("http://{}/simple", server.address)), server)
}

fn write_recipe(project: &Project, source: &str) {
    project.write("recipe/recipe.yaml", format_recipe("cat data-* > $PREFIX/version", &format!("source: {source}")));
}

/// Returns a source for each kind of download, with the digest of version 1.
fn list_sources(project: &Project, server: &Server, version: &str) -> [String; 3] {
    let first = project.resolve_path("www/data-1-py3-none-any.whl");
    let url = format!("http://{}/data-{version}-py3-none-any.whl", server.address);
    [
        format!("{{url: '{url}', sha256: '{}'}}", compute_sha256(&first)),
        format!("{{pypi: data, version: '{version}', sha256: '{}'}}", compute_sha256(&first)),
        format!("{{url: '{url}', md5: c4ca4238a0b923820dcc509a6f75849b}}"),
    ]
}

#[test]
fn a_version_bump_with_the_old_checksum_fails_with_a_warm_cache() {
    let (project, server) = serve_releases();
    for (old, new) in list_sources(&project, &server, "1").iter().zip(list_sources(&project, &server, "2")) {
        write_recipe(&project, old);
        assert_eq!(project.build_package("").read_text("version"), "1");
        write_recipe(&project, &new);
        project.run("build -r recipe").assert_exit_code(1).assert_stderr_contains(if new.contains("md5") {
            "md5"
        } else {
            "sha256"
        });
        project.run("build -r recipe --offline").assert_fails_with("not in the cache");
        write_recipe(&project, old);
        assert_eq!(project.build_package("--offline --force").read_text("version"), "1");
    }
}

#[test]
fn a_supplied_file_is_reported_and_substitutes_only_for_its_own_url() {
    let (project, server) = serve_releases();
    project.run_shell("mkdir given; cp www/data-1-* given").assert_success();
    write_recipe(&project, &list_sources(&project, &server, "1")[0]);
    for _ in 0..2 {
        project
            .run("build -r recipe --sources given")
            .assert_success()
            .assert_stderr_contains("`given/data-1-py3-none-any.whl` stood in for `http://");
    }
    assert_eq!(server.take_requests(), Vec::<String>::new());
    // The file did not come from the URL, so neither the download nor the build is a cache hit without `--sources`.
    server.inject_fault("data-1", Fault::Status(404), 100);
    project.run("build -r recipe").assert_fails_with("404");
    server.clear_faults();
    for source in &list_sources(&project, &server, "2")[..2] {
        write_recipe(&project, source);
        project.run("build -r recipe --sources given").assert_fails_with("cannot be substituted");
    }
}

#[test]
fn a_local_file_is_checked_on_every_build() {
    let project = Project::new().with_file("data-1", "1");
    write_recipe(
        &project,
        &format!("{{url: ../data-1, sha256: '{}'}}", compute_sha256(&project.resolve_path("data-1"))),
    );
    project.build_package("");
    project.write("data-1", "2");
    project.run("build -r recipe").assert_fails_with("checksum mismatch");
}

#[test]
fn tags_and_branches_follow_upstream() {
    for depth in ["-1", "1"] {
        let project = Project::new();
        let select_reference = |reference: &str| {
            let source = format!("source: {{git: ../upstream, depth: {depth}, {reference}}}");
            project.write(
                "recipe/recipe.yaml",
                format_recipe("git describe --tags --always > $PREFIX/tag; cp file $PREFIX", &source),
            );
        };
        let format_commit_script =
            |text: &str| format!("cd upstream; echo {text} > file; git add .; git commit -qm {text};");
        project
            .run_shell(&format!(
                "git init -q upstream; {} git tag old; git tag v1; git branch fix",
                format_commit_script("first")
            ))
            .assert_success();
        select_reference("tag: v1");
        assert_eq!(project.build_package("").read_text("file"), "first");
        select_reference("branch: fix");
        project.build_package("");
        project.run_shell("cd upstream; git tag -d old v1; git tag new").assert_success();
        assert_eq!(project.build_package("").read_text("tag"), "new", "depth {depth}");
        project
            .run_shell(&format!("{} git tag v1; git branch -D fix; git branch fix/one", format_commit_script("second")))
            .assert_success();
        project.run("build -r recipe").assert_exit_code(1);
        for reference in ["tag: v1", "branch: fix/one", "rev: fix/one"] {
            select_reference(reference);
            assert_eq!(project.build_package("").read_text("file"), "second", "{reference}");
        }
        select_reference("rev: old");
        project.run("build -r recipe").assert_fails_with("has no `old`");
    }
}

#[test]
fn tracked_files_survive_ignore_patterns() {
    let project = Project::with_script("cp -r . $PREFIX/tree", "source: {path: ../project/part}");
    let setup = "mkdir -p project/part/{build,data,vendor}; cd project; git init -q; cd part
        printf 'build/\\n*.dat\\nvendor\\n' > .gitignore; touch build/tracked data/tracked.dat vendor/{own.c,own.o}
        git -C vendor init -q; git -C vendor add own.c; git -C vendor commit -qm first
        git add -f . 2>/dev/null; touch build/untracked data/untracked.dat";
    project.run_shell(setup).assert_success();
    let expected = ["tree/.gitignore", "tree/build/tracked", "tree/data/tracked.dat", "tree/vendor/own.c"];
    assert_eq!(project.build_package("").list_files(), expected);
}

#[test]
fn scripts_get_the_git_description_of_a_worktree() {
    let recipe = "package: {name: demo, version: '{{ GIT_DESCRIBE_TAG_PEP440 }}'}\nsource: {path: ../worktree}
build: {script: 'sh version.sh; git log -1 --format=%s > $PREFIX/subject'}";
    let project = Project::new().with_file("recipe/meta.yaml", recipe);
    let setup = "git init -q main; cd main; echo 'echo $GIT_DESCRIBE_NUMBER > $PREFIX/number' > version.sh; git add .
        git commit -qm first; git tag 1.2; git worktree add -q ../worktree; git -C ../worktree commit -q --allow-empty -m second";
    project.run_shell(setup).assert_success();
    let package = project.build_package("");
    assert!(package.read_info("index")["version"].as_str().unwrap().starts_with("1.2.post1+"));
    assert_eq!([package.read_text("number"), package.read_text("subject")], ["1", "second"]);
}

#[test]
fn an_output_directory_excludes_only_its_own_files_from_a_source() {
    let project = Project::with_script("cp -r . $PREFIX/tree", "source: {path: ../project}");
    for path in ["logs/module.py", "noarch/code.c", "wheels/README"] {
        project.write(&format!("project/{path}"), "");
    }
    let first = project.build_package("--output-dir project");
    assert_eq!(first.list_files(), ["tree/logs/module.py", "tree/noarch/code.c", "tree/wheels/README"]);
    assert!(!project.build_package("--output-dir project").was_built());
}

#[test]
fn a_log_may_be_written_into_the_source() {
    let project = Project::with_script("seq 1000; touch $PREFIX/a", "source: {path: .}");
    project
        .run_shell(
            "diecast build -v -r recipe > recipe/build.log 2>&1; diecast build -r recipe > recipe/build.log 2>&1",
        )
        .assert_success();
    assert!(project.read("recipe/build.log").contains("unchanged"));
    project.run_shell("diecast build -v -r recipe 2>&1 | tee recipe/build.log").assert_success();
}

#[test]
fn verify_distinguishes_sources_with_the_same_label() {
    let sources = "source: [{path: data, filter: [a]}, {path: data, filter: {exclude: [a]}, target_directory: rest}]";
    let project = Project::with_script("cp -r . $PREFIX/tree", sources)
        .with_file("recipe/data/a", "")
        .with_file("recipe/data/b", "");
    let package = project.build_package("");
    assert_eq!(package.list_files(), ["tree/a", "tree/rest/b"]);
    project.run(&format!("verify {}", package.quote_path())).assert_success();
}

#[test]
fn a_misspelled_origin_is_an_error() {
    let project = Project::new()
        .with_file("recipe/meta.yaml", "package: {name: demo, version: '1'}\nsource: {pth: ., folder: a}");
    project.run("build -r recipe").assert_fails_with("unknown key `pth`");
}

#[test]
fn git_gives_the_same_output_in_a_script_as_in_the_checkout() {
    let query = "git describe --tags --dirty; git -C library describe --tags; git branch --show-current; git ls-files";
    let project = Project::new().with_file(
        "project/recipe/recipe.yaml",
        format_recipe(&format!("({query}) > $PREFIX/state"), "source: {path: ..}"),
    );
    let setup =
        "for name in library upstream; do git init -q $name; git -C $name commit -q --allow-empty -m $name; done
        git -C library tag v5; git clone -q --shared upstream clone; mv clone/.git project; cd project
        git -c protocol.file.allow=always submodule -q add \"$PWD/../library\" library
        diecast lock -r recipe; git add .; git commit -qm release; git tag v1; touch new";
    project.run_shell(setup).assert_success();
    for change in ["true", "git add new", "git checkout -qb release", "git -C library tag -am newer v6"] {
        let expected = project.run_shell(&format!("cd project; {change}; {query}")).assert_success().stdout;
        let report = project.run("build -r project/recipe --json").assert_success().parse_json();
        let package = Package::from_outcome(&report[0]);
        assert_eq!(package.read_text("state"), expected.trim_end(), "{change}");
    }
}

#[test]
fn a_cached_checkout_gets_new_tags() {
    let script = "git describe --tags --always --match 'v*' > $PREFIX/version";
    let project = Project::with_script(script, "source: {git: ../upstream}");
    project
        .run_shell(
            "git init -q upstream; cd upstream; git commit -q --allow-empty -m first; git tag -am nightly nightly",
        )
        .assert_success();
    assert_ne!(project.build_package("").read_text("version"), "v1");
    project.run_shell("git -C upstream tag v1").assert_success();
    assert_eq!(project.build_package("").read_text("version"), "v1");
}

#[test]
fn a_meta_yaml_gets_the_contents_of_lfs_files() {
    let recipe =
        "package: {name: demo, version: '1'}\nsource: {git_url: ../upstream}\nbuild: {script: cp a.dat $PREFIX}";
    let project = Project::new().with_file("recipe/meta.yaml", recipe);
    let setup = "git init -q upstream; cd upstream; git lfs install --local; git lfs track '*.dat'
        echo payload > a.dat; git add .; git commit -qm first";
    project.run_shell(setup).assert_success();
    assert_eq!(project.build_package("").read_text("a.dat"), "payload");
}

#[test]
fn submodules_get_the_contents_of_their_lfs_files() {
    let project = Project::with_script("cp library/a.dat $PREFIX", "source: {git: ../upstream, lfs: true}");
    let setup = "git init -q library; cd library; git lfs install --local; git lfs track '*.dat'
        echo payload > a.dat; git add .; git commit -qm first; cd ..
        git init -q upstream; cd upstream; git submodule -q add ../library; git commit -qm first";
    project.run_shell(setup).assert_success();
    assert_eq!(project.build_package("").read_text("a.dat"), "payload");
}

#[test]
fn braces_in_an_ignore_file_are_literal() {
    let project =
        Project::with_script("cp * $PREFIX", "source: {path: ../source}").with_file("source/.gitignore", "a.{h,c}");
    assert_eq!(
        project.with_file("source/a.h", "").with_file("source/a.{h,c}", "").build_package("").list_files(),
        ["a.h"]
    );
}

#[test]
fn a_download_invalidates_the_substitution_of_a_supplied_file() {
    let (project, server) = serve_releases();
    project.run_shell("mkdir given; cp www/data-1-* given").assert_success();
    let build = |version: &str, options: &str| {
        write_recipe(&project, &list_sources(&project, &server, version)[0]);
        project.run(&format!("build -r recipe {options}"))
    };
    build("2", "--sources given").assert_success();
    build("1", "").assert_success();
    build("2", "--sources given").assert_fails_with("cannot be substituted");
}

#[test]
fn a_similar_block_does_not_make_a_patch_count_as_applied() {
    let source = "top\nfirst\nlock\ncheck\ncopy\nreturn 1\nend 1\nsecond\nlock\ntrace\ncopy\nreturn 2\nend 2\n";
    let patch = "--- a/a\n+++ b/a\n@@ -7,6 +7,7 @@\n end 1\n second\n lock\n+check\n copy\n return 2\n end 2\n";
    let project = Project::with_script("true", "source: {path: ../source, patches: [fix.patch]}");
    project
        .with_file("source/a", source)
        .with_file("recipe/fix.patch", patch)
        .run("build -r recipe")
        .assert_fails_with("does not apply");
}
