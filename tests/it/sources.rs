//! Fetching, unpacking and patching.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::project::{Project, compute_sha256, format_recipe};
use crate::server::Server;

/// Copies the work directory into the package.
const COPY_SOURCES: &str = "rm -rf .git; cp -a . $PREFIX/";

fn write_recipe(project: &Project, source: &str) {
    project.write("recipe/recipe.yaml", format_recipe(COPY_SOURCES, &format!("source: {source}")));
}

fn write_meta_yaml(project: &Project, source: &str) {
    let recipe =
        format!("package: {{name: demo, version: '1'}}\nsource: {source}\nbuild: {{script: '{COPY_SOURCES}'}}");
    project.write("recipe/meta.yaml", recipe);
}

fn create_archive_project(create_script: &str, name: &str, extra: &str) -> Project {
    let project = Project::new();
    project.run_shell(&format!("mkdir recipe; {create_script}; mv {name} recipe/")).assert_success();
    write_recipe(&project, &format!("{{path: {name}, {extra}}}"));
    project
}

#[test]
fn the_usual_archives_are_unpacked_without_their_top_directory() {
    for name in ["a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz", "a.tar.zst", "a.zip"] {
        let pack = if name.ends_with("zip") {
            format!("python3 -m zipfile -c {name} top")
        } else {
            format!("tar -caf {name} top")
        };
        let package = create_archive_project(
            &format!("mkdir -p top/top; echo x > top/top/run; chmod +x top/top/run; echo '*' > top/.gitignore; {pack}"),
            name,
            "",
        )
        .build_package("");
        assert_eq!(package.list_files().join(" "), ".gitignore top/run", "{name}");
        assert_eq!(package.read_mode("top/run"), 0o755, "{name}");
    }
}

/// Creates a project with the archive `recipe/archive`, which contains `top/data`.
fn create_tar_project() -> Project {
    let project = Project::new().with_file("top/data", "x");
    project.run_shell("mkdir recipe; tar -czf recipe/archive top").assert_success();
    project
}

/// Builds a recipe with one source for each file name, and returns the names whose source was unpacked.
fn list_unpacked_names<'a>(names: &[&'a str], write_sources: fn(&Project, &str), directory_key: &str) -> Vec<&'a str> {
    let project = create_tar_project();
    let mut sources = Vec::new();
    for (index, name) in names.iter().enumerate() {
        project.run_shell(&format!("cp recipe/archive recipe/{name}")).assert_success();
        sources.push(format!("{{url: {name}, {directory_key}: d{index}}}"));
    }
    write_sources(&project, &format!("[{}]", sources.join(", ")));
    let package = project.build_package("");
    let mut unpacked_names = Vec::new();
    for (index, name) in names.iter().enumerate() {
        if !package.resolve_path(&format!("d{index}/{name}")).exists() {
            assert_eq!(package.read_text(&format!("d{index}/data")), "x", "{name}");
            unpacked_names.push(*name);
        }
    }
    unpacked_names
}

#[test]
fn each_format_has_its_own_archive_extensions() {
    let both = "a.7z a.tar a.tar.bz2 a.tar.gz a.tar.lzma a.tar.xz a.tar.Z a.tar.zst a.tgz a.zip";
    let only_meta_yaml = "a.deb a.rpm a.tar.z a.ZIP";
    let only_recipe_yaml = "a.tar.lz a.taz a.taZ a.tbz a.tbz2 a.tlz a.txz a.tz2 a.tzst";
    let all_names = format!("{both} {only_meta_yaml} {only_recipe_yaml} a.crate a.gz a.jar a.zip.sig");
    let names: Vec<&str> = all_names.split(' ').collect();
    assert_eq!(list_unpacked_names(&names, write_meta_yaml, "folder").join(" "), format!("{both} {only_meta_yaml}"));
    assert_eq!(
        list_unpacked_names(&names, write_recipe, "target_directory").join(" "),
        format!("{both} {only_recipe_yaml}")
    );
}

