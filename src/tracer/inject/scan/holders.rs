//! Says what holds each object that the search has reached, and which statement releases it.

use std::collections::HashMap;
use std::rc::Rc;

use super::budget::ScanBudget;
use super::paths::{Anchor, Edge, PathStep, VariablePaths};
use super::roots::fill;

/// An object with more holders than this gets no statement.
const MOST_HOLDERS: usize = 6;

/// What keeps an array alive. The kind is a `HolderKind` in snake case.
pub struct Holder {
    pub kind: String,
    /// This completes "It is held by".
    pub phrase: String,
    /// This is the function whose local starts the path, or empty.
    pub function: String,
}

/// How one holder is made to drop an object.
#[derive(PartialEq)]
pub enum Release {
    Delete { target: String, function: String },
    Statement(String),
    Unknown,
}

/// The main holder of an array, and how to release each of its holders.
#[derive(Clone, Default)]
pub struct Holding {
    pub holder: Option<Rc<Holder>>,
    releases: Vec<Rc<Release>>,
}

impl Holding {
    /// Describes a holder that no variable leads to.
    pub fn unnamed(kind: &str, phrase: String) -> Self {
        let holder = Holder { kind: kind.into(), phrase, function: String::new() };
        Self { holder: Some(Rc::new(holder)), releases: Vec::new() }
    }

    pub fn is_garbage(&self) -> bool {
        self.holder.as_ref().is_some_and(|it| it.kind == "garbage")
    }

    fn add_release(&mut self, release: &Rc<Release>) {
        if self.releases.len() <= MOST_HOLDERS && !self.releases.contains(release) {
            self.releases.push(Rc::clone(release));
        }
    }

    /// Adds the holders of another array on the same buffer. Returns whether any was new.
    pub fn join(&mut self, other: &Self) -> bool {
        self.holder = self.holder.take().or_else(|| other.holder.clone());
        let known = self.releases.len();
        for release in &other.releases {
            self.add_release(release);
        }
        self.releases.len() > known
    }

    /// Describes what holds the tensors that this one's autograd graph has saved. A holder that is
    /// easy to overlook says more than the graph does.
    pub fn of_graph(&self) -> Self {
        let holder = self.holder.as_ref().map(|holder| match holder.kind.as_str() {
            "variable" => Rc::new(Holder {
                kind: "graph".into(),
                phrase: format!("the autograd graph of {}", holder.phrase),
                function: holder.function.clone(),
            }),
            _ => Rc::clone(holder),
        });
        Self { holder, releases: self.releases.clone() }
    }

    /// Writes the line of Python that makes every holder drop the array, or nothing. A comment
    /// places the variables that lie outside the main holder's scope.
    pub fn release(&self) -> String {
        let Some(holder) = self.holder.as_ref().filter(|_| self.releases.len() <= MOST_HOLDERS)
        else {
            return String::new();
        };
        let (mut statements, mut targets, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for release in &self.releases {
            match &**release {
                Release::Unknown => return String::new(),
                Release::Statement(statement) => statements.push(statement.clone()),
                Release::Delete { target, function } => {
                    if !targets.contains(&target.as_str()) {
                        targets.push(target);
                    }
                    match function.as_str() {
                        _ if *function == holder.function => {}
                        "" => places.push(format!("the global {target}")),
                        function => places.push(format!("{target} in {function}()")),
                    }
                }
            }
        }
        // The other statements may use the variables, so those are deleted last.
        statements.extend((!targets.is_empty()).then(|| format!("del {}", targets.join(", "))));
        let comment = if places.is_empty() { "" } else { "  # " };
        format!("{}{comment}{}", statements.join("; "), places.join(", "))
    }
}

/// The holders that must all drop an object, with room for one too many.
type Cuts = [Option<Anchor>; MOST_HOLDERS + 1];

/// Carries the holders of an edge's parent, or the edge's own, to its child. Returns whether any
/// was new there.
fn carry(cuts: &mut [Cuts], edge: Edge, child: usize) -> bool {
    let mut has_grown = false;
    let inherited = if edge.cut.is_some() { Cuts::default() } else { cuts[edge.parent as usize] };
    for cut in edge.cut.into_iter().chain(inherited.into_iter().map_while(|it| it)) {
        if let Some(slot) = cuts[child].iter_mut().find(|it| it.is_none_or(|it| it == cut)) {
            has_grown |= slot.replace(cut).is_none();
        }
    }
    has_grown
}

/// The holders of every node of a search, whose texts are written when they are first asked for.
pub struct HolderIndex<'a> {
    paths: &'a VariablePaths,
    cuts: Vec<Cuts>,
    /// The key has the node of a closure's variable too, since each is a holder of its own.
    holders: HashMap<(Anchor, Option<usize>), Rc<Holder>>,
    releases: HashMap<Anchor, Rc<Release>>,
}

