//! A list that only grows, and whose old pages can be kept in a file.

use std::borrow::Cow;
use std::io;
use std::ops::{Index, IndexMut};
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::file::{PageFile, StoredPage};

/// How many of the last pages stay in memory. The first stays too, since it has a session's handshake.
const RECENT_PAGES: usize = 3;

/// Until [`PagedList::page_out`] is called, this is an ordinary list in pages of `PAGE` items.
pub struct PagedList<T, const PAGE: usize> {
    pages: Vec<Page<T>>,
    len: usize,
    file: Option<Arc<PageFile>>,
}

struct Page<T> {
    items: OnceLock<Vec<T>>,
    /// Where the file has the items, unless they have changed since.
    stored: Option<StoredPage>,
    /// Copies of the stored items that can be read without the rest, by their positions in the list.
    pinned: Box<[(usize, T)]>,
}

impl<T, const PAGE: usize> Default for PagedList<T, PAGE> {
    fn default() -> PagedList<T, PAGE> {
        PagedList { pages: Vec::new(), len: 0, file: None }
    }
}

impl<T: Clone + Serialize + DeserializeOwned, const PAGE: usize> PagedList<T, PAGE> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        if self.len.is_multiple_of(PAGE) {
            // Most sessions never fill one page.
            let items = Vec::with_capacity(if self.pages.is_empty() { 0 } else { PAGE });
            self.pages.push(Page { items: items.into(), stored: None, pinned: Box::default() });
        }
        self.items_mut(self.len / PAGE).push(item);
        self.len += 1;
    }

    pub fn last(&self) -> Option<&T> {
        Some(&self[self.len.checked_sub(1)?])
    }

    pub fn last_mut(&mut self) -> Option<&mut T> {
        let last = self.len.checked_sub(1)?;
        Some(&mut self[last])
    }

    /// An item, if it can be had without reading the file.
    #[inline]
    pub fn in_memory(&self, position: usize) -> Option<&T> {
        let page = &self.pages[position / PAGE];
        match page.items.get() {
            Some(items) => Some(&items[position % PAGE]),
            None => page.pinned.iter().find(|(pinned, _)| *pinned == position).map(|(_, item)| item),
        }
    }

    /// The items that can be had without reading the file.
    pub fn all_in_memory(&self) -> impl Iterator<Item = &T> {
        self.pages.iter().flat_map(|page| {
            let pinned = page.pinned.iter().map(|(_, item)| item).filter(|_| page.items.get().is_none());
            page.items.get().into_iter().flatten().chain(pinned)
        })
    }

    /// The items in memory, and those of each stored page whose number `is_wanted`. No page stays in memory for this.
    pub fn scan(&self, is_wanted: impl Fn(usize) -> bool) -> impl DoubleEndedIterator<Item = Cow<'_, T>> {
        self.pages.iter().enumerate().flat_map(move |(number, page)| match page.items.get() {
            Some(items) => items.iter().map(Cow::Borrowed).collect(),
            None if is_wanted(number) => self.load(page).into_iter().map(Cow::Owned).collect(),
            None => Vec::new(),
        })
    }

    /// Like [`slice::partition_point`]. It searches from the end, so that a recent point needs no old page.
    pub fn partition_point(&self, is_before: impl Fn(&T) -> bool) -> usize {
        let (mut low, mut high, mut step) = (0, self.len, 1);
        while low < high {
            let probe = high.saturating_sub(step).max(low + (high - low) / 2);
            if is_before(&self[probe]) {
                low = probe + 1;
            } else {
                high = probe;
            }
            step = step.saturating_mul(2);
        }
        low
    }

    /// Frees the old pages, apart from the items that `is_pinned`. A new or changed page is written to the file first,
    /// and then shown to `on_stored` with the position of its first item.
    pub fn page_out(
        &mut self,
        file: &Arc<PageFile>,
        is_pinned: impl Fn(&T) -> bool,
        mut on_stored: impl FnMut(usize, &[T]),
    ) -> io::Result<()> {
        self.file.get_or_insert_with(|| file.clone());
        let old = self.pages.len().saturating_sub(RECENT_PAGES);
        for (number, page) in self.pages[..old].iter_mut().enumerate().skip(1) {
            if let (Some(items), None) = (page.items.get(), page.stored) {
                page.stored = Some(file.store(items)?);
                on_stored(number * PAGE, items);
            }
            if let Some(items) = page.items.take() {
                page.pinned = (number * PAGE..).zip(items).filter(|(_, item)| is_pinned(item)).collect();
            } else if !page.pinned.iter().all(|(_, item)| is_pinned(item)) {
                page.pinned =
                    std::mem::take(&mut page.pinned).into_iter().filter(|(_, item)| is_pinned(item)).collect();
            }
        }
        Ok(())
    }

    #[inline]
    fn items_mut(&mut self, number: usize) -> &mut Vec<T> {
        if self.pages[number].stored.is_some() {
            self.items(number);
            self.pages[number].stored = None;
        }
        self.pages[number].items.get_mut().expect("a page that is not stored is in memory")
    }

    #[cold]
    fn items(&self, number: usize) -> &[T] {
        let page = &self.pages[number];
        page.items.get_or_init(|| self.load(page))
    }

    fn load(&self, page: &Page<T>) -> Vec<T> {
        let (file, stored) = self.file.as_ref().zip(page.stored).expect("a page that is not in memory is stored");
        file.load(stored)
    }
}

impl<T: Clone + Serialize + DeserializeOwned, const PAGE: usize> Index<usize> for PagedList<T, PAGE> {
    type Output = T;

    #[inline]
    fn index(&self, position: usize) -> &T {
        self.in_memory(position).unwrap_or_else(|| &self.items(position / PAGE)[position % PAGE])
    }
}

impl<T: Clone + Serialize + DeserializeOwned, const PAGE: usize> IndexMut<usize> for PagedList<T, PAGE> {
    #[inline]
    fn index_mut(&mut self, position: usize) -> &mut T {
        &mut self.items_mut(position / PAGE)[position % PAGE]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_is_a_list_whatever_is_paged_out(steps in prop::collection::vec((0..8_u8, 0..1_000_usize), 0..300)) {
            let directory = tempfile::tempdir().unwrap();
            let file = Arc::new(PageFile::new(directory.path().into()));
            let mut list = PagedList::<usize, 4>::default();
            let mut model = Vec::new();
            for (step, value) in steps {
                match (step, value.checked_rem(model.len())) {
                    (0, _) => list.page_out(&file, |item| item.is_multiple_of(3), |_, _| {}).unwrap(),
                    (1, Some(position)) => (list[position], model[position]) = (value, value),
                    (2, Some(position)) => prop_assert_eq!(list[position], model[position]),
                    _ => _ = (list.push(value), model.push(value)),
                }
            }
            prop_assert!(list.scan(|_| true).map(Cow::into_owned).eq(model.iter().copied()));
            let is_pinned = |item: &&usize| item.is_multiple_of(3);
            prop_assert!(list.all_in_memory().filter(is_pinned).eq(model.iter().filter(is_pinned)));
        }
    }

    #[test]
    fn a_page_that_cannot_be_written_stays_in_memory() {
        let file = Arc::new(PageFile::new("/no/such/directory".into()));
        let mut list = PagedList::<usize, 4>::default();
        for item in 0..50 {
            list.push(item);
        }
        assert!(list.page_out(&file, |_| false, |_, _| {}).is_err());
        assert!(list.all_in_memory().copied().eq(0..50));
        assert!((0..=50).all(|point| list.partition_point(|item| *item < point) == point));
    }
}