#[test]
fn a_meta_yaml_unpacks_by_the_rules_of_conda_build() {
    let project = create_tar_project();
    project.run_shell("cp recipe/archive recipe/a.tgz; python3 -m zipfile -c recipe/a.whl top").assert_success();
    for (source, expected) in [
        ("{url: archive, fn: b.tgz}", "data"),
        ("{url: a.tgz, fn: b.bin}", "b.bin"),
        ("{path: a.tgz}", "a.tgz"),
        ("{url: a.tgz, no_hoist: true}", "top/data"),
        ("{url: a.tgz, no_hoist: false}", "top/data"),
        ("{url: a.whl}", "a.whl top/data"),
        ("{url: a.whl, fn: b.whl, folder: d}", "d/b.whl d/top/data"),
    ] {
        write_meta_yaml(&project, source);
        assert_eq!(project.build_package("").list_files().join(" "), expected, "{source}");
    }
}

/// Responds to every request with `body` and a `Content-Disposition` header for `file_name`. Returns the address.
fn serve_attachment(body: Vec<u8>, file_name: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nContent-Disposition: attachment; filename=\"{file_name}\"\r\n\
         Connection: close\r\n\r\n",
        body.len()
    );
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
        }
    });
    address
}

#[test]
fn content_disposition_identifies_an_archive_only_in_a_recipe_yaml() {
    let project = create_tar_project();
    let archive = project.resolve_path("recipe/archive");
    let address = serve_attachment(std::fs::read(&archive).unwrap(), "a.tar.gz");
    let source = format!("url: 'http://{address}/download?id=1', sha256: '{}'", compute_sha256(&archive));
    write_meta_yaml(&project, &format!("{{{source}}}"));
    assert_eq!(project.build_package("").list_files(), ["download"]);
    project.run_shell("rm recipe/meta.yaml; mkdir given; mv recipe/archive given/a.tgz").assert_success();
    write_recipe(&project, &format!("{{{source}}}"));
    assert_eq!(project.build_package("--offline").list_files(), ["data"]);
    for options in ["", "--offline --sources given"] {
        project.run_shell("rm -rf cache").assert_success();
        assert_eq!(project.build_package(&format!("--force {options}")).list_files(), ["data"], "{options}");
    }
    project.run_shell("mv given/a.tgz given/renamed").assert_success();
    assert_eq!(project.build_package("--offline --sources given").list_files(), ["download"]);
    write_recipe(&project, &format!("{{{source}, file_name: named}}"));
    assert_eq!(project.build_package("").list_files(), ["named"]);
}

#[test]
fn a_filter_leaves_no_directories_of_unselected_files() {
    let project = Project::new();
    let setup = "mkdir -p recipe/top/{a/empty,b/c}; cd recipe; touch top/{a/one,b/c/two}; tar -czf a.tgz top";
    project.run_shell(setup).assert_success();
    for origin in ["url: a.tgz", "path: a.tgz", "path: top"] {
        for (filter, expected) in [
            ("[]", "a a/empty a/one b b/c b/c/two"),
            ("[a/*]", "a a/one"),
            ("{exclude: [b/*]}", "a a/empty a/one"),
            ("{exclude: [a/empty, '*two']}", "a a/one"),
        ] {
            let source = format!("source: {{{origin}, filter: {filter}}}");
            project.write(
                "recipe/recipe.yaml",
                format_recipe("echo $(find * | LC_ALL=C sort) > $PREFIX/listing", &source),
            );
            assert_eq!(project.build_package("").read_text("listing"), expected, "{source}");
        }
    }
}

#[test]
fn content_digests_are_verified_before_patches() {
    // From conda-build's `compute_content_hash` for this tree.
    let sha256 = "2ad88cfd2b4d437dddb7b6cc39442311ad951990b061afb0defd3f955ec9c63f";
    let sha512 = "9071c0f6cef8cbef0478ba2bfa57fedf5a2d583f9b82a527bc568a6da8a8aae68827066c7b612a33c4838a892453d0e7a723c3f57c32026378d6969b531ab89d";
    let project = Project::new()
        .with_file("recipe/top/a/text", "1\r\n2\r3\n")
        .with_file("recipe/top/a.bin", b"\xff\r\n")
        .with_file("recipe/top/a/zero", "")
        .with_file("recipe/top/skipped/file", "")
        .with_file("recipe/top/version", "1\n")
        .with_file("recipe/fix.patch", "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+new\n");
    project.run_shell("cd recipe; mkdir top/empty; ln -s a top/link; tar -czf a.tgz top").assert_success();
    let digests = format!("content_sha256: {sha256}, content_sha512: {sha512}, patches: [fix.patch]");
    for origin in ["url: a.tgz", "path: top, folder: sub"] {
        write_meta_yaml(&project, &format!("{{{origin}, {digests}, content_hash_skip: [skipped/, version]}}"));
        project.build_package("");
        write_meta_yaml(&project, &format!("{{{origin}, {digests}, content_hash_skip: [skipped, version]}}"));
        project.run("build -r recipe").assert_fails_with(&format!("expected content_sha256 {sha256}"));
    }
}

