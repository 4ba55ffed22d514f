//! `--otlp-endpoint`: streams this process's sessions to a collector, if there is one.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use url::Url;

use super::output;
use crate::config::{ConfigLoader, traces_url};
use crate::replay::export::{Mask, Stream};
use crate::session::Store;

#[derive(Default)]
enum StreamState {
    #[default]
    NotStarted,
    Running(Stream),
    /// There is no collector, it could not be started, or the process is ending.
    Off,
}

/// Dropping this value flushes the stream.
pub struct Streaming {
    stream: Arc<Mutex<StreamState>>,
    /// A warning that is printed once the TUI has closed.
    deferred_warning: Arc<Mutex<Option<String>>>,
}

impl Streaming {
    /// Nothing is read or started until the process first owns a session.
    pub fn prepare(loader: &ConfigLoader, endpoint: Option<&str>, has_tui: bool) -> Result<Streaming> {
        let given = endpoint.map(traces_url).transpose().map_err(|problem| anyhow!("--otlp-endpoint: {problem}"))?;
        let streaming = Streaming { stream: Arc::default(), deferred_warning: Arc::default() };
        let loader = loader.clone();
        let stream = streaming.stream.clone();
        let deferred_warning = streaming.deferred_warning.clone();
        let warn = move |text: String| {
            if has_tui {
                *deferred_warning.lock().unwrap_or_else(PoisonError::into_inner) = Some(text);
            } else {
                output::warn(&text);
            }
        };
        Store::set_ownership_observer(move |session| {
            let mut stream = stream.lock().unwrap_or_else(PoisonError::into_inner);
            if matches!(*stream, StreamState::NotStarted) {
                *stream = match start(&loader, given.as_ref(), warn.clone()) {
                    Ok(started) => started.map_or(StreamState::Off, StreamState::Running),
                    Err(error) => {
                        warn(format!("nothing is streamed to a collector: {error}"));
                        StreamState::Off
                    }
                };
            }
            if let StreamState::Running(stream) = &*stream {
                stream.follow(session.path().to_owned(), session.extent().read);
            }
        });
        Ok(streaming)
    }
}

fn start(loader: &ConfigLoader, given: Option<&Url>, warn: impl Fn(String) + Send + 'static) -> Result<Option<Stream>> {
    // Without the config, the user's rules for masking are not known. A command that needs the config reports the error.
    let config = match loader.load() {
        Err(_) if given.is_none() => return Ok(None),
        loaded => loaded?,
    };
    let collector =
        config.otlp.collector(given).map_err(|problem| anyhow!("{}: {problem}", loader.user_file().display()))?;
    Ok(collector.map(|collector| Stream::start(collector, Mask::new(config.mask), warn)).transpose()?)
}

impl Drop for Streaming {
    fn drop(&mut self) {
        let stream =
            std::mem::replace(&mut *self.stream.lock().unwrap_or_else(PoisonError::into_inner), StreamState::Off);
        // The flush may still add a warning.
        drop(stream);
        if let Some(text) = &*self.deferred_warning.lock().unwrap_or_else(PoisonError::into_inner) {
            output::warn(text);
        }
    }
}
