//! Taking a datatype apart when it is first used: its signature goes into the trace, and its layout
//! stays here for the checks of buffers.

use whyhang_recorder_containers::{Array, hash_words};
use whyhang_trace::{Data, Event, List, ObjectKind, TypeId, UNKNOWN};

use super::buffers::Layout;
use super::objects::{Detail, Key, Origin};
use super::placement::{self, Constructor};
use super::{Tracer, with_tracer};
use crate::library::datatypes::{Combiner, DatatypeQueries, MAX_NAME_BYTES};
use crate::library::{MpiAbi, MpiLibrary};
use crate::sys::SpinLock;

/// A datatype that is nested more deeply, or whose constructors had more arguments, is unknown.
const MAX_DEPTH: u32 = 64;
const MAX_ARGUMENTS: usize = 1 << 22;
/// What each constructor counts as, beside its arguments.
const CONSTRUCTOR_COST: usize = 64;
/// The standard defines these as if they were made of two others.
const PAIRS: [[&str; 3]; 9] = [
    ["MPI_2INT", "MPI_INT", "MPI_INT"],
    ["MPI_2INTEGER", "MPI_INTEGER", "MPI_INTEGER"],
    ["MPI_2REAL", "MPI_REAL", "MPI_REAL"],
    [
        "MPI_2DOUBLE_PRECISION",
        "MPI_DOUBLE_PRECISION",
        "MPI_DOUBLE_PRECISION",
    ],
    ["MPI_FLOAT_INT", "MPI_FLOAT", "MPI_INT"],
    ["MPI_DOUBLE_INT", "MPI_DOUBLE", "MPI_INT"],
    ["MPI_LONG_INT", "MPI_LONG", "MPI_INT"],
    ["MPI_SHORT_INT", "MPI_SHORT", "MPI_INT"],
    ["MPI_LONG_DOUBLE_INT", "MPI_LONG_DOUBLE", "MPI_INT"],
];

static QUERIES: SpinLock<Option<DatatypeQueries>> = SpinLock::new(None);

pub struct Datatype {
    pub id: TypeId,
    pub size: u64,
    pub extent: i64,
    /// Of one element. None if it has too many pieces.
    pub layout: Option<Layout>,
}

impl Datatype {
    const UNKNOWN: Self = Self {
        id: UNKNOWN,
        size: 0,
        extent: 0,
        layout: None,
    };

    fn copy(&self) -> Self {
        let layout = self.layout.as_ref().and_then(Layout::copy);
        Self { layout, ..*self }
    }
}

pub(super) fn begin(library: MpiLibrary) -> Option<()> {
    let found = DatatypeQueries::look_up(library)?;
    QUERIES.with(|queries| *queries = Some(found));
    Some(())
}

pub fn queries() -> Option<DatatypeQueries> {
    QUERIES.with(|queries| *queries)
}

impl Tracer {
    /// None before `type_id` has been asked for it.
    #[inline(always)]
    pub fn datatype(&self, handle: u64) -> Option<&Datatype> {
        match &self
            .objects
            .get(Key::of(ObjectKind::Datatype, handle))?
            .detail
        {
            Detail::Datatype(datatype) => Some(datatype),
            _ => None,
        }
    }

    fn basic_type(&mut self, name: &str, size: u64) -> Option<TypeId> {
        let key = hash_words(name.bytes().map(u64::from).chain([size]));
        if let Some(known) = self.basic_types.get(key) {
            return Some(known.into());
        }
        let id = self.objects.next_id();
        self.basic_types.insert(key, id.try_into().ok()?)?;
        self.write_rare(Event::BasicType { id, name, size });
        Some(id)
    }

    fn derived_type(&mut self, parts: &[Data]) -> TypeId {
        let (id, parts) = (self.objects.next_id(), List::of(parts));
        self.write_rare(Event::DerivedType { id, parts });
        id
    }
}

/// May call MPI.
#[inline(never)]
pub fn type_id(abi: &MpiAbi, handle: u64) -> TypeId {
    match with_tracer(|tracer| Some(tracer.datatype(handle).map(|it| it.id))) {
        Some(Some(id)) => id,
        Some(None) => define(abi, handle).unwrap_or(UNKNOWN),
        None => UNKNOWN,
    }
}

/// A handle that is neither predefined nor seen made may be garbage, and is left to the call itself.
#[cold]
fn define(abi: &MpiAbi, handle: u64) -> Option<TypeId> {
    let key = Key::of(ObjectKind::Datatype, handle);
    let was_made = with_tracer(|tracer| Some(tracer.objects.get(key).is_some()))?;
    (was_made || abi.is_predefined_datatype(handle)).then_some(())?;
    let mut reader = TypeReader {
        abi,
        queries: queries()?,
        arguments_left: MAX_ARGUMENTS,
    };
    let mut datatype = reader.read(handle, 0).unwrap_or(Datatype::UNKNOWN);
    with_tracer(|tracer| {
        // Another thread may have been faster.
        if let Some(known) = tracer.datatype(handle) {
            return Some(known.id);
        }
        let object = tracer.objects.id(ObjectKind::Datatype, handle);
        if object != UNKNOWN && datatype.id != UNKNOWN {
            let whole = [Data {
                count: 1,
                datatype: datatype.id,
            }];
            tracer.write_rare(Event::DerivedType {
                id: object,
                parts: List::of(&whole),
            });
            datatype.id = object;
        }
        let (id, detail) = (datatype.id, Detail::Datatype(datatype));
        match tracer.objects.get_mut(key) {
            Some(object) => object.detail = detail,
            None if was_made => {}
            None => drop((tracer.objects).insert(key, UNKNOWN, Origin::default(), detail)),
        }
        Some(id)
    })
}