#[test]
fn a_source_key_without_an_effect_is_reported() {
    let project = create_tar_project();
    for key in ["hg_url", "hg_tag", "svn_url", "svn_rev", "svn_ignore_externals", "svn_username", "svn_password"] {
        write_meta_yaml(&project, &format!("{{{key}: value}}"));
        project.run("build -r recipe").assert_fails_with(&format!("`{key}` in `source` is not supported"));
    }
    for (source, exit_code, expected) in [
        ("{git_url: a, git_tag: b, git_branch: c}", 1, "at most one of `git_rev`"),
        ("{url: archive, content_sha384: abc}", 1, "content_sha384 digest has 96"),
        ("{url: archive, git_tag: v1}", 0, "`git_tag` has no effect in a source with `url`"),
        ("{path: ../top, md5: c4ca4238a0b923820dcc509a6f75849b}", 0, "`md5` is not verified"),
        ("{path: ../top, fn: name}", 0, "the file name `name` has no effect"),
    ] {
        write_meta_yaml(&project, source);
        project.run("build -r recipe").assert_exit_code(exit_code).assert_stderr_contains(expected);
    }
    project.run_shell("rm recipe/meta.yaml").assert_success();
    write_recipe(&project, "{path: archive, filter: [a]}");
    project.run("build -r recipe").assert_success().assert_stderr_contains("`filter` has no effect");
}

#[test]
fn a_tilde_stands_for_the_home_directory() {
    let project = Project::new().with_file("home/code/data", "x");
    project.run_shell("cd home/code; git init -q; git add .; git commit -qm first").assert_success();
    for source in ["{path: ~/code}", "{url: ~/code/data}", "{git_url: ~/code}"] {
        write_meta_yaml(&project, source);
        assert_eq!(project.build_package("").list_files(), ["data"], "{source}");
    }
}

#[test]
fn several_entries_at_the_root_keep_their_level() {
    let project = create_archive_project(
        "mkdir d; touch d/a b; python3 -m zipfile -c a.zip d b",
        "a.zip",
        "target_directory: sub",
    );
    assert_eq!(project.build_package("").list_files(), ["sub/b", "sub/d/a"]);
}

#[test]
fn no_archive_writes_outside_the_work_directory() {
    let archives = [
        ("a.tar", "touch f; tar -cPf a.tar --transform 's,^,../,' f"),
        (
            "a.tar",
            "mkdir outside real; ln -s \"$PWD/outside\" link; touch real/f; tar -cf a.tar link --transform 's,^real,link,' real/f",
        ),
        ("a.zip", "python3 -c \"import zipfile; zipfile.ZipFile('a.zip', 'w').writestr('../f', '')\""),
    ];
    for (name, create_script) in archives {
        let project = create_archive_project(create_script, name, "");
        project.run("build -r recipe").assert_fails_with("cannot unpack");
        assert!(!project.resolve_path("outside/f").exists());
    }
}

#[test]
fn a_directory_is_copied_with_its_symlinks_and_without_ignored_files_or_output() {
    let project =
        Project::new().with_file("recipe/.gitignore", "*.o\n").with_file("recipe/a.o", "").with_file("recipe/d/a", "");
    write_recipe(&project, "{path: .}");
    project.run_shell("ln -s nowhere recipe/dangling; ln -s d recipe/directory").assert_success();
    let first = project.build_package("--output-dir recipe/out");
    assert_eq!(first.list_files(), [".gitignore", "d/a", "dangling", "directory", "recipe.yaml"]);
    assert!(first.resolve_path("directory").is_symlink());
    assert_eq!(
        project.build_package("--force").sha256,
        first.sha256,
        "an earlier output directory must not affect the package"
    );
}

