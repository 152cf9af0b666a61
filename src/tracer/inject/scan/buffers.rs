//! Collects what the heap scan has learnt about each GPU buffer, as plain data.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use super::budget::ScanBudget;
use super::holders::Holding;
use super::request::ScanRequest;
use crate::cpython::PyRef;

/// This covers a buffer's row, its slot in the table, and its JSON, which exists twice at the end.
const BYTES_PER_BUFFER: usize = 768;
const BYTES_PER_VIEW: usize = 64;
/// Each text exists in the row and twice as JSON.
const COPIES_OF_TEXT: usize = 3;

/// A GPU array's name and what keeps it alive, as in the tracer's `LiveArray`. An empty field is
/// unknown.
#[derive(Clone, Default)]
pub struct ArrayInfo {
    pub name: String,
    pub module: String,
    pub role: &'static str,
    pub holding: Holding,
    /// In a list of variables, this is the index of the scope that `name` belongs to.
    pub scope: Option<usize>,
}

impl ArrayInfo {
    fn fields(&self) -> [(&'static str, &str); 6] {
        let Self { name, module, role, holding, .. } = self;
        let holder = holding.holder.as_deref();
        let [kind, held, function] =
            holder.map_or([""; 3], |it| [&it.kind, &it.phrase, &it.function]);
        [
            ("name", name),
            ("module", module),
            ("role", role),
            ("holder", kind),
            ("held", held),
            ("function", function),
        ]
    }
}

/// One GPU buffer, described by the arrays that share it.
struct Buffer {
    info: ArrayInfo,
    shape: Vec<i64>,
    bytes: i64,
    /// This is an index into the table's `dtypes`.
    dtype: usize,
    /// This is the sum of the sizes of the different views of the buffer that have a holder.
    covered: i64,
}

/// The GPU buffers that a heap scan has found, by address. Where arrays share a buffer, the first
/// one's name and the largest one's shape win.
pub struct BufferTable<'a> {
    request: &'a ScanRequest,
    by_address: HashMap<i64, Buffer>,
    /// These are further names of buffers, each with its own shape.
    aliases: Vec<(i64, Buffer)>,
    dtypes: Vec<PyRef>,
    /// Each is the buffer's address, the offset and the size of a view that counts as `covered`.
    views: HashSet<[i64; 3]>,
}

fn write_string(json: &mut String, text: &str) {
    json.push('"');
    for character in text.chars() {
        if character < ' ' || matches!(character, '"' | '\\') {
            let _ = write!(json, "\\u{:04x}", u32::from(character));
        } else {
            json.push(character);
        }
    }
    json.push('"');
}

impl<'a> BufferTable<'a> {
    pub fn new(request: &'a ScanRequest) -> Self {
        Self {
            request,
            by_address: HashMap::new(),
            aliases: Vec::new(),
            dtypes: Vec::new(),
            views: HashSet::new(),
        }
    }

    /// Returns the start of an array's buffer, or `None` if it has none of its own on a GPU, or if
    /// asking would run the program's code or copy the data.
    pub fn address_of(&self, array: &PyRef) -> Option<i64> {
        let request = self.request;
        let class = array.class();
        let overrides = |name| class.definition_of(&name) != request.array.definition_of(&name);
        if !class.extends(request.array) || request.unless_overridden.clone().items().any(overrides)
        {
            return None;
        }
        let ask = |getter: &PyRef| getter.call(Some(array))?.integer();
        for (getters, wanted) in request.conditions.clone().entries() {
            let answer =
                getters.items().try_fold(array.clone(), |it, getter| getter.call(Some(&it)))?;
            (answer.integer()? == wanted.integer()?).then_some(())?;
        }
        let offset = ask(&request.offset).unwrap_or(0) * ask(&request.item_size).unwrap_or(0);
        Some(ask(&request.address).filter(|&address| address != 0)? - offset)
    }

    pub fn info_at(&self, address: i64) -> Option<&ArrayInfo> {
        self.by_address.get(&address).map(|buffer| &buffer.info)
    }

    fn number_of(&mut self, dtype: PyRef) -> usize {
        self.dtypes.iter().position(|known| known.id() == dtype.id()).unwrap_or_else(|| {
            self.dtypes.push(dtype);
            self.dtypes.len() - 1
        })
    }

    /// Adds further holders to a buffer that is known.
    pub fn join(&mut self, address: i64, holding: &Holding) {
        self.by_address.get_mut(&address).map(|known| known.info.holding.join(holding));
    }

