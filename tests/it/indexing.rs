//! `index`: repodata formats, patch instructions and the HTML page.

use crate::project::{Project, compute_sha256, format_recipe};
use crate::server::Server;

fn create_channel() -> Project {
    let project = Project::new();
    project.publish_dependency("one", "1", "touch $PREFIX/one", "requirements: {run_exports: [one >=1]}");
    project.publish_dependency(
        "two",
        "1",
        "true",
        "requirements: {run: [one]}\nabout: {license: MIT, summary: '<img src=x onerror=\"document.title=1\"> & <b>bold</b>'}",
    );
    project.publish_dependency("three", "1", "true", "");
    project
}

#[test]
fn only_new_and_changed_packages_are_read() {
    let project = create_channel();
    project.run("index channel").assert_success().assert_stderr_contains("lists 3 packages; 0 read");
    project.run_shell("cp channel/linux-64/one-* copy; mv copy channel/linux-64/one-*; rm channel/linux-64/three-*; diecast index channel").assert_success().assert_stderr_contains("lists 2 packages; 1 read");
    project
        .run_shell("rm channel/linux-64/repodata_shards*; diecast index channel; ls channel/linux-64/repodata_shards*")
        .assert_success()
        .assert_stderr_contains("0 read");
    project.write("channel/linux-64/bad-1-0.conda", "no archive");
    project.run("index channel").assert_fails_with("bad-1-0.conda").assert_stderr_contains("lists 2 packages");
    assert_eq!(project.list_indexed_files("channel").len(), 2);
}

#[test]
fn a_build_resolves_from_shards_and_takes_their_run_exports() {
    let project = create_channel()
        .with_file("home/.condarc", "")
        .with_file("recipe/recipe.yaml", format_recipe("test -e $PREFIX/one", "requirements: {host: [one]}"));
    let server = Server::start(project.resolve_path("channel"));
    assert_eq!(project.build_package(&format!("-c http://{}", server.address)).read_depends(), ["one >=1"]);
    let requests = server.take_requests().join("\n");
    assert!(requests.contains("/linux-64/shards/") && !requests.contains("repodata.json"), "{requests}");
}

#[test]
fn patches_persist_across_later_updates() {
    let project = create_channel();
    let names = project.list_indexed_files("channel");
    let patch = serde_json::json!({
        "packages": { names[2].replace(".conda", ".tar.bz2"): { "depends": ["one <2"] } },
        "remove": [names[1]],
        "revoke": [names[0]],
    });
    project.write("fixes/linux-64/patch_instructions.json", r#"{"packages": {"a-1-0.tar.bz2": {"depends": 1}}}"#);
    project
        .run("index channel --patches fixes")
        .assert_fails_with("fixes/linux-64/patch_instructions.json` is not valid");
    project.write("fixes/linux-64/patch_instructions.json", patch.to_string());
    project.run("index channel --patches fixes").assert_success().assert_stderr_contains("lists 2 packages");
    project.publish_dependency("four", "1", "true", "");
    let repodata: serde_json::Value = serde_json::from_str(&project.read("channel/linux-64/repodata.json")).unwrap();
    assert_eq!(repodata["packages.conda"][&names[2]]["depends"][0], "one <2");
    assert_eq!(repodata["packages.conda"][&names[0]]["depends"][0], "package_has_been_revoked");
    assert_eq!(repodata["removed"][0], names[1]);
    assert_eq!(project.list_indexed_files("channel").len(), 3);
}

/// Loads `index.html` at a phone's width, searches it, and prints what a user would see.
const BROWSER_DRIVER: &str = r#"<iframe width=360 height=640 src="channel/index.html?q=BOLD+linux#two"></iframe><pre></pre>
<script>onload = () => {
    const page = frames[0].document;
    const describe = () => [
        page.querySelector("[role=status]").textContent,
        [...page.querySelectorAll("details")].filter(element => element.checkVisibility()).length + " visible",
        page.documentElement.scrollWidth <= 360 ? "fits" : "overflows",
    ].join(", ");
    const lines = [page.title, describe(), page.querySelector("main").innerText, page.images.length + " images"];
    for (const text of ["", "copy-9876"]) {
        page.querySelector("details[open]")?.removeAttribute("open");
        page.querySelector("input").value = text;
        page.querySelector("input").dispatchEvent(new Event("input"));
        lines.push(describe());
    }
    document.querySelector("pre").textContent = lines.join("\n");
}</script>"#;

#[test]
fn the_page_searches_10000_packages_in_chromium_at_a_phones_width() {
    let project = create_channel().with_file("driver.html", BROWSER_DRIVER);
    project.run("index channel --page").assert_success();
    project.publish_dependency("late", "1", "true", "");
    let page = project.read("channel/index.html");
    assert!(page.contains(r##"<a href="#one">one</a>"##));
    let section = regex::regex!(r#"(?s)<details id="late".*?</details>"#).find(&page).unwrap().as_str();
    let copies: String = (4..10_000).map(|index| section.replace("late", &format!("copy-{index}"))).collect();
    project.write("channel/index.html", page.replace("<main>", &format!("<main>{copies}")));
    let mut output = project.run_isolated(r#"
        cp -r channel driver.html "${served:=$(mktemp -d)}"; trap 'rm -r "$served"' EXIT
        HOME=$served chromium --headless --no-sandbox --disable-gpu --disable-background-networking --user-data-dir="$served/profile" \
            --allow-file-access-from-files --dump-dom "file://$served/driver.html"
    "#).assert_success();
    let sha256 =
        compute_sha256(&project.resolve_path("channel/linux-64").join(&project.list_indexed_files("channel")[3]));
    for expected in [
        "channel: a conda channel\n1 of 10000 packages, 1 visible, fits",
        "&lt;b&gt;bold&lt;/b&gt;",
        "/channel two",
        "License\nMIT",
        " UTC",
        &sha256,
        "0 images\n10000 of 10000 packages, 200 visible, fits\n1 of 10000 packages, 1 visible, fits",
    ] {
        output = output.assert_stdout_contains(expected);
    }
    project.write("channel/index.html", "mine");
    project.run("index channel --page").assert_fails_with("did not write");
    assert_eq!(project.read("channel/index.html"), "mine");
}