#[test]
fn sources_without_checksums_that_share_a_name_are_cached_separately() {
    let project = Project::new().with_file("site/one/data", "1").with_file("site/two/data", "2");
    let address = Server::start(project.resolve_path("site")).address;
    let meta = format!(
        "package: {{name: demo, version: 1}}\nsource: [{{url: 'http://{address}/one/data', folder: a}}, {{url: 'http://{address}/two/data', folder: b}}]\nbuild: {{script: '{COPY_SOURCES}'}}"
    );
    project.write("recipe/meta.yaml", meta);
    let package = project.build_package("");
    assert_eq!(package.read_text("a/data"), "1");
    assert_eq!(package.read_text("b/data"), "2");
    project.write("site/one/data", "3");
    assert_eq!(project.build_package("").read_text("a/data"), "3");
}

#[test]
fn urls_are_tried_in_order_and_a_supplied_file_avoids_the_download() {
    let project = Project::new().with_file("site/data", "x");
    let server = Server::start(project.resolve_path("site"));
    let digest = compute_sha256(&project.resolve_path("site/data"));
    write_recipe(
        &project,
        &format!(
            "{{url: ['http://{0}/missing', 'http://{0}/data'], sha256: {digest}, file_name: named}}",
            server.address
        ),
    );
    assert_eq!(project.build_package("--sources site --offline").read_text("named"), "x");
    assert!(server.take_requests().is_empty());
    project.run_shell("rm -rf cache").assert_success();
    assert_eq!(project.build_package("").read_text("named"), "x");
}

#[test]
fn a_pypi_source_is_found_by_its_digest() {
    let project = Project::new().with_file("site/files/my_data-1.0-py3-none-any.whl", "x");
    let server = Server::start(project.resolve_path("site"));
    let digest = compute_sha256(&project.resolve_path("site/files/my_data-1.0-py3-none-any.whl"));
    project.write(
        "site/simple/my-data/index.html",
        format!("<a href=\"../../files/my_data-1.0-py3-none-any.whl#sha256={digest}\">x</a>"),
    );
    let project = project.with_env("PIP_INDEX_URL", &format!("http://{}/simple", server.address));
    write_recipe(&project, &format!("{{pypi: My_Data, version: '1.0', sha256: {digest}}}"));
    assert_eq!(project.build_package("").list_files(), ["my_data-1.0-py3-none-any.whl"]);
    write_recipe(&project, &format!("{{pypi: My_Data, version: '1.0', sha256: '{}'}}", "1".repeat(64)));
    project.run("build -r recipe").assert_fails_with(&digest);
}

#[test]
fn a_pypi_source_needs_no_hash_in_the_index_and_only_an_equal_version() {
    let names = ["data-1.0.0-py3-none-any.whl", "data-1.0.0-cp313-cp313-linux_x86_64.whl"];
    let project = Project::new();
    for name in names {
        project.write(&format!("site/{name}"), name);
    }
    project.write("site/simple/data/index.html", names.map(|name| format!("<a href='/{name}#md5=0'>x</a>")).concat());
    let server = Server::start(project.resolve_path("site"));
    let project = project.with_env("PIP_INDEX_URL", &format!("http://{}/simple", server.address));
    for name in names {
        let sha256 = compute_sha256(&project.resolve_path(&format!("site/{name}")));
        write_recipe(&project, &format!("{{pypi: data, version: '1.0', sha256: '{sha256}'}}"));
        assert_eq!(project.build_package("").list_files(), [name]);
    }
    write_recipe(&project, &format!("{{pypi: data, version: '1.0', sha256: '{}'}}", "1".repeat(64)));
    project.run("build -r recipe").assert_fails_with("checksum mismatch");
}

fn create_git_project() -> Project {
    let project = Project::new();
    let history = "git init -q sub; (cd sub; echo inner > s; git add .; git commit -qm s)
                   git init -q repo; cd repo; echo one > v; git submodule add -q ../sub; git add .; git commit -qm 1; git tag v1.0
                   echo two > v; git commit -qam 2; git checkout -qb side; echo three > v; git commit -qam 3; git checkout -q main";
    project.run_shell(history).assert_success();
    project
}

#[test]
fn git_sources_follow_their_reference() {
    let project = create_git_project();
    let first = project.run_shell("git -C repo rev-parse v1.0").assert_success().stdout;
    for (reference, expected) in [
        ("", "two"),
        ("tag: v1.0", "one"),
        ("branch: side, depth: 1", "three"),
        (&format!("rev: '{}'", first.trim()), "one"),
    ] {
        write_recipe(&project, &format!("{{git: ../repo, {reference}}}"));
        let package = project.build_package("");
        assert_eq!(package.read_text("v"), expected, "{reference}");
        assert_eq!(package.read_text("sub/s"), "inner", "{reference}");
    }
    write_recipe(&project, "{git: ../repo, branch: main}");
    project.build("");
    project.run_shell("cd repo; echo moved > v; git commit -qam 4").assert_success();
    assert_eq!(project.build_package("").read_text("v"), "moved");
    write_recipe(&project, "{git: ../repo, tag: v9}");
    project.run("build -r recipe").assert_fails_with("v9");
}

