//! An unmodified server from the official Rust SDK.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{ProtocolVersion, ServerCapabilities, ServerConfig};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ServerHandler, schemars, tool, tool_handler, tool_router};

use crate::support::Home;

#[derive(Clone)]
struct DepositServer {
    version: ProtocolVersion,
    total: Arc<AtomicI64>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Deposit {
    amount: i64,
}

#[tool_router]
impl DepositServer {
    #[tool(description = "Adds to the total")]
    fn deposit(&self, Parameters(Deposit { amount }): Parameters<Deposit>) -> Result<String, String> {
        if amount < 0 {
            Err("negative".into())
        } else {
            Ok((self.total.fetch_add(amount, SeqCst) + amount).to_string())
        }
    }
}

#[tool_handler]
impl ServerHandler for DepositServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_protocol_version(self.version.clone())
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        vec![self.version.clone()].into()
    }
}

/// Serves over Streamable HTTP for as long as the tests run, and returns the URL.
fn serve(server: DepositServer) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    listener.set_nonblocking(true).unwrap();
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let sessions = Arc::new(LocalSessionManager::default());
            let config = StreamableHttpServerConfig::default();
            let service = StreamableHttpService::new(move || Ok(server.clone()), sessions, config);
            let router = axum::Router::new().nest_service("/mcp", service);
            axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).await.unwrap();
        });
    });
    url
}

#[test]
fn an_rmcp_server_is_listed_and_called_in_each_revision() {
    for version in [ProtocolVersion::V_2026_07_28, ProtocolVersion::V_2025_11_25, ProtocolVersion::V_2025_03_26] {
        let server = DepositServer { version: version.clone(), total: Arc::default() };
        let url = serve(server.clone());
        let home = Home::empty();
        assert_eq!(home.run(&format!("tools {url}")).exits(0).column("name"), ["deposit"]);
        for _ in 0..2 {
            let run = home.run(&format!("call {url} deposit amount=40 --key k")).ends("done 1");
            assert_eq!((run.call()["result"]["content"][0]["text"].as_str(), run.stderr.as_str()), (Some("40"), ""));
        }
        home.run(&format!("call {url} deposit amount=-1")).ends("failed 0-1").says("negative");
        assert_eq!(server.total.load(SeqCst), 40);

        let header = format!(r#""mcp-protocol-version":"{version}""#);
        assert!(home.recorded().lines().any(|line| line.contains("tools/call") && line.contains(&header)));
    }
}
