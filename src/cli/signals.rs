//! Ensures that no process and no temporary directory outlives diecast, whether it returns, panics or is interrupted.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::reporter::Reporter;
use crate::cache::Cache;
use crate::pipeline::HostContext;

/// The exit status of a Rust program that panics.
const PANICKED: i32 = 101;

/// Whether the caller has made this process ignore `signal`, as `nohup` does.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only writes the current one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub struct CleanupGuard(Arc<Cache>);

impl CleanupGuard {
    /// If the command `is_interactive`, Ctrl-C is left to its shell.
    pub fn install(context: &Arc<HostContext>, reporter: &Arc<Reporter>, is_interactive: bool) -> Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        if !is_ignored(SIGHUP) {
            signals.add_signal(SIGHUP)?;
        }
        let signal_context = context.clone();
        let reporter = reporter.clone();
        std::thread::spawn(move || {
            let Some(signal) = signals.forever().find(|signal| !is_interactive || *signal != SIGINT) else { return };
            reporter.print_final_message("interrupted; no unfinished package was written");
            reporter.print_failure_report(&anyhow!("interrupted by signal {signal}"));
            signal_context.supervisor.stop_all();
            signal_context.cache.close();
            std::process::exit(128 + signal);
        });
        // Other threads wait for the one that panics, so the process must end here.
        let cache = context.cache.clone();
        let print_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            print_panic(panic);
            cache.close();
            std::process::exit(PANICKED);
        }));
        Ok(Self(context.cache.clone()))
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        self.0.close();
    }
}
