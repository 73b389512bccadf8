//! Submits a channel's jobs to Slurm, which orders and distributes them. They share the output directory.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use regex::regex;

use super::graph::{JobId, PendingJob};
use super::plan::ChannelPlan;
use crate::fs;
use crate::model::HostEnvironment;
use crate::pipeline::{Event, Outcome, Status};

const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(10);
/// A busy controller sometimes fails to respond, which must not cancel hours of work.
const MAX_FAILED_POLLS: usize = 20;
/// How long the report of a finished job may take to become visible on a network file system.
const REPORT_TIMEOUT: Duration = Duration::from_secs(30);
const REPORT_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Parts of the messages with which `sbatch` rejects a job that it can accept once another job has finished.
const TEMPORARY_REJECTIONS: [&str; 3] = ["MaxSubmit", "submit limit", "Job dependency problem"];

pub struct Slurm {
    /// The running command, which each job repeats with `--only`.
    pub command: Vec<String>,
    /// Options for `sbatch`.
    pub options: Vec<String>,
    /// Further options for a second job, which runs the tests that need a device. If empty, there is no such job.
    pub gpu_options: Vec<String>,
}

/// A command without the variables that make `squeue` and `scancel` skip jobs, such as `SQUEUE_PARTITION`.
fn create_unfiltered_command(executable: &str, host_environment: &HostEnvironment) -> Command {
    let mut command = Command::new(executable);
    for name in host_environment.variables().keys() {
        if name.starts_with("SQUEUE_") || name.starts_with("SCANCEL_") {
            command.env_remove(name);
        }
    }
    command
}

/// Runs `scancel` with the arguments that it has read once its input closes, which also happens if diecast is killed.
struct Canceller(Child);

