//! Runs the shell commands of the README and the manual.
//!
//! Each page starts in the tutorial's project, beside copies of `recipes/` and `channels/`. A comment above a block gives its kind:
//! `file: PATH`, `fails`, `prints` (lines of the last command's output) or `not run: REASON`.

use std::path::Path;

use regex::{Captures, Regex};

use crate::ROOT;
use crate::project::Project;

pub struct Block {
    pub marker: String,
    pub language: String,
    pub text: String,
}

pub fn list_pages() -> Vec<String> {
    let names = std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let paths = names.map(|name| format!("docs/{}", name.display())).filter(|name| name.ends_with(".md"));
    paths.chain(["README.md".to_owned()]).collect()
}

fn read_page(page: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(page)).unwrap()
}

pub fn parse_blocks(page: &str) -> Vec<Block> {
    let fenced = Regex::new(r"(?m)^(?:<!-- (.*) -->\n)?```(\w*)\n((?s:.*?))^```$").unwrap();
    let create_block = |captures: Captures| {
        let [marker, language, text] =
            [1, 2, 3].map(|part| captures.get(part).map_or("", |part| part.as_str()).to_owned());
        Block { marker, language, text }
    };
    fenced.captures_iter(&read_page(page)).map(create_block).collect()
}

/// Writes `block` into the project if it has a `file:` marker.
fn write_file_block(project: &Project, block: &Block) {
    if let Some(path) = block.marker.strip_prefix("file: ") {
        project.write(&format!("greet/{path}"), &block.text);
    }
}

/// Runs the shell blocks of `page` and returns their number.
fn run_page(page: &str) -> usize {
    let project = Project::new().with_conda_forge().with_env("GITHUB_ACTIONS", "");
    let mut block_count = 0;
    let mut printed = String::new();
    for block in parse_blocks("docs/tutorial.md") {
        write_file_block(&project, &block);
    }
    project.run_shell(&format!("cp -r '{ROOT}/recipes' '{ROOT}/channels' greet")).assert_success();
    for block in parse_blocks(page) {
        write_file_block(&project, &block);
        if block.marker == "prints" {
            let missing = block.text.lines().find(|line| !printed.contains(line.trim()));
            assert_eq!(missing, None, "{page}: the last command printed\n{printed}");
        } else if ["sh", "bash", "shell", "console"].contains(&block.language.as_str())
            && !block.marker.starts_with("not run: ")
        {
            let output = project.run_shell(&format!("cd greet\n{}", block.text));
            // An earlier run can have left the package in the shared cache.
            printed = (output.stderr + &output.stdout).replace("  unchanged  ", "  built  ");
            assert_eq!(output.exit_code, Some((block.marker == "fails").into()), "{page}:\n{}\n{printed}", block.text);
            block_count += 1;
        }
    }
    block_count
}

#[test]
fn the_documented_commands_run() {
    // The commands of docs/channels.md need servers, so tests/it/cluster.rs runs them.
    let runnable = list_pages().into_iter().filter(|page| page != "docs/channels.md").collect::<Vec<_>>();
    let counts = diecast::internals::try_map(2, runnable, |page| Ok(run_page(&page))).unwrap();
    assert!(counts.iter().sum::<usize>() >= 12);
}

#[test]
fn link_targets_exist_and_the_readme_lists_every_page() {
    let link = Regex::new(r"\]\(([^):#]+)[)#]").unwrap();
    let mut link_count = 0;
    for page in list_pages() {
        assert!(page == "README.md" || read_page("README.md").contains(&format!("({page})")), "{page} is not listed");
        for captures in link.captures_iter(&read_page(&page)) {
            assert!(Path::new(ROOT).join(&page).with_file_name(&captures[1]).exists(), "{page}: {}", &captures[1]);
            link_count += 1;
        }
    }
    assert!(link_count >= 10, "only {link_count} links were checked");
}
