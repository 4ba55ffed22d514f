//! Reads a recorded request back.

use super::request::Route;

impl<'a> Route<'a> {
    /// The route of a request of ours, with its id still percent-encoded. Manifests may have been redirected to anywhere.
    pub fn of(method: &str, url: &'a str) -> Route<'a> {
        let mut path = url.split(['?', '#']).next().unwrap_or_default().rsplit('/');
        match (method, [(); 3].map(|()| path.next().unwrap_or_default())) {
            ("POST", ["cancel", run, "runs"]) => Route::Cancel(run),
            ("POST", ["runs", ..]) => Route::Start,
            ("POST", [run, ..]) => Route::Resume(run),
            (_, [run, "runs", _]) => Route::Get(run),
            (_, [session, "sessions", _]) => Route::Session(session),
            _ => Route::Agents(None),
        }
    }
}
