//! A peer's authorization server: finding it, and each way of asking it for a token.

use std::sync::Arc;

use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, ClientCredentialsConfig, CredentialStore,
    InMemoryCredentialStore, JwtSigningAlgorithm, OAuthClientConfig, OAuthTokenResponse, StoredCredentials,
};
use serde_json::json;
use url::Url;

use super::callback::Callback;
use super::challenge::union;
use super::http::{OAuthHttp, RequestFailed};
use super::{Error, Grant};
use crate::config::{ClientAuthMethod, Flow, OAuth, Secrets};
use crate::util::text::truncate;

const AUTH_METHODS: &str = "token_endpoint_auth_methods_supported";
const OFFLINE: &str = "offline_access";
const MAX_ERROR_WIDTH: usize = 500;

// The error code of RFC 6749 for an unknown client. `rmcp` gives the errors of a token request only as text.
const INVALID_CLIENT: &str = "invalid_client";
/// The only text that `rmcp` keeps of a token request that got no answer.
const RMCP_NO_ANSWER: &str = "Request failed";
const RMCP_EXCHANGE_PREFIX: &str = "Token exchange failed: ";

pub struct AuthServer<'a> {
    manager: AuthorizationManager,
    metadata: AuthorizationMetadata,
    source: EndpointSource,
    http: &'a OAuthHttp,
    settings: &'a OAuth,
    /// The values that an error must not repeat.
    pub secrets: Secrets,
}

/// How the server's endpoints are known.
#[derive(Clone, Copy, PartialEq)]
enum EndpointSource {
    Config,
    Metadata,
    /// Without metadata, MCP 2025-03-26 has the endpoints at fixed paths of the peer's origin.
    Guess,
}

