//! `diecast render` on meta.yaml. The expected keys are conda-build's, except where a test says otherwise.

use serde_json::{Value, json};

use crate::project::Project;
use crate::render_v1::{assert_render_fails, collect_field, render_files};

const PACKAGE: &str = "package:\n  name: sample\n  version: 1\n";

#[track_caller]
fn render(recipe: &str, variants: &str) -> Vec<Value> {
    render_files(&[("meta.yaml", recipe), ("conda_build_config.yaml", variants)], "")
}

/// Returns the hashed variant keys of each package, other than `target_platform`.
fn list_hash_keys(rendered: &[Value]) -> Vec<String> {
    let join_keys = |package: &Value| {
        let hashed = package["variant"].as_object().unwrap().keys().filter(|key| *key != "target_platform");
        hashed.cloned().collect::<Vec<_>>().join(" ")
    };
    rendered.iter().map(join_keys).collect()
}

#[test]
fn a_version_keeps_its_trailing_zero() {
    let recipe = "{% set version = '7.10' %}\npackage:\n  name: sample\n  version: {{ version }}\n";
    assert_eq!(render(recipe, "")[0]["version"], "7.10");
}

#[test]
fn other_brackets_are_not_parsed_as_selectors() {
    let paths = r#"
source:
  - path: "a #1"  # [linux]
  - path: b [linux]
  - path: c [win]
  - path: pip install d[extra]
  - path: test [ -f e ]
  - path: echo ${f[@]} g[1:]
  - path: h  # [str(flag) in ("True", "x") and other is not None and int(float(number)) == 14]
"#;
    let rendered = render(&format!("{PACKAGE}{paths}"), "flag: true\nother: a\nnumber: '14.5'");
    let expected = ["a #1", "b", "pip install d[extra]", "test [ -f e ]", "echo ${f[@]} g[1:]", "h"];
    assert_eq!(collect_field(rendered[0]["sources"].as_array().unwrap(), "path"), json!(expected));
}

#[test]
fn templates_behave_as_in_python() {
    let recipe = r#"
{% set suffix = "a" %}  # [linux]
{% set suffix = "b" %}  # [win]
{% set major, minor = "1.2.3".rsplit(".", maxsplit=1)[0].split(".") %}
{% set wanted = [
  "one",  # [linux]
  "two",  # [osx]
] %}
{% set found = namespace(names=[]) %}
{% for name in wanted + linux * ["three"] %}{% set _ = found.names.append(name ~ suffix) %}{% endfor %}
# {{ undefined_in_a_comment }}
package:
  name: sample
  version: {{ "%s.%02d" % (major, minor|int) }}.{{ cuda|int }}.{{ missing|default("5") }}
requirements:
  run:
    {% for name in found.names %}
    - {{ name }}
    {% endfor %}
    - {{ environ.get("blas", "none") }}  # {{ major }}
    - {{ PKG_NAME }}-data {{ PKG_VERSION }}
"#;
    let rendered = &render(recipe, "cuda: None\nblas: mkl")[0];
    assert_eq!(rendered["run"], json!(["onea", "threea", "mkl", "sample-data 1.02.0.5.*"]));
}

#[test]
fn dates_are_parsed_and_formatted() {
    let recipe = r#"
{% set date = datetime.datetime.strptime("3Feb2021", "%d%b%Y") %}
package:
  name: sample
  version: {{ "{:%Y.%m}.{}".format(date, date.day) }}
"#;
    assert_eq!(render(recipe, "")[0]["version"], "2021.02.3");
}

#[test]
fn pin_compatible_passes_a_whole_spec_through() {
    let recipe = format!("{PACKAGE}requirements:\n  run:\n    - {{{{ pin_compatible(compiler('c')) }}}}\n");
    assert_eq!(render(&recipe, "c_compiler_version: 14")[0]["run"], json!(["gcc_linux-64 14.*"]));
}

#[test]
fn the_top_level_script_gets_the_requirements_of_the_output_with_its_name() {
    let recipe = format!("{PACKAGE}outputs:\n  - name: sample\n    requirements:\n      host:\n        - needed\n");
    let project = Project::new().with_file("recipe/meta.yaml", recipe);
    project.write("recipe/build.sh", "cp $PREFIX/needed.txt $PREFIX/copy.txt");
    project.publish_dependency("needed", "1", "echo hello > $PREFIX/needed.txt", "");
    assert_eq!(project.build_package("").list_files(), ["copy.txt"]);
}

#[test]
fn yaml_is_as_lenient_as_pyyaml() {
    let about = "about:\n  summary: 'one\n  two'\n  tags: [a,\n  b\n  ]\n  description: \"one\ntwo\"\n";
    assert_eq!(render(&format!("{PACKAGE}{about}build:\n  number: 1\n  number: 2\n"), "")[0]["build_number"], 2);
}

