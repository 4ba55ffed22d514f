//! Reads a token, and when it expires, from what a command printed.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};
use serde_json::Value;

use crate::net::oauth::Claims;
use crate::runtime::auth::error::HelperError;

pub fn read(output: &str, now: Timestamp) -> Result<(String, Option<Timestamp>), HelperError> {
    let json = if output.starts_with(['{', '"']) {
        serde_json::from_str(output).map_err(|_| HelperError::InvalidJson)?
    } else {
        Value::from(output)
    };
    let token =
        json.as_str().or_else(|| ["accessToken", "access_token", "token"].iter().find_map(|name| json[name].as_str()));
    let token = token.ok_or(HelperError::NoTokenField)?;
    if !super::is_one_word(token) {
        return Err(HelperError::NotOneWord);
    }
    let whole = |value: &Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
    let stated = whole(&json["expires_on"])
        .and_then(|second| Timestamp::from_second(second).ok())
        .or_else(|| parse_time(json["expiresOn"].as_str()?))
        .or_else(|| now.checked_add(SignedDuration::from_secs(whole(&json["expires_in"])?)).ok());
    Ok((token.to_owned(), stated.into_iter().chain(Claims::of(token).and_then(|claims| claims.expiry())).min()))
}

/// `az` gives a local time with no offset.
fn parse_time(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| TimeZone::system().to_timestamp(text.parse::<civil::DateTime>().ok()?).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The token's `exp` is 2000.
    const JWT: &str = "eyJhbGciOiJub25lIn0.eyJleHAiOjIwMDB9.c2ln";

    #[test]
    fn a_token_expires_at_the_earliest_time_that_is_given() {
        for (output, token, expiry) in [
            ("ya29.opaque".into(), "ya29.opaque", None),
            (format!("\"{JWT}\""), JWT, Some(2000)),
            (format!(r#"{{"accessToken": "{JWT}", "expires_on": 1500}}"#), JWT, Some(1500)),
            (format!(r#"{{"accessToken": "{JWT}", "expires_on": "2500"}}"#), JWT, Some(2000)),
            (r#"{"token": "t", "expiresOn": "1970-01-01T01:00:00Z"}"#.into(), "t", Some(3600)),
            (r#"{"access_token": "t", "expires_in": 60}"#.into(), "t", Some(1060)),
        ] {
            let (found, at) = read(&output, Timestamp::from_second(1000).unwrap()).unwrap();
            assert_eq!((found.as_str(), at.map(Timestamp::as_second)), (token, expiry), "{output}");
        }
        let local = read(r#"{"accessToken": "t", "expiresOn": "2030-01-02 03:04:05.000000"}"#, Timestamp::MIN);
        assert_eq!(TimeZone::system().to_datetime(local.unwrap().1.unwrap()).to_string(), "2030-01-02T03:04:05");
    }

    #[test]
    fn anything_but_one_token_is_refused() {
        for output in ["", "Updates are available.\nya29.a", "{", "{}", r#"{"token": "a\r\nb: c"}"#, "tökén"] {
            assert!(read(output, Timestamp::MIN).is_err(), "{output}");
        }
    }
}