/// Whether a datatype from `MPI_Type_get_contents` has to be freed.
pub fn is_derived(abi: &MpiAbi, queries: &DatatypeQueries, handle: u64) -> bool {
    let is_lent = || {
        let combiner = queries.envelope(abi, handle).and_then(|it| it.combiner);
        matches!(combiner, Some(Combiner::Named | Combiner::Fortran90))
    };
    !abi.is_predefined_datatype(handle) && !is_lent()
}

struct TypeReader<'a> {
    abi: &'a MpiAbi,
    queries: DatatypeQueries,
    arguments_left: usize,
}

impl TypeReader<'_> {
    fn read(&mut self, handle: u64, depth: u32) -> Option<Datatype> {
        if let Some(known) = with_tracer(|it| Some(it.datatype(handle).map(Datatype::copy)))? {
            return Some(known).filter(|known| known.id != UNKNOWN);
        }
        let size = self.abi.bytes(1, handle as usize);
        if size == 0 {
            let id = with_tracer(|tracer| Some(tracer.derived_type(&[])))?;
            let layout = Some(Layout::EMPTY);
            return Some(Datatype {
                id,
                layout,
                ..Datatype::UNKNOWN
            });
        }
        let envelope = self.queries.envelope(self.abi, handle)?;
        let [start, length] = self.queries.true_bounds(handle)?;
        let (id, layout) = match envelope.combiner? {
            Combiner::Named => self.read_named(handle, size, length)?,
            Combiner::Fortran90 => (
                with_tracer(|tracer| tracer.basic_type("", size))?,
                Layout::of_blocks(&[[0, size as i64]]),
            ),
            _ if depth == MAX_DEPTH => return None,
            combiner => {
                let contents = (self.queries).contents(handle, envelope, self.arguments_left)?;
                let mut constructor = Constructor::new(combiner, &contents, self.abi);
                self.arguments_left =
                    (self.arguments_left).saturating_sub(CONSTRUCTOR_COST + constructor.len());
                let read =
                    self.read_derived(&mut constructor, contents.datatypes(self.abi), size, depth);
                for part in contents.datatypes(self.abi) {
                    if is_derived(self.abi, &self.queries, part) {
                        self.abi.free_datatype(part);
                    }
                }
                read?
            }
        };
        // Its bytes will be read, so it must agree with what the library says.
        let layout = layout.filter(|it| it.fits(start..start.saturating_add(length), size));
        Some(Datatype {
            id,
            size,
            extent: self.queries.extent(handle)?,
            layout,
        })
    }

    fn read_named(&self, handle: u64, size: u64, reach: i64) -> Option<(TypeId, Option<Layout>)> {
        let mut buffer = [0; MAX_NAME_BYTES];
        // The program may have renamed it.
        let name = (self.queries.name(handle, &mut buffer)).filter(|it| it.starts_with("MPI_"));
        let name = name.unwrap_or_default();
        let Some(&[_, first, second]) = PAIRS.iter().find(|pair| pair[0] == name) else {
            let layout = Layout::of_blocks(&[[0, size as i64]]).filter(|_| reach == size as i64);
            return Some((with_tracer(|tracer| tracer.basic_type(name, size))?, layout));
        };
        let second_size = if first == second { size / 2 } else { 4 };
        let first_size = size.checked_sub(second_size)?;
        let id = with_tracer(|tracer| {
            let mut part = |name, size| {
                let datatype = tracer.basic_type(name, size)?;
                Some(Data { count: 1, datatype })
            };
            let parts = [part(first, first_size)?, part(second, second_size)?];
            Some(tracer.derived_type(&parts))
        })?;
        let blocks = [
            [0, first_size as i64],
            [reach - second_size as i64, second_size as i64],
        ];
        Some((id, Layout::of_blocks(&blocks)))
    }

    fn read_derived(
        &mut self,
        constructor: &mut Constructor,
        mut handles: impl Iterator<Item = u64>,
        size: u64,
        depth: u32,
    ) -> Option<(TypeId, Option<Layout>)> {
        let (mut parts, mut layout) = (Array::<Data>::EMPTY, Some(Layout::EMPTY));
        if constructor.combiner != Combiner::Struct {
            let part = self.read(handles.next()?, depth + 1)?;
            let (count, datatype) = (size.checked_div(part.size)?, part.id);
            parts.push(Data { count, datatype })?;
            layout = placement::of_parts(constructor, &part);
        } else {
            let (mut latest, mut total) = (None::<(u64, Datatype)>, 0u64);
            for (index, handle) in handles.enumerate() {
                let (count, offset) = constructor.field(index)?;
                if latest.as_ref().is_none_or(|latest| latest.0 != handle) {
                    latest = Some((handle, self.read(handle, depth + 1)?));
                }
                let part = &latest.as_ref()?.1;
                layout = layout.and_then(|mut it| it.add(part, offset, count).map(|()| it));
                let (count, datatype) = (u64::try_from(count).ok()?, part.id);
                total = total.checked_add(count.checked_mul(part.size)?)?;
                match parts.last_mut() {
                    _ if count == 0 || part.size == 0 => {}
                    Some(last) if last.datatype == datatype => last.count += count,
                    _ => parts.push(Data { count, datatype })?,
                }
            }
            (total == size).then_some(())?;
        }
        let id = match *parts {
            [Data { count: 1, datatype }] => datatype,
            _ => with_tracer(|tracer| Some(tracer.derived_type(&parts)))?,
        };
        Some((id, layout))
    }
}
