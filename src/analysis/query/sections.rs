//! Groups the pieces of an `AddressLayout` into the sections of the memory map, as finely as there
//! is room to show.

use gpumem_core::model::{Bytes, FastMap, Kind, ObjectId, Symbol};

use super::atlas::{Atlas, Content, Piece};

/// How much of the virtual address space the memory map draws to scale. Each scope includes the
/// previous one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Scope {
    #[strum(to_string = "Committed memory")]
    Committed,
    #[strum(to_string = "Reserved addresses")]
    Reserved,
    #[strum(to_string = "The whole address space")]
    Space,
}

impl Scope {
    pub fn includes(self, content: Content) -> bool {
        match self {
            Self::Committed => content.is_committed(),
            Self::Reserved => content != Content::Hole,
            Self::Space => true,
        }
    }

    /// Returns the scopes that add something to the map, narrowest first. Set `ranges_lead` for a
    /// process seen from outside, in which only pinned memory is known to be committed; the list
    /// then starts with `Reserved`.
    pub fn offered(atlas: &Atlas, ranges_lead: bool) -> Vec<Self> {
        let has = |wanted: &[Content]| atlas.pieces().iter().any(|it| wanted.contains(&it.content));
        let mut scopes = Vec::new();
        if !ranges_lead {
            scopes.push(Self::Committed);
        }
        if ranges_lead || has(&[Content::Reserved, Content::Range]) {
            scopes.push(Self::Reserved);
        }
        if has(&[Content::Hole]) {
            scopes.push(Self::Space);
        }
        scopes
    }
}

/// The group in which the memory map shows an outermost object, such as a segment or a reserved
/// range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// An allocator's pool. A PyTorch private pool counts as a pool of its own.
    Pool(Symbol),
    /// A reserved range that belongs to no pool, given by its index among the layout's roots.
    Window(usize),
    /// Blocks that came straight from the driver, and the pages that small ones share.
    Plain,
    Host,
    /// The mappings of the process itself, its libraries and the driver.
    Ranges,
}

impl Family {
    pub fn of(atlas: &Atlas, root: usize) -> Self {
        let object = &atlas.roots()[root].object;
        match object.kind {
            Kind::Range => Self::Ranges,
            Kind::Segment | Kind::Window if object.pool != Symbol::default() => {
                Self::Pool(object.private_pool().unwrap_or(object.pool))
            }
            _ if object.pool != Symbol::default() => Self::Pool(object.pool),
            Kind::Window => Self::Window(root),
            Kind::Host | Kind::Pinned | Kind::Managed => Self::Host,
            _ => Self::Plain,
        }
    }
}

/// What one section of the memory map covers: a contiguous committed range, a whole `RootGroup`, or
/// everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// One contiguous committed range inside a root, given by the root's index and a number that
    /// tells its ranges apart.
    Run(usize, usize),
    Family(Family),
    All,
}

/// A group of layout pieces that the memory map draws together, starting on a new row.
pub struct Section {
    pub subject: Subject,
    /// Each piece's index in the layout, and its offset in the section.
    pub members: Vec<(usize, Bytes)>,
    /// The total size of the members that are in scope.
    pub size: Bytes,
    /// The total size of the members that are out of scope, which are not drawn to scale.
    pub folded: Bytes,
}

/// Groups the pieces by `subject`, or returns `None` if that gives more than `most` sections.
fn divide(
    atlas: &Atlas,
    scope: Scope,
    only: Option<ObjectId>,
    most: usize,
    mut subject: impl FnMut(&Piece) -> Subject,
) -> Option<Vec<Section>> {
    let mut sections = Vec::<Section>::new();
    let mut places = FastMap::<Subject, usize>::default();
    let mut place = 0;
    for (index, piece) in atlas.pieces().iter().enumerate() {
        let is_in_scope = scope.includes(piece.content);
        let is_wanted = only.is_none() || atlas.root_of(piece).map(|root| root.object.id) == only;
        if !is_wanted || !(is_in_scope || piece.content == Content::Reserved) {
            continue;
        }
        let subject = subject(piece);
        // Most pieces go where the one before did.
        if sections.get(place).is_none_or(|section| section.subject != subject) {
            place = *places.entry(subject).or_insert(sections.len());
        }
        if place == most {
            return None;
        } else if place == sections.len() {
            let (size, folded) = Default::default();
            sections.push(Section { subject, members: Vec::new(), size, folded });
        }
        let section = &mut sections[place];
        section.members.push((index, section.size));
        *if is_in_scope { &mut section.size } else { &mut section.folded } += piece.extent.size;
    }
    Some(sections)
}

/// Divides the layout into sections. Committed memory is divided by segment if that gives at most
/// `most` sections, and otherwise by pool. With `only`, just that root's pieces are included.
pub fn sections(atlas: &Atlas, scope: Scope, only: Option<ObjectId>, most: usize) -> Vec<Section> {
    let family = |piece: &Piece| piece.root.map_or(Family::Ranges, |root| Family::of(atlas, root));
    let mut runs = 0;
    let mut follows_fold = false;
    let by_run = |piece: &Piece| {
        if follows_fold && piece.content.is_committed() {
            runs += 1;
        }
        follows_fold = piece.content == Content::Reserved;
        match piece.root {
            Some(root) if family(piece) != Family::Plain => Subject::Run(root, runs),
            _ => Subject::Family(Family::Plain),
        }
    };
    let most_fine = if scope == Scope::Committed { most } else { 0 };
    divide(atlas, scope, only, most_fine, by_run)
        .or_else(|| divide(atlas, scope, only, most_fine, |piece| Subject::Family(family(piece))))
        .or_else(|| divide(atlas, scope, only, 1, |_| Subject::All))
        .unwrap_or_default()
}
