//! The recipes under `recipes/`.

use std::path::Path;

use crate::project::Project;

#[test]
fn gemm_builds_six_tested_packages_and_six_wheels_that_verify() {
    let project = Project::new().with_conda_forge();
    project.run_shell(concat!("cp -r '", env!("CARGO_MANIFEST_DIR"), "/recipes/gemm' recipe")).assert_success();
    let packages = project.build("--test native-and-emulated --force");
    assert_eq!(packages.len(), 6);
    assert_eq!(project.list_indexed_files("output").len(), 6);
    for package in &packages {
        let label = package.outcome["label"].as_str().unwrap();
        let wheel = package.outcome["wheels"][0].as_str().unwrap();
        let architecture = if label.contains("aarch64") { "aarch64" } else { "x86_64" };
        let has_device = !label.ends_with("gpu") || (architecture == "x86_64" && Path::new("/dev/nvidiactl").exists());
        assert_eq!(package.outcome["tests"]["result"], if has_device { "passed" } else { "partly" }, "{label}");
        assert!(
            wheel.contains("gemm-1.0.0-cp312-cp312-manylinux_2_") && wheel.ends_with(&format!("_{architecture}.whl"))
        );
        assert_eq!(
            package.read_rpath(&format!(
                "lib/python3.12/site-packages/gemm/_core.cpython-312-{architecture}-linux-gnu.so"
            )),
            "$ORIGIN/../../.."
        );
        assert_eq!(package.read_depends().contains(&"__cuda".to_owned()), label.ends_with("gpu"));
        project
            .run_shell(&format!("unzip -p '{wheel}' '*/entry_points.txt'"))
            .assert_success()
            .assert_stdout_contains("tensorboard");
    }
    project.run(&format!("verify {}", packages[3].quote_path())).assert_success();
}

#[test]
fn the_larger_recipes_render() {
    for (name, package_count) in
        [("scs", 4), ("tensorflow", 2), ("tensorflow-op", 1), ("cudnn-probe", 2), ("xnnpack", 2)]
    {
        let rendered = Project::new()
            .run(&format!("render --json -r '{}/recipes/{name}'", env!("CARGO_MANIFEST_DIR")))
            .assert_success()
            .parse_json();
        assert_eq!(rendered.as_array().unwrap().len(), package_count, "{name}");
    }
}
