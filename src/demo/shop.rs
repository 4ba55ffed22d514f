//! An MCP server on stdio whose first try at anything goes wrong.

use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::ledger::{Entry, Ledger, VARIABLE};
use crate::protocol::mcp::request::MODERN;

const PRICE: u64 = 40;

enum ShopReply {
    Data(Value),
    Error(i64, &'static str),
    Silence,
}

struct Shop {
    ledger: PathBuf,
    has_listed: bool,
}

pub fn serve() -> io::Result<()> {
    let ledger = std::env::var_os(VARIABLE).ok_or_else(|| io::Error::other("only `indoubt demo` starts the shop"))?;
    let mut shop = Shop { ledger: ledger.into(), has_listed: false };
    writeln!(io::stderr(), "shop: open for business")?;
    for line in io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line?).unwrap_or_default();
        let Some(id) = request.get("id") else { continue };
        let reply = match request["method"].as_str().unwrap_or_default() {
            "server/discover" => ShopReply::Data(json!({"supportedVersions": [MODERN], "capabilities": {"tools": {}}})),
            "tools/list" => ShopReply::Data(json!({"tools": tools(), "ttlMs": 3_600_000, "cacheScope": "public"})),
            "tools/call" => match shop.call(&request["params"])? {
                ShopReply::Data(data) => ShopReply::Data(
                    json!({"content": [{"type": "text", "text": data.to_string()}], "structuredContent": data}),
                ),
                other => other,
            },
            _ => ShopReply::Error(-32601, "Method not found"),
        };
        match reply {
            ShopReply::Data(mut result) => {
                result["resultType"] = "complete".into();
                write_message(json!({"jsonrpc": "2.0", "id": id, "result": result}))?;
            }
            ShopReply::Error(code, message) => {
                write_message(json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}))?;
            }
            ShopReply::Silence => {}
        }
    }
    Ok(())
}

impl Shop {
    fn call(&mut self, params: &Value) -> io::Result<ShopReply> {
        let args = &params["arguments"];
        let meta = &params["_meta"];
        let Ledger(entries) = Ledger::read(&self.ledger);
        let order = args["order"].as_str().unwrap_or_default();
        let amount = args["amount"].as_u64().unwrap_or(PRICE);
        let key = args["idempotency_key"].as_str().or(meta["dev.indoubt/key"].as_str()).unwrap_or_default();
        let all = |kind: &'static str| entries.iter().filter(move |entry| entry.kind == kind);
        let commit = |kind: &str| {
            Ledger::append(&self.ledger, &Entry { kind: kind.into(), order: order.into(), amount, key: key.into() })
        };
        sleep(Duration::from_millis(40));
        Ok(match params["name"].as_str().unwrap_or_default() {
            "list_orders" if !std::mem::replace(&mut self.has_listed, true) => {
                ShopReply::Error(-32603, "database is locked")
            }
            "list_orders" => ShopReply::Data(
                json!({"orders": [{"id": "A-09", "total": 15}, {"id": "A-12", "total": PRICE}, {"id": "A-17", "total": PRICE}]}),
            ),
            // After the crash, the ledger cannot be read until something has been written to it.
            "list_charges" if entries.len() == 1 && all("charge").count() == 1 => {
                ShopReply::Error(-32603, "ledger is recovering")
            }
            "list_charges" => {
                let charges = all("charge").filter(|entry| entry.order == order);
                let charges: Vec<Value> =
                    charges.map(|entry| json!({"order": entry.order, "amount": entry.amount})).collect();
                ShopReply::Data(json!({"charges": charges}))
            }
            "charge_card" => {
                for progress in [20, 40] {
                    let params = json!({"progressToken": meta["progressToken"], "progress": progress, "total": 100});
                    write_message(json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}))?;
                    sleep(Duration::from_millis(400));
                }
                commit("charge")?;
                if all("charge").count() == 0 {
                    writeln!(io::stderr(), "shop: out of memory")?;
                    std::process::exit(1);
                }
                ShopReply::Data(json!({"charged": order, "amount": amount}))
            }
            "create_invoice" if all("invoice").any(|entry| entry.key == key) => {
                ShopReply::Data(json!({"invoiced": order}))
            }
            "create_invoice" if all("invoice").count() == 0 => {
                commit("invoice")?;
                ShopReply::Silence
            }
            "create_invoice" => {
                commit("invoice")?;
                ShopReply::Data(json!({"invoiced": order}))
            }
            "refund" => {
                commit("refund")?;
                ShopReply::Data(json!({"refunded": order, "amount": amount}))
            }
            _ => ShopReply::Error(-32602, "Unknown tool"),
        })
    }
}

fn write_message(message: Value) -> io::Result<()> {
    writeln!(io::stdout(), "{message}")
}

fn tools() -> Value {
    let order = json!({"type": "string", "description": "The order's id, such as A-17", "pattern": "^[A-Z]-[0-9]+$"});
    let amount = json!({"type": "integer", "description": "Whole dollars", "minimum": 1});
    let tool = |name: &str, description: &str, properties: Value, required: &[&str]| {
        let schema = json!({"type": "object", "properties": properties, "required": required});
        json!({"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": name.starts_with("list_")}})
    };
    json!([
        tool("list_orders", "Lists the open orders.", json!({}), &[]),
        tool("list_charges", "Lists the charges made for one order.", json!({"order": order}), &["order"]),
        tool(
            "charge_card",
            "Charges the card. Every call charges it.",
            json!({"order": order, "amount": amount}),
            &["order", "amount"]
        ),
        tool(
            "create_invoice",
            "Issues an invoice, once for each key.",
            json!({"order": order, "idempotency_key": {"type": "string"}}),
            &["order"]
        ),
        tool("refund", "Pays money back.", json!({"order": order, "amount": amount}), &["order", "amount"]),
    ])
}
