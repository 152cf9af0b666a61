//! A pickle's values, each in one machine word, since a large file has tens of millions.

/// What a value is, unless it is a number. Tuples and sets are read as lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sort {
    Constant,
    Text,
    /// The index of these two is the slot of the memo that must learn what they are filled with.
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

/// A number below 2^63, or else a sort and an index into the table of that sort.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value(u64);

/// A value that is no number, in half the room.
#[derive(Clone, Copy)]
pub(super) struct Packed(u32);

const NO_NUMBER: u64 = 1 << 63;
const INDEX_BITS: u32 = 28;
/// The limits keep every table shorter than this.
pub(super) const NO_INDEX: usize = (1 << INDEX_BITS) - 1;
const _: () = assert!(super::limits::MOST_OBJECTS < NO_INDEX);

impl Value {
    pub const NONE: Self = Self::new(Sort::Constant, 0);
    pub const TRUE: Self = Self::new(Sort::Constant, 1);
    /// False, or a float. No field that we read needs them told apart.
    pub const OTHER: Self = Self::new(Sort::Constant, 2);

    #[inline]
    pub const fn new(sort: Sort, index: usize) -> Self {
        Self(NO_NUMBER | (sort as u64) << INDEX_BITS | index as u64)
    }

    /// No field that we read can be negative, so such numbers become 0.
    #[inline]
    pub fn of_number(number: i64) -> Self {
        Self(number.max(0).cast_unsigned())
    }

    #[inline]
    pub fn is_number(self) -> bool {
        self.0 < NO_NUMBER
    }

    /// Anything else reads as 0.
    #[inline]
    pub fn number(self) -> u64 {
        if self.is_number() { self.0 } else { 0 }
    }

    /// `None` if it is of another sort.
    #[inline]
    pub fn index(self, sort: Sort) -> Option<usize> {
        let index = self.0.wrapping_sub(Self::new(sort, 0).0);
        (index <= NO_INDEX as u64).then_some(index as usize)
    }

    #[inline]
    pub fn is(self, sort: Sort) -> bool {
        self.index(sort).is_some()
    }

    pub(super) fn is_condensed(self) -> bool {
        self.0 >= Self::new(Sort::Entry, 0).0
    }

    /// `None` unless it is a string or a container.
    #[inline]
    pub(super) fn packed(self) -> Option<Packed> {
        (self.0 >= Self::new(Sort::Text, 0).0).then_some(Packed(self.0 as u32))
    }
}

impl From<Packed> for Value {
    #[inline]
    fn from(packed: Packed) -> Self {
        Self(NO_NUMBER | u64::from(packed.0))
    }
}