impl Canceller {
    fn start(host_environment: &HostEnvironment) -> Result<Self> {
        let mut command = create_unfiltered_command("sh", host_environment);
        command.args(["-c", r#"arguments=$(cat); echo "$arguments" | xargs -r scancel --quiet"#]).process_group(0);
        Ok(Self(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }

    fn add_argument(&mut self, argument: &str) -> Result<()> {
        Ok(writeln!(self.0.stdin.as_mut().context("the input of `scancel` is closed")?, "{argument}")?)
    }
}

impl Drop for Canceller {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// Returns the standard output of `command`.
fn run_command(command: &mut Command) -> Result<String> {
    let executable = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run Slurm's `{executable}`"))?;
    ensure!(output.status.success(), "`{executable}` failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The job id and the cluster name in the output of `sbatch --parsable`. A site's wrapper can print other lines too.
fn parse_submission(output: &str) -> Result<(&str, Option<&str>)> {
    let captures = regex!(r"(?m)^([0-9]+)(?:;([\w.-]+))?$").captures_iter(output).last();
    let captures = captures.with_context(|| format!("expected a job id from `sbatch`, found `{}`", output.trim()))?;
    let get_group = |index: usize| captures.get(index).map(|group| group.as_str());
    Ok((get_group(1).unwrap_or_default(), get_group(2)))
}

fn is_temporary_rejection(error: &anyhow::Error) -> bool {
    let message = error.to_string();
    TEMPORARY_REJECTIONS.iter().any(|fragment| message.contains(fragment))
}

/// One batch job. A pending job has a second one if its tests need a GPU.
struct BatchJob {
    /// The index of the pending job.
    index: usize,
    name: String,
    is_gpu_job: bool,
    /// The job's script and report have this path with another extension.
    log_path: PathBuf,
}

struct SubmittedJob {
    job: BatchJob,
    slurm_id: String,
}

/// The batch jobs for `pending`, in dependency order.
fn list_batch_jobs(plan: &ChannelPlan, slurm: &Slurm, pending: &[PendingJob]) -> VecDeque<BatchJob> {
    let log_directory = plan.selection.output_directory.join("logs/slurm");
    let mut batch_jobs = VecDeque::new();
    for (index, pending_job) in pending.iter().enumerate() {
        let job = &plan.graph.jobs[pending_job.id];
        let mut add_job = |name: String, is_gpu_job: bool| {
            let log_path = log_directory.join(format!("{name}.log"));
            batch_jobs.push_back(BatchJob { index, name, is_gpu_job, log_path });
        };
        add_job(job.key.clone(), false);
        if !slurm.gpu_options.is_empty() && job.outputs.iter().any(|id| plan.graph.outputs[*id].tests_need_device) {
            add_job(format!("{}-gpu", job.key), true);
        }
    }
    batch_jobs
}

impl Slurm {
    /// Writes the script of `job`, which runs the channel's job `key`, and returns its path.
    fn write_script(&self, key: &str, job: &BatchJob) -> Result<PathBuf> {
        let script_path = job.log_path.with_extension("sh");
        let report_path = job.log_path.with_extension("json");
        fs::remove(&report_path)?;
        fs::remove(&job.log_path)?;
        let mut words = self.command.clone();
        words.extend([format!("--only={key}"), format!("--report={}", report_path.display())]);
        if job.is_gpu_job && !words.iter().any(|word| word == "--require-devices") {
            words.push("--require-devices".to_owned());
        }
        let command_line = shlex::try_join(words.iter().map(String::as_str))?;
        fs::write(&script_path, format!("#!/bin/sh\nexec {command_line}\n"), true)?;
        Ok(script_path)
    }
}

/// The report of the finished `job`. Waits for it while `remaining_time` lasts, and subtracts the time waited.
fn wait_for_report(job: &BatchJob, remaining_time: &mut Duration) -> Option<Vec<Outcome>> {
    loop {
        let report = std::fs::read(job.log_path.with_extension("json")).unwrap_or_default();
        if let Ok(outcomes) = serde_json::from_slice(&report) {
            return Some(outcomes);
        }
        *remaining_time = remaining_time.checked_sub(REPORT_POLL_INTERVAL)?;
        std::thread::sleep(REPORT_POLL_INTERVAL);
        // Opening the directory makes an NFS client revalidate its cached lookups.
        let _ = std::fs::read_dir(job.log_path.with_file_name(""));
    }
}

/// The outcomes that the finished job `submitted` has reported for `job`, or else failures.
fn read_outcomes(
    plan: &ChannelPlan,
    submitted: &SubmittedJob,
    job: JobId,
    remaining_time: &mut Duration,
) -> Vec<Outcome> {
    let log_path = &submitted.job.log_path;
    let outcomes = wait_for_report(&submitted.job, remaining_time).unwrap_or_else(|| {
        let unbuilt = plan.list_unbuilt_outcomes(job, Status::Failed, Some("it ended without a report"));
        unbuilt.into_iter().map(|outcome| Outcome { log: Some(log_path.clone()), ..outcome }).collect()
    });
    if let Some(failed) = outcomes.iter().find(|outcome| !outcome.is_success()) {
        let cause = failed.error.as_deref().unwrap_or_default();
        let log_path = plan.session.display_path(log_path);
        plan.session.emit(Event::Error(&anyhow!("Slurm job {} failed, see `{log_path}`: {cause}", submitted.slurm_id)));
    }
    outcomes
}

/// The test result of a later job, which ran on a GPU, replaces that of the job that built the package.
fn merge_outcomes(earlier: &mut Vec<Outcome>, later: Vec<Outcome>) {
    for outcome in later {
        match earlier.iter_mut().find(|old| old.label == outcome.label) {
            Some(old) if outcome.is_success() => old.tests = outcome.tests,
            Some(old) => *old = outcome,
            None => earlier.push(outcome),
        }
    }
}

/// The state of one run. Dropping it cancels the unfinished jobs.
struct SlurmExecutor<'a> {
    plan: &'a ChannelPlan,
    slurm: &'a Slurm,
    pending: &'a [PendingJob],
    canceller: Canceller,
    /// `--clusters=NAME`, if `sbatch` has named a cluster. Job ids and dependencies are valid only within one cluster.
    cluster_option: Option<String>,
    poll_interval: Duration,
    unsubmitted: VecDeque<BatchJob>,
    unfinished: Vec<SubmittedJob>,
    /// By the index of the pending job.
    outcomes: BTreeMap<usize, Vec<Outcome>>,
    /// The indexes of the pending jobs that have failed or are blocked.
    failed: BTreeSet<usize>,
}

impl SlurmExecutor<'_> {
    /// Whether a failure prevents `job` from running.
    fn is_blocked(&self, job: &BatchJob) -> bool {
        self.failed.contains(&job.index) || !self.pending[job.index].dependencies.is_disjoint(&self.failed)
    }

    /// Submits jobs until none is left or Slurm's submit limit is reached.
    fn submit_jobs(&mut self) -> Result<()> {
        while let Some(job) = self.unsubmitted.pop_front() {
            if self.is_blocked(&job) {
                self.failed.insert(job.index);
                continue;
            }
            match self.submit_job(&job) {
                Ok(slurm_id) => {
                    self.plan.session.emit(Event::Step { task: &job.name, step: &format!("Slurm job {slurm_id}") });
                    self.unfinished.push(SubmittedJob { job, slurm_id });
                }
                Err(error) if is_temporary_rejection(&error) && !self.unfinished.is_empty() => {
                    tracing::debug!("submitting `{}` again after another job has finished: {error}", job.name);
                    self.unsubmitted.push_front(job);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Returns the Slurm id of `job`.
    fn submit_job(&mut self, job: &BatchJob) -> Result<String> {
        let pending_job = &self.pending[job.index];
        let key = &self.plan.graph.jobs[pending_job.id].key;
        let mut sbatch = Command::new("sbatch");
        sbatch.args(["--parsable", "--kill-on-invalid-dep=yes", &format!("--job-name={key}")]);
        // Slurm expands `%` in this path.
        sbatch.arg(format!("--output={}", job.log_path.display().to_string().replace('%', "%%")));
        // Finished dependencies are omitted, because Slurm purges their ids after a few minutes.
        let is_dependency =
            |other: &&SubmittedJob| other.job.index == job.index || pending_job.dependencies.contains(&other.job.index);
        let dependency_ids = self.unfinished.iter().filter(is_dependency).map(|other| &other.slurm_id).join(":");
        if !dependency_ids.is_empty() {
            sbatch.arg(format!("--dependency=afterok:{dependency_ids}"));
        }
        sbatch.args(&self.slurm.options);
        if job.is_gpu_job {
            sbatch.args(&self.slurm.gpu_options);
        }
        sbatch.args(&self.cluster_option).arg(self.slurm.write_script(key, job)?);

        let output = run_command(&mut sbatch)?;
        let (slurm_id, cluster) = parse_submission(&output)?;
        if self.cluster_option.is_none()
            && let Some(cluster) = cluster
        {
            let option = self.cluster_option.insert(format!("--clusters={cluster}"));
            self.canceller.add_argument(option)?;
        }
        self.canceller.add_argument(slurm_id)?;
        Ok(slurm_id.to_owned())
    }

    /// Waits for the poll interval, which it lengthens, and returns the ids of the user's unfinished jobs.
    fn poll_queue(&mut self) -> Result<BTreeSet<String>> {
        let mut squeue = create_unfiltered_command("squeue", &self.plan.session.context.host_environment);
        squeue.args(["--me", "--all", "--noheader", "--format=%i"]).args(&self.cluster_option);
        let mut failure_count = 0;
        loop {
            std::thread::sleep(self.poll_interval);
            self.poll_interval = self.poll_interval.mul_f32(1.1).min(MAX_POLL_INTERVAL);
            match run_command(&mut squeue) {
                Ok(queue) => return Ok(queue.lines().map(|line| line.trim().to_owned()).collect()),
                Err(error) if failure_count == MAX_FAILED_POLLS => return Err(error),
                Err(_) => failure_count += 1,
            }
        }
    }

    /// Waits until at least one job has left the queue, and removes those jobs from `unfinished`.
    fn wait_for_finished_jobs(&mut self) -> Result<Vec<SubmittedJob>> {
        loop {
            let queued_ids = self.poll_queue()?;
            let finished = self.unfinished.extract_if(.., |job| !queued_ids.contains(&job.slurm_id)).collect_vec();
            if !finished.is_empty() {
                return Ok(finished);
            }
        }
    }

    fn record_outcomes(&mut self, finished: Vec<SubmittedJob>) {
        let mut remaining_time = REPORT_TIMEOUT;
        for submitted in finished {
            let index = submitted.job.index;
            self.plan.session.emit(Event::End { task: &submitted.job.name });
            if self.is_blocked(&submitted.job) {
                self.failed.insert(index);
                continue;
            }
            let outcomes = read_outcomes(self.plan, &submitted, self.pending[index].id, &mut remaining_time);
            if !outcomes.iter().all(Outcome::is_success) {
                self.failed.insert(index);
            }
            merge_outcomes(self.outcomes.entry(index).or_default(), outcomes);
        }
    }
}

/// Submits what is out of date and waits for it. Without `keep_going`, a failure cancels the other jobs.
pub fn build_on_slurm(plan: &ChannelPlan, slurm: &Slurm, keep_going: bool) -> Result<Vec<Outcome>> {
    let pending = plan.prepare_pending_jobs()?;
    let mut executor = SlurmExecutor {
        plan,
        slurm,
        pending: &pending,
        canceller: Canceller::start(&plan.session.context.host_environment)?,
        cluster_option: None,
        poll_interval: FIRST_POLL_INTERVAL,
        unsubmitted: list_batch_jobs(plan, slurm, &pending),
        unfinished: Vec::new(),
        outcomes: BTreeMap::new(),
        failed: BTreeSet::new(),
    };
    while keep_going || executor.failed.is_empty() {
        executor.submit_jobs()?;
        if executor.unfinished.is_empty() {
            break;
        }
        let finished = executor.wait_for_finished_jobs()?;
        executor.record_outcomes(finished);
    }
    for submitted in &executor.unfinished {
        plan.session.emit(Event::End { task: &submitted.job.name });
    }
    Ok(plan.complete_outcomes(&pending, executor.outcomes))
}