#[test]
fn used_keys_are_detected_as_by_conda_build() {
    let variants = "mpi: a\nlib_x: '1'\npython_min: '3.10'\npython: 3.12.* *_cpython\nnumpy: '2'";
    for (text, expected) in [
        ("requirements:\n  host:\n    - mpi\n    - lib-x", "lib_x mpi"),
        ("requirements:\n  host:\n    - numpy *\n  run:\n    - mpi", ""),
        ("requirements:\n  build:\n    - python\n    - numpy\n  host:\n    - zlib", ""),
        ("requirements:\n  host:\n    - python\n    - a {{ python_min }}", "python"),
        ("requirements:\n  build:\n    - {{ compiler('c') }}", "c_compiler"),
        ("build:\n  number: 1  # [mpi == 'b']", "mpi"),
        ("{% set compiler_x = 1 %}{% if compiler_x %}{% endif %}", "mpi"),
        ("about:\n  summary: {{ 'a' ~ mpi }} {{mpi}}", ""),
        ("build:\n  force_use_keys: [mpi]", "mpi"),
    ] {
        assert_eq!(list_hash_keys(&render(&format!("{PACKAGE}{text}\n"), variants)), [expected], "{text}");
    }
}

#[test]
fn a_key_in_the_script_multiplies_the_builds() {
    for (script, package_count) in [("echo ${mpi}\n", 2), ("# $mpi is\n", 2), ("echo \"$mpi\" ${mpi}\n", 1)] {
        let files = [("meta.yaml", PACKAGE), ("conda_build_config.yaml", "mpi: [a, b]"), ("build.sh", script)];
        assert_eq!(render_files(&files, "").len(), package_count, "{script}");
    }
}

/// conda-build misses these keys, and so builds one package where there should be two.
#[test]
fn keys_used_through_aliases_and_macros_are_detected() {
    let outputs = "
{% macro needs() %}
        - zlib
{% endmacro %}
outputs:
  - name: first
    requirements:
      host: &shared
        - zlib
  - name: second
    requirements:
      host: *shared
  - name: third
    requirements:
      host:
{{ needs() }}
";
    assert_eq!(list_hash_keys(&render(&format!("{PACKAGE}{outputs}"), "zlib: ['1.2', '1.3']")), ["zlib"; 6]);
}

#[test]
fn a_deselected_output_shifts_the_selectors_attributed_to_an_output() {
    let outputs = "
outputs:
  - name: first  # [win and mpi]
  - name: second
    number: 1  # [blas == 'mkl']
";
    assert_eq!(list_hash_keys(&render(&format!("{PACKAGE}{outputs}"), "mpi: a\nblas: mkl")), ["mpi"]);
}

#[test]
fn outputs_inherit_by_conda_builds_rules() {
    let sections = "
build:
  number: 4
  noarch: generic
requirements:
  run:
    - {{ pin_subpackage('sample-dev', max_pin='x.x') }}
outputs:
  - name: {{ PKG_NAME }}-dev
    version: 2.1.0
    requirements:
      run:
        - {{ PKG_NAME }}-data
        - {{ pin_subpackage('absent') }}
  - name: absent
    build:
      skip: true
";
    let rendered = render(&format!("{PACKAGE}{sections}"), "");
    assert_eq!(collect_field(&rendered, "name"), json!(["sample-dev", "sample"]));
    assert_eq!(collect_field(&rendered, "build_number"), json!([4, 4]));
    assert_eq!(collect_field(&rendered, "noarch"), json!([null, "generic"]));
    let run = json!([["sample-dev-data", "absent >=1,<2.0a0"], ["sample-dev >=2.1.0,<2.2.0a0"]]);
    assert_eq!(collect_field(&rendered, "run"), run);
}

#[test]
fn a_noarch_recipe_is_built_with_the_newest_python() {
    let sections = "build:\n  noarch: python\nrequirements:\n  host:\n    - python\n  run:\n    - python\n";
    let rendered = render(&format!("{PACKAGE}{sections}"), "python: ['3.9', '3.13', '3.10']");
    assert_eq!(collect_field(&rendered, "host"), json!([["python 3.13.*"]]));
    assert_eq!(rendered[0]["build_string"], "py_0");
}

#[test]
fn a_later_file_selects_rows_of_a_zip_group() {
    let recipe = format!("{PACKAGE}requirements:\n  host:\n    - a\n    - b\n");
    let first = "a: [1, 2, 3]\nb: [4, 5, 6]\nzip_keys: [a, b]";
    let files = [("meta.yaml", recipe.as_str()), ("conda_build_config.yaml", first), ("later.yaml", "a: [2]")];
    assert_eq!(collect_field(&render_files(&files, "-m recipe/later.yaml"), "host"), json!([["a 2.*", "b 5.*"]]));
}

