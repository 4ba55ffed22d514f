//! Public keys, and the signatures and tokens that are checked with them.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;

use super::text::without_bom;

/// The most keys that are taken from one set.
const MAX_KEYS: usize = 64;

#[derive(Clone, Default)]
pub struct Keys(Vec<(Option<String>, DecodingKey)>);

/// The protected header of a JWS.
#[derive(Deserialize)]
pub struct Protected {
    alg: Algorithm,
    pub kid: Option<String>,
    pub jku: Option<String>,
    /// Extensions that have to be understood, of which none is.
    crit: Option<Value>,
}

/// Why a JWT is refused. The text completes "its token …".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("is not a signed JWT")]
    Malformed,
    #[error("is not signed by a key of yours")]
    UnknownSigner,
    #[error("has expired")]
    Expired,
    #[error("is not valid yet")]
    NotYetValid,
    #[error("has another issuer")]
    WrongIssuer,
    #[error("is for another audience")]
    WrongAudience,
    #[error("lacks an issuer, an audience or an expiry")]
    MissingClaim,
}

impl Protected {
    /// Returns `None` for `alg: none`, and for any other algorithm that cannot be checked here.
    pub fn read(encoded: &str) -> Option<Protected> {
        let header: Protected = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()?;
        header.crit.is_none().then_some(header)
    }
}

impl Keys {
    /// Reads a public key in PEM, a JWK or a set of JWKs.
    pub fn parse(text: &str) -> Option<Keys> {
        let keys = match serde_json::from_str::<Value>(without_bom(text)) {
            Ok(json) => Keys::from_jwks(&json),
            Err(_) => Keys::from_pem(text)?,
        };
        (!keys.is_empty()).then_some(keys)
    }

    fn from_jwks(json: &Value) -> Keys {
        let all = json["keys"].as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
        let jwks = all.iter().filter(|jwk| jwk["use"] != "enc").filter_map(|jwk| Jwk::deserialize(jwk).ok());
        let keys = jwks.filter_map(|jwk| Some((jwk.common.key_id.clone(), DecodingKey::from_jwk(&jwk).ok()?)));
        Keys(keys.take(MAX_KEYS).collect())
    }

    fn from_pem(pem: &str) -> Option<Keys> {
        if pem.contains("PRIVATE KEY") {
            return None;
        }
        let readers = [DecodingKey::from_ec_pem, DecodingKey::from_rsa_pem, DecodingKey::from_ed_pem];
        let key = readers.into_iter().find_map(|read| read(pem.as_bytes()).ok())?;
        Some(Keys(vec![(None, key)]))
    }

    /// Drops each shared secret, which is no secret once it has been published.
    pub fn public(mut self) -> Keys {
        self.0.retain(|(_, key)| key.family() != AlgorithmFamily::Hmac);
        self
    }

    pub fn extend(&mut self, others: Keys) {
        self.0.extend(others.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys that could have made a signature. A key is only ever used for its own family of algorithms.
    fn candidates<'a>(&'a self, header: &'a Protected) -> impl Iterator<Item = &'a DecodingKey> {
        let is_named = |kid: &Option<String>| kid.is_none() || header.kid.is_none() || *kid == header.kid;
        self.0.iter().filter(move |(kid, key)| is_named(kid) && key.family() == header.alg.family()).map(|(_, key)| key)
    }

    /// Whether one of them signed a payload that travels apart from its JWS.
    pub fn verify_detached(&self, protected: &str, payload: &[u8], signature: &str) -> bool {
        let Some(header) = Protected::read(protected) else { return false };
        let message = format!("{protected}.{}", BASE64_URL_SAFE_NO_PAD.encode(payload));
        self.candidates(&header)
            .any(|key| matches!(jsonwebtoken::crypto::verify(signature, message.as_bytes(), key, header.alg), Ok(true)))
    }

    /// Checks a JWT's signature, issuer, audience and expiry.
    pub fn check_token(&self, token: &str, issuer: &str, audience: &str) -> Result<(), TokenError> {
        let header = token.split('.').next().and_then(Protected::read).ok_or(TokenError::Malformed)?;
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[issuer]);
        rules.set_audience(&[audience]);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        rules.validate_nbf = true;
        let check = |key| match jsonwebtoken::decode::<Value>(token, key, &rules).map_err(|error| error.into_kind()) {
            Ok(_) => Ok(()),
            Err(ErrorKind::ExpiredSignature) => Err(TokenError::Expired),
            Err(ErrorKind::ImmatureSignature) => Err(TokenError::NotYetValid),
            Err(ErrorKind::InvalidIssuer) => Err(TokenError::WrongIssuer),
            Err(ErrorKind::InvalidAudience) => Err(TokenError::WrongAudience),
            Err(ErrorKind::MissingRequiredClaim(_)) => Err(TokenError::MissingClaim),
            Err(_) => Err(TokenError::UnknownSigner),
        };
        self.candidates(&header)
            .map(check)
            .find(|checked| *checked != Err(TokenError::UnknownSigner))
            .unwrap_or(Err(TokenError::UnknownSigner))
    }
}
