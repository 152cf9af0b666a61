//! A pickle's values, each in one machine word, since a large file has tens of millions.

/// The type tag of a pickle value that is not a number. Tuples and sets are read as lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueTag {
    Constant,
    Text,
    /// For this and `EmptyDict`, the index is the memo slot to update when the container is filled.
    EmptyList,
    EmptyDict,
    List,
    Dict,
    // The rest are containers that the `Condenser` has replaced by a compact form.
    Entry,
    Trace,
    Frame,
    Stack,
    Pool,
}

/// A pickle value in 64 bits: a number below 2^63, or a type tag and an index into that type's
/// table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PickleValue(u64);

/// A string or container value packed into 32 bits, as stored in the pickle memo.
#[derive(Clone, Copy)]
pub(super) struct MemoValue(u32);

const TAGGED_BIT: u64 = 1 << 63;
const INDEX_BITS: u32 = 28;
/// The limits keep every table shorter than this.
pub(super) const NO_INDEX: usize = (1 << INDEX_BITS) - 1;
const _: () = assert!(super::limits::MAX_OBJECTS < NO_INDEX);

impl PickleValue {
    pub const NONE: Self = Self::new(ValueTag::Constant, 0);
    pub const TRUE: Self = Self::new(ValueTag::Constant, 1);
    /// False, or a float. No field that we read needs them told apart.
    pub const OTHER: Self = Self::new(ValueTag::Constant, 2);

    #[inline]
    pub const fn new(tag: ValueTag, index: usize) -> Self {
        Self(TAGGED_BIT | (tag as u64) << INDEX_BITS | index as u64)
    }

    /// No field that we read can be negative, so such numbers become 0.
    #[inline]
    pub fn of_number(number: i64) -> Self {
        Self(number.max(0).cast_unsigned())
    }

    #[inline]
    pub fn is_number(self) -> bool {
        self.0 < TAGGED_BIT
    }

    /// Returns the number, or 0 for any other value.
    #[inline]
    pub fn number(self) -> u64 {
        if self.is_number() { self.0 } else { 0 }
    }

    /// Returns the value's table index, or `None` if it has another tag.
    #[inline]
    pub fn index(self, tag: ValueTag) -> Option<usize> {
        let index = self.0.wrapping_sub(Self::new(tag, 0).0);
        (index <= NO_INDEX as u64).then_some(index as usize)
    }

    #[inline]
    pub fn is(self, tag: ValueTag) -> bool {
        self.index(tag).is_some()
    }

    pub(super) fn is_condensed(self) -> bool {
        self.0 >= Self::new(ValueTag::Entry, 0).0
    }

    /// Packs the value for the memo. Returns `None` unless it is a string or a container.
    #[inline]
    pub(super) fn packed(self) -> Option<MemoValue> {
        (self.0 >= Self::new(ValueTag::Text, 0).0).then_some(MemoValue(self.0 as u32))
    }
}

impl From<MemoValue> for PickleValue {
    #[inline]
    fn from(packed: MemoValue) -> Self {
        Self(TAGGED_BIT | u64::from(packed.0))
    }
}
