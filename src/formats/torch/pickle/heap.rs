//! Storage for a pickle's strings and containers. Containers are referred to by index, so sharing
//! is free and nothing recurses.

use std::borrow::Cow;

use anyhow::{Result, ensure};

use super::limits::{
    MAX_DEPTH, MAX_ITEMS, MAX_STRING_BYTES, PickleLimit, out_of_memory, try_boxed, try_grow,
};
use super::value::{PickleValue, ValueTag};
use crate::InternSet;

/// The overhead that each string and container counts towards the limits, so that many small ones
/// add up.
const BYTES_PER_STRING: u64 = 64;
const ITEMS_PER_CONTAINER: usize = 6;
/// No dict that we read has more keys, so a search stops here.
const MAX_KEYS: usize = 64;

/// The compact value that replaces a pickled list or dict, or `None` if that is left as it is.
pub type Condensed = Result<Option<PickleValue>>;

/// A hook that replaces dicts and lists by compact values while a pickle is parsed.
///
/// It is offered the first batch of items of each container, and returns `None` to leave the
/// container as it is. It must count what it keeps against the heap's limits.
pub trait Condenser {
    fn dict(&mut self, pairs: &[PickleValue], heap: &mut PickleHeap) -> Condensed;
    fn list(&mut self, items: &[PickleValue], heap: &mut PickleHeap) -> Condensed;
    /// Adds later items to a condensed container. Python pickles containers in batches of 1,000
    /// items.
    fn extend(
        &mut self,
        condensed: PickleValue,
        items: &[PickleValue],
        heap: &mut PickleHeap,
    ) -> Result<()>;
}

/// A list or dict in the pickle heap.
struct PickleContainer {
    /// The items. For a dict, keys and values alternate.
    items: Vec<PickleValue>,
    /// The nesting depth, counting this container.
    depth: usize,
}

/// The interned strings and the containers of a parsed pickle, with limits on their total size.
#[derive(Default)]
pub struct PickleHeap {
    texts: InternSet<Box<[u8]>>,
    text_bytes: u64,
    containers: Vec<PickleContainer>,
    items: usize,
}

impl PickleHeap {
    /// Creates a heap in which `words[i]` has index `i`, so that dict keys compare as integers.
    pub fn with_strings(words: &[&str]) -> Self {
        Self { texts: words.iter().map(|word| word.as_bytes().into()).collect(), ..Self::default() }
    }

    #[inline]
    pub(super) fn intern(&mut self, bytes: &[u8]) -> Result<PickleValue> {
        let index = match self.texts.get_index_of(bytes) {
            Some(index) => index,
            None => self.add_text(bytes)?,
        };
        Ok(PickleValue::new(ValueTag::Text, index))
    }

    fn add_text(&mut self, bytes: &[u8]) -> Result<usize> {
        self.text_bytes += bytes.len() as u64 + BYTES_PER_STRING;
        ensure!(self.text_bytes <= MAX_STRING_BYTES.0, PickleLimit::Strings.exceeded());
        self.texts.try_reserve(1).map_err(out_of_memory)?;
        Ok(self.texts.insert_full(try_boxed(bytes)?).0)
    }

    /// Returns the new container's index.
    pub(super) fn store(&mut self, items: &[PickleValue]) -> Result<usize> {
        self.charge_container(0)?;
        try_grow(&mut self.containers, 1)?;
        self.containers.push(PickleContainer { items: Vec::new(), depth: 1 });
        let index = self.containers.len() - 1;
        self.extend(index, items)?;
        Ok(index)
    }

    pub(super) fn extend(&mut self, index: usize, items: &[PickleValue]) -> Result<()> {
        self.charge(items.len())?;
        let depth = 1 + items.iter().map(|&item| self.depth(item)).max().unwrap_or(0);
        ensure!(depth <= MAX_DEPTH, PickleLimit::Depth.exceeded());
        let container = &mut self.containers[index];
        container.depth = container.depth.max(depth);
        try_grow(&mut container.items, items.len())?;
        container.items.extend_from_slice(items);
        Ok(())
    }

    fn depth(&self, value: PickleValue) -> usize {
        match value.index(ValueTag::List).or(value.index(ValueTag::Dict)) {
            Some(index) => self.containers[index].depth,
            None => usize::from(value.is(ValueTag::EmptyList) || value.is(ValueTag::EmptyDict)),
        }
    }

    /// Counts `items` towards the limit on the heap's size, and fails if it is exceeded.
    pub fn charge(&mut self, items: usize) -> Result<()> {
        self.items += items;
        ensure!(self.items <= MAX_ITEMS, PickleLimit::Items.exceeded());
        Ok(())
    }

    pub fn charge_container(&mut self, items: usize) -> Result<()> {
        self.charge(items + ITEMS_PER_CONTAINER)
    }

    fn bytes(&self, value: PickleValue) -> &[u8] {
        value.index(ValueTag::Text).map_or(&[], |index| &self.texts[index])
    }

    /// Returns a string's text, or an empty string for any other value.
    pub fn text(&self, value: PickleValue) -> Cow<'_, str> {
        String::from_utf8_lossy(self.bytes(value))
    }

    fn items(&self, value: PickleValue, tag: ValueTag) -> &[PickleValue] {
        value.index(tag).map_or(&[], |index| &self.containers[index].items)
    }

    pub fn list(&self, value: PickleValue) -> &[PickleValue] {
        self.items(value, ValueTag::List)
    }

    /// Looks up a key in a dict. Returns `PickleValue::NONE` if it is absent.
    pub fn get(&self, dict: PickleValue, key: &str) -> PickleValue {
        self.items(dict, ValueTag::Dict)
            .chunks_exact(2)
            .take(MAX_KEYS)
            .find(|pair| self.bytes(pair[0]) == key.as_bytes())
            .map_or(PickleValue::NONE, |pair| pair[1])
    }

    /// Frees the containers, which must not be used afterwards.
    pub fn keep_only_text(&mut self) {
        self.containers = Vec::new();
    }
}
