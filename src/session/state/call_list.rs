//! The calls of a session, in the order in which they began.

use std::borrow::Cow;
use std::io;
use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use super::paging::{PageFile, PagedList};
use crate::engine::retry::Delivery;
use crate::engine::{Call, CallIndex, Time};

const PAGE_CALLS: usize = 256;
const NEVER: Time = Time(i64::MIN);
const FOR_EVER: Time = Time(i64::MAX);

/// In a paged session, going through all the calls reads them all back into memory. Code that a guard runs therefore
/// uses [`CallList::writes_showing_after`] or [`CallList::with_open_attempts`].
#[derive(Default)]
pub struct CallList {
    calls: PagedList<Call, PAGE_CALLS>,
    /// For each stored page, a time after which the effect of none of its writes can begin to show.
    settled_by: Vec<Time>,
}

impl CallList {
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, index: CallIndex) -> Option<&Call> {
        (index < self.next_index()).then(|| &self[index])
    }

    pub fn iter(&self) -> Iter<'_> {
        Iter { list: self, positions: 0..self.len() }
    }

    pub fn iter_indexed(&self) -> impl DoubleEndedIterator<Item = (CallIndex, &Call)> {
        self.iter_from(CallIndex::FIRST)
    }

    /// The calls from `first` on, each with its index.
    pub fn iter_from(&self, first: CallIndex) -> impl DoubleEndedIterator<Item = (CallIndex, &Call)> {
        CallIndex::range(first.position()..self.len()).map(|index| (index, &self[index]))
    }

    /// The index that the next call will get.
    pub fn next_index(&self) -> CallIndex {
        CallIndex::new(self.len())
    }

    pub fn with_open_attempts(&self) -> impl Iterator<Item = &Call> {
        self.calls.all_in_memory().filter(|call| call.open_attempt().is_some())
    }

    pub fn writes(&self) -> impl DoubleEndedIterator<Item = Cow<'_, Call>> {
        self.calls.scan(|page| self.settled_by[page] != NEVER).filter(|call| call.is_write())
    }

    /// The writes whose effect may have begun to show at `time` or later.
    pub fn writes_showing_after(&self, time: Time) -> impl Iterator<Item = Cow<'_, Call>> {
        let unsettled = self.calls.scan(move |page| self.settled_by[page] >= time);
        unsettled.filter(move |call| call.is_write() && call.may_show_after(time))
    }

    /// A call, unless it is paged out, which shows that it is not active and that its client has not recently missed it.
    pub(super) fn unless_at_rest(&self, index: CallIndex) -> Option<&Call> {
        self.calls.in_memory(index.position())
    }

    pub(super) fn push(&mut self, call: Call) -> CallIndex {
        let index = self.next_index();
        self.calls.push(call);
        index
    }

    /// Shows `on_stored` each call that is written to the file.
    pub(super) fn page_out(
        &mut self,
        file: &Arc<PageFile>,
        now: Time,
        mut on_stored: impl FnMut(CallIndex, &Call),
    ) -> io::Result<()> {
        self.settled_by.resize(self.len().div_ceil(PAGE_CALLS), FOR_EVER);
        let note_page = |first: usize, calls: &[Call]| {
            self.settled_by[first / PAGE_CALLS] = calls.iter().map(|call| settled_by(call, now)).fold(NEVER, Time::max);
            for (position, call) in (first..).zip(calls) {
                on_stored(CallIndex::new(position), call);
            }
        };
        self.calls.page_out(file, |call| !is_at_rest(call, now), note_page)
    }
}

/// Once this holds, it does so until the call gets another event.
fn is_at_rest(call: &Call, now: Time) -> bool {
    !call.is_in_progress()
        && call.open_attempt().is_none()
        && !call.is_recently_missed(now)
        && !matches!(Delivery::of(call), Delivery::Awaited { until: None, .. })
}

fn settled_by(call: &Call, now: Time) -> Time {
    let settled = now + call.rules.settle.unwrap_or_default();
    if !call.is_write() {
        NEVER
    } else if call.may_show_after(settled) {
        FOR_EVER
    } else {
        settled
    }
}

impl Index<CallIndex> for CallList {
    type Output = Call;

    #[inline]
    fn index(&self, index: CallIndex) -> &Call {
        &self.calls[index.position()]
    }
}

impl IndexMut<CallIndex> for CallList {
    #[inline]
    fn index_mut(&mut self, index: CallIndex) -> &mut Call {
        &mut self.calls[index.position()]
    }
}

impl<'a> IntoIterator for &'a CallList {
    type Item = &'a Call;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

/// Unlike a mapped range, this touches none of the calls that it skips, as for `take(n).rev()`.
#[derive(Clone)]
pub struct Iter<'a> {
    list: &'a CallList,
    positions: Range<usize>,
}

impl<'a> Iterator for Iter<'a> {
    type Item = &'a Call;

    #[inline]
    fn next(&mut self) -> Option<&'a Call> {
        Some(&self.list.calls[self.positions.next()?])
    }

    fn nth(&mut self, skipped: usize) -> Option<&'a Call> {
        Some(&self.list.calls[self.positions.nth(skipped)?])
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.positions.size_hint()
    }
}

impl<'a> DoubleEndedIterator for Iter<'a> {
    #[inline]
    fn next_back(&mut self) -> Option<&'a Call> {
        Some(&self.list.calls[self.positions.next_back()?])
    }

    fn nth_back(&mut self, skipped: usize) -> Option<&'a Call> {
        Some(&self.list.calls[self.positions.nth_back(skipped)?])
    }
}

impl ExactSizeIterator for Iter<'_> {}
