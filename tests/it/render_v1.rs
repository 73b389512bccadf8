//! `diecast render` on recipe.yaml. The expected hashes are rattler-build's for the same recipes.

use serde_json::{Value, json};

use crate::project::{CommandOutput, Project};

const PACKAGE: &str = "package: {name: sample, version: 1}\n";

fn run_render(files: &[(&str, &str)], options: &str) -> CommandOutput {
    let project = Project::new();
    for (name, text) in files {
        project.write(&format!("recipe/{name}"), text);
    }
    project.run(&format!("render recipe --json --build-platform linux-64 {options}"))
}

/// Returns the packages that `render --json` prints for a recipe directory with `files`.
#[track_caller]
pub fn render_files(files: &[(&str, &str)], options: &str) -> Vec<Value> {
    serde_json::from_value(run_render(files, options).assert_success().parse_json()).unwrap()
}

/// Asserts that `render` exits with code 1 and that its error message contains each string of `expected`.
#[track_caller]
pub fn assert_render_fails(files: &[(&str, &str)], options: &str, expected: &[&str]) {
    let mut output = run_render(files, options).assert_exit_code(1);
    for text in expected {
        output = output.assert_stderr_contains(text);
    }
}

/// Returns the value of `field` for each package.
pub fn collect_field(rendered: &[Value], field: &str) -> Value {
    rendered.iter().map(|package| package[field].clone()).collect()
}

#[track_caller]
fn render(recipe: &str, variants: &str) -> Vec<Value> {
    render_files(&[("recipe.yaml", recipe), ("variants.yaml", variants)], "")
}

#[test]
fn a_version_keeps_its_trailing_zero() {
    let recipe = "context: {version: 7.10}\npackage:\n  name: sample\n  version: ${{ version }}\n";
    assert_eq!(render(recipe, "")[0]["version"], "7.10");
}

#[test]
fn compiler_versions_give_distinct_and_stable_build_strings() {
    let recipe = format!("{PACKAGE}requirements:\n  build:\n    - ${{{{ compiler('c') }}}}\n");
    let rendered = render(&recipe, "c_compiler_version: [13, 14]\nunused: [a, b]");
    assert_eq!(collect_field(&rendered, "build"), json!([["gcc_linux-64 =13"], ["gcc_linux-64 =14"]]));
    assert_eq!(collect_field(&rendered, "build_string"), json!(["h5086331_0", "h5d3e959_0"]));
    assert_eq!(rendered, render(&recipe, "unused: [b, a]\nc_compiler_version: [13, 14]"));
}

#[test]
fn flat_zip_keys_are_one_group() {
    let recipe = format!("{PACKAGE}requirements: {{host: [a, b]}}");
    let rendered = render(&recipe, "a: [1, 2]\nb: [3, 4]\nzip_keys: [a, b]");
    assert_eq!(collect_field(&rendered, "host"), json!([["a =1", "b =3"], ["a =2", "b =4"]]));
}

#[test]
fn an_ignored_key_that_context_reads_gives_one_build() {
    let recipe = "
context:
  flavour: ${{ mpi }}
recipe: {name: all, version: 1}
outputs:
  - package: {name: common}
    build: {variant: {ignore_keys: [mpi]}}
  - package: {name: each}
";
    let rendered = render(recipe, "mpi: [mpich, openmpi]");
    assert_eq!(collect_field(&rendered, "name"), json!(["common", "each", "each"]));
    assert_eq!(rendered[0]["build_string"], "hb0f4dca_0");
}

#[test]
fn keys_used_through_an_alias_are_detected() {
    let recipe = "
recipe: {name: all, version: 1}
outputs:
  - package: {name: first}
    requirements: {host: &shared [zlib]}
  - package: {name: second}
    requirements: {host: *shared}
";
    assert_eq!(render(recipe, "zlib: ['1.2', '1.3']").len(), 4);
}

