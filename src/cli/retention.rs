//! Applies the user's `[retention]` limits, in a process of its own that no command waits for.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use crate::config::{ConfigLoader, Home, read_text};
use crate::platform;

/// The least time between two runs, unless the config changes.
const INTERVAL: Duration = Duration::from_secs(600);

/// Starts `prune` in the background, if the user has set a limit and the last run is long enough ago.
pub fn start_if_due(loader: &ConfigLoader) {
    if is_due(loader) && loader.retention().is_ok_and(|retention| retention.has_limit()) {
        _ = start(loader).inspect_err(|error| tracing::debug!(%error, "cannot start pruning"));
    }
}

/// The first line of what the last run complained of.
pub fn last_problem(home: &Home) -> Option<String> {
    read_text(&log_path(home)).ok()?.lines().next().map(str::to_owned)
}

/// The file has the last run's stderr, and the time of that run.
pub fn log_path(home: &Home) -> PathBuf {
    home.data().join("prune.log")
}

fn is_due(loader: &ConfigLoader) -> bool {
    let modified = |path: PathBuf| path.metadata().and_then(|metadata| metadata.modified()).ok();
    let Some(last_run) = modified(log_path(&loader.home)) else { return true };
    let is_recent = last_run.elapsed().is_ok_and(|elapsed| elapsed < INTERVAL);
    !is_recent || modified(loader.home.config_file()) > Some(last_run)
}

fn start(loader: &ConfigLoader) -> io::Result<()> {
    let log: File = platform::private_file().write(true).create(true).truncate(true).open(log_path(&loader.home))?;
    log.set_modified(SystemTime::now())?;
    let mut command = Command::new(std::env::current_exe()?);
    if let Some(home) = loader.home.named_directory() {
        command.arg("--home").arg(home);
    }
    // Whoever reads this process's output waits until every copy of its pipes is closed.
    command.args(["--json", "prune", "--retention"]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    platform::use_own_process_group(&mut command);
    command.spawn().map(drop)
}
