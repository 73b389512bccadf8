//! Formats results as text.

use indicatif::HumanBytes;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::channel_build::{BumpedRecipe, PlanEntry};
use crate::inspect::{InspectedFile, Inspection};
use crate::model::{LockedPackage, format_variant_value};
use crate::pipeline::{LockReport, Outcome, RecipeEdit, RenderedOutput, Session, Status, TestResult};
use crate::record::{BuildRecord, SolvedEnvironment};

/// `lock` lists up to this many changed packages, and only counts more.
const MAX_LISTED_CHANGES: usize = 40;

type Row = Vec<String>;

pub fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn format_table(rows: &[Row]) -> String {
    let measure_column =
        |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0);
    let column_count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widths = (0..column_count).map(measure_column).collect_vec();
    let format_row = |row: &Row| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).join("  ");
        format!("  {}", cells.trim_end())
    };
    rows.iter().map(format_row).join("\n")
}

/// The width of the terminal, if standard error is one.
pub fn get_terminal_width() -> Option<usize> {
    let (width, _) = terminal_size::terminal_size_of(std::io::stderr())?;
    Some(width.0.into())
}

/// A table; or, if the terminal would wrap that, each row's later cells on lines of their own.
fn format_for_terminal(rows: &[Row]) -> String {
    let table = format_table(rows);
    if get_terminal_width().is_none_or(|width| table.lines().all(|line| line.chars().count() <= width)) {
        return table;
    }
    let format_row = |row: &Row| {
        let later_cells = row[2..].iter().filter(|cell| !cell.is_empty()).map(|cell| format!("\n  {cell}")).join("");
        format!("{}{later_cells}", row[..2].join(": "))
    };
    rows.iter().map(format_row).join("\n")
}

pub fn format_test_result(test_result: &TestResult) -> String {
    match test_result {
        TestResult::Passed => "tests passed".to_owned(),
        TestResult::PartlySkipped(skipped) => format!("tests passed, but some were skipped ({skipped})"),
        TestResult::Failed => "tests FAILED".to_owned(),
        TestResult::Skipped(reason) => format!("tests skipped ({reason})"),
        TestResult::NoTests => "has no tests".to_owned(),
    }
}

fn create_outcome_row(outcome: &Outcome, session: &Session) -> Row {
    let status = match outcome.status {
        Status::Built => "built",
        Status::Cached => "unchanged",
        Status::Existing => "exists",
        Status::Failed => "FAILED",
        Status::Blocked => "blocked by a failure",
        Status::NotStarted => "not started",
    };
    let (path, tests) = match (&outcome.package, &outcome.log) {
        (Some(package), _) => (session.display_path(package).to_string(), format_test_result(&outcome.tests)),
        (None, Some(log)) if outcome.status == Status::Failed => (session.display_path(log).to_string(), String::new()),
        (None, _) => (String::new(), String::new()),
    };
    vec![outcome.label.clone(), status.to_owned(), path, tests]
}

pub fn format_outcomes(outcomes: &[Outcome], session: &Session) -> String {
    let ready_count = outcomes.iter().filter(|outcome| outcome.is_success()).count();
    let unbuilt_count =
        outcomes.iter().filter(|outcome| matches!(outcome.status, Status::Blocked | Status::NotStarted)).count();
    let wheel_count = outcomes.iter().map(|outcome| outcome.wheels.len()).sum();
    let mut text =
        format_for_terminal(&outcomes.iter().map(|outcome| create_outcome_row(outcome, session)).collect_vec());
    for substitute in outcomes.iter().flat_map(|outcome| &outcome.substitutes).unique() {
        text += &format!("\n`{}` stood in for `{}`", session.display_path(&substitute.file), substitute.source);
    }
    let statistics = outcomes.iter().filter_map(|outcome| outcome.compiler_cache);
    let (hit_count, total) =
        statistics.fold((0, 0), |(hits, total), own| (hits + own.hits, total + own.hits + own.misses));
    if let Some(percentage) = (100 * hit_count).checked_div(total) {
        text += &format!("\ncompiler cache: {hit_count} of {} ({percentage}%)", format_count(total, "file"));
    }
    text += &format!("\n{}", format_count(ready_count, "package"));
    if wheel_count > 0 {
        text += &format!(" and {}", format_count(wheel_count, "wheel"));
    }
    text += " ready";
    if ready_count < outcomes.len() {
        text += &format!(", {} failed", outcomes.len() - ready_count - unbuilt_count);
    }
    if unbuilt_count > 0 {
        text += &format!(", {unbuilt_count} not built");
    }
    text
}