#[test]
fn a_staging_output_and_an_exact_pin_are_hash_inputs() {
    let recipe = "
recipe: {name: all, version: 1.2.3}
source: {path: src}
outputs:
  - staging: {name: compiled}
    requirements: {host: [zlib]}
  - package: {name: tool}
    requirements:
      run:
        - ${{ pin_subpackage('lib-core', exact=True) }}
      run_constraints:
        - ${{ pin_subpackage('lib-core', upper_bound='x.x') }}
  - package: {name: lib-core}
    inherit: compiled
";
    let rendered = render(recipe, "zlib: ['1.3']");
    assert_eq!(collect_field(&rendered, "build_string"), json!(["h7713dc8_0", "hd484c15_0"]));
    assert_eq!(rendered[0]["run"], json!(["lib-core ==1.2.3 hd484c15_0"]));
    assert_eq!(rendered[0]["run_constraints"], json!(["lib-core >=1.2.3,<1.3.0a0"]));
    assert_eq!(rendered[1]["sources"], json!([{"path": "src", "patches": []}]));
}

#[test]
fn outputs_inherit_empty_fields_from_the_top_level() {
    let recipe = "
recipe: {name: all, version: 1}
build:
  number: ${{ number }}
  noarch: generic
outputs:
  - package: {name: sample}
    build:
      number: 3
      noarch: ${{ 'python' if win }}
";
    let rendered = &render(recipe, "number: [7]")[0];
    assert_eq!(rendered["build_number"], json!(3));
    assert_eq!(rendered["noarch"], json!("generic"));
    assert_eq!(rendered["variant"], json!({"number": "7", "target_platform": "noarch"}));
}

#[test]
fn context_shadows_a_variant_key_unless_it_reads_it() {
    let create_recipe = |entry| format!("context:\n  zlib: {entry}\n{PACKAGE}requirements: {{host: [zlib]}}");
    assert_eq!(collect_field(&render(&create_recipe("'9'"), "zlib: [1, 2]"), "host"), json!([["zlib"]]));
    let with_default = create_recipe("${{ zlib | default('9') }}");
    assert_eq!(collect_field(&render(&with_default, "zlib: [1, 2]"), "host"), json!([["zlib =1"], ["zlib =2"]]));
    assert_eq!(render(&with_default, "").len(), 1);
}

#[test]
fn templates_have_statements_filters_and_the_environment() {
    let recipe = r#"
package: {name: sample, version: 1}
build:
  script:
    env: {GREETING: hello}
    content: ${{ PYTHON }} -c 'print("${{ GREETING }}", ${#list[@]})' ${{ env.get('UNSET') }}
requirements:
  host:
    - "{% macro name(x) %}lib${{ x }}{% endmacro %}{% for x in ['z'] %}${{ name(x) }}{% endfor %}"
    - ${{ compiler('c') | replace('gcc', 'gcc_impl') }}
    - tool >=${{ env.get('UNSET', default='2021.09') }}
    - ${{ 'never' if env.exists('UNSET') }}
    - numpy *
    - blas[build=*mkl]
"#;
    let rendered = render(recipe, "c_compiler_version: ['14']\nnumpy: ['1', '2']");
    let host = ["libz", "gcc_impl_linux-64 =14", "tool >=2021.9", "numpy *", "blas * *mkl"];
    assert_eq!(collect_field(&rendered, "host"), json!([host]));
}

#[test]
fn skip_accepts_conditions_in_every_form() {
    let variants = "python: ['3.12.* *_cpython']\nis_min: [false]";
    for (skip, package_count) in [
        ("match(python, '<3.12')", 1),
        ("match(python, '3.12.*')", 0),
        ("is_min", 1),
        ("[win, not is_min]", 0),
        ("${{ 'true' if aarch64 else 'false' }}", 1),
    ] {
        assert_eq!(render(&format!("{PACKAGE}build:\n  skip: {skip}"), variants).len(), package_count, "{skip}");
    }
}

