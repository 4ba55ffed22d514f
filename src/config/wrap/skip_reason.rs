//! Why `wrap` or `unwrap` leaves an entry as it is.

use std::path::PathBuf;

use crate::config::clients::EntryProblem;

/// Each text follows "it", and says what the user can do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SkipReason {
    #[error("is disabled; name it with --only to wrap it anyway")]
    Disabled,
    #[error(transparent)]
    Unusable(#[from] EntryProblem),
    #[error("has `args` set to null; remove that, or make it a list")]
    NullArgs,
    #[error("has a shell script in `command`, and `args` too; move those into the script")]
    ScriptWithArgs,
    #[error("starts a tap through another program or within a command line; change that tap by hand")]
    IndirectTap,
    #[error("has the URL of a tap that is listening; change that tap, or give the entry its server's own URL")]
    ListeningTap,
    #[error(
        "has a URL that `wrap` suggests for a listening tap; give it its server's own URL, \
         or name it with --only to wrap it anyway"
    )]
    SuggestedUrl,
    #[error("has a URL that is not http or https; correct that")]
    NotHttp,
    #[error("gets its credentials by `{0}`, which a stdio tap cannot reproduce")]
    OwnCredentials(&'static str),
    #[error(
        "logs in to {0}, which admits only clients that it knows; give it an `Authorization` header, \
         or name it with --only to wrap it anyway"
    )]
    ClosedRegistration(&'static str),
    #[error("uses the variable {0}, which its client may keep from a remote server; use a variable of another name")]
    WithheldVariable(String),
    #[error("is subject to the `serverUrl` rules in {}, which a tap would not match; guard it with the hook", .0.display())]
    UrlPolicy(PathBuf),
    #[error("is also defined in {}, and its client merges the two; keep one, or rename one", .0.display())]
    MergedWith(PathBuf),
    #[error("has `{0}`, which would apply to its tap; remove that")]
    WouldAffectTap(String),
    #[error("has `{0}`, which its client does not read; rename or remove that")]
    OtherClientsKey(&'static str),
    #[error("has a header whose name is not valid; correct that")]
    InvalidHeaderName,
    #[error("has a value in `bearer_token_env_var` or `env_http_headers` that is not a variable's name; correct that")]
    InvalidVariableName,
    #[error("sets the header `{0}` twice; keep one")]
    RepeatedHeader(String),
    #[error("has a tap that reads {0}, which a remote entry of this client cannot; edit it by hand")]
    InheritedVariable(String),
    #[error(
        "reaches a URL through its tap, and its client's file takes only commands; \
         add the server in the client's own settings, and remove this entry by hand"
    )]
    NeedsBridge,
    #[error("is written in a way that cannot be changed and put back exactly; edit it by hand")]
    NotReversible,
}
