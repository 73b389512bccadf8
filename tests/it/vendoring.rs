//! cargo, Go and npm dependencies without the network. The tools are from conda-forge, and the registries are local.

use serde_json::{Value, json};

use crate::project::{Package, Project, format_recipe};
use crate::sbom::{find_component, read_sbom};
use crate::server::{Fault, Server};

const TOKEN: &str = "token-that-must-not-leak";
const RUST_SECTIONS: &str = "source: {path: src}\nrequirements: {build: [rust]}";
const LOCK_HEADER: &str = "version = 4\n";
const MANIFEST_HEADER: &str = "[package]\nname = 'demo'\nversion = '1.0.0'\nedition = '2021'\n";
const CARGO_INSTALL: &str = "cargo install --debug --no-track --root $PREFIX";

/// Gives `project` a server for `www/`, and makes that the user's mirror for all three tools.
fn add_registries(project: Project) -> (Project, Server) {
    let server = Server::start(project.resolve_path("www"));
    let url = format!("http://{}", server.address);
    project.write(
        "home/.cargo/config.toml",
        format!(
            "source.crates-io.replace-with = 'mirror'\nregistries.mirror.index = 'sparse+{url}/mirror/'\n\
             registries.team.index = 'sparse+{url}/team/'"
        ),
    );
    project.write("home/.cargo/credentials.toml", format!("registries.team.token = '{TOKEN}'"));
    project.write("home/.npmrc", format!("registry={url}/npm/\n//{}/npm/:_authToken=${{NPM_TOKEN}}", server.address));
    let cargo_home = project.resolve_path("home/.cargo");
    let project = project
        .with_env("CARGO_HOME", cargo_home.to_str().unwrap())
        .with_env("GOPROXY", &format!("{url}/empty,{url}/go"))
        .with_env("npm_config_registry", "")
        .with_env("NPM_TOKEN", TOKEN)
        .with_env("SERVER_URL", &url)
        .with_env("REGISTRIES", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/registries.py"));
    (project, server)
}

/// A project whose build environment has empty files in place of the tools, for scripts that do not run them.
fn create_stub_project(script: &str) -> (Project, Server) {
    let project = Project::with_script(script, "source: {path: src}\nrequirements: {build: [tools]}");
    project.publish_dependency("tools", "1", "mkdir -p $PREFIX/bin; touch $PREFIX/bin/{cargo,go,npm}", "");
    add_registries(project)
}

/// Runs `registries.py` with `arguments`, and returns the lock file entry.
fn publish_package(project: &Project, arguments: &str) -> String {
    project.run_shell(&format!("python3 \"$REGISTRIES\" {arguments}")).assert_success().stdout
}

fn read_record(package: &Package) -> Value {
    package.read_info("recipe/build_record")
}

/// Asserts that `package` is cached, that it builds again without a request, and that it passes `verify`.
fn assert_repeatable(project: &Project, server: &Server, package: &Package) {
    assert!(!project.build_package("").was_built());
    server.take_requests();
    project.run(&format!("verify {} --offline", package.quote_path())).assert_success();
    assert_eq!(server.take_requests(), [""; 0]);
}

fn assert_token_is_not_stored(project: &Project, package: &Package) {
    let directory = crate::project::quote_path(&package.resolve_path(""));
    project.run_shell(&format!("grep -r {TOKEN} output {directory}")).assert_exit_code(1);
}

#[test]
fn cargo_builds_a_patched_workspace_below_the_top_from_mirrors_and_private_registries() {
    let script = format!(
        "export CARGO_HOME=$BUILD_PREFIX/.cargo; ! grep -r {TOKEN} $BUILD_DIR/{{.cargo,home,vendor}} || exit 1
         {CARGO_INSTALL} --path rust/demo --locked; {CARGO_INSTALL} --path rust/demo --force",
        TOKEN = &TOKEN[1..]
    );
    let sections = "source: {path: src, patches: [lock.patch]}\nrequirements: {build: [rust]}";
    let (project, server) = add_registries(Project::with_script(&script, sections).with_conda_forge());
    let own_entry = "\n[[package]]\nname = \"demo\"\nversion = \"1.0.0\"\ndependencies = [\"secret\", \"words\"]\n";
    let common = [LOCK_HEADER, own_entry, &publish_package(&project, "crate secret 0.1.0 team")].concat();
    project.write("old/rust/Cargo.lock", common.clone() + &publish_package(&project, "crate words 1.0.0"));
    project.write("new/rust/Cargo.lock", common + &publish_package(&project, "crate words 1.1.0"));
    project.run_shell("diff -ru old new > recipe/lock.patch || mv old recipe/src").assert_success();
    project.write("recipe/src/rust/Cargo.toml", "[workspace]\nmembers = ['demo']\nresolver = '2'");
    let dependencies = "[dependencies]\nwords = '1'\nsecret = {version = '0.1', registry = 'team'}";
    project.write("recipe/src/rust/demo/Cargo.toml", [MANIFEST_HEADER, dependencies].concat());
    project.write("recipe/src/rust/demo/src/main.rs", r#"fn main() { print!("{} {}", words::NAME, secret::NAME) }"#);
    server.inject_fault("team/config.json", Fault::Status(401), 1);

    let package = project.build_package("");
    assert_eq!(package.execute("bin/demo").stdout, "words 1.1.0 secret 0.1.0");
    let requests = server.take_requests();
    let authorized: Vec<_> = requests.iter().filter(|request| request.contains(TOKEN)).collect();
    assert!(authorized.len() == 2 && authorized.iter().all(|request| request.contains("/team/")), "{requests:?}");
    assert!(read_record(&package)["vendored"]["rust/Cargo.lock"].is_string());
    assert_token_is_not_stored(&project, &package);
    assert_repeatable(&project, &server, &package);
}

#[test]
fn cargo_builds_a_git_dependency_with_a_workspace_and_a_submodule() {
    let script = format!("{CARGO_INSTALL} --path . --locked; {CARGO_INSTALL} --path . --force");
    let (project, server) = add_registries(Project::with_script(&script, RUST_SECTIONS).with_conda_forge());
    let url = format!("http://{}/upstream.git", server.address);
    project.write("upstream/Cargo.toml", "[workspace]\nmembers = ['crates/words']\npackage.version = '2.0.0'");
    project.write("upstream/crates/words/Cargo.toml", "[package]\nname = 'words'\nversion.workspace = true");
    project.write(
        "upstream/crates/words/src/lib.rs",
        r#"pub const NAME: &str = concat!(include_str!("../../../absolute/a"), include_str!("../../../relative/a"));"#,
    );
    let commit = project
        .run_shell(
            "publish() { git clone -q --bare $1 www/$1.git; git -C www/$1.git update-server-info; }
             commit() { git -C $1 add -A; git -C $1 commit -qm message; }
             for name in first second; do git init -q $name; printf $name > $name/a; commit $name; publish $name; done
             git init -q upstream; git -C upstream remote add origin $SERVER_URL/upstream.git
             git -C upstream submodule -q add $SERVER_URL/first.git absolute
             git -C upstream submodule -q add ../second.git relative
             commit upstream; git -C upstream rev-parse HEAD
             echo invalid > upstream/crates/words/src/lib.rs; commit upstream; publish upstream",
        )
        .assert_success()
        .stdout;
    let commit = commit.trim();
    // cargo fetches a full commit hash differently from this host, which the user's git redirects to the server.
    let github_url = "https://github.com/example/upstream.git";
    project.write(
        "home/.gitconfig",
        format!("[url \"http://{}/\"]\ninsteadOf = https://github.com/example/", server.address),
    );
    // If a redirect is missing, git fails without a request to that host.
    let project = project.with_env("GIT_ALLOW_PROTOCOL", "http:file");
    let mut manifest = format!("{MANIFEST_HEADER}[dependencies]\n");
    let mut lock_entries = String::new();
    let mut lock_names = Vec::new();
    for (name, url, key, value) in [
        ("by_branch", url.as_str(), "branch", "main"),
        ("by_tag", &url, "tag", "moved"),
        ("by_rev", github_url, "rev", commit),
    ] {
        manifest += &format!("{name} = {{package = 'words', git = '{url}', {key} = '{value}'}}\n");
        let source = format!("git+{url}?{key}={value}");
        lock_entries += &format!("[[package]]\nname = 'words'\nversion = '2.0.0'\nsource = '{source}#{commit}'\n");
        lock_names.push(format!("words 2.0.0 ({source})"));
    }
    project.write("recipe/src/Cargo.toml", manifest);
    project.write(
        "recipe/src/src/main.rs",
        r#"fn main() { print!("{} {} {}", by_branch::NAME, by_tag::NAME, by_rev::NAME) }"#,
    );
    let own_entry = format!("[[package]]\nname = 'demo'\nversion = '1.0.0'\ndependencies = {lock_names:?}\n");
    project.write("recipe/src/Cargo.lock", [LOCK_HEADER, &own_entry, &lock_entries].concat());
    let package = project.build_package("");
    assert_eq!(package.execute("bin/demo").stdout, "firstsecond firstsecond firstsecond");
    assert_eq!(read_record(&package)["vendored_components"][0]["digest"], format!("git:{commit}"));
    assert_repeatable(&project, &server, &package);
}

#[test]
fn a_cargo_project_without_a_lock_file_is_pinned_by_the_record_and_by_diecast_lock() {
    let script = format!("rm -r .cargo; {CARGO_INSTALL} --path .");
    let (project, server) = add_registries(Project::with_script(&script, RUST_SECTIONS).with_conda_forge());
    let manifest = format!("# {}\n{MANIFEST_HEADER}[dependencies]\nwords = '1'\n", server.address);
    project.write("recipe/src/Cargo.toml", &manifest);
    project.write("recipe/src/src/main.rs", r#"fn main() { print!("{}", words::NAME) }"#);
    // Resolution would fail if it ran the program that the project names.
    project.write("recipe/src/.cargo/config.toml", "build.rustc-wrapper = '/bin/false'");
    publish_package(&project, "crate words 1.0.0");
    let first = project.build_package("--output-dir first");
    assert_eq!(first.execute("bin/demo").stdout, "words 1.0.0");
    assert_eq!(project.build_package("--offline").sha256, first.sha256);

    publish_package(&project, "crate words 1.1.0");
    project.run(&format!("verify {} --sources recipe", first.quote_path())).assert_success();
    project.run("lock -r recipe").assert_success();
    assert!(project.read("recipe/diecast.lock").contains("version = \"1.1.0\""));
    publish_package(&project, "crate words 1.2.0");
    assert_eq!(project.build_package("--locked").execute("bin/demo").stdout, "words 1.1.0");

    project.write("recipe/src/Cargo.toml", manifest.replace("words = '1'", "words = '1.2'"));
    project.run("build -r recipe --locked").assert_fails_with("it has no `Cargo.lock` for these manifests");
}

/// The output of `command` in a build that has `package` and none of the user's configuration.
fn query_default_registry(package: &str, command: &str) -> String {
    let sections = format!("requirements: {{build: [{package}]}}");
    let project = Project::with_script(&format!("{command} > $PREFIX/result"), &sections).with_conda_forge();
    project.build_package("").read_text("result")
}

#[test]
fn go_builds_from_the_users_proxies_and_go_licenses_finds_the_modules() {
    let script =
        "go mod download; go build -o $PREFIX/bin/demo; go-licenses save . --ignore demo --save_path $PREFIX/licenses";
    let sections = "source: {path: src}\nrequirements: {build: [go-nocgo, go-licenses]}";
    let (project, server) = add_registries(Project::with_script(script, sections).with_conda_forge());
    project.write("recipe/src/go.sum", publish_package(&project, "module example.org/Team/words v1.0.0"));
    project.write("recipe/src/go.mod", "module demo\ngo 1.21\nrequire example.org/Team/words v1.0.0");
    project.write(
        "recipe/src/main.go",
        "package main\nimport \"example.org/Team/words\"\nfunc main() { print(words.Name) }",
    );
    let package = project.build_package("");
    assert_eq!(package.execute("bin/demo").stderr, "example.org/Team/words");
    assert!(package.list_files().contains(&"licenses/example.org/Team/words/LICENSE".to_owned()));
    assert!(!project.build_package("").was_built());
    assert_eq!(server.take_requests().len(), 4);
}

#[test]
fn npm_installs_from_a_lock_file_with_and_without_resolved_urls() {
    let script = "npm ci; node -p 'require(\"words\") + require(\"@team/more\")' > $PREFIX/result
                  rm -r node_modules; npm pack; npm install --global --prefix $PREFIX demo-1.0.0.tgz";
    let sections = "source: {path: src}\nrequirements: {build: [nodejs]}";
    let (project, server) = add_registries(Project::with_script(script, sections).with_conda_forge());
    let manifest = r#"{"name": "demo", "version": "1.0.0", "dependencies": {"words": "^1", "@team/more": "^2"}}"#;
    let registry = query_default_registry("nodejs", "npm config get registry");
    let first = publish_package(&project, &format!("tarball words 1.0.0 {}", registry.trim_end_matches('/')));
    let second = publish_package(&project, "tarball @team/more 2.0.0");
    project.write("recipe/src/package.json", manifest);
    project.write(
        "recipe/src/package-lock.json",
        format!(r#"{{"lockfileVersion": 3, "packages": {{"": {manifest}, {first}, {second}}}}}"#),
    );
    let package = project.build_package("");
    assert_eq!(package.read_text("result"), "words 1.0.0@team/more 2.0.0");
    assert!(package.list_files().contains(&"lib/node_modules/demo/node_modules/@team/more/index.js".to_owned()));
    let requests = server.take_requests();
    assert!(requests.len() == 2 && requests.iter().all(|request| request.contains(TOKEN)), "{requests:?}");
    assert_token_is_not_stored(&project, &package);
    assert_repeatable(&project, &server, &package);

    project.write("recipe/recipe.yaml", format_recipe("npm install unlocked", sections));
    project.run("build -r recipe").assert_fails_with("`--allow-network` enables it");
}

#[test]
fn the_sbom_of_a_maturin_wheel_is_reproducible() {
    let sections =
        "  wheel: {project: .}\nsource: {path: src}\nrequirements: {build: [rust], host: [python 3.12.*, maturin]}";
    let (project, _server) = add_registries(Project::with_script("true", sections).with_conda_forge());
    let own_entry = "[[package]]\nname = 'demo'\nversion = '1.0.0'\ndependencies = ['words']\n";
    let lock_text = [LOCK_HEADER, own_entry, &publish_package(&project, "crate words 1.0.0")].concat();
    project.write("recipe/src/rust/Cargo.lock", lock_text);
    project.write("recipe/src/rust/Cargo.toml", [MANIFEST_HEADER, "[dependencies]\nwords = '1'"].concat());
    project.write("recipe/src/rust/src/main.rs", "fn main() {}");
    project.write(
        "recipe/src/pyproject.toml",
        "build-system = {requires = ['maturin'], build-backend = 'maturin'}\nproject = {name = 'demo', version = '1.0'}\n\
         tool.maturin = {manifest-path = 'rust/Cargo.toml', bindings = 'bin'}",
    );
    let package = project.build_package("--check-reproducible");
    let path = package.list_files().into_iter().find(|path| path.ends_with(".cyclonedx.json")).unwrap();
    let sbom: Value = serde_json::from_str(&package.read_text(&path)).unwrap();
    assert_eq!(sbom["components"][0]["name"], "words");
    let check_record = "import base64, csv, hashlib, sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1])
for path, digest, _ in csv.reader(wheel.read(wheel.namelist()[-1]).decode().splitlines()[:-1]):
    assert digest == \"sha256=\" + base64.urlsafe_b64encode(hashlib.sha256(wheel.read(path)).digest()).decode()[:-1]
    print(path)";
    project
        .run_shell(&format!("python3 -c '{check_record}' \"$(find output -name '*.whl')\""))
        .assert_success()
        .assert_stdout_contains(".cyclonedx.json");
}

#[test]
fn a_checksum_mismatch_is_an_error_with_a_warm_cache_too() {
    let (project, _server) = create_stub_project("touch $PREFIX/file");
    for (file_name, arguments, template) in [
        ("Cargo.lock", "crate words ", "ENTRY"),
        ("go.sum", "module example.org/words v", "ENTRY"),
        ("package-lock.json", "tarball words ", r#"{"packages": {ENTRY}}"#),
    ] {
        let path = format!("recipe/src/{file_name}");
        let text = template.replace("ENTRY", &publish_package(&project, &format!("{arguments}1.0.0")));
        publish_package(&project, &format!("{arguments}1.1.0"));
        project.write(&path, &text);
        assert_eq!(project.build_package("").format_warnings(), "[]");
        project.write(&path, text.replace("1.0.0", "1.1.0"));
        project.run("build -r recipe").assert_fails_with("checksum mismatch for `").assert_stderr_contains(file_name);
        project.write(&path, text);
    }
}

#[test]
fn a_damaged_download_is_fetched_again_and_offline_needs_one_fetch() {
    let (project, server) = create_stub_project("cp $BUILD_DIR/vendor/cargo/*/words-1.0.0/src/lib.rs $PREFIX");
    project.write("recipe/src/Cargo.lock", publish_package(&project, "crate words 1.0.0"));
    project.run("build -r recipe --offline").assert_fails_with("`words 1.0.0` is not in the cache");
    let expected = project.build_package("").sha256;
    project.run_shell("for path in cache/downloads-v1/dependency-*; do echo x > $path; done").assert_success();
    assert_eq!(project.build_package("--force").sha256, expected);
    assert_eq!(server.take_requests().len(), 4);
    assert_eq!(project.build_package("--force --offline").sha256, expected);
}

#[test]
fn a_cargo_mirror_can_be_a_git_index_or_a_local_registry() {
    let (project, server) = create_stub_project("ls $BUILD_DIR/vendor/cargo/crates-io > $PREFIX/crates");
    let index_url = url::Url::from_file_path(project.resolve_path("www/mirror")).unwrap();
    for (name, location, request_count) in [
        ("first", format!("registry = '{index_url}'"), 1),
        // A relative path starts at the parent of `CARGO_HOME`.
        ("second", "local-registry = '../www/mirror/files'".to_owned(), 0),
    ] {
        project.write("recipe/src/Cargo.lock", publish_package(&project, &format!("crate {name} 1.0.0")));
        project.run_shell("cd www/mirror; git init -q; git add -A; git commit -qm message").assert_success();
        project.write("home/.cargo/config.toml", format!("source.crates-io.replace-with = 'a'\nsource.a.{location}"));
        assert_eq!(project.build_package("").read_text("crates"), format!("{name}-1.0.0"));
        assert_eq!(server.take_requests().len(), request_count);
    }
}

#[test]
fn an_invalid_credentials_file_is_not_quoted() {
    let (project, _server) = create_stub_project("touch $PREFIX/file");
    project.write("recipe/src/Cargo.lock", publish_package(&project, "crate words 1.0.0"));
    project.write("home/.cargo/credentials.toml", format!("\nregistries.team = '{TOKEN}'"));
    project.run("build -r recipe").assert_stderr_contains("on line 2").assert_output_lacks(TOKEN);
}

#[test]
fn a_fixture_that_cannot_be_fetched_is_a_warning_and_the_build_is_not_cached() {
    let (project, server) = create_stub_project("ls $BUILD_DIR/vendor/cargo/crates-io > $PREFIX/crates");
    project.write("recipe/src/Cargo.lock", publish_package(&project, "crate words 1.0.0"));
    project.write("recipe/src/tests/invalid/Cargo.lock", "[");
    project.write("recipe/src/tests/fixture/Cargo.lock", publish_package(&project, "crate other 1.0.0"));
    for fault in [Fault::Status(404), Fault::CorruptBody] {
        server.inject_fault("other-1.0.0", fault, 1);
        let package = project.build_package("");
        assert_eq!(package.read_text("crates"), "words-1.0.0");
        assert!(package.format_warnings().contains("without 1 of the dependencies in `tests/fixture/Cargo.lock`"));
    }
    assert_eq!(project.build_package("").read_text("crates"), "other-1.0.0\nwords-1.0.0");
    assert!(!project.build_package("").was_built());
}

#[test]
fn nothing_is_fetched_without_the_tool_with_the_network_or_for_a_project_that_vendors() {
    let script = "test ! -e $BUILD_DIR/.cargo";
    let (project, server) = create_stub_project(script);
    let entry = publish_package(&project, "crate words 1.0.0");
    project.write("recipe/src/Cargo.lock", &entry);
    project.build_package("--allow-network");
    for sections in ["source: {path: src}", "  network: true\nsource: {path: src}\nrequirements: {build: [tools]}"] {
        project.write("other/recipe.yaml", format_recipe(script, &sections.replace("src", "../recipe/src")));
        project.run("build -r other").assert_success();
    }
    project.write("recipe/src/tests/Cargo.lock", publish_package(&project, "crate other 1.0.0"));
    let sha256 = entry.rsplit('"').nth(1).unwrap();
    for (path, contents) in [
        (".cargo/config.toml", "source.crates-io.replace-with = 'own'\nsource.own.directory = 'own'".to_owned()),
        ("own/words/.cargo-checksum.json", format!(r#"{{"package": "{sha256}"}}"#)),
        ("vendor.tar.xz", String::new()),
    ] {
        project.write(&format!("recipe/src/{path}"), contents);
        assert!(read_record(&project.build_package("")).get("vendored").is_none());
        project.run_shell(&format!("rm recipe/src/{path}")).assert_success();
    }
    assert_eq!(server.take_requests(), [""; 0]);
}

#[test]
fn lock_files_cannot_name_local_files_and_private_modules_reach_no_proxy() {
    let (project, server) = create_stub_project("test ! -e $BUILD_DIR/vendor");
    let project = project.with_env("GOPRIVATE", "example.org");
    let commit = project
        .run_shell("git init -q local; git -C local commit -q --allow-empty -m a; git -C local rev-parse HEAD")
        .stdout;
    let url = url::Url::from_file_path(project.resolve_path("local")).unwrap();
    let crate_entry = publish_package(&project, "crate words 1.0.0 team");
    project.write("www/team/config.json", format!(r#"{{"dl": "{url}/../www/team/files/{{crate}}-1.0.0.crate"}}"#));
    let git_entry = format!("[[package]]\nname = 'a'\nversion = '1.0.0'\nsource = 'git+{url}#{}'", commit.trim());
    project.write("recipe/src/git/Cargo.lock", git_entry);
    project.write("recipe/src/registry/Cargo.lock", crate_entry);
    project.write("recipe/src/go.sum", publish_package(&project, "module example.org/words v1.0.0"));
    project.write("outside.lock", publish_package(&project, "crate other 1.0.0"));
    project.run_shell("ln -s \"$PWD/outside.lock\" recipe/src/Cargo.lock").assert_success();
    let warnings = project.build_package("").format_warnings();
    for expected in ["the scheme `file`", "is a `file:` URL", "`GOPRIVATE`"] {
        assert!(warnings.contains(expected), "{warnings}");
    }
    assert_eq!(server.take_requests().len(), 1);
}

#[test]
fn an_output_gets_the_dependencies_of_its_base_but_none_that_a_script_has_added() {
    let (project, server) = create_stub_project("");
    project.write("recipe/src/Cargo.lock", publish_package(&project, "crate words 1.0.0"));
    project.write("recipe/added.lock", publish_package(&project, "crate other 1.0.0"));
    project.write(
        "recipe/recipe.yaml",
        "recipe: {version: '1'}
outputs:
- staging: {name: base}
  source: {path: src}
  build: {script: cat $RECIPE_DIR/added.lock >> Cargo.lock}
- package: {name: demo}
  inherit: base
  requirements: {build: [tools]}
  build: {script: ls $BUILD_DIR/vendor/cargo/crates-io > $PREFIX/crates}",
    );
    assert_eq!(project.build_package("").read_text("crates"), "words-1.0.0");
    assert_eq!(server.take_requests().len(), 2);
}

#[test]
fn the_sbom_lists_vendored_components_also_after_a_cached_script() {
    let (project, server) = create_stub_project("touch $PREFIX/file");
    let project = project.with_tools();
    project.write("recipe/src/Cargo.toml", MANIFEST_HEADER);
    project.write("recipe/src/Cargo.lock", LOCK_HEADER.to_owned() + &publish_package(&project, "crate words 1.0.0"));
    project.write("recipe/src/go.sum", publish_package(&project, "module example.org/words v1.2.0"));
    let entry = publish_package(&project, "tarball @team/words 2.0.0");
    project.write("recipe/src/package-lock.json", format!(r#"{{"packages": {{{entry}}}}}"#));
    let first = project.build_package("--output-dir first");
    project.edit_file("recipe/recipe.yaml", "source:", "about: {summary: Changed}\nsource:");
    let package = project.build_package("");
    assert_eq!(read_record(&package)["vendored_components"], read_record(&first)["vendored_components"]);
    assert_repeatable(&project, &server, &package);

    let document = read_sbom(&project, &package.quote_path());
    for (purl, algorithm) in [("pkg:cargo/words@1.0.0", "SHA-256"), ("pkg:npm/%40team/words@2.0.0", "SHA-512")] {
        let component = find_component(&document, &format!("vendored:{purl}"));
        assert_eq!(component["purl"], purl);
        assert_eq!(component["hashes"][0]["alg"], algorithm);
        assert_eq!(component["licenses"][0]["expression"], "MIT");
    }
    let module = find_component(&document, "vendored:pkg:golang/example.org/words@v1.2.0");
    let digest = module["properties"][0]["value"].as_str().unwrap();
    assert!(digest.starts_with("h1:") && project.read("recipe/src/go.sum").contains(digest));

    for (spec, expected) in [
        ("words <2", json!(["words 1.0.0 cargo"])),
        ("example.org/words<v1.3", json!(["example.org/words 1.2.0 go"])),
        ("example.org/words >=1.3", Value::Null),
        ("@team/words", json!(["@team/words 2.0.0 npm"])),
    ] {
        let matches = project.run(&format!("channel query output --json --built-with '{spec}'")).assert_success();
        assert_eq!(matches.parse_json()[0]["built_with"], expected, "{spec}");
    }
}