#[test]
fn variant_files_keep_their_own_rules() {
    let recipe = format!("{PACKAGE}requirements:\n  run:\n    - if: gpu\n      then: cuda\n    - ${{{{ system }}}}");
    let files = [
        ("recipe.yaml", recipe.as_str()),
        ("conda_build_config.yaml", "gpu:\n  - False\n  - true  # [os.environ.get('GPU', '0') == '1']\n"),
        ("variants.yaml", "system:\n  - if: osx\n    then: [osx]\n    else: [linux]  # [see notes]\n"),
    ];
    assert_eq!(collect_field(&render_files(&files, ""), "run"), json!([["linux"]]));
}

#[test]
fn the_source_follows_the_variant() {
    let recipe = format!("{PACKAGE}source:\n  url: https://example.org/${{{{ tag }}}}.tar.gz");
    let rendered = render(&recipe, "tag: [a, b]");
    assert_eq!(rendered[1]["sources"][0]["url"], json!(["https://example.org/b.tar.gz"]));
}

#[test]
fn crlf_and_a_byte_order_mark_do_not_change_the_result() {
    let recipe = format!("{PACKAGE}requirements:\n  host:\n    - zlib\n");
    let variants = "zlib:\n  - 1.10\n";
    let to_windows_text = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(render(&to_windows_text(&recipe), &to_windows_text(variants)), render(&recipe, variants));
}

#[test]
fn errors_have_a_line_and_column() {
    for (text, expected) in [
        ("context: {version: 1}\nabout:\n  summary: é ${{ verison }}", ["recipe.yaml:4:18", "did you mean `version`?"]),
        ("requirements:\n  hots: [a]", ["recipe.yaml:3:3", "did you mean `host`?"]),
        ("build:\n  python:\n    entry_points:\n      - a = 'b:c'", ["recipe.yaml:5:9", "not a valid entry point"]),
        ("requirements:\n  run:\n    - ${{ pin_subpackage('sampel') }}", ["recipe.yaml:4:7", "did you mean `sample`?"]),
        ("build:\n  steps:\n    - {if: unix, run: a}", ["recipe.yaml:4:", "not supported"]),
        ("build:\n  script:\n    env:\n      A: ${{ env.get('UNSET') }}", ["recipe.yaml:5:10", "is not set"]),
        ("package: {}", ["recipe.yaml:2:1", "given twice"]),
    ] {
        assert_render_fails(&[("recipe.yaml", &format!("{PACKAGE}{text}"))], "", &expected);
    }
    assert_render_fails(&[("recipe.yaml", PACKAGE)], "--target-platform osx-arm64", &["Linux only"]);
}

#[test]
fn a_cycle_is_reported() {
    let recipe = "
recipe: {name: all, version: 1}
outputs:
  - {package: {name: a}, requirements: {host: [b]}}
  - {package: {name: b}, requirements: {host: [a]}}
";
    assert_render_fails(&[("recipe.yaml", recipe)], "", &["a -> b -> a"]);
}

