//! Takes each subject through sequences of edits and tools, and compares each result with the original.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use diecast::internals::Elf;
use rayon::prelude::*;

use crate::subject::{Behavior, Execution, Subject, list_lint_findings, run_tool};

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Edit,
    Binutils(&'static str, &'static [&'static str]),
    /// Another implementation of `strip`, for all targets.
    OtherStrip(&'static str),
    Patchelf,
    RemoveSectionHeaders,
}

use Step::*;

pub type Stage = (&'static str, &'static [Step]);

const STRIP: Step = Binutils("strip", &[]);
pub const ALL_STAGES: &[Stage] = &[
    ("edit", &[Edit]),
    ("edit, strip", &[Edit, STRIP]),
    ("edit, objcopy", &[Edit, Binutils("objcopy", &[])]),
    ("edit, patchelf", &[Edit, Patchelf]),
    ("patchelf, edit", &[Patchelf, Edit]),
    ("edit, strip --strip-debug", &[Edit, Binutils("strip", &["--strip-debug"])]),
    ("edit, strip --strip-unneeded", &[Edit, Binutils("strip", &["--strip-unneeded"])]),
    ("edit, eu-strip", &[Edit, OtherStrip("eu-strip")]),
    ("edit, llvm-strip", &[Edit, OtherStrip("llvm-strip")]),
    ("edit, edit", &[Edit, Edit]),
    ("edit, edit, strip", &[Edit, Edit, STRIP]),
    ("edit, edit, patchelf", &[Edit, Edit, Patchelf]),
    ("patchelf, edit, strip", &[Patchelf, Edit, STRIP]),
    ("no section headers, edit", &[RemoveSectionHeaders, Edit]),
    ("no section headers, edit, edit", &[RemoveSectionHeaders, Edit, Edit]),
];
pub const BASIC_STAGES: &[Stage] = ALL_STAGES.split_at(5).0;

#[derive(Debug)]
enum Outcome {
    Passed,
    Failed(String),
    /// `set_rpath` returned an error.
    Refused(String),
    /// The check fails without any edit too: the original does not load, or the tool corrupts it.
    InvalidControl,
}

#[derive(Debug)]
struct Refusal(String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The contents of a file after `set_rpath`. The edits are applied in chunks, as when a package is written.
pub fn edit_rpath(original: &[u8], rpath: &str) -> Result<Vec<u8>> {
    const CHUNK_SIZE: usize = 4099;
    let edits = Elf::parse(original)?.context("not an executable or library")?.set_rpath(rpath)?;
    let mut bytes = original.to_vec();
    for (index, chunk) in bytes.chunks_mut(CHUNK_SIZE).enumerate() {
        edits.apply((index * CHUNK_SIZE) as u64, chunk);
    }
    bytes.resize(original.len() + edits.gap as usize, 0);
    bytes.extend(&edits.tail);
    Ok(bytes)
}

pub fn remove_section_headers(bytes: &mut Vec<u8>) -> Result<()> {
    let segments = goblin::elf::Elf::parse(bytes)?.program_headers;
    let end = segments.iter().map(|segment| segment.file_range().end).max().context("no segments")?;
    bytes.truncate(end);
    let word = 4 * usize::from(bytes[goblin::elf::header::EI_CLASS]);
    let shoff_field = 24 + 2 * word;
    let shnum_and_shstrndx_fields = 36 + 3 * word;
    bytes[shoff_field..][..word].fill(0);
    bytes[shnum_and_shstrndx_fields..][..4].fill(0);
    Ok(())
}

/// A temporary directory with a copy of one subject in `bin/`.
struct Workspace<'a> {
    subject: &'a Subject,
    directory: tempfile::TempDir,
    file: PathBuf,
    library_path: String,
}

/// What the steps of a stage did, apart from changing the file.
#[derive(Default)]
struct StepLog {
    /// The only directory of the last RPATH that was set.
    rpath_directory: Option<String>,
    warnings: String,
}

impl<'a> Workspace<'a> {
    fn new(subject: &'a Subject) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        fs::create_dir(directory.path().join("bin"))?;
        let file = directory.path().join("bin").join(subject.path.file_name().context("no file name")?);
        Ok(Self { subject, directory, file, library_path: subject.compute_library_path()? })
    }

    /// Copies in a child process: a file that this process has open for writing while another thread forks
    /// cannot be executed (`ETXTBSY`).
    fn install(&self, source: &Path) -> Result<()> {
        run_tool(Command::new("install").arg(source).arg(&self.file))?;
        Ok(())
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        let staging_file = self.directory.path().join("staging");
        fs::write(&staging_file, bytes)?;
        self.install(&staging_file)
    }

    /// An RPATH longer than the file's, whose first directory has a link to the C library.
    fn create_rpath(&self, step_index: usize, log: &mut StepLog) -> Result<String> {
        let name = format!("rpath-{step_index}");
        let directory = self.directory.path().join(&name);
        if !directory.exists() {
            fs::create_dir(&directory)?;
            symlink(Path::new(self.subject.target.libc_directory).join("libc.so.6"), directory.join("libc.so.6"))?;
        }
        let bytes = fs::read(&self.file)?;
        let old_length = Elf::parse(&bytes)?.context("not an executable or library")?.rpath().join(":").len();
        let rpath = format!("$ORIGIN/../{name}:/nonexistent{}", "/x".repeat(old_length / 2 + 8));
        log.rpath_directory = Some(name);
        Ok(rpath)
    }

    fn run_steps(&self, steps: impl Iterator<Item = Step>) -> Result<StepLog> {
        self.install(&self.subject.path)?;
        let mut log = StepLog::default();
        for (index, step) in steps.enumerate() {
            match step {
                Edit => {
                    let rpath = self.create_rpath(index, &mut log)?;
                    let before = fs::read(&self.file)?;
                    let after =
                        edit_rpath(&before, &rpath).map_err(|error| anyhow::anyhow!(Refusal(format!("{error:#}"))))?;
                    check_edited_file(&before, &after, &rpath)?;
                    self.write(&after)?;
                }
                Binutils(tool, options) => {
                    log.warnings += &run_tool(self.subject.target.create_command(tool).args(options).arg(&self.file))?;
                }
                OtherStrip(tool) => log.warnings += &run_tool(Command::new(tool).arg(&self.file))?,
                Patchelf => {
                    let rpath = self.create_rpath(index, &mut log)?;
                    run_tool(Command::new("patchelf").args(["--set-rpath", &rpath]).arg(&self.file))?;
                }
                RemoveSectionHeaders => {
                    let mut bytes = fs::read(&self.file)?;
                    remove_section_headers(&mut bytes)?;
                    self.write(&bytes)?;
                }
            }
        }
        Ok(log)
    }

    fn check_behavior(&self, expected: &Behavior, log: &StepLog) -> Result<()> {
        let (actual, trace) = self.subject.observe(&self.file, &self.library_path);
        ensure!(actual == *expected, "expected {expected:?}, actual {actual:?}");
        let bytes = fs::read(&self.file)?;
        let needed = Elf::parse(&bytes)?.context("not an executable or library")?.needed();
        if let Some(directory) = &log.rpath_directory
            && needed.iter().any(|name| name == "libc.so.6")
        {
            ensure!(trace.contains(&format!("/{directory}/libc.so.6")), "the loader ignored the RPATH: {trace}");
        }
        Ok(())
    }

    /// The control is the same stage without its `Edit` steps.
    fn run_stage(&self, steps: &[Step], expected: &Behavior) -> Outcome {
        let run_control = || self.run_steps(steps.iter().copied().filter(|step| *step != Edit));
        let result = self.run_steps(steps.iter().copied()).and_then(|log| {
            self.check_behavior(expected, &log)?;
            Ok(log)
        });
        let log = match result {
            Ok(log) => log,
            Err(error) if error.is::<Refusal>() => return Outcome::Refused(error.to_string()),
            Err(error) => {
                return match run_control().and_then(|log| self.check_behavior(expected, &log)) {
                    Ok(()) => Outcome::Failed(format!("{error:#}")),
                    Err(_) => Outcome::InvalidControl,
                };
            }
        };
        // These tools add findings of their own, which depend on the layout.
        if matches!(steps.last(), Some(Patchelf | OtherStrip(_))) {
            return Outcome::Passed;
        }
        let findings = list_lint_findings(&self.file);
        if findings.is_empty() && log.warnings.is_empty() {
            return Outcome::Passed;
        }
        let Ok(control_log) = run_control() else { return Outcome::InvalidControl };
        if !log.warnings.is_empty() && control_log.warnings.is_empty() {
            return Outcome::Failed(format!("new warnings: {}", log.warnings));
        }
        let mut new_findings: BTreeSet<String> = &findings - &list_lint_findings(&self.file);
        if steps[0] == Patchelf {
            // The segment that patchelf added for the dynamic table stays writable after that table is displaced.
            new_findings.retain(|finding| !finding.ends_with("is writable but contains no writable sections"));
        }
        if new_findings.is_empty() {
            return Outcome::Passed;
        }
        Outcome::Failed(format!("new eu-elflint findings: {new_findings:?}"))
    }
}

fn check_edited_file(before: &[u8], after: &[u8], rpath: &str) -> Result<()> {
    ensure!(after.len() > before.len(), "the RPATH did not need a new segment");
    let old = Elf::parse(before)?.context("not an executable or library")?;
    let new = Elf::parse(after)?.context("not an executable or library")?;
    ensure!(new.rpath().join(":") == rpath && !new.has_runpath(), "unexpected RPATH {:?}", new.rpath());
    ensure!(
        (new.needed(), new.soname(), new.interpreter()) == (old.needed(), old.soname(), old.interpreter()),
        "`DT_NEEDED`, `DT_SONAME` or `PT_INTERP` changed"
    );
    Ok(())
}

fn test_subject(subject: &Subject, stages: &[Stage]) -> Result<(bool, Vec<Outcome>)> {
    let workspace = Workspace::new(subject)?;
    workspace.install(&subject.path)?;
    let (expected, _) = subject.observe(&workspace.file, &workspace.library_path);
    let has_run = expected.exit_status == Some(0) && !matches!(subject.execution, Execution::None);
    let run_stage = |(_, steps): &Stage| {
        if expected.is_loadable() { workspace.run_stage(steps, &expected) } else { Outcome::InvalidControl }
    };
    Ok((has_run, stages.iter().map(run_stage).collect()))
}

#[derive(Default)]
pub struct Report {
    /// For each group, the number of files, and the number of those that ran or were opened successfully.
    pub groups: BTreeMap<String, [usize; 2]>,
    /// For each stage, the number of files that passed, failed, were refused, and have an invalid control.
    pub stages: Vec<(&'static str, [usize; 4])>,
    pub failures: Vec<String>,
    pub refusals: Vec<String>,
    pub invalid_controls: Vec<String>,
}

impl Report {
    pub fn collect(subjects: &[Subject], stages: &[Stage]) -> Self {
        assert!(!subjects.is_empty(), "no files to test");
        let results: Vec<_> =
            subjects.par_iter().with_max_len(1).map(|subject| test_subject(subject, stages).unwrap()).collect();
        let mut report = Self { stages: stages.iter().map(|(name, _)| (*name, [0; 4])).collect(), ..Self::default() };
        for (subject, (has_run, outcomes)) in subjects.iter().zip(results) {
            let group = report.groups.entry(subject.group.clone()).or_default();
            group[0] += 1;
            group[1] += usize::from(has_run);
            for ((stage, counts), outcome) in report.stages.iter_mut().zip(outcomes) {
                let label = format!("{} [{stage}]", subject.path.display());
                match outcome {
                    Outcome::Passed => counts[0] += 1,
                    Outcome::Failed(reason) => {
                        counts[1] += 1;
                        report.failures.push(format!("{label}: {reason}"));
                    }
                    Outcome::Refused(reason) => {
                        counts[2] += 1;
                        report.refusals.push(format!("{label}: {reason}"));
                    }
                    Outcome::InvalidControl => {
                        counts[3] += 1;
                        report.invalid_controls.push(label);
                    }
                }
            }
        }
        println!("{}", report.format());
        report
    }

    fn format(&self) -> String {
        let mut text = String::from("| Files | Count | Run or opened |\n");
        for (group, [file_count, run_count]) in &self.groups {
            writeln!(text, "| {group} | {file_count} | {run_count} |").unwrap();
        }
        text += "\n| Stage | Passed | Failed | Refused | Invalid control |\n";
        for (stage, [passed, failed, refused, invalid]) in &self.stages {
            writeln!(text, "| {stage} | {passed} | {failed} | {refused} | {invalid} |").unwrap();
        }
        for (title, lines) in
            [("failed", &self.failures), ("refused", &self.refusals), ("invalid control", &self.invalid_controls)]
        {
            for line in lines {
                writeln!(text, "{title}: {line}").unwrap();
            }
        }
        text
    }

    pub fn assert_no_failures(&self) {
        assert!(self.failures.is_empty(), "{} checks failed", self.failures.len());
    }

    /// Every file ran successfully, and every edit succeeded.
    pub fn assert_all_passed(&self) {
        self.assert_no_failures();
        assert!(self.refusals.is_empty(), "{} edits were refused", self.refusals.len());
        assert!(self.groups.values().all(|[file_count, run_count]| file_count == run_count), "a file does not run");
        for (stage, [passed, _, _, invalid]) in &self.stages {
            // patchelf corrupts some unedited files.
            assert!(*invalid == 0 || (*passed > 0 && stage.contains("patchelf")), "a control of `{stage}` failed");
        }
    }
}
