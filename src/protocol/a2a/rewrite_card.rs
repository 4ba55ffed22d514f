//! Edits a card on its way through a tap, so that the client's requests come to the tap too.

use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Card;
use crate::protocol::jsonrpc;
use crate::util::json::parse_bounded;
use crate::util::text::without_bom;

impl Card {
    /// A card, or the answer that holds one, without its gRPC interfaces. `None` if it has none.
    pub fn without_grpc(text: &str) -> Option<String> {
        let is_grpc = |holder: &Value| {
            let mut bindings = ["protocolBinding", "transport", "preferredTransport"].into_iter();
            bindings.any(|name| holder[name].as_str().is_some_and(|binding| binding.eq_ignore_ascii_case("grpc")))
        };
        let mut answer: Value = parse_bounded(without_bom(text)).ok()?;
        let card = if answer["result"].is_object() { &mut answer["result"] } else { &mut answer };
        let mut has_changed = false;
        for name in ["supportedInterfaces", "additionalInterfaces"] {
            if let Some(interfaces) = card.get_mut(name).and_then(Value::as_array_mut) {
                has_changed |= interfaces.iter().any(is_grpc);
                interfaces.retain(|interface| !is_grpc(interface));
            }
        }
        // In 0.3 the card itself names the preferred interface, so the next one takes its place.
        if is_grpc(card) {
            let next = card["additionalInterfaces"][0].clone();
            card["url"] = next["url"].as_str().unwrap_or("/").into();
            card["preferredTransport"] = next["transport"].as_str().unwrap_or("JSONRPC").into();
            has_changed = true;
        }
        has_changed.then(|| answer.to_string())
    }
}

/// Replaces the URL of each HTTP interface in a card, or in the answer that holds one, and no other byte.
pub fn rewrite_urls(text: &str, mut rewrite: impl FnMut(&str) -> Option<String>) -> String {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Holder<'a> {
        #[serde(borrow)]
        url: Option<&'a RawValue>,
        #[serde(borrow)]
        result: Option<&'a RawValue>,
        #[serde(borrow, default)]
        supported_interfaces: Option<Vec<&'a RawValue>>,
        #[serde(borrow, default)]
        additional_interfaces: Option<Vec<&'a RawValue>>,
        protocol_binding: Option<String>,
        preferred_transport: Option<String>,
        transport: Option<String>,
    }
    let read = |json| jsonrpc::object::<Holder<'_>>(json).unwrap_or_default();
    let mut card = read(without_bom(text).trim_start());
    card = card.result.map_or(card, |result| read(result.get()));
    let inner = [&card.supported_interfaces, &card.additional_interfaces].into_iter().flatten().flatten();
    let inner: Vec<Holder<'_>> = inner.map(|interface| read(interface.get())).collect();

    let mut edits: Vec<(Range<usize>, String)> = Vec::new();
    for holder in inner.iter().chain([&card]) {
        let mut bindings =
            [&holder.protocol_binding, &holder.preferred_transport, &holder.transport].into_iter().flatten();
        if let Some(raw) = holder.url
            && bindings.all(|binding| !binding.eq_ignore_ascii_case("grpc"))
            && let Some(url) = jsonrpc::text(Some(raw)).and_then(|url| rewrite(&url))
        {
            let at = raw.get().as_ptr().addr() - text.as_ptr().addr();
            edits.push((at..at + raw.get().len(), Value::from(url).to_string()));
        }
    }
    edits.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
    let mut text = text.to_owned();
    for (range, url) in edits {
        text.replace_range(range, &url);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::a2a::card::tests::HYBRID;

    #[test]
    fn a_rewrite_changes_the_urls_of_both_shapes_and_no_other_byte() {
        let rewritten = rewrite_urls(HYBRID, |url| Some(format!("tap:{url}")));
        assert_eq!(rewritten, HYBRID.replace("http://a/old", "tap:http://a/old").replace("/rest", "tap:/rest"));
        assert_eq!(rewrite_urls("<html>", |_| Some("x".into())), "<html>");
    }
}
