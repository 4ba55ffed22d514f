//! A CA of one's own, a client certificate and a proxy, for each way of reaching a peer.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use crate::support::{A2aPeer, Client, Dialect, Generation, Home, Issuer, MARK, Server, Transport};

struct Ca(CertifiedIssuer<'static, KeyPair>);

impl Ca {
    /// Leaves `ca.pem`, and a client's `me.pem` and `me.key`, beside the config.
    fn new(home: &Home) -> Ca {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Shop CA");
        let ca = Ca(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap());
        let (mine, key) = ca.sign();
        for (name, pem) in [("ca.pem", ca.0.pem()), ("me.pem", mine.pem()), ("me.key", key.serialize_pem())] {
            fs::write(home.path().join(name), pem).unwrap();
        }
        ca
    }

    fn sign(&self) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let names = ["127.0.0.1".into(), "shop.test".into()];
        (CertificateParams::new(names).unwrap().signed_by(&key, &self.0).unwrap(), key)
    }

    /// Puts TLS in front of the server at a URL, and returns its address.
    fn front(&self, url: &str, wants_certificate: bool) -> String {
        let (certificate, key) = self.sign();
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let clients = if wants_certificate {
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let config = config.with_client_cert_verifier(clients);
        let config = Arc::new(config.with_single_cert(vec![certificate.into()], key).unwrap());
        let back = address(url);
        listen(move |socket| {
            let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
            let served = read_request(&mut tls).and_then(|request| {
                let mut back = TcpStream::connect(&back)?;
                back.write_all(request.as_bytes())?;
                io::copy(&mut back, &mut tls)
            });
            tls.conn.send_close_notify();
            _ = tls.flush();
            // Closing with bytes unread would reset the connection, and could lose an alert.
            io::copy(&mut tls.sock, &mut io::sink()).and(served)
        })
    }
}

/// A proxy that takes every request to the server at one address, and notes its head.
fn proxy(back: String) -> (String, Arc<Mutex<String>>) {
    let heads = Arc::new(Mutex::new(String::new()));
    let noted = heads.clone();
    let address = listen(move |mut socket| {
        let request = read_request(&mut socket)?;
        let mut back = TcpStream::connect(&back)?;
        noted.lock().unwrap().push_str(&request);
        if request.starts_with("CONNECT") {
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        } else {
            back.write_all(request.as_bytes())?;
        }
        let mut from = socket.try_clone()?;
        let mut to = back.try_clone()?;
        spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
        io::copy(&mut back, &mut socket).inspect(|_| _ = socket.shutdown(Shutdown::Write))
    });
    (address, heads)
}

pub fn listen(serve: impl Fn(TcpStream) -> io::Result<u64> + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    spawn(move || {
        for socket in listener.incoming().flatten() {
            let serve = serve.clone();
            spawn(move || serve(socket));
        }
    });
    address
}

pub fn read_request(stream: &mut impl Read) -> io::Result<String> {
    let mut input = BufReader::new(stream);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        if input.read_line(&mut request)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let len = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    input.take(len.unwrap_or(0)).read_to_string(&mut request)?;
    Ok(request)
}

fn address(url: &str) -> String {
    url.split('/').nth(2).unwrap().to_owned()
}

const MUTUAL: &str = "ca_file = 'ca.pem'\nclient_cert = 'me.pem'\nclient_key = 'me.key'";

#[test]
fn a_ca_is_trusted_only_for_the_peer_that_names_it() {
    let server = Server::standard(Transport::Http);
    let home = Home::empty();
    let url = format!("url = 'https://{}/mcp'", Ca::new(&home).front(&server.target(), false));
    home.configure(&format!("[peers.shop]\n{url}\nca_file = 'ca.pem'\n[peers.twin]\n{url}"));
    home.run("call twin charge --attempts 1").ends("not_run 0").says("`ca_file`");
    home.run("call shop charge").ends("done 1");
    assert_eq!(server.charges(), (1, 1));
}

#[test]
fn a_client_certificate_reaches_a_server_and_its_issuer() {
    let issuer = Issuer::new();
    let home = Home::empty();
    let server = issuer.shop(Generation::Modern, "read");
    let ca = Ca::new(&home);
    let shop = ca.front(&server.target(), true);
    let tokens = ca.front(&issuer.url(), true);
    let client = format!("grant = 'client_credentials', client_id = 'known', client_secret = '{MARK}-known'");
    let oauth = format!("oauth = {{ {client}, scopes = ['read'], token_url = 'https://{tokens}/token' }}");
    home.configure(&format!("[peers.shop]\nurl = 'https://{shop}/mcp'\n{oauth}\nca_file = 'ca.pem'"));
    home.run("call shop charge").ends("not_run 0").says("`client_cert`");
    home.configure(&format!("[peers.shop]\nurl = 'https://{shop}/mcp'\n{oauth}\n{MUTUAL}"));
    home.run("call shop charge").ends("done 1");
}

#[test]
fn a_client_certificate_reaches_an_agent_and_no_origin_that_only_its_card_names() {
    let home = Home::empty();
    let courier = A2aPeer::standard(Dialect::Old);
    let ca = Ca::new(&home);
    let url = format!("https://{}", ca.front(&courier.url(), true));
    let card = json!({"name": "Courier", "url": url});
    let cards = A2aPeer::on(Dialect::Old, "card", move |request| request.turn.send(&card));
    home.configure(&cards.peer("courier", MUTUAL));
    home.run("send courier ship").ends("not_run 0").says("not for that origin");
    let card = format!("card = '{}/card.json'", cards.url());
    home.configure(&format!("[peers.courier]\nprotocol = 'a2a'\nurl = '{url}'\n{card}\n{MUTUAL}"));
    home.run("send courier ship").ends("done 1");
}

#[test]
fn a_proxy_variable_applies_to_all_but_loopback_and_the_config_wins_over_it() {
    let server = Server::standard(Transport::Http);
    let mut home = Home::empty();
    let (usual, seen_by_usual) = proxy(address(&server.target()));
    let (own, seen_by_own) = proxy(Ca::new(&home).front(&server.target(), true));
    home.export("HTTP_PROXY", &format!("http://{usual}"));
    home.export("HTTPS_PROXY", &format!("http://{usual}"));
    home.export("PROXY_PASSWORD", "Hunter2-proxy");
    let proxy = format!("proxy = 'http://me:${{PROXY_PASSWORD}}@{own}'");
    home.configure(&format!("[peers.shop]\nurl = 'https://shop.test/mcp'\n{proxy}\n{MUTUAL}"));

    home.run(&format!("call {} charge", server.target())).ends("done 1");
    home.run("call shop charge").ends("done 1");
    assert_eq!(*seen_by_usual.lock().unwrap(), "");
    let heads = seen_by_own.lock().unwrap().to_lowercase();
    assert!(heads.starts_with("connect shop.test:443"), "{heads}");
    assert!(heads.contains("proxy-authorization: basic"), "{heads}");
    assert!(!home.recorded().contains("Hunter2"));

    home.run("call http://shop.test/mcp charge").ends("done 1");
    assert!(seen_by_usual.lock().unwrap().starts_with("POST http://shop.test/mcp"));
    assert_eq!(server.charges(), (3, 3));
}

#[test]
fn a_tap_uses_the_network_settings_of_the_peer_that_it_is_named_for() {
    let server = Server::standard(Transport::Http);
    let (proxy, seen) = proxy(address(&server.target()));
    let mut home = Home::ruled("proxy = 'http://${PROXY}'");
    home.export("PROXY", &proxy);
    Client::new(&home, &server, "--guard").call("charge", "A-17");
    assert!(seen.lock().unwrap().contains("A-17"));
    assert!(server.ran() == 1);
}

#[test]
fn a_file_or_a_proxy_that_cannot_be_used_is_named_before_anything_is_sent() {
    let server = Server::standard(Transport::Http);
    let home = Home::empty();
    Ca::new(&home);
    for (keys, why) in [
        ("ca_file = 'absent.pem'", "absent.pem"),
        ("ca_file = 'me.key'", "holds no certificate"),
        ("client_cert = 'me.pem'", "`client_key`"),
        ("client_key = 'me.key'", "`client_cert`"),
        ("client_cert = '-----BEGIN Hunter2'", "path of a file"),
        ("proxy = 'ftp://me:Hunter2@127.0.0.1'", "socks5://"),
    ] {
        home.configure(&format!("[peers.shop]\n{}\n{keys}", server.address()));
        assert!(!home.run("call shop charge").exits(2).says("config.toml").says(why).stderr.contains("Hunter2"));
    }
    assert!(server.arrivals().is_empty());
}