#[test]
fn other_files_are_included_appended_and_clobbered() {
    let recipe = format!("{PACKAGE}requirements:\n  run:\n{{% include 'run.txt' %}}\n");
    let files = [
        ("meta.yaml", recipe.as_str()),
        ("run.txt", "    - a\n    - b  # [win]\n"),
        ("recipe_append.yaml", "requirements:\n  run:\n    - c\n"),
        ("recipe_clobber.yaml", "package:\n  version: 2\n"),
    ];
    let rendered = &render_files(&files, "")[0];
    assert_eq!(rendered["version"], json!("2"));
    assert_eq!(rendered["run"], json!(["a", "c"]));
    assert_render_fails(
        &[files[0], ("run.txt", "# a\n{{ misspelt }}")],
        "",
        &["run.txt:2:4", "`misspelt` is undefined"],
    );
}

#[test]
fn crlf_and_a_byte_order_mark_do_not_change_the_result() {
    let recipe = format!("{PACKAGE}requirements:\n  host:\n    - zlib  # [linux]\n    - a  # [win]\n");
    let to_windows_text = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let variants = "zlib:\n  - 1.10\n";
    assert_eq!(render(&to_windows_text(&recipe), &to_windows_text(variants)), render(&recipe, variants));
}

#[test]
fn errors_have_a_line_and_column() {
    let before = "{% set name = 'a' %}\nbuild:\n  skip: true  # [win]\n{% if win %}\n  number: 1\n{% endif %}\n";
    for (text, expected) in [
        ("  string: {{ nmae }}", ["meta.yaml:10:14", "did you mean `name`?"]),
        ("  number: one", ["meta.yaml:10:11", "an integer"]),
        ("  number: 1  # [py <]", ["meta.yaml:10:17", "invalid selector"]),
        ("  entry_points: [\"a = 'b:c'\"]", ["meta.yaml:10:", "not a valid entry point"]),
        ("  run_exports:\n    - {{ pin_subpackage('sample')|upper }}", ["meta.yaml:11:", "pin function"]),
    ] {
        assert_render_fails(&[("meta.yaml", &format!("{PACKAGE}{before}{text}"))], "", &expected);
    }
}

#[test]
fn exceeded_limits_are_reported() {
    let nested = "{% set n = namespace(x=[]) %}{% for i in range(99999) %}{% set n.x = [n.x] %}{% endfor %}";
    for (text, limit) in [
        (nested.to_owned(), "128 levels"),
        ("{{ 'a' * 5000000 }}".to_owned(), "4 MiB"),
        ("{{ '{:9999999999}'.format(1) }}".to_owned(), "4 MiB"),
        ("{{ ('a' * 99999).replace('a', 'a' * 99999) }}".to_owned(), "10 million steps"),
        ("{% include 'meta.yaml' %}".to_owned(), "recursion limit"),
        (format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(9000)), "2,000 chained"),
        (format!("a: b  # [{}py]", "py + ".repeat(50_000)), "2,000 chained"),
    ] {
        assert_render_fails(&[("meta.yaml", &format!("{PACKAGE}{text}"))], "", &[limit]);
    }
}

#[test]
fn a_dash_in_a_language_stays_in_its_keys() {
    let recipe = format!("{PACKAGE}requirements:\n  build:\n    - {{{{ compiler('go-cgo') }}}}\n");
    assert_eq!(render(&recipe, "go_cgo_compiler: [gopher]")[0]["build"], json!(["go-cgo_linux-64"]));
    assert_eq!(render(&recipe, "go-cgo_compiler: [gopher]")[0]["build"], json!(["gopher_linux-64"]));
}

/// Unlike diecast, conda-build has a default for `cran_mirror`.
#[test]
fn cran_mirror_comes_from_a_variant_file() {
    let expected = ["meta.yaml:5:", "set `cran_mirror` in `conda_build_config.yaml`"];
    for url in ["{{ cran_mirror }}/a.tgz", "{{ cran_mirror ~ '/a.tgz' }}", "{{ cran_mirror }}/{{ PKG_NAME[1] }}.tgz"] {
        let recipe = format!("{PACKAGE}source:\n  url: {url}\n");
        assert_render_fails(&[("meta.yaml", &recipe)], "", &expected);
        let rendered = render(&recipe, "cran_mirror: ['https://example.org']");
        assert_eq!(rendered[0]["sources"][0]["url"], json!(["https://example.org/a.tgz"]));
    }
}

#[test]
fn skip_may_be_a_list() {
    let recipe = format!("{PACKAGE}build:\n  skip:\n    - true  # [win]\n    - true  # [flavour == 'b']\n");
    assert_eq!(render(&recipe, "flavour: [a, b]").len(), 1);
}

#[test]
fn selectors_may_join_conditions_with_bit_operators() {
    let run = "
    - a  # [linux & (aarch64 | x86_64)]
    - b  # [linux & (aarch64 | osx)]
    - c  # [not win & osx]
    - d  # [linux | win & osx]
    - e  # [mark == 'x|y']
";
    let rendered = render(&format!("{PACKAGE}requirements:\n  run:{run}"), "mark: ['x|y']");
    assert_eq!(rendered[0]["run"], json!(["a", "c", "d", "e"]));
}
