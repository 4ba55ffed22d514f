//! Carries out the steps of a lookup that the operator chose.

use std::sync::Arc;

use crate::lookup::{self, LookupResult, Lookups, Offer, Proposal};
use crate::runtime::{Limits, Runtime};
use crate::session::CallLocator;
use crate::util::json::Object;

pub enum LookupRequest {
    Offer,
    Read { tool: String, arguments: Object },
    Propose { result: Arc<LookupResult>, place: usize },
    Accept(Box<Proposal>),
}

pub enum LookupReply {
    Offered(Offer),
    Read(Arc<LookupResult>),
    /// The rule for the place that `described` describes, or why it has none.
    Proposed {
        described: String,
        proposal: Result<Box<Proposal>, lookup::Error>,
    },
    Accepted(lookup::Accepted),
}

pub async fn run(runtime: &Runtime, call: CallLocator, request: LookupRequest) -> Result<LookupReply, lookup::Error> {
    let lookups = Lookups { runtime, call, against: None, limits: Limits::default() };
    Ok(match request {
        LookupRequest::Offer => LookupReply::Offered(lookups.offer().await?),
        LookupRequest::Read { tool, arguments } => LookupReply::Read(Arc::new(lookups.read(&tool, arguments).await?)),
        LookupRequest::Propose { result, place } => LookupReply::Proposed {
            described: result.places.all[place].describe(),
            proposal: Proposal::new(&lookups, &result, place).map(Box::new),
        },
        LookupRequest::Accept(proposal) => LookupReply::Accepted(proposal.accept(&lookups).await?),
    })
}
