//! Storage for a pickle's strings and containers. Containers are referred to by index, so sharing
//! is free and nothing recurses.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::limits::{
    DEEPEST, Limit, MOST_ITEMS, MOST_STRING_BYTES, boxed, make_room, out_of_memory,
};
use super::value::{Sort, Value};

/// The overhead that each string and container counts towards the limits, so that many small ones
/// add up.
const BYTES_PER_STRING: u64 = 64;
const ITEMS_PER_CONTAINER: usize = 6;
/// No dict that we read has more keys, so a search stops here.
const MOST_KEYS: usize = 64;

/// A hook that replaces dicts and lists by compact values while a pickle is parsed.
///
/// It is offered the first batch of items of each container, and returns `None` to leave the
/// container as it is. It must count what it keeps against the heap's limits.
pub trait Condenser {
    fn dict(&mut self, pairs: &[Value], heap: &mut Heap) -> Result<Option<Value>>;
    fn list(&mut self, items: &[Value], heap: &mut Heap) -> Result<Option<Value>>;
    /// Adds later items to a condensed container. Python pickles containers in batches of 1,000
    /// items.
    fn extend(&mut self, condensed: Value, items: &[Value], heap: &mut Heap) -> Result<()>;
}

/// A list or dict in the pickle heap.
struct Container {
    /// The items. For a dict, keys and values alternate.
    items: Vec<Value>,
    /// The nesting depth, counting this container.
    depth: usize,
}

/// The interned strings and the containers of a parsed pickle, with limits on their total size.
#[derive(Default)]
pub struct Heap {
    texts: IndexSet<Box<[u8]>, RandomState>,
    text_bytes: u64,
    containers: Vec<Container>,
    items: usize,
}

impl Heap {
    /// Creates a heap in which `words[i]` has index `i`, so that dict keys compare as integers.
    pub fn with_words(words: &[&str]) -> Self {
        Self { texts: words.iter().map(|word| word.as_bytes().into()).collect(), ..Self::default() }
    }

    #[inline]
    pub(super) fn intern(&mut self, bytes: &[u8]) -> Result<Value> {
        let index = match self.texts.get_index_of(bytes) {
            Some(index) => index,
            None => self.add_text(bytes)?,
        };
        Ok(Value::new(Sort::Text, index))
    }

    fn add_text(&mut self, bytes: &[u8]) -> Result<usize> {
        self.text_bytes += bytes.len() as u64 + BYTES_PER_STRING;
        ensure!(self.text_bytes <= MOST_STRING_BYTES.0, Limit::Strings.passed());
        self.texts.try_reserve(1).map_err(out_of_memory)?;
        Ok(self.texts.insert_full(boxed(bytes)?).0)
    }

    /// Returns the new container's index.
    pub(super) fn store(&mut self, items: &[Value]) -> Result<usize> {
        self.charge_container(0)?;
        make_room(&mut self.containers, 1)?;
        self.containers.push(Container { items: Vec::new(), depth: 1 });
        let index = self.containers.len() - 1;
        self.extend(index, items)?;
        Ok(index)
    }

    pub(super) fn extend(&mut self, index: usize, items: &[Value]) -> Result<()> {
        self.charge(items.len())?;
        let depth = 1 + items.iter().map(|&item| self.depth(item)).max().unwrap_or(0);
        ensure!(depth <= DEEPEST, Limit::Depth.passed());
        let container = &mut self.containers[index];
        container.depth = container.depth.max(depth);
        make_room(&mut container.items, items.len())?;
        container.items.extend_from_slice(items);
        Ok(())
    }

    fn depth(&self, value: Value) -> usize {
        match value.index(Sort::List).or(value.index(Sort::Dict)) {
            Some(index) => self.containers[index].depth,
            None => usize::from(value.is(Sort::EmptyList) || value.is(Sort::EmptyDict)),
        }
    }

    /// Counts `items` towards the limit on the heap's size, and fails if it is exceeded.
    pub fn charge(&mut self, items: usize) -> Result<()> {
        self.items += items;
        ensure!(self.items <= MOST_ITEMS, Limit::Items.passed());
        Ok(())
    }

    pub fn charge_container(&mut self, items: usize) -> Result<()> {
        self.charge(items + ITEMS_PER_CONTAINER)
    }

    fn bytes(&self, value: Value) -> &[u8] {
        value.index(Sort::Text).map_or(&[], |index| &self.texts[index])
    }

    /// Returns a string's text, or an empty string for any other value.
    pub fn text(&self, value: Value) -> Cow<'_, str> {
        String::from_utf8_lossy(self.bytes(value))
    }

    fn items(&self, value: Value, sort: Sort) -> &[Value] {
        value.index(sort).map_or(&[], |index| &self.containers[index].items)
    }

    pub fn list(&self, value: Value) -> &[Value] {
        self.items(value, Sort::List)
    }

    /// Looks up a key in a dict. Returns `PickleValue::NONE` if it is absent.
    pub fn get(&self, dict: Value, key: &str) -> Value {
        self.items(dict, Sort::Dict)
            .chunks_exact(2)
            .take(MOST_KEYS)
            .find(|pair| self.bytes(pair[0]) == key.as_bytes())
            .map_or(Value::NONE, |pair| pair[1])
    }

    /// Frees the containers, which must not be used afterwards.
    pub fn keep_only_text(&mut self) {
        self.containers = Vec::new();
    }
}