fn format_rendered_output(RenderedOutput { label, package, solved }: &RenderedOutput) -> String {
    let list_stems = |packages: &[LockedPackage]| packages.iter().map(LockedPackage::stem).join(", ");
    let requirements = match solved {
        None => [&package.build, &package.host, &package.run, &package.run_constraints].map(|specs| specs.join(", ")),
        Some(solved) => [
            list_stems(&solved.build),
            list_stems(&solved.host),
            solved.depends.join(", "),
            solved.constrains.join(", "),
        ],
    };
    let variant = package.variant.iter().map(|(key, value)| format!("{key}={value}")).join(", ");
    let rows = std::iter::once(("variant", variant))
        .chain(["build", "host", "run", "constraints"].into_iter().zip(requirements))
        .filter(|(_, text)| !text.is_empty())
        .map(|(name, text)| vec![name.to_owned(), text])
        .collect_vec();
    let build_string = package.build_string.as_deref().unwrap_or("(named after the solve)");
    format!("{label}: {}-{}-{build_string}\n{}", package.name, package.version, format_table(&rows))
        .trim_end()
        .to_owned()
}

pub fn format_rendered(outputs: &[RenderedOutput]) -> String {
    outputs.iter().map(format_rendered_output).chain([format_count(outputs.len(), "package")]).join("\n\n")
}

/// `None` for a null or empty value.
fn create_value_row(name: &str, value: &Value) -> Option<Row> {
    let text = match value {
        Value::Null => return None,
        Value::Array(items) => items.iter().map(format_variant_value).join(", "),
        _ => format_variant_value(value),
    };
    if text.is_empty() { None } else { Some(vec![name.to_owned(), text.trim().to_owned()]) }
}

fn list_metadata_rows(inspection: &Inspection) -> Vec<Row> {
    let mut rows = Vec::new();
    for key in ["name", "version", "build", "subdir", "noarch", "license", "depends", "constrains"] {
        rows.extend(create_value_row(key, &inspection.index[key]));
    }
    rows.extend(create_value_row("summary", &inspection.about["summary"]));
    rows.push(vec!["sha256".to_owned(), inspection.sha256.clone()]);
    rows.push(vec!["size".to_owned(), HumanBytes(inspection.size).to_string()]);
    for (kind, specs) in inspection.run_exports.as_object().into_iter().flatten() {
        rows.extend(create_value_row(&format!("exports ({kind})"), specs));
    }
    rows
}

fn format_inspected_file(file: &InspectedFile) -> String {
    let mut line = format!("  {:>11}  {}", HumanBytes(file.size).to_string(), file.path);
    if let Some(target) = &file.symlink_target {
        line += &format!("  -> {target}");
    }
    if let Some(mode) = &file.prefix_mode {
        line += &format!("  prefix ({mode})");
    }
    if !file.rpath.is_empty() {
        line += &format!("  rpath {}", file.rpath.join(":"));
    }
    if !file.needed.is_empty() {
        line += &format!("  needs {}", file.needed.join(" "));
    }
    line
}

fn list_record_rows(record: &BuildRecord) -> Vec<Row> {
    let header = json!({
        "builder": record.builder,
        "recipe": record.recipe,
        "recipe_digest": record.recipe_digest,
        "epoch": record.epoch,
    });
    let sections = [header, json!(record.output.variant), json!(record.conditions), json!(record.lock.sources)];
    let values = sections.iter().filter_map(Value::as_object).flatten();
    let mut rows = values.filter_map(|(key, value)| create_value_row(key, value)).collect_vec();
    for SolvedEnvironment { request, solution } in record.lock.environments.iter().map(|used| &used.environment) {
        let packages = format_count(solution.packages.len(), "package");
        let description = format!("{packages} on {} for {}", request.platform, request.specs.join(", "));
        rows.push(vec!["environment".to_owned(), description]);
    }
    for SolvedEnvironment { solution, .. } in &record.base_systems {
        let sysroot = solution.packages.iter().find(|package| package.name().starts_with("sysroot_"));
        let glibc = sysroot.map_or("", |package| package.version());
        let description = format!("{} with glibc {glibc}", format_count(solution.packages.len(), "package"));
        rows.push(vec!["base system".to_owned(), description]);
    }
    rows
}