impl<'a> AuthServer<'a> {
    pub async fn discover(
        http: &'a Arc<OAuthHttp>,
        settings: &'a OAuth,
        challenge: Option<&str>,
        secrets: Secrets,
    ) -> Result<AuthServer<'a>, Error> {
        let failed = |error| explain("finding its authorization server", &error, &secrets);
        let manage = async |url: &str| AuthorizationManager::new_with_oauth_http_client(url, http.clone()).await;
        let mut manager = manage(http.resource.as_str()).await.map_err(failed)?;
        let (mut metadata, source) = if let Some(token_url) = &settings.token_url {
            let mut metadata = endpoints(settings.authorization_url.as_ref().unwrap_or(token_url), token_url);
            metadata.issuer = settings.issuer.clone();
            (metadata, EndpointSource::Config)
        } else {
            let mut found = manager.resolve_metadata_from_challenge(challenge).await.map_err(failed)?;
            if !found.source.is_discovered()
                && let Some(issuer) = &settings.issuer
            {
                found = manage(issuer).await.map_err(failed)?.resolve_metadata().await.map_err(failed)?;
            }
            (
                found.metadata,
                if found.source.is_discovered() { EndpointSource::Metadata } else { EndpointSource::Guess },
            )
        };
        let method = match settings.client_auth {
            Some(ClientAuthMethod::Post) => Some("client_secret_post"),
            Some(ClientAuthMethod::Basic) => Some("client_secret_basic"),
            None => (!metadata.additional_fields.contains_key(AUTH_METHODS)).then_some("client_secret_basic"),
        };
        if settings.private_key.is_none()
            && let Some(method) = method
        {
            metadata.additional_fields.insert(AUTH_METHODS.into(), json!([method]));
        }
        manager.set_metadata(metadata.clone());
        let server = AuthServer { manager, metadata, source, http, settings, secrets };
        server.check()?;
        Ok(server)
    }

    fn check(&self) -> Result<(), Error> {
        const BY_HAND: &str = "name its endpoints in the peer's `oauth.token_url` and `oauth.authorization_url`";
        let is_found = |issuer: &str| issuer.trim_end_matches('/') == self.issuer().trim_end_matches('/');
        let problem = match (self.source, self.settings.flow, &self.settings.issuer) {
            (EndpointSource::Guess, Flow::ClientCredentials, _) => {
                "no metadata names its authorization server; set the peer's `oauth.token_url`".into()
            }
            (EndpointSource::Guess, _, Some(issuer)) => format!("{issuer} has no metadata; {BY_HAND}"),
            (_, _, Some(issuer)) if !is_found(issuer) => {
                format!("its authorization server is {}, and the peer's `oauth.issuer` is {issuer}", self.issuer())
            }
            (EndpointSource::Metadata, Flow::AuthorizationCode, _)
                if self.metadata.code_challenge_methods_supported.is_none() =>
            {
                format!("{} does not say that it has PKCE; if you know that it does, {BY_HAND}", self.issuer())
            }
            _ => return Ok(()),
        };
        Err(self.error(&problem))
    }

    pub fn issuer(&self) -> &str {
        self.metadata.issuer.as_ref().unwrap_or(&self.metadata.token_endpoint)
    }

    pub fn token_endpoint(&self) -> &str {
        &self.metadata.token_endpoint
    }

    /// The scopes to begin with: the configured ones, or else the challenge's, or else the metadata's.
    pub async fn default_scopes(&self, challenged: &[String]) -> Vec<String> {
        let mut scopes = match &self.settings.scopes {
            Some(configured) => union(configured),
            None if challenged.is_empty() => union(&self.manager.select_initial_scopes(&[]).await),
            None => challenged.to_vec(),
        };
        let has_offline = self.metadata.scopes_supported.iter().flatten().any(|scope| scope == OFFLINE);
        match self.settings.flow {
            Flow::AuthorizationCode if has_offline && !scopes.is_empty() => scopes.push(OFFLINE.into()),
            Flow::AuthorizationCode => {}
            Flow::ClientCredentials => scopes.retain(|scope| scope != OFFLINE),
        }
        scopes
    }

    /// Chooses or registers the OAuth client. Returns its id, and its secret if that is new.
    pub async fn register_client(
        &mut self,
        redirect: &Url,
        scopes: &[String],
    ) -> Result<(String, Option<String>), Error> {
        let takes_documents = self.metadata.additional_fields.get("client_id_metadata_document_supported");
        let document =
            if takes_documents == Some(&json!(true)) { self.settings.client_metadata_url.as_ref() } else { None };
        if let Some(id) = self.settings.client_id.as_ref().or(document) {
            self.configure_client(id, None, redirect)?;
            return Ok((id.clone(), None));
        }
        const BY_HAND: &str = "register a client with it, and set the peer's `oauth.client_id`";
        if self.metadata.registration_endpoint.is_none() {
            return Err(self.error(&format!("{} does not let clients register themselves; {BY_HAND}", self.issuer())));
        }
        let scopes: Vec<&str> = scopes.iter().map(String::as_str).collect();
        let registered = self.manager.register_client("indoubt", redirect.as_str(), &scopes).await;
        let client = registered.map_err(|error| match self.source {
            EndpointSource::Guess => {
                self.error("it shows no sign of OAuth; if it wants a fixed token, use the peer's `headers`")
            }
            _ => Error(format!("{}; {BY_HAND}", self.explain("registering", &error))),
        })?;
        if let Some(secret) = &client.client_secret {
            self.secrets.add("client_secret", secret);
        }
        Ok((client.client_id, client.client_secret))
    }

    fn configure_client(&mut self, id: &str, secret: Option<&String>, redirect: &Url) -> Result<(), Error> {
        let mut client = OAuthClientConfig::new(id, redirect.as_str());
        client.client_secret = secret.or(self.settings.client_secret.as_ref()).cloned();
        self.manager.configure_client(client).map_err(|error| self.explain("reading its metadata", &error))
    }

    /// The page at which the user grants these scopes.
    pub async fn authorization_url(&self, scopes: &[String]) -> Result<Url, Error> {
        let scopes: Vec<&str> = scopes.iter().map(String::as_str).collect();
        let page = self.manager.get_authorization_url(&scopes).await.and_then(|page| Ok(Url::parse(&page)?));
        let mut page = page.map_err(|error| self.explain("starting the login", &error))?;
        if let Some(query) = self.http.with_target(page.query().unwrap_or_default().as_bytes()) {
            page.set_query(Some(&query));
        }
        let refuse =
            |why| self.error(&format!("its login page is {}, and {why}", self.metadata.authorization_endpoint));
        self.http.check(&page).map_err(refuse)?;
        Ok(page)
    }

    pub async fn exchange_code(
        &mut self,
        Callback { code, state, issuer }: Callback,
    ) -> Result<OAuthTokenResponse, Error> {
        self.secrets.add("code", &code);
        // Endpoints that the user named cannot have been mixed up, and have no issuer to compare with.
        let checks_issuer = self.source != EndpointSource::Config || self.metadata.issuer.is_some();
        let issuer = if checks_issuer { issuer } else { None };
        let response = self.manager.exchange_code_for_token_with_issuer(&code, &state, issuer.as_deref()).await;
        response.map_err(|error| self.explain("getting a token", &error))
    }

    /// `None` if only a new login will do.
    pub async fn refresh(&mut self, grant: &Grant) -> Result<Option<OAuthTokenResponse>, Error> {
        let terms = &grant.terms;
        self.configure_client(&terms.client_id, terms.client_secret.as_ref(), &self.http.resource)?;
        let tokens = json!({"access_token": "", "token_type": "bearer", "refresh_token": grant.refresh_token});
        let stored = StoredCredentials::new(terms.client_id.clone(), serde_json::from_value(tokens).ok(), vec![], None);
        let store = InMemoryCredentialStore::new();
        _ = store.save(stored.with_issuer(Some(terms.issuer.clone()))).await;
        self.manager.set_credential_store(store);
        match self.manager.refresh_token().await {
            Ok(response) => Ok(Some(response)),
            Err(AuthError::TokenRefreshRejected(_) | AuthError::AuthorizationRequired) => Ok(None),
            // A server may forget a client that registered itself.
            Err(error) if self.settings.client_id.is_none() && error.to_string().contains(INVALID_CLIENT) => Ok(None),
            Err(error) => Err(self.explain("refreshing its token", &error)),
        }
    }

    /// A token for the client itself, with no user involved.
    pub async fn request_client_token(&mut self, id: &str, scopes: &[String]) -> Result<OAuthTokenResponse, Error> {
        let client_id = id.to_owned();
        let scopes = scopes.to_vec();
        let resource = self.resource().await;
        let client = match &self.settings.private_key {
            Some(key) => ClientCredentialsConfig::PrivateKeyJwt {
                client_id,
                signing_key: key.clone().into_bytes(),
                signing_algorithm: match self.settings.signing_algorithm.as_deref() {
                    Some("RS384") => JwtSigningAlgorithm::RS384,
                    Some("RS512") => JwtSigningAlgorithm::RS512,
                    Some("ES256") => JwtSigningAlgorithm::ES256,
                    Some("ES384") => JwtSigningAlgorithm::ES384,
                    _ => JwtSigningAlgorithm::RS256,
                },
                token_endpoint_audience: Some(self.issuer().to_owned()),
                scopes,
                resource,
            },
            None => {
                let client_secret = self.settings.client_secret.clone().unwrap_or_default();
                ClientCredentialsConfig::ClientSecret { client_id, client_secret, scopes, resource }
            }
        };
        let exchange = async {
            self.manager.validate_client_credentials_metadata(&client)?;
            self.manager.configure_client_credentials(&client)?;
            self.manager.exchange_client_credentials(&client).await
        };
        exchange.await.map_err(|error| self.explain("getting a token", &error))
    }

    /// The peer's name for itself. The manager shows that only in the URL of a login page.
    async fn resource(&mut self) -> Option<String> {
        let anywhere = self.http.resource.as_str();
        self.manager.set_metadata(endpoints(anywhere, anywhere));
        _ = self.manager.configure_client_id("indoubt");
        let page = self.manager.get_authorization_url(&[]).await;
        self.manager.set_metadata(self.metadata.clone());
        let page = Url::parse(&page.ok()?).ok()?;
        page.query_pairs().find(|(name, _)| name == "resource").map(|(_, value)| value.into_owned())
    }

    pub fn error(&self, text: &str) -> Error {
        redacted_error(text, &self.secrets)
    }

    fn explain(&self, doing: &str, error: &AuthError) -> Error {
        match self.http.last_failure() {
            Some(why) if error.to_string().ends_with(RMCP_NO_ANSWER) => self.error(&format!("{doing} failed: {why}")),
            _ => explain(doing, error, &self.secrets),
        }
    }
}

fn endpoints(authorization: &str, token: &str) -> AuthorizationMetadata {
    let mut metadata = AuthorizationMetadata::default();
    metadata.authorization_endpoint = authorization.into();
    metadata.token_endpoint = token.into();
    metadata
}

fn explain(doing: &str, error: &AuthError, secrets: &Secrets) -> Error {
    let why = match error {
        AuthError::DiscoveryRequestFailed { source, .. } if source.is::<RequestFailed>() => source.to_string(),
        AuthError::DiscoveryRequestFailed { url, source } => format!("{url}: {source}"),
        AuthError::TokenExchangeFailed(why)
        | AuthError::TokenRefreshFailed(why)
        | AuthError::RegistrationFailed(why)
        | AuthError::ClientCredentialsError(why) => why.trim_start_matches(RMCP_EXCHANGE_PREFIX).into(),
        other => other.to_string(),
    };
    redacted_error(&format!("{doing} failed: {why}"), secrets)
}

/// Masks first, because half a credential could no longer be found.
fn redacted_error(text: &str, secrets: &Secrets) -> Error {
    Error(truncate(&secrets.mask_text(text).split_whitespace().collect::<Vec<&str>>().join(" "), MAX_ERROR_WIDTH))
}