#[test]
fn git_sources_work_with_sha256_worktrees_pull_requests_and_explicit_bare_repositories() {
    let project = Project::new().with_file("home/.gitconfig", "[safe]\nbareRepository = explicit\n");
    let setup = "git init -q --object-format=sha256 repo; cd repo; echo main > v; git add .; git commit -qm 1
        git worktree add -q --detach ../worktree; cd ../worktree; echo pull > v; git commit -qam 2
        git update-ref refs/pull/1/head HEAD; echo worktree > v; git commit -qam 3";
    project.run_shell(setup).assert_success();
    for (source, expected) in [
        ("{git_url: ../repo}", "main"),
        ("{git_url: ../repo, git_rev: refs/pull/1/head}", "pull"),
        ("{git_url: ../worktree, git_depth: 1}", "worktree"),
    ] {
        write_meta_yaml(&project, source);
        assert_eq!(project.build_package("").read_text("v"), expected, "{source}");
    }
}

#[test]
fn a_fetched_pull_request_is_available_offline() {
    let project = Project::new();
    let setup = "git init -q repo; cd repo; git commit -qm 1 --allow-empty; git checkout -q --detach
        echo pull > v; git add .; git commit -qm 2; git update-ref refs/pull/1/head HEAD; git update-server-info";
    project.run_shell(setup).assert_success();
    let address = Server::start(project.resolve_path("repo")).address;
    write_recipe(&project, &format!("{{git: 'http://{address}/.git', rev: refs/pull/1/head}}"));
    for options in ["", "--offline --force"] {
        assert_eq!(project.build_package(options).read_text("v"), "pull", "{options}");
    }
}

#[test]
fn git_variables_have_the_values_of_conda_build() {
    let script = "echo $GIT_DESCRIBE_HASH $GIT_DESCRIBE_TAG_PEP440 $GIT_BUILD_STR > $PREFIX/values";
    let recipe =
        format!("package: {{name: demo, version: '1'}}\nsource: {{git_url: ../repo}}\nbuild: {{script: {script}}}");
    let project = Project::new().with_file("recipe/meta.yaml", recipe);
    let setup = "git init -q repo; cd repo; for i in 1 2; do git commit -qm $i --allow-empty; done; git rev-parse HEAD";
    let commit = project.run_shell(setup).assert_success().stdout;
    let hash = &commit[..7];
    assert_eq!(project.build_package("").read_text("values"), format!("g{hash}"));
    project.run_shell("git -C repo tag v1.0 HEAD~").assert_success();
    assert_eq!(project.build_package("").read_text("values"), format!("g{hash} v1.0.post1+{hash} 1_g{hash}"));
}

#[test]
fn each_variant_gets_its_own_checkout() {
    let project = create_git_project().with_file("recipe/variants.yaml", "branch: [main, side]");
    write_recipe(&project, "{git: ../repo, branch: '${{ branch }}'}");
    assert_eq!(project.build("").iter().map(|package| package.read_text("v")).collect::<Vec<_>>(), ["two", "three"]);
}

#[test]
fn a_meta_yaml_template_reads_its_repository_and_files() {
    let meta = "package: {name: demo, version: '{{ GIT_DESCRIBE_TAG[1:] }}.{{ GIT_DESCRIBE_NUMBER }}'}\nsource: {git_url: ../repo}
build: {script: 'echo {{ load_file_regex(load_file=\"v\", regex_pattern=\"t(..)\").group(1) }} $GIT_DESCRIBE_TAG > $PREFIX/seen'}";
    let package = create_git_project().with_file("recipe/meta.yaml", meta).build_package("");
    assert_eq!(package.read_info("index")["version"], "1.0.1");
    assert_eq!(package.read_text("seen"), "wo v1.0");
}

