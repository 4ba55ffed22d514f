//! `--otlp-endpoint`: streams this process's sessions to a collector, if there is one.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use url::Url;

use super::output;
use crate::config::{ConfigLoader, traces_url};
use crate::replay::export::{Mask, Stream};
use crate::session::Store;

/// Dropping it flushes the stream.
pub struct Streaming {
    stream: Arc<Mutex<Option<Option<Stream>>>>,
    /// A warning that would have spoiled the screen.
    deferred_warning: Arc<Mutex<Option<String>>>,
}

impl Streaming {
    /// Nothing is read or started until the process first owns a session.
    pub fn prepare(source: &ConfigLoader, endpoint: Option<&str>, has_screen: bool) -> Result<Streaming> {
        let given = endpoint.map(traces_url).transpose().map_err(|problem| anyhow!("--otlp-endpoint: {problem}"))?;
        let streaming = Streaming { stream: Arc::default(), deferred_warning: Arc::default() };
        let (source, stream, held_back) =
            (source.clone(), streaming.stream.clone(), streaming.deferred_warning.clone());
        let warn = move |text: String| match has_screen {
            true => *held_back.lock().unwrap_or_else(PoisonError::into_inner) = Some(text),
            false => output::warn(&text),
        };
        Store::set_ownership_observer(move |session| {
            let mut stream = stream.lock().unwrap_or_else(PoisonError::into_inner);
            let started = stream.get_or_insert_with(|| {
                let started = start(&source, given.as_ref(), warn.clone());
                started.inspect_err(|error| warn(format!("nothing is streamed to a collector: {error}"))).ok()?
            });
            started.iter().for_each(|stream| stream.follow(session.path().to_owned(), session.extent().0));
        });
        Ok(streaming)
    }
}

fn start(source: &ConfigLoader, given: Option<&Url>, warn: impl Fn(String) + Send + 'static) -> Result<Option<Stream>> {
    // Without the config, the user's rules for masking are not known. Whoever needs its peers says what is wrong.
    let config = match source.load() {
        Err(_) if given.is_none() => return Ok(None),
        loaded => loaded?,
    };
    let collector =
        config.otlp.collector(given).map_err(|problem| anyhow!("{}: {problem}", source.user_file().display()))?;
    Ok(collector.map(|collector| Stream::start(collector, Mask::new(config.mask), warn)).transpose()?)
}

impl Drop for Streaming {
    fn drop(&mut self) {
        let stream = self.stream.lock().unwrap_or_else(PoisonError::into_inner).replace(None);
        drop(stream);
        self.deferred_warning.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(|text| output::warn(text));
    }
}
