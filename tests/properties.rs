//! Seeded property tests of the YAML layer, selectors and meta.yaml templating.

use std::sync::Arc;

use diecast::internals::selector::{SelectorEvaluator, remove_deselected_lines};
use diecast::internals::{
    Diagnostic, DuplicateKeys, File, MatrixOptions, MultiError, Node, Plan, Recipe, TemplateQueryHandler, Value,
    format_error, format_variant_value, parse_yaml,
};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::Value as Json;

fn create_config() -> ProptestConfig {
    ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Generates strings from the `¦`-separated `tokens`, in any order.
fn generate_text(tokens: &'static str) -> impl Strategy<Value = String> {
    vec(select(tokens.split('¦').collect::<Vec<_>>()), 0..24).prop_map(|tokens| tokens.concat())
}

fn generate_json() -> impl Strategy<Value = Json> {
    "[ -~é♥\n]{0,12}".prop_map(Json::from).prop_recursive(4, 32, 4, |inner| {
        let map = btree_map("[a-zé]{1,3}", inner.clone(), 0..4).prop_map(Json::from_iter);
        prop_oneof![vec(inner, 0..4).prop_map(Json::from), map]
    })
}

fn parse(text: &str) -> anyhow::Result<Node> {
    parse_yaml(&File::new("test.yaml", text), DuplicateKeys::LastWins)
}

fn has_correct_key_spans(node: &Node) -> bool {
    match &node.value {
        Value::List(items) => items.iter().all(has_correct_key_spans),
        Value::Map(map) => map.iter().all(|(key, (span, node))| {
            span.file.text[span.range.clone()].contains(key.as_str()) && has_correct_key_spans(node)
        }),
        _ => true,
    }
}

/// Generates a selector and its value where `linux` is true and `py` is 310.
fn generate_selector() -> impl Strategy<Value = (String, bool)> {
    let name = select(vec![("linux", true), ("win", false), ("unknown", false), ("str(py) == '310'", true)]);
    let leaf = prop_oneof![
        name.prop_map(|(text, is_true)| (text.to_owned(), is_true)),
        (305..315).prop_map(|n| (format!("py<{n}"), 310 < n)),
        (305..315, 305..315).prop_map(|(a, b)| (format!("{a} <= py < {b}"), (a..b).contains(&310))),
        (308..312, 308..312).prop_map(|(a, b)| (format!("py not in ({a}, {b})"), a != 310 && b != 310)),
    ];
    leaf.prop_recursive(3, 12, 2, |inner| {
        prop_oneof![
            inner.clone().prop_map(|(a, x)| (format!("not ({a})"), !x)),
            (inner.clone(), inner.clone()).prop_map(|((a, x), (b, y))| (format!("({a}) and ({b})"), x && y)),
            (inner.clone(), inner).prop_map(|((a, x), (b, y))| (format!("{a} or {b}"), x || y)),
        ]
    })
}

fn create_selectors() -> SelectorEvaluator {
    SelectorEvaluator::new(Arc::new(|name| match name {
        "linux" => Some(true.into()),
        "py" => Some(310.into()),
        _ => None,
    }))
}

/// Returns the run requirements of a meta.yaml whose `run` list consists of `lines`, which start at line 6.
fn render_run_requirements(lines: &str) -> anyhow::Result<Vec<String>> {
    let directory = tempfile::tempdir()?;
    let text = format!("package:\n  name: sample\n  version: 1\nrequirements:\n  run:\n{lines}\n");
    std::fs::write(directory.path().join("meta.yaml"), text)?;
    let mut options = MatrixOptions {
        variant_files: Vec::new(),
        selected_values: Default::default(),
        override_values: Default::default(),
        target_platforms: Vec::new(),
        allowed_platforms: Vec::new(),
        build_platform: "linux-64".parse()?,
    };
    options.override_values.insert("python".to_owned(), vec!["3.10".to_owned()]);
    let query_handler: Arc<TemplateQueryHandler> = Arc::new(|_| Ok(Json::Null));
    let recipe = Arc::new(Recipe::open(directory.path(), directory.path())?);
    let plan = Plan::new(recipe, &options, &Arc::default(), &query_handler)?;
    Ok((0..plan.nodes.len()).filter_map(|id| plan.to_rendered_package(id)).flat_map(|package| package.run).collect())
}

/// Whether every error in `error` points into the user's file.
fn has_span(error: &anyhow::Error) -> bool {
    let errors = MultiError::list_errors(error);
    !errors.is_empty()
        && errors
            .iter()
            .all(|error| Diagnostic::find_in_chain(error).is_some_and(|diagnostic| diagnostic.span.is_some()))
}

proptest! {
    #![proptest_config(create_config())]

    #[test]
    fn yaml_reads_what_other_libraries_write(tree in generate_json()) {
        for text in [yaml_serde::to_string(&tree).unwrap(), serde_json::to_string_pretty(&tree).unwrap()] {
            for text in [format!("\u{feff}{}", text.replace('\n', "\r\n")), text] {
                let node = parse(&text).unwrap();
                prop_assert_eq!(&node.to_json(false), &tree);
                prop_assert!(has_correct_key_spans(&node));
            }
        }
    }

    #[test]
    fn yaml_keeps_the_spelling_of_numbers(number in "[0-9]{1,3}(\\.[0-9]{1,3}|e[0-9]|_[0-9]){0,2}") {
        let value = &parse(&format!("version: {number}")).unwrap().to_json(true)["version"];
        prop_assert_eq!(format_variant_value(value), number);
    }

    #[test]
    fn yaml_reads_or_explains_any_text(text in generate_text("a¦é¦: ¦- ¦\n¦  ¦\t¦[¦]¦{¦}¦,¦'¦\"¦&a ¦*a¦<<¦|¦>¦#¦? ¦---¦!!str ")) {
        if let Err(error) = parse(&text) {
            prop_assert!(has_span(&error), "{}", format_error(&error, false));
        }
    }

    #[test]
    fn selectors_keep_exactly_the_lines_that_evaluate_to_true(selectors_of_lines in vec(generate_selector(), 0..6)) {
        let lines = selectors_of_lines.iter().enumerate();
        let text: String = lines.clone().map(|(n, (text, _))| format!("- echo '#{n}'  # [{text}]\n")).collect();
        let (kept, numbers) = remove_deselected_lines(&create_selectors().apply_to_file(&File::new("meta.yaml", &text)).unwrap());
        let expected: Vec<usize> = lines.filter(|(_, (_, is_true))| *is_true).map(|(n, _)| n).collect();
        prop_assert_eq!(kept, expected.iter().map(|n| format!("- echo '#{n}'\n")).collect::<String>());
        prop_assert_eq!(numbers, expected);
    }

    #[test]
    fn selectors_evaluate_or_explain_any_text(text in generate_text("py¦linux¦ and ¦not ¦(¦)¦<¦==¦'¦é¦1¦.¦,¦int¦ in ¦}}¦#¦[¦]¦\n")) {
        if let Err(error) = create_selectors().apply_to_file(&File::new("meta.yaml", &format!("a  # [{text}]"))) {
            prop_assert!(format_error(&error, false).contains("invalid selector"));
        }
    }

    #[test]
    fn a_selector_and_a_condition_agree((text, is_true) in generate_selector()) {
        let condition = text.replace("unknown", "false").replace("str(py)", "py|string");
        let lines = format!("    - a  # [{text}]\n{{% if {condition} %}}\n    - b\n{{% endif %}}");
        prop_assert_eq!(render_run_requirements(&lines).unwrap(), if is_true { vec!["a", "b"] } else { vec![] });
    }

    #[test]
    fn templates_split_slice_and_format_like_python(parts in vec(0..200u32, 1..5), count in 1..6usize) {
        let join = |parts: &[u32]| parts.iter().map(u32::to_string).collect::<Vec<_>>().join(".");
        let lines = format!(
            "{{% set kept = [] %}}{{% set parts = '{}'.split('.') %}}\n\
             {{% for part in parts[:{count}] %}}{{% set _ = kept.append(part) %}}{{% endfor %}}\n    \
             - a >={{{{ '%s.%03d' % ('.'.join(kept), parts[-1]|int) }}}}",
            join(&parts)
        );
        let expected = format!("a >={}.{:03}", join(&parts[..count.min(parts.len())]), parts[parts.len() - 1]);
        prop_assert_eq!(render_run_requirements(&lines).unwrap(), [expected]);
    }

    #[test]
    fn errors_point_at_the_line_of_the_file(
        before in vec(select(vec![
            "    - a  # [win]\n",
            "# é\n",
            "{% for n in range(3) %}\n    - b{{ n }}\n{% endfor %}\n",
            "{% if win %}\n    - c\n{% endif %}\n",
            "{% set d = [\n 1,  # [osx]\n 2] %}\n",
            "{# a\n note #}\n",
        ]), 0..6),
        fault in select(vec!["    - {{ misspelt }}", "    - a >>{{ 1 }}", "    - a  # [py <]", "    - {{ 1 + }}"]),
    ) {
        let error = render_run_requirements(&(before.concat() + fault)).unwrap_err();
        let diagnostic = error.downcast_ref::<Diagnostic>().unwrap();
        let span = diagnostic.span.as_ref().unwrap().to_string();
        let line = 6 + before.concat().lines().count();
        prop_assert!(span.ends_with(&format!("meta.yaml:{line}")), "{span} is not line {line}");
    }

    #[test]
    fn templates_render_or_explain_any_text(
        text in generate_text("{{ ¦ }}¦{% ¦ %}¦{% set a = ¦a¦'%s'¦ % ¦(¦)¦[¦]¦,¦.append(¦|¦é¦\n¦    - ¦if ¦endif¦  # [win]¦="),
    ) {
        if let Err(error) = render_run_requirements(&text) {
            prop_assert!(has_span(&error), "{}", format_error(&error, false));
        }
    }
}
