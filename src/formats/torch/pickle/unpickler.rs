//! The stack machine that executes pickle opcodes.
//!
//! A container is a plain value that is replaced when it receives its first items. Only a
//! self-referential container is fetched from the memo before then, and that reference stays empty.

use std::ops::ControlFlow::{self, Break, Continue};

use anyhow::{Error, Result, anyhow, ensure};
use gpumem_core::model::text;

use super::fast_path::run_fast_path;
use super::heap::{Condenser, PickleHeap};
use super::limits::{
    LATEST_PROTOCOL, MAX_DEPTH, MAX_ITEMS, MAX_OBJECTS, PickleLimit, malformed, try_grow,
};
use super::opcode as op;
use super::operands::{Operands, UnpicklerStop};
use super::value::{MemoValue, NO_INDEX, PickleValue, ValueTag};

/// How much of a Python object's name an error quotes.
const MAX_QUOTE_LEN: usize = 80;

#[cold]
fn not_data(module: &str, name: &str) -> Error {
    let name = text::excerpt(&format!("{module}.{name}"), MAX_QUOTE_LEN);
    anyhow!(
        "this pickle builds a Python object ({name}), so it is not a memory snapshot; a model \
         checkpoint, perhaps. Nothing in it was run"
    )
}

#[cold]
fn unknown(opcode: u8) -> Error {
    anyhow!("the pickle is damaged, or is not plain data (opcode {opcode:#04x})")
}

/// A streaming pickle parser for plain data. It never builds or runs Python objects.
#[derive(Default)]
pub struct Unpickler<C> {
    pub heap: PickleHeap,
    pub condenser: C,
    /// How many strings and containers the pickle has made.
    pub objects: usize,
    stack: Vec<PickleValue>,
    /// The stack's height at each open `MARK`.
    marks: Vec<usize>,
    memo: Vec<MemoValue>,
    /// The start of an instruction whose end has yet to be fed.
    unread: Vec<u8>,
}

impl<C: Condenser + Default> Unpickler<C> {
    pub fn new(heap: PickleHeap) -> Self {
        Self { heap, ..Self::default() }
    }