#[test]
fn exceeded_limits_are_reported() {
    let generate_lines = |line: &dyn Fn(usize) -> String| (1..140).map(line).collect::<String>();
    for (text, limit) in [
        (format!("#{}", "a".repeat(4 << 20)), "4 MiB"),
        (
            format!("extra:\n  a0: &a0 [a]\n{}", generate_lines(&|n| format!("  a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1))),
            "4 MiB",
        ),
        (
            format!("context:\n  a0: a\n{}", generate_lines(&|n| format!("  a{n}: ${{{{ a{0} ~ a{0} }}}}\n", n - 1))),
            "4 MiB",
        ),
        (
            format!("context:\n  a0: a\n{}", generate_lines(&|n| format!("  a{n}: ${{{{ [a{}] }}}}\n", n - 1))),
            "128 levels",
        ),
        (format!("extra: {}", "[".repeat(5000)), "128 levels"),
        (format!("extra:\n  a: ${{{{ {}1 }}}}", "1 + ".repeat(50_000)), "2,000 chained"),
        ("extra:\n  a: ${{ ('a' * 99999) | replace('a', 'a' * 99999) }}".to_owned(), "10 million steps"),
    ] {
        assert_render_fails(&[("recipe.yaml", &format!("{PACKAGE}{text}"))], "", &[limit]);
    }
    let variants = ["a", "b", "c", "d", "e"].map(|key| format!("{key}: [1, 2, 3, 4, 5, 6, 7]\n")).concat();
    let recipe = format!("{PACKAGE}requirements: {{host: [a, b, c, d, e]}}");
    assert_render_fails(&[("recipe.yaml", &recipe), ("variants.yaml", &variants)], "", &["10,000 builds"]);
}

#[test]
fn a_build_string_uses_the_number_and_platform_of_its_output() {
    let recipe = "
context: {build_number: 1}
recipe: {name: all, version: 1}
build:
  number: ${{ build_number + 100 }}
  string: ${{ target_platform | replace('-', '') }}_${{ hash }}_${{ build_number }}
outputs:
  - package: {name: first}
  - package: {name: second}
    build: {number: 7, noarch: generic}
";
    assert_eq!(collect_field(&render(recipe, ""), "build_string"), json!(["linux64_b0f4dca_101", "noarch_4616a5c_7"]));
    let recipe = format!("{PACKAGE}build:\n  string: n${{{{ build_number + 1 }}}}");
    assert_eq!(render(&recipe, "")[0]["build_string"], "n1");
}

#[test]
fn a_dash_in_a_language_is_an_underscore_in_its_keys() {
    let recipe = format!("{PACKAGE}requirements:\n  build:\n    - ${{{{ compiler('go-cgo') }}}}\n");
    let rendered = render(&recipe, "go_cgo_compiler: [gopher]\ngo-cgo_compiler_version: ['1.2', '1.3']");
    assert_eq!(collect_field(&rendered, "build"), json!([["gopher_linux-64 =1.2"], ["gopher_linux-64 =1.3"]]));
    assert_eq!(rendered[0]["variant"]["go_cgo_compiler"], "gopher");
    assert_eq!(render(&recipe, "")[0]["build"], json!(["go-cgo_linux-64"]));
}

#[test]
fn the_variant_options_of_an_output_add_to_the_top_level() {
    let recipe = "
recipe: {name: all, version: 1}
build:
  variant: {use_keys: [a], ignore_keys: [c]}
outputs:
  - package: {name: sample}
    build:
      variant: {use_keys: [b], down_prioritize_variant: 1}
    requirements: {host: [c]}
";
    let rendered = render(recipe, "a: [x]\nb: [y]\nc: ['1']\nCROSSCOMPILING_EMULATOR: [qemu]");
    let hashed = json!({"a": "x", "b": "y", "CROSSCOMPILING_EMULATOR": "qemu", "target_platform": "linux-64"});
    assert_eq!(collect_field(&rendered, "variant"), json!([hashed]));
}

#[test]
fn an_empty_list_of_files_selects_no_file() {
    let recipe = "
recipe: {name: all, version: 1}
build:
  script: touch $PREFIX/made
  files: [made]
outputs:
  - package: {name: bare}
    build: {files: []}
    tests:
      - package_contents: {files: {not_exists: [made]}}
  - package: {name: full}
    tests:
      - package_contents: {files: [made]}
";
    Project::new().with_file("recipe/recipe.yaml", recipe).run("build recipe").assert_success();
}

#[test]
fn rarely_used_syntax_of_rattler_build_is_accepted() {
    let recipe = r#"
$schema: recipe.json
package:
  name: sample
  version: "{# the day of the release #}${{ '2024-03-09' | dateformat(format='%Y.%m.%d') }}"
build:
  noarch: ${{ 'python' if win else 'none' }}
  script: echo ${{ ARCH }} ${{ CONDA_BUILD_CROSS_COMPILATION }} ${{ now() | datetimeformat(format='iso') }}
requirements:
  run:
    - ${{ 'new' if match(tool, '>=1.2') }}
    - at${{ 3660 | timeformat | replace(':', '') }}
"#;
    let rendered = &render(recipe, "tool: [1.3-2]")[0];
    assert_eq!(rendered["version"], json!("2024.03.09"));
    assert_eq!(rendered["noarch"], Value::Null);
    assert_eq!(rendered["run"], json!(["new", "at0101"]));
}

#[test]
fn an_attestation_must_name_valid_publishers() {
    let format_recipe = |keys: &str| format!("{PACKAGE}source: {{url: 'https://example.org/a.tar.gz', {keys}}}\n");
    for (keys, expected) in [
        ("attestations: []", "the list of attestations is empty"),
        ("attestation: {publishers: []}", "would accept any signer"),
        ("attestations: {publishers: [a]}", "a publisher has the form"),
        ("attestations: {publishers: ['github:a/b'], bundle: x}", "`bundle`"),
        ("attestations: {publishers: ['github:a/b'], bundle_url: x}", "must be an http or https URL"),
        ("attestations: {publishers: [{github: a/b, gitlab: a/b}]}", "exactly one of `github` and `gitlab`"),
        ("attestations: {publishers: [{github: a/b@c, ref: d}]}", "already specifies"),
        ("attestations: {publishers: [{github: a/b, ref: null}]}", "`ref` has no value"),
    ] {
        assert_render_fails(&[("recipe.yaml", &format_recipe(keys))], "", &[expected]);
    }
    let recipe = format_recipe("attestation: {publishers: ['gitlab:a(1)/b/c(2)@refs/tags/1']}");
    run_render(&[("recipe.yaml", &recipe)], "").assert_success().assert_output_lacks("warning");
}

#[test]
fn use_keys_gives_a_noarch_package_its_python() {
    let create_recipe = |string| format!("{PACKAGE}build: {{noarch: python, variant: {{use_keys: [python]}}{string}}}");
    let variants = "python: ['3.12', '3.13']";
    assert_eq!(
        render(&create_recipe(""), variants)[1]["variant"],
        json!({"python": "3.13", "target_platform": "noarch"})
    );
    let project = Project::new()
        .with_file("recipe/recipe.yaml", create_recipe(", string: any"))
        .with_file("recipe/variants.yaml", variants);
    project.run("build recipe").assert_success().assert_stderr_contains("only the first is built");
}

#[test]
fn specs_are_formatted_as_by_rattler_build() {
    let recipe = format!("{PACKAGE}requirements:\n  run: [PyThing, a == 1, b>=2, 'c    <3', 'd * [build=gpu*]']");
    assert_eq!(render(&recipe, "")[0]["run"], json!(["pything", "a ==1", "b >=2", "c <3", "d * gpu*"]));
}

#[test]
fn keys_that_rattler_build_ignores_cause_warnings() {
    let recipe = "
package: {name: sample, version: 1}
tests:
  - package_contents: {bin: [sample]}
    requirements: {run: [\"${{ compiler('c') }}\"]}
  - if: unix
    then: [{script: [sample]}]
    files: {recipe: [data]}
";
    let output = run_render(&[("recipe.yaml", recipe), ("variants.yaml", "c_compiler: [a, b]")], "").assert_success();
    let output = output
        .assert_stderr_contains("`requirements` has no effect beside `package_contents`")
        .assert_stderr_contains("`files` has no effect");
    assert_eq!(output.parse_json()[0]["build_string"], "hb0f4dca_0");
    let misspelled = format!("{PACKAGE}requirements:\n  run:\n    - {{if: win, then: a, els: b}}");
    assert_render_fails(&[("recipe.yaml", &misspelled)], "", &["did you mean `else`?"]);
}

#[test]
fn context_values_are_those_of_rattler_build() {
    let recipe = "
context:
  blank:
  digits: ${{ 0 }}${{ 9 }}
  block: |
    lib${{ digits + 1 }}
package: {name: sample, version: 1}
requirements:
  run:
    - ${{ block }}${{ blank }}-devel
    - ${{ 'other' if linuxarmv6l or freebsd64 or not linux64 }}
";
    assert_eq!(render(recipe, "")[0]["run"], json!(["lib10-devel"]));
}

#[test]
fn a_description_may_quote_template_tags() {
    let recipe = format!("{PACKAGE}about:\n  description: Adds {{% load tags %}}\nextra:\n  note: '{{% end %}}'");
    assert_eq!(render(&recipe, "").len(), 1);
}