impl<'a> HolderIndex<'a> {
    pub fn new(paths: &'a VariablePaths, budget: &mut ScanBudget) -> Self {
        let mut cuts = vec![Cuts::default(); paths.nodes.len()];
        loop {
            // A node comes after its parent, so one pass serves the whole tree.
            for (index, node) in paths.nodes.iter().enumerate() {
                carry(&mut cuts, node.edge, index);
            }
            let mut has_grown = false;
            for &(edge, child) in &paths.other_edges {
                has_grown |= carry(&mut cuts, edge, child as usize);
            }
            if !has_grown || !budget.has_time() {
                return Self { paths, cuts, holders: HashMap::new(), releases: HashMap::new() };
            }
        }
    }

    /// Returns the holders of an object, if the search has reached it.
    pub fn of_object(&mut self, object: usize) -> Option<Holding> {
        self.paths.by_object.get(&object).map(|&node| self.of_node(node as usize))
    }

    pub fn of_node(&mut self, node: usize) -> Holding {
        let paths = self.paths;
        let anchor = paths.nodes[node].anchor;
        let variable = closure_variable(paths, node);
        let holder = self.holders.entry((anchor, variable));
        let holder = holder.or_insert_with(|| describe(paths, anchor, variable).into());
        let mut holding = Holding { holder: Some(Rc::clone(holder)), releases: Vec::new() };
        let cuts = self.cuts[node];
        if cuts[MOST_HOLDERS].is_some() {
            holding.add_release(&Rc::new(Release::Unknown));
        }
        for cut in cuts.into_iter().flatten() {
            // A container need not be cleared if it goes with a variable that is deleted.
            let root = Anchor::Variable(paths.nodes[cut.node()].root);
            if !(matches!(cut, Anchor::Container(_)) && cuts.contains(&Some(root))) {
                let release =
                    self.releases.entry(cut).or_insert_with(|| release_of(paths, cut).into());
                holding.add_release(release);
            }
        }
        holding
    }
}

/// Returns the node of the variable through which a closure holds a node's object, if one does.
fn closure_variable(paths: &VariablePaths, node: usize) -> Option<usize> {
    let Anchor::Closure(function) = paths.nodes[node].anchor else { return None };
    let parent = |&it: &usize| Some(paths.nodes[it].edge.parent as usize).filter(|&up| up < it);
    let below = std::iter::successors(Some(node), parent).take_while(|&it| it > function as usize);
    below.filter(|&it| matches!(paths.nodes[it].step, PathStep::Local(_))).last()
}

/// Names a closure's variable, and the list or dictionary of hooks that has the function, if any.
fn closure_phrase(paths: &VariablePaths, at: usize, name: &str, variable: Option<usize>) -> String {
    let node = &paths.nodes[at];
    let variable = variable.map(|it| format!("`{}` in ", paths.path_of(it))).unwrap_or_default();
    let is_item = matches!(node.step, PathStep::Key(_) | PathStep::Index(_) | PathStep::Inside);
    let container = is_item.then(|| paths.path_of(node.edge.parent as usize));
    let container = container.filter(|it| !it.is_empty()).map(|it| format!(" in `{it}`"));
    format!("{variable}the closure of `{name}`{}", container.unwrap_or_default())
}

fn describe(paths: &VariablePaths, anchor: Anchor, variable: Option<usize>) -> Holder {
    let (node, scope) = (&paths.nodes[anchor.node()], paths.scope_of(anchor.node()));
    let path = paths.path_of(anchor.node());
    // Functions and their caches are of types that are written in C, so this runs no Python.
    let function = || {
        let name = node.object.attribute(c"__name__");
        name.and_then(|it| it.text().map(String::from)).unwrap_or_else(|| path.clone())
    };
    let (kind, phrase) = match (anchor, &scope.texts, &node.step) {
        (Anchor::Variable(_), Some(texts), PathStep::Variable(key)) => {
            (texts.kind.as_str(), fill(&texts.held, key))
        }
        (Anchor::Cache(_), ..) => ("cache", format!("the `lru_cache` of `{}`", function())),
        (Anchor::Closure(_), ..) => {
            ("closure", closure_phrase(paths, anchor.node(), &function(), variable))
        }
        (Anchor::Traceback(_), ..) => ("traceback", format!("the traceback of `{path}`")),
        _ => ("variable", format!("`{path}`")),
    };
    Holder { kind: kind.into(), phrase, function: scope.function.clone() }
}

fn release_of(paths: &VariablePaths, cut: Anchor) -> Release {
    let (node, scope) = (&paths.nodes[cut.node()], paths.scope_of(cut.node()));
    let path = paths.path_of(cut.node());
    let template = scope.texts.as_ref().and_then(|it| it.release.as_deref());
    match (cut, template, &node.step) {
        _ if !node.is_exact => Release::Unknown,
        (Anchor::Container(_), ..) => Release::Statement(format!("{path}.clear()")),
        (Anchor::Cache(_), ..) => Release::Statement(format!("{path}.cache_clear()")),
        (_, Some(""), _) => Release::Unknown,
        (_, Some(template), PathStep::Variable(key)) => Release::Statement(fill(template, key)),
        _ => Release::Delete { target: path, function: scope.function.clone() },
    }
}
