//! The stack machine that executes pickle opcodes.
//!
//! A container is a plain value that is replaced when it receives its first items. Only a
//! self-referential container is fetched from the memo before then, and that reference stays empty.

use std::ops::ControlFlow::{self, Break, Continue};

use anyhow::{Error, Result, anyhow, ensure};
use gpumem_core::model::text;

use super::heap::{Condenser, Heap};
use super::limits::{
    DEEPEST, LATEST_PROTOCOL, Limit, MOST_ITEMS, MOST_OBJECTS, make_room, malformed,
};
use super::opcode as op;
use super::operands::{Halt, Operands};
use super::plain::push_plain;
use super::value::{NO_INDEX, Packed, Sort, Value};

/// How much of a Python object's name an error quotes.
const LONGEST_QUOTE: usize = 80;

#[cold]
fn not_data(module: &str, name: &str) -> Error {
    let name = text::excerpt(&format!("{module}.{name}"), LONGEST_QUOTE);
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
pub struct Machine<C> {
    pub heap: Heap,
    pub condenser: C,
    /// How many strings and containers the pickle has made.
    pub objects: usize,
    stack: Vec<Value>,
    /// The stack's height at each open `MARK`.
    marks: Vec<usize>,
    memo: Vec<Packed>,
    /// The start of an instruction whose end has yet to be fed.
    pub(super) unread: Vec<u8>,
}

impl<C: Condenser> Machine<C> {
    pub fn new(heap: Heap, condenser: C) -> Self {
        Self {
            heap,
            condenser,
            objects: 0,
            stack: Vec::new(),
            marks: Vec::new(),
            memo: Vec::new(),
            unread: Vec::new(),
        }
    }

    /// Executes instructions. Returns the top-level value if the pickle ends, or else the bytes of
    /// an incomplete instruction.
    pub(super) fn run<'a>(&mut self, mut bytes: &'a [u8]) -> Result<ControlFlow<Value, &'a [u8]>> {
        loop {
            bytes = push_plain(bytes, &self.memo, &mut self.stack);
            let mut input = Operands(bytes);
            match self.step(&mut input) {
                Ok(()) => bytes = input.0,
                Err(Halt::Starved) => return Ok(Continue(bytes)),
                Err(Halt::Finished(top)) => {
                    self.memo = Vec::new();
                    return Ok(Break(top));
                }
                Err(Halt::Failed(error)) => return Err(error),
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, value: Value) -> Result<()> {
        if self.stack.len() == self.stack.capacity() {
            self.grow_stack()?;
        }
        self.stack.push(value);
        Ok(())
    }

    #[cold]
    fn grow_stack(&mut self) -> Result<()> {
        ensure!(self.stack.len() < MOST_ITEMS, Limit::Items.passed());
        make_room(&mut self.stack, 1)
    }

    #[inline(always)]
    fn push_number(&mut self, number: i64) -> Result<()> {
        self.push(Value::of_number(number))
    }

    #[inline(always)]
    fn push_object(&mut self, object: Value) -> Result<()> {
        self.objects += 1;
        ensure!(self.objects <= MOST_OBJECTS, Limit::Objects.passed());
        self.push(object)
    }

    fn push_text(&mut self, bytes: &[u8]) -> Result<()> {
        let text = self.heap.intern(bytes)?;
        self.push_object(text)
    }

    /// Where on the stack the items since the last `MARK` begin.
    #[inline(always)]
    fn pop_mark(&mut self) -> Result<usize> {
        self.marks.pop().filter(|&mark| mark <= self.stack.len()).ok_or_else(malformed)
    }

    /// Where on the stack the last `count` items begin.
    fn last(&self, count: usize) -> Result<usize> {
        self.stack.len().checked_sub(count).ok_or_else(malformed)
    }

    #[inline(always)]
    fn memoise(&mut self, slot: usize) -> Result<()> {
        // Python 2 numbered its memo from 1.
        ensure!(slot <= self.memo.len() + 1, malformed());
        ensure!(slot <= MOST_OBJECTS, Limit::Objects.passed());
        let top = self.stack.last_mut().ok_or_else(malformed)?;
        for empty in [Sort::EmptyDict, Sort::EmptyList] {
            if top.is(empty) {
                *top = Value::new(empty, slot);
            }
        }
        let packed = top.packed().ok_or_else(malformed)?;
        while self.memo.len() <= slot {
            make_room(&mut self.memo, 1)?;
            self.memo.push(packed);
        }
        self.memo[slot] = packed;
        Ok(())
    }

    #[inline(always)]
    fn recall(&mut self, slot: usize) -> Result<()> {
        let packed = *self.memo.get(slot).ok_or_else(malformed)?;
        self.push(packed.into())
    }

    /// Moves the stack's items from `from` on into the list or dict below them.
    fn fill(&mut self, from: usize, sort: Sort) -> Result<()> {
        let (below, items) = self.stack.split_at_mut(from);
        let container = below.last_mut().ok_or_else(malformed)?;
        let is_dict = sort == Sort::Dict;
        ensure!(!is_dict || items.len().is_multiple_of(2), malformed());
        let empty = if is_dict { Sort::EmptyDict } else { Sort::EmptyList };
        if let Some(slot) = container.index(empty) {
            let condensed = match items {
                [] => return Ok(()),
                _ if is_dict => self.condenser.dict(items, &mut self.heap)?,
                _ => self.condenser.list(items, &mut self.heap)?,
            };
            *container = match condensed {
                Some(condensed) => condensed,
                None => Value::new(sort, self.heap.store(items)?),
            };
            if let Some((memoised, packed)) = self.memo.get_mut(slot).zip(container.packed()) {
                *memoised = packed;
            }
        } else if let Some(index) = container.index(sort) {
            self.heap.extend(index, items)?;
        } else {
            ensure!(container.is_condensed(), malformed());
            self.condenser.extend(*container, items, &mut self.heap)?;
        }
        self.stack.truncate(from);
        Ok(())
    }

    #[inline(always)]
    fn fill_from_mark(&mut self, sort: Sort) -> Result<()> {
        let mark = self.pop_mark()?;
        self.fill(mark, sort)
    }

    /// Replaces the stack's items from `from` on by a tuple of them.
    fn tuple(&mut self, from: usize) -> Result<()> {
        self.push_object(Value::new(Sort::EmptyList, NO_INDEX))?;
        self.stack[from..].rotate_right(1);
        self.fill(from + 1, Sort::List)
    }

    #[inline(always)]
    fn step(&mut self, input: &mut Operands) -> Result<(), Halt> {
        let [opcode] = input.array()?;
        Ok(match opcode {
            op::BINGET => self.recall(input.unsigned::<1>()?),
            op::LONG_BINGET => self.recall(input.unsigned::<4>()?),
            op::BININT1 => self.push_number(input.unsigned::<1>()? as i64),
            op::BININT2 => self.push_number(input.unsigned::<2>()? as i64),
            op::BININT => self.push_number(i32::from_le_bytes(input.array()?).into()),
            op::LONG1 => self.push_number(input.long::<1>()?),
            op::LONG4 => self.push_number(input.long::<4>()?),
            op::NONE => self.push(Value::NONE),
            op::NEWTRUE => self.push(Value::TRUE),
            op::NEWFALSE => self.push(Value::OTHER),
            op::BINFLOAT => {
                input.array::<{ size_of::<f64>() }>()?;
                self.push(Value::OTHER)
            }
            op::SHORT_BINUNICODE | op::SHORT_BINSTRING | op::SHORT_BINBYTES => {
                self.push_text(input.counted::<1>()?)
            }
            op::BINUNICODE | op::BINSTRING | op::BINBYTES => self.push_text(input.counted::<4>()?),
            op::BINUNICODE8 | op::BINBYTES8 | op::BYTEARRAY8 => {
                self.push_text(input.counted::<8>()?)
            }
            op::EMPTY_DICT => self.push_object(Value::new(Sort::EmptyDict, NO_INDEX)),
            op::EMPTY_LIST | op::EMPTY_TUPLE | op::EMPTY_SET => {
                self.push_object(Value::new(Sort::EmptyList, NO_INDEX))
            }
            op::MEMOIZE => self.memoise(self.memo.len()),
            op::BINPUT => self.memoise(input.unsigned::<1>()?),
            op::LONG_BINPUT => self.memoise(input.unsigned::<4>()?),
            op::MARK if self.marks.len() >= DEEPEST => Err(Limit::Depth.passed()),
            op::MARK => {
                self.marks.push(self.stack.len());
                Ok(())
            }
            op::SETITEMS => self.fill_from_mark(Sort::Dict),
            op::APPENDS | op::ADDITEMS => self.fill_from_mark(Sort::List),
            op::APPEND => self.fill(self.last(1)?, Sort::List),
            op::SETITEM => self.fill(self.last(2)?, Sort::Dict),
            op::TUPLE | op::FROZENSET => self.pop_mark().and_then(|mark| self.tuple(mark)),
            op::TUPLE1 => self.tuple(self.last(1)?),
            op::TUPLE2 => self.tuple(self.last(2)?),
            op::TUPLE3 => self.tuple(self.last(3)?),
            op::PROTO if input.unsigned::<1>()? > LATEST_PROTOCOL => Err(Limit::Protocol.passed()),
            op::PROTO => Ok(()),
            // A frame's length changes nothing here.
            op::FRAME => return input.array::<{ size_of::<u64>() }>().map(drop),
            op::POP => self.last(1).map(|top| self.stack.truncate(top)),
            op::POP_MARK => self.pop_mark().map(|mark| self.stack.truncate(mark)),
            op::STOP => return Err(Halt::Finished(self.stack.pop().ok_or_else(malformed)?)),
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