    /// Processes the next chunk, which may end in the middle of an instruction.
    /// Returns the pickle's top-level value once it is complete.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<Option<PickleValue>> {
        let mut unread = std::mem::take(&mut self.unread);
        // Only as much is copied as it takes to finish an instruction that was cut in two.
        while !unread.is_empty() && !bytes.is_empty() {
            let (more, rest) = bytes.split_at(bytes.len().min(unread.len()));
            try_grow(&mut unread, more.len())?;
            unread.extend_from_slice(more);
            let left = match self.run(&unread)? {
                Break(top) => return Ok(Some(top)),
                Continue(left) => left.len(),
            };
            if left <= more.len() {
                bytes = &bytes[more.len() - left..];
                unread.clear();
            } else {
                bytes = rest;
            }
        }
        match self.run(bytes)? {
            Break(top) => return Ok(Some(top)),
            Continue(left) => unread.extend_from_slice(left),
        }
        self.unread = unread;
        Ok(None)
    }

    /// Executes instructions. Returns the top-level value if the pickle ends, or else the bytes of
    /// an incomplete instruction.
    fn run<'a>(&mut self, mut bytes: &'a [u8]) -> Result<ControlFlow<PickleValue, &'a [u8]>> {
        loop {
            bytes = run_fast_path(bytes, &self.memo, &mut self.stack);
            let mut input = Operands(bytes);
            match self.step(&mut input) {
                Ok(()) => bytes = input.0,
                Err(UnpicklerStop::NeedsInput) => return Ok(Continue(bytes)),
                Err(UnpicklerStop::Finished(top)) => {
                    self.memo = Vec::new();
                    return Ok(Break(top));
                }
                Err(UnpicklerStop::Failed(error)) => return Err(error),
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, value: PickleValue) -> Result<()> {
        if self.stack.len() == self.stack.capacity() {
            self.grow_stack()?;
        }
        self.stack.push(value);
        Ok(())
    }

    #[cold]
    fn grow_stack(&mut self) -> Result<()> {
        ensure!(self.stack.len() < MAX_ITEMS, PickleLimit::Items.exceeded());
        try_grow(&mut self.stack, 1)
    }

    #[inline(always)]
    fn push_number(&mut self, number: i64) -> Result<()> {
        self.push(PickleValue::of_number(number))
    }

    #[inline(always)]
    fn push_object(&mut self, object: PickleValue) -> Result<()> {
        self.objects += 1;
        ensure!(self.objects <= MAX_OBJECTS, PickleLimit::Objects.exceeded());
        self.push(object)
    }

    fn push_text(&mut self, bytes: &[u8]) -> Result<()> {
        let text = self.heap.intern(bytes)?;
        self.push_object(text)
    }

    /// Closes the last `MARK`, and returns the stack index at which its items begin.
    #[inline(always)]
    fn pop_mark(&mut self) -> Result<usize> {
        self.marks.pop().filter(|&mark| mark <= self.stack.len()).ok_or_else(malformed)
    }

    /// Returns the stack index at which the last `count` items begin.
    fn last(&self, count: usize) -> Result<usize> {
        self.stack.len().checked_sub(count).ok_or_else(malformed)
    }

    #[inline(always)]
    fn memoise(&mut self, slot: usize) -> Result<()> {
        // Python 2 numbered its memo from 1.
        ensure!(slot <= self.memo.len() + 1, malformed());
        ensure!(slot <= MAX_OBJECTS, PickleLimit::Objects.exceeded());
        let top = self.stack.last_mut().ok_or_else(malformed)?;
        for empty in [ValueTag::EmptyDict, ValueTag::EmptyList] {
            if top.is(empty) {
                *top = PickleValue::new(empty, slot);
            }
        }
        let packed = top.packed().ok_or_else(malformed)?;
        while self.memo.len() <= slot {
            try_grow(&mut self.memo, 1)?;
            self.memo.push(packed);
        }
        self.memo[slot] = packed;
        Ok(())
    }

    #[inline(always)]
    fn push_from_memo(&mut self, slot: usize) -> Result<()> {
        let packed = *self.memo.get(slot).ok_or_else(malformed)?;
        self.push(packed.into())
    }

    /// Moves the stack's items from `from` on into the list or dict below them.
    fn fill(&mut self, from: usize, tag: ValueTag) -> Result<()> {
        let (below, items) = self.stack.split_at_mut(from);
        let container = below.last_mut().ok_or_else(malformed)?;
        let is_dict = tag == ValueTag::Dict;
        ensure!(!is_dict || items.len().is_multiple_of(2), malformed());
        let empty = if is_dict { ValueTag::EmptyDict } else { ValueTag::EmptyList };
        if let Some(slot) = container.index(empty) {
            let condensed = match items {
                [] => return Ok(()),
                _ if is_dict => self.condenser.dict(items, &mut self.heap)?,
                _ => self.condenser.list(items, &mut self.heap)?,
            };
            *container = match condensed {
                Some(condensed) => condensed,
                None => PickleValue::new(tag, self.heap.store(items)?),
            };
            if let Some((memoised, packed)) = self.memo.get_mut(slot).zip(container.packed()) {
                *memoised = packed;
            }
        } else if let Some(index) = container.index(tag) {
            self.heap.extend(index, items)?;
        } else {
            ensure!(container.is_condensed(), malformed());
            self.condenser.extend(*container, items, &mut self.heap)?;
        }
        self.stack.truncate(from);
        Ok(())
    }

    #[inline(always)]
    fn fill_from_mark(&mut self, tag: ValueTag) -> Result<()> {
        let mark = self.pop_mark()?;
        self.fill(mark, tag)
    }

    /// Replaces the stack's items from `from` on by a tuple of them.
    fn tuple(&mut self, from: usize) -> Result<()> {
        self.push_object(PickleValue::new(ValueTag::EmptyList, NO_INDEX))?;
        self.stack[from..].rotate_right(1);
        self.fill(from + 1, ValueTag::List)
    }

    #[inline(always)]
    fn step(&mut self, input: &mut Operands) -> Result<(), UnpicklerStop> {
        let [opcode] = input.array()?;
        Ok(match opcode {
            op::BINGET => self.push_from_memo(input.unsigned::<1>()?),
            op::LONG_BINGET => self.push_from_memo(input.unsigned::<4>()?),
            op::BININT1 => self.push_number(input.unsigned::<1>()? as i64),
            op::BININT2 => self.push_number(input.unsigned::<2>()? as i64),
            op::BININT => self.push_number(i32::from_le_bytes(input.array()?).into()),
            op::LONG1 => self.push_number(input.long::<1>()?),
            op::LONG4 => self.push_number(input.long::<4>()?),
            op::NONE => self.push(PickleValue::NONE),
            op::NEWTRUE => self.push(PickleValue::TRUE),
            op::NEWFALSE => self.push(PickleValue::OTHER),
            op::BINFLOAT => {
                input.array::<{ size_of::<f64>() }>()?;
                self.push(PickleValue::OTHER)
            }
            op::SHORT_BINUNICODE | op::SHORT_BINSTRING | op::SHORT_BINBYTES => {
                self.push_text(input.counted::<1>()?)
            }
            op::BINUNICODE | op::BINSTRING | op::BINBYTES => self.push_text(input.counted::<4>()?),
            op::BINUNICODE8 | op::BINBYTES8 | op::BYTEARRAY8 => {
                self.push_text(input.counted::<8>()?)
            }
            op::EMPTY_DICT => self.push_object(PickleValue::new(ValueTag::EmptyDict, NO_INDEX)),
            op::EMPTY_LIST | op::EMPTY_TUPLE | op::EMPTY_SET => {
                self.push_object(PickleValue::new(ValueTag::EmptyList, NO_INDEX))
            }
            op::MEMOIZE => self.memoise(self.memo.len()),
            op::BINPUT => self.memoise(input.unsigned::<1>()?),
            op::LONG_BINPUT => self.memoise(input.unsigned::<4>()?),
            op::MARK if self.marks.len() >= MAX_DEPTH => Err(PickleLimit::Depth.exceeded()),
            op::MARK => {
                self.marks.push(self.stack.len());
                Ok(())
            }
            op::SETITEMS => self.fill_from_mark(ValueTag::Dict),
            op::APPENDS | op::ADDITEMS => self.fill_from_mark(ValueTag::List),
            op::APPEND => self.fill(self.last(1)?, ValueTag::List),
            op::SETITEM => self.fill(self.last(2)?, ValueTag::Dict),
            op::TUPLE | op::FROZENSET => self.pop_mark().and_then(|mark| self.tuple(mark)),
            op::TUPLE1 => self.tuple(self.last(1)?),
            op::TUPLE2 => self.tuple(self.last(2)?),
            op::TUPLE3 => self.tuple(self.last(3)?),
            op::PROTO if input.unsigned::<1>()? > LATEST_PROTOCOL => {
                Err(PickleLimit::Protocol.exceeded())
            }
            op::PROTO => Ok(()),
            // A frame's length changes nothing here.
            op::FRAME => return input.array::<{ size_of::<u64>() }>().map(drop),
            op::POP => self.last(1).map(|top| self.stack.truncate(top)),
            op::POP_MARK => self.pop_mark().map(|mark| self.stack.truncate(mark)),
            op::STOP => {
                return Err(UnpicklerStop::Finished(self.stack.pop().ok_or_else(malformed)?));
            }
            op::GLOBAL | op::INST => {
                let [module, name] = input.names()?;
                Err(not_data(&module, &name))
            }
            op::STACK_GLOBAL => {
                let names = &self.stack[self.last(2)?..];
                Err(not_data(&self.heap.text(names[0]), &self.heap.text(names[1])))
            }
            _ => Err(unknown(opcode)),
        }?)
    }
}