    /// Adds an array whose buffer starts at this address.
    pub fn add_at(
        &mut self,
        address: i64,
        array: &PyRef,
        info: &ArrayInfo,
        budget: &mut ScanBudget,
    ) -> Option<()> {
        let ask = |getter: &PyRef| getter.call(Some(array));
        let lengths = ask(&self.request.shape)?.items().map(|length| length.integer());
        let shape: Vec<i64> = lengths.collect::<Option<_>>()?;
        let item_size = ask(&self.request.item_size).and_then(|it| it.integer()).unwrap_or(1);
        let bytes = shape.iter().fold(item_size, |bytes, &length| bytes.saturating_mul(length));
        let dtype = self.number_of(ask(&self.request.dtype)?);
        if !self.by_address.contains_key(&address) {
            let text: usize = info.fields().iter().map(|(_, text)| text.len()).sum();
            budget.take(BYTES_PER_BUFFER + COPIES_OF_TEXT * text, 0).then_some(())?;
        }
        let new = || Buffer { info: info.clone(), shape: shape.clone(), bytes, dtype, covered: 0 };
        let known = self.by_address.entry(address).or_insert_with(new);
        known.info.holding.join(&info.holding);
        if bytes > known.bytes {
            (known.shape, known.bytes, known.dtype) = (shape, bytes, dtype);
        }
        // A view keeps its base alive, but the base has no holder of its own.
        if info.holding.holder.is_some()
            && let Some(offset) = ask(&self.request.offset).and_then(|it| it.integer())
            && budget.take(BYTES_PER_VIEW, 0)
            && self.views.insert([address, offset, bytes])
        {
            known.covered = known.covered.saturating_add(bytes);
        }
        Some(())
    }

    /// Adds a name for an array, even if its buffer has another. Returns whether it has a buffer.
    pub fn add_alias(&mut self, array: &PyRef, info: ArrayInfo, budget: &mut ScanBudget) -> bool {
        let Some(address) = self.address_of(array) else { return self.add(array, || info, budget) };
        let known = self.by_address.remove(&address);
        self.add_at(address, array, &info, budget);
        let alias = known.and_then(|known| self.by_address.insert(address, known));
        self.aliases.extend(alias.map(|alias| (address, alias)));
        true
    }

    /// Returns whether it is an array with a buffer, or with shards that have.
    pub fn add(
        &mut self,
        array: &PyRef,
        info: impl FnOnce() -> ArrayInfo,
        budget: &mut ScanBudget,
    ) -> bool {
        if let Some(address) = self.address_of(array) {
            self.add_at(address, array, &info(), budget);
            return true;
        }
        let shards = array
            .class()
            .extends(self.request.array)
            .then(|| self.request.shards.call(Some(array)));
        let Some(shards) = shards.flatten().filter(|it| it.length().is_some()) else {
            return false;
        };
        let info = info();
        for shard in shards.items() {
            self.address_of(&shard).and_then(|address| self.add_at(address, &shard, &info, budget));
        }
        true
    }

    /// Appends the rows as JSON to the request's `results`, and then the dtypes that they number.
    /// Only a scan that has met all views can tell how much of a buffer they cover.
    pub fn write_results(self, has_all_views: bool) {
        let mut json = String::from("[");
        let aliases = self.aliases.iter().map(|(address, buffer)| (address, buffer));
        for (address, Buffer { info, shape, bytes, dtype, covered }) in
            self.by_address.iter().chain(aliases)
        {
            let comma = if json.len() > 1 { "," } else { "" };
            let _ =
                write!(json, r#"{comma}{{"address":{address},"shape":{shape:?},"dtype":{dtype}"#);
            let _ = write!(json, r#","bytes":{bytes}"#);
            if let Some(scope) = info.scope {
                let _ = write!(json, r#","scope":{scope}"#);
            }
            if has_all_views && *covered > 0 {
                let _ = write!(json, r#","covered":{covered}"#);
            }
            let release = info.holding.release();
            let fields = info.fields().into_iter().chain([("release", release.as_str())]);
            for (field, text) in fields.filter(|(_, text)| !text.is_empty()) {
                let _ = write!(json, r#","{field}":"#);
                write_string(&mut json, text);
            }
            json.push('}');
        }
        json.push(']');
        self.request.results.append_bytes(json.as_bytes());
        self.dtypes.iter().for_each(|dtype| self.request.results.append(dtype));
    }
}
