//! What stands in for a cloud's tools and its checks. The signature is worked out here, with no AWS code.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Arrival, Home, MARK};

/// A token with these claims, whose signature has the [`MARK`].
pub fn jwt(claims: Value) -> String {
    format!("eyJhbGciOiJSUzI1NiJ9.{}.{MARK}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}

impl Home {
    /// Puts a shell script on the `PATH`. In it, `$n` counts its runs from 1.
    pub fn install(&mut self, name: &str, script: &str) {
        let bin = self.cwd().join("bin");
        fs::create_dir_all(&bin).unwrap();
        let text = format!("#!/bin/sh\necho \"$*\" >>\"$0.runs\"\nn=$(($(wc -l <\"$0.runs\")))\n{script}\n");
        // A file that this process had open for writing could be busy in the child of another test.
        fs::write(bin.join("draft"), text).unwrap();
        assert!(std::process::Command::new("cp").args(["draft", name]).current_dir(&bin).status().unwrap().success());
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755)).unwrap();
        self.export("PATH", &format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()));
    }

    /// The arguments of each run of such a script.
    pub fn runs_of(&self, name: &str) -> Vec<String> {
        let runs = fs::read_to_string(self.cwd().join(format!("bin/{name}.runs"))).unwrap_or_default();
        runs.lines().map(str::to_owned).collect()
    }
}

impl Arrival {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn target(&self) -> &str {
        self.request_line.split(' ').nth(1).unwrap()
    }

    /// The id of the key that signed it for AgentCore in us-west-2. The secret of a key `ID` is `Hunter2/ID`.
    pub fn signer(&self) -> Option<&str> {
        let (key, rest) = self.header("authorization").strip_prefix("AWS4-HMAC-SHA256 Credential=")?.split_once('/')?;
        let (names, signature) = rest.split_once("SignedHeaders=")?.1.split_once(", Signature=")?;
        let time = self.header("x-amz-date");
        let method = self.request_line.split(' ').next()?;
        let (path, query) = self.target().split_once('?').unwrap_or((self.target(), ""));
        let headers: String = names.split(';').map(|name| format!("{name}:{}\n", self.header(name))).collect();
        let path = path.replace('%', "%25");
        let body = hex(&Sha256::digest(&self.text));
        let canonical = hex(&Sha256::digest(format!("{method}\n{path}\n{query}\n{headers}\n{names}\n{body}")));
        let scope = format!("{}/us-west-2/bedrock-agentcore/aws4_request", time.get(..8)?);
        let secret = scope.split('/').fold(format!("AWS4{MARK}/{key}").into_bytes(), |key, part| hmac(&key, part));
        let expected = hex(&hmac(&secret, &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{canonical}")));
        let is_signed = |name: &String| names.split(';').any(|signed| signed == name);
        let is_whole = self.headers.keys().filter(|name| *name == "host" || name.starts_with("x-amz")).all(is_signed);
        (signature == expected && is_whole && rest.starts_with(&scope)).then_some(key)
    }
}

/// The key is at most a block long.
fn hmac(key: &[u8], text: &str) -> Vec<u8> {
    let padded = |with: u8| Vec::from_iter((0..64).map(|at| key.get(at).unwrap_or(&0) ^ with));
    let inner = Sha256::digest([&padded(0x36), text.as_bytes()].concat());
    Sha256::digest([&padded(0x5c)[..], &inner[..]].concat()).to_vec()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
