//! How long each step of each task took.

use std::time::{Duration, Instant};

use super::format::format_table;
use crate::pipeline::Event;

pub struct Timings {
    start: Instant,
    steps: Vec<Step>,
}

struct Step {
    task: String,
    name: String,
    start: Duration,
    end: Option<Duration>,
}

impl Timings {
    pub fn start() -> Self {
        Self { start: Instant::now(), steps: Vec::new() }
    }

    pub fn record_event(&mut self, event: &Event) {
        let (Event::Step { task, .. } | Event::End { task }) = event else { return };
        let now = self.start.elapsed();
        if let Some(previous) = self.steps.iter_mut().rfind(|step| step.task == *task) {
            previous.end.get_or_insert(now);
        }
        if let Event::Step { step, .. } = event {
            self.steps.push(Step { task: (*task).to_owned(), name: (*step).to_owned(), start: now, end: None });
        }
    }

    pub fn to_table(&self) -> String {
        let now = self.start.elapsed();
        let format_seconds = |duration: Duration| format!("{:8.3}", duration.as_secs_f64());
        let mut rows = vec![["   start", " seconds", "step"].map(str::to_owned).to_vec()];
        for step in &self.steps {
            let duration = step.end.unwrap_or(now) - step.start;
            rows.push(vec![
                format_seconds(step.start),
                format_seconds(duration),
                format!("{}: {}", step.task, step.name),
            ]);
        }
        rows.push(vec![String::new(), format_seconds(now), "in all".to_owned()]);
        format_table(&rows)
    }
}
