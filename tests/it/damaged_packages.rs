//! `publish` and `index` refuse packages that are damaged, misnamed or in the wrong subdir.

use crate::planning::create_channel_project;
use crate::project::Project;

const FILE_STEM: &str = "demo-1.0-hb0f4dca_0";
const SCRIPT: &str = "seq 50000 > $PREFIX/data; ln -s data $PREFIX/link";

/// Runs `damage` in `bad/linux-64`, a copy of the indexed `output`, and expects `message` from both commands.
#[track_caller]
fn assert_refused(project: &Project, damage: &str, message: &str) {
    project
        .run_shell(&format!("rm -rf bad; cp -a output bad; diecast index bad; cd bad/linux-64; {damage}"))
        .assert_success();
    project.run("publish channel bad --to there").assert_fails_with(message);
    assert!(!project.resolve_path("there").exists(), "{damage}");
    project.run("index bad").assert_fails_with(message);
    assert_eq!(project.list_indexed_files("bad"), [""; 0], "{damage}");
}

fn create_project(format: &str) -> Project {
    let project = Project::with_script(SCRIPT, "");
    project.publish_dependency("intact", "1", "true", "");
    project.build(&format!("--package-format {format}"));
    project
}

#[test]
fn a_damaged_misnamed_or_misplaced_conda_file_is_refused() {
    let project = create_project("conda");
    let overwrite = |offset: &str| format!("printf XXXX | dd of={FILE_STEM}.conda bs=1 seek={offset} conv=notrunc");
    // The zip file is valid, and only its zstd stream is truncated.
    let truncate_stream = format!(
        "unzip -q *.conda; truncate -s -9 pkg-*; rm *.conda; zip -0qm {FILE_STEM}.conda *.tar.zst metadata.json"
    );
    for (damage, message) in [
        (overwrite("5000"), "is damaged"),
        (overwrite("$(grep -abom1 format_version *.conda | cut -d: -f1)"), "metadata.json"),
        (truncate_stream, "is damaged"),
        ("truncate -s -30 *.conda".to_owned(), "cannot read the package"),
        ("mv *.conda backup.conda".to_owned(), "must be named so"),
        ("mv *.conda demo-2.0-0.conda".to_owned(), "must be named so"),
        ("mv *.conda ../noarch".to_owned(), "is a package for `linux-64`"),
    ] {
        assert_refused(&project, &damage, message);
    }
}

#[test]
fn a_payload_that_differs_from_its_manifest_is_refused() {
    let project = create_project("tar-bz2");
    let repack = |change: &str| {
        format!("mkdir x; tar -xf *.bz2 -C x; (cd x; {change}; tar -cjf ../{FILE_STEM}.tar.bz2 *); rm -r x")
    };
    for (damage, message) in [
        (repack("sed -i s/1/2/ data"), "the sha256 of `data` differs from `info/paths.json`"),
        (repack("rm data"), "`data` is in `info/paths.json`"),
        (repack("touch extra"), "`extra` is in the archive"),
        (repack("rm link; cp data link"), "the file type of `link`"),
        ("truncate -s -3 *.bz2".to_owned(), FILE_STEM),
    ] {
        assert_refused(&project, &damage, message);
    }
    project
        .run_shell(&format!("(cd output/linux-64; {}); diecast publish output --to there", repack("true")))
        .assert_success();
}

#[test]
fn a_damaged_or_misnamed_wheel_is_refused() {
    let project = Project::new().with_file("tree/demo.py", "value = 1\n");
    let create_wheel = |change: &str| {
        format!(
            r#"rm -rf *.whl copy; cp -r tree copy; cd copy; mkdir demo-1.0.dist-info
            digest=$(python3 -c 'import base64, hashlib; print(base64.urlsafe_b64encode(hashlib.sha256(b"value = 1\n").digest()).decode().rstrip("="))')
            printf 'demo.py,sha256=%s,10\ndemo-1.0.dist-info/RECORD,,\n' $digest > demo-1.0.dist-info/RECORD
            pack() {{ zip -0qr ../demo-1.0-py3-none-any.whl .; cd ..; }}
            {change}; diecast publish *.whl --to there"#
        )
    };
    for (change, message) in [
        ("pack; sed -i 's/value = 1/value = 2/' *.whl", "cannot read `demo.py`"),
        ("echo >> demo.py; pack", "the sha256 of `demo.py`"),
        ("rm demo.py; pack", "`demo.py` is in `RECORD`"),
        ("touch extra.py; pack", "`extra.py` is in the archive"),
        ("pack; truncate -s -30 *.whl", "is damaged"),
        ("pack; mv *.whl demo-2.0-py3-none-any.whl", "in its file name"),
    ] {
        project.run_shell(&create_wheel(change)).assert_fails_with(message);
        assert!(!project.resolve_path("there").exists());
    }
    project.run_shell(&create_wheel("pack")).assert_success();
}

#[test]
fn a_channel_with_a_damaged_package_is_not_published_in_part() {
    let project = create_channel_project();
    project.run_shell("diecast channel build c; truncate -s 100 c/output/linux-64/top-*.conda").assert_success();
    project.run("channel publish c").assert_fails_with("top-1.0");
    assert!(!project.resolve_path("published/linux-64").exists());
    project.run_shell("diecast channel build c; diecast channel publish c").assert_success();
    assert_eq!(project.list_indexed_files("published").len(), 4);
}