pub fn format_inspection(inspection: &Inspection) -> String {
    let record = match Option::<BuildRecord>::deserialize(&inspection.build_record) {
        Ok(Some(record)) => format!("Build record\n{}", format_table(&list_record_rows(&record))),
        Ok(None) => "No build record".to_owned(),
        Err(error) => format!("Build record in an unknown format ({error}); `--json` shows it"),
    };
    format!(
        "Metadata\n{}\n\n{}\n{}\n\n{record}",
        format_table(&list_metadata_rows(inspection)),
        format_count(inspection.files.len(), "file"),
        inspection.files.iter().map(format_inspected_file).format("\n")
    )
}

/// The outputs that are out of date, and the totals.
pub fn format_plan(entries: &[PlanEntry]) -> String {
    let create_row =
        |entry: &PlanEntry| Some(vec![entry.label.to_owned(), entry.version.to_owned(), entry.reason?.to_string()]);
    let rows = entries.iter().filter_map(create_row).collect_vec();
    let totals = format!("{} to build, {} up to date", format_count(rows.len(), "package"), entries.len() - rows.len());
    if rows.is_empty() { totals } else { format!("{}\n{totals}", format_table(&rows)) }
}

pub fn format_lock_report(report: &LockReport, session: &Session) -> String {
    let changes = if report.changes.len() > MAX_LISTED_CHANGES {
        format!("\n  {} packages were added or removed", report.changes.len())
    } else {
        report.changes.iter().map(|change| format!("\n  {change}")).join("")
    };
    format!("wrote `{}`{changes}", session.display_path(&report.path))
}

pub fn format_bumped_recipes(recipes: &[BumpedRecipe], dry_run: bool) -> String {
    if recipes.is_empty() {
        return "no recipe needs a higher build number".to_owned();
    }
    let create_row = |recipe: &BumpedRecipe| {
        let numbers = recipe.numbers.iter().map(|(old, new)| format!("{old} -> {new}")).join(", ");
        vec![recipe.edit.path.display().to_string(), numbers]
    };
    let table = format_table(&recipes.iter().map(create_row).collect_vec());
    format!("{table}\n{} {}", format_count(recipes.len(), "recipe"), if dry_run { "to edit" } else { "edited" })
}

/// A unified diff for `patch -p1` in the working directory, without its last line feed.
pub fn format_recipe_diff(edit: &RecipeEdit) -> String {
    let patch = flickzeug::create_patch_bytes(edit.old_text.as_bytes(), edit.new_text.as_bytes()).to_bytes();
    // The first two lines are flickzeug's own `---` and `+++` lines.
    let hunks = String::from_utf8_lossy(&patch).split_terminator('\n').skip(2).join("\n");
    let path = edit.path.display().to_string();
    // A tab ends a file name that contains spaces.
    let terminator = if path.contains(' ') { "\t" } else { "" };
    format!("--- a/{path}{terminator}\n+++ b/{path}{terminator}\n{hunks}")
}

/// Mermaid reads markup in a label, and accepts `#code;` for any character.
fn escape_mermaid(text: &str) -> String {
    let escape = |character: char| {
        if character.is_alphanumeric() || " .=-()".contains(character) {
            character.to_string()
        } else {
            format!("#{};", u32::from(character))
        }
    };
    text.chars().map(escape).collect()
}

pub fn format_mermaid_graph(entries: &[PlanEntry]) -> String {
    let mut lines = vec!["flowchart LR".to_owned(), "  classDef due stroke-width:3px".to_owned()];
    for (index, entry) in entries.iter().enumerate() {
        let label = escape_mermaid(entry.label);
        lines.push(match entry.reason {
            Some(reason) => format!("  n{index}[\"{label}<br>{}\"]:::due", escape_mermaid(&reason.to_string())),
            None => format!("  n{index}[\"{label}\"]"),
        });
    }
    for (index, entry) in entries.iter().enumerate() {
        lines.extend(entry.needs.iter().map(|dependency| format!("  n{dependency} --> n{index}")));
    }
    lines.join("\n")
}
