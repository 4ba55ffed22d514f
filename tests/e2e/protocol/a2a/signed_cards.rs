//! Signed cards, and cards that change.

use std::fs;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey};
use serde_json::{Value, json};

use crate::support::{A2aPeer, Dialect, Generation, Home, Server, Transport};

pub struct Signer {
    pair: rcgen::KeyPair,
    pub key: EncodingKey,
}

impl Signer {
    pub fn new() -> Arc<Signer> {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        Arc::new(Signer { key: EncodingKey::from_ec_pem(pair.serialize_pem().as_bytes()).unwrap(), pair })
    }

    /// Leaves its public key beside a home's config.
    pub fn pin(&self, home: &Home) {
        fs::write(home.path().join("key.pem"), self.pair.public_key_pem()).unwrap();
    }

    /// A server of its key set.
    pub fn publish(&self) -> Server {
        let set = json!({"keys": [Jwk::from_encoding_key(&self.key, Algorithm::ES256).unwrap()]});
        Server::scripted(Transport::Http, Generation::Legacy, move |turn| turn.send(&set))
    }

    fn sign(&self, header: &Value, payload: &Value) -> Value {
        let protected = BASE64_URL_SAFE_NO_PAD.encode(header.to_string());
        let payload = BASE64_URL_SAFE_NO_PAD.encode(serde_json_canonicalizer::to_vec(payload).unwrap());
        let signature =
            jsonwebtoken::crypto::sign(format!("{protected}.{payload}").as_bytes(), &self.key, Algorithm::ES256);
        json!([{"protected": "?", "signature": ""}, {"protected": protected, "signature": signature.unwrap()}])
    }
}

/// An agent that signs its card as it stands, and then serves it as `alter` leaves it.
fn signing(signer: &Arc<Signer>, header: Value, alter: fn(&mut Value)) -> A2aPeer {
    let signer = signer.clone();
    A2aPeer::on(Dialect::Rpc, "card", move |request| {
        let mut card = request.card();
        card["signatures"] = signer.sign(&header, &card);
        alter(&mut card);
        request.turn.send(card);
    })
}

fn signature(home: &Home) -> Value {
    home.run("card courier").exits(0).call()["signature"].clone()
}

#[test]
fn a_card_is_verified_in_either_canonical_form_and_invalid_once_it_is_altered() {
    type Change = fn(&mut Value);
    let cases: [(Change, &str); 6] = [
        (|_| {}, "verified"),
        // The specification leaves out a default value that is not required.
        (|card| card["supportedInterfaces"][0]["tenant"] = json!(""), "verified"),
        // The SDKs leave out what is empty, even if it is required, and what they do not know.
        (|card| (card["skills"][0]["tags"], card["x"]) = (json!([]), json!(1)), "verified"),
        (|card| card["supportedInterfaces"][0]["tenant"] = json!("other"), "invalid"),
        (|card| card["capabilities"]["streaming"] = json!(false), "invalid"),
        (|card| card["signatures"] = json!([]), "unsigned"),
    ];
    let signer = Signer::new();
    for (alter, expected) in cases {
        let courier = signing(&signer, json!({"alg": "ES256"}), alter);
        let home = courier.home("signature = { keys = ['key.pem'] }");
        signer.pin(&home);
        assert_eq!(signature(&home), expected);
        home.configure(&courier.peer("courier", "signature = { keys = ['key.pem'], required = true }"));
        home.run("send courier go").ends(if expected == "verified" { "done 1" } else { "not_run 0" });
        assert_eq!(courier.got("send").len(), usize::from(expected == "verified"));
    }
}

#[test]
fn what_a_signature_does_not_cover_is_not_used() {
    let signer = Signer::new();
    let courier = signing(&signer, json!({"alg": "ES256"}), |card| card["url"] = json!("http://localhost:1/elsewhere"));
    let home = courier.home("version = '0.3'\nsignature = { keys = ['key.pem'] }");
    signer.pin(&home);
    assert!(!home.plain("card courier").exits(0).says("verified").stdout.contains("elsewhere"));
}

#[test]
fn a_cards_own_key_set_counts_only_on_an_allowed_origin() {
    let signer = Signer::new();
    let keys = signer.publish();
    let courier = signing(&signer, json!({"alg": "ES256", "jku": keys.target()}), |_| {});
    assert_eq!(signature(&courier.home("")), "unchecked");
    assert_eq!(signature(&courier.home("signature = { origins = ['https://keys.example'] }")), "invalid");
    assert!(keys.arrivals().is_empty());
    let home = courier.home(&format!(
        "headers = {{ Authorization = 'Bearer t0ken-91' }}\nsignature = {{ origins = ['{}'] }}",
        keys.target()
    ));
    assert_eq!(signature(&home), "verified");
    assert!(!keys.awaits("GET").headers.contains_key("authorization"));
}

#[test]
fn another_key_or_algorithm_verifies_nothing() {
    let signer = Signer::new();
    for (pinned, alg) in [(Signer::new(), "ES256"), (signer.clone(), "none"), (signer.clone(), "HS256")] {
        let courier = signing(&signer, json!({"alg": alg}), |_| {});
        let home = courier.home("signature = { keys = ['key.pem'] }");
        pinned.pin(&home);
        home.run("send courier go").says("signature is invalid").ends("done 1");
    }
    let courier = A2aPeer::standard(Dialect::Rpc);
    courier.home("signature = { required = true }").run("card courier").exits(2).says("needs `keys` or `origins`");
    courier
        .home("signature = { keys = ['http://keys.example'] }")
        .run("card courier")
        .exits(2)
        .says("only from an https URL");
}

#[test]
fn a_card_that_has_changed_is_reported_once() {
    let courier = A2aPeer::on(Dialect::Rpc, "card", |request| {
        let mut card = request.card();
        card["version"] = json!(if request.nth > 2 { "3.0" } else { "2.1" });
        request.turn.send(card);
    });
    let home = courier.home("");
    let warned =
        [(); 4].map(|()| home.run("send courier go").stderr.contains("changed since it was last fetched: version"));
    assert_eq!(warned, [false, false, true, false]);
}