fn create_patch_project(patch: &str) -> Project {
    let project = Project::new()
        .with_file("recipe/src/a", "0\n1\n2\n3\n4\n5\n6\n7\n")
        .with_file("recipe/src/d/other", "")
        .with_file("recipe/fix.patch", patch);
    project.write(
        "recipe/recipe.yaml",
        format_recipe(
            &format!("find . -type f -newer d/other | sort > ../newer; mv ../newer .; {COPY_SOURCES}"),
            "source: {path: src, patches: [fix.patch]}",
        ),
    );
    project
}

#[test]
fn patches_apply_wherever_gnu_patch_would() {
    let format_patch =
        |old: &str, new: &str| format!("--- {old}\n+++ {new}\n@@ -2,5 +2,5 @@\n 1\n 2\n-3\n+three\n 4\n 5\n");
    let plain = format_patch("a/a", "b/a");
    let cases = [
        ("p1", plain.clone()),
        ("p0", format_patch("a.orig", "a")),
        ("p2", format_patch("x/y/a", "x/z/a")),
        ("moved", plain.replace("-2,5 +2,5", "-40,5 +40,5")),
        ("drifted", plain.replace(" 1\n", " one\n")),
        ("crlf", plain.replace('\n', "\r\n")),
        (
            "commits",
            format!(
                "From 1\nSubject: a\n\n{}-- \n2.40\n\nFrom 2\n\n{}",
                plain.replace("three", "drei"),
                plain.replace("-3", "-drei")
            ),
        ),
        (
            "context",
            "*** a/a\n--- b/a\n***************\n*** 3,5 ****\n  2\n! 3\n  4\n--- 3,5 ----\n  2\n! three\n  4\n"
                .to_owned(),
        ),
    ];
    for (name, patch) in cases {
        let package = create_patch_project(&patch).build_package("");
        assert_eq!(package.read_text("a"), "0\n1\n2\nthree\n4\n5\n6\n7", "{name}");
        assert_eq!(package.read_text("newer"), "./a", "{name}");
    }
}

#[test]
fn patches_add_rename_and_change_modes() {
    let added = "--- /dev/null\n+++ b/d/a\n@@ -0,0 +1 @@\n+new\n";
    assert_eq!(
        create_patch_project(added).build_package("").read_text("d/a"),
        "new",
        "a file with the same name at the root must not determine the strip level"
    );
    let renamed = "diff --git a/a b/d/run\nold mode 100644\nnew mode 100755\nsimilarity index 100%\nrename from a\nrename to d/run\n";
    let package = create_patch_project(renamed).build_package("");
    assert_eq!(package.list_files().join(" "), "d/other d/run newer");
    assert_eq!(package.read_mode("d/run"), 0o755);
}

#[test]
fn a_patch_that_changes_nothing_fails() {
    for (patch, message) in [
        ("just words\n", "does not apply"),
        ("--- a/a\n+++ b/a\n@@ -1,3 +1,3 @@\n x\n-y\n+z\n x\n", "in `a`"),
        ("--- a/b\n+++ b/b\n@@ -1 +1 @@\n-y\n+z\n", "`b` does not exist"),
    ] {
        create_patch_project(patch)
            .run("build -r recipe")
            .assert_fails_with(message)
            .assert_stderr_contains("recipe.yaml:");
    }
}

#[test]
fn a_patch_that_is_already_applied_is_skipped_with_a_warning_each_time() {
    let project = create_patch_project("--- a/a\n+++ b/a\n@@ -2,3 +2,3 @@\n 1\n-two\n+2\n 3\n");
    for _ in 0..2 {
        project.run("build -r recipe").assert_success().assert_stderr_contains("is skipped: it is already applied");
    }
    assert_eq!(project.build_package("").read_text("a"), project.read("recipe/src/a").trim_end());
}

#[test]
fn a_plain_diff_may_mention_binary_files() {
    let project = create_patch_project(
        "Binary files a/x.pyc and b/x.pyc differ\n--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n-0\n+zero\n 1\n",
    );
    assert!(project.build_package("").read_text("a").starts_with("zero\n1"));
}

#[test]
fn a_patch_may_come_from_an_earlier_source() {
    let project = Project::new()
        .with_file("recipe/patches/fix", "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+2\n")
        .with_file("recipe/src/a", "1\n");
    write_recipe(&project, "[{path: patches}, {path: src, patches: ['${{ SRC_DIR }}/fix']}]");
    assert_eq!(project.build_package("").read_text("a"), "2");
}
