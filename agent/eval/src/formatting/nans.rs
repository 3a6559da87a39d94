//! Looking for NaNs in all of a value, also in the elements that are not shown.

use whyhang_arrays::{Array as Numbers, Element};
use whyhang_model::debug::EvalError;
use whyhang_model::debug::array::{MAX_PLACES, Occurrences};
use whyhang_model::printable;

use super::entry_names;
use super::summaries::Summaries;
use crate::error::Result;
use crate::objects::collections::Collection;
use crate::objects::scalar::Scalar;
use crate::objects::{Object, ObjectReader};
use crate::types::containers::{CollectionKind, first_argument};
use crate::types::records::MemberPosition;
use crate::types::{Array, BaseClass, Real, Type, TypeKind, floats};

const CHUNK_BYTES: u64 = 256 << 10;
/// What it costs to look at one member or one element on its own, in bytes of an array.
const COST_OF_A_PART: u64 = 2048;
const MAX_NESTING: usize = 32;
/// The most floats in a structure that are found by their offsets alone.
const MAX_OFFSETS: usize = 1024;

#[derive(Default)]
pub struct Nans {
    pub found: Occurrences<String>,
    /// There may be more beyond the limit.
    pub is_unfinished: bool,
}

struct NanSearch<'a> {
    objects: &'a ObjectReader<'a>,
    summaries: &'a mut Summaries,
    name: &'a str,
    /// From the whole value to the part that is being searched.
    path: Vec<Step<'a>>,
    found: Occurrences<String>,
}

enum Step<'a> {
    Member(&'a str),
    Index(i128),
    /// As it is written after the container.
    Entry(String),
}

/// Why a search has not got through a value.
enum Interruption {
    OutOfBudget,
    Unreadable,
}

type Searched<T> = std::result::Result<T, Interruption>;

impl From<EvalError> for Interruption {
    fn from(_: EvalError) -> Self {
        Self::Unreadable
    }
}

pub fn search(
    objects: &ObjectReader,
    object: &Object,
    name: &str,
    summaries: &mut Summaries,
) -> Nans {
    let mut search = NanSearch {
        objects,
        summaries,
        name,
        path: Vec::new(),
        found: Occurrences::default(),
    };
    let is_unfinished = matches!(search.within(object), Err(Interruption::OutOfBudget));
    let mut found = search.found;
    if object.ty.is_scalar() {
        found.first.clear();
    }
    Nans {
        found,
        is_unfinished,
    }
}

/// Adds where a type has floats. None if that depends on the value, or they are many.
fn offsets(ty: &Type, base: u64, all: &mut Vec<(u64, Real)>, budget: &mut usize) -> Option<()> {
    *budget = budget.checked_sub(1)?;
    match (ty.kind(), ty.class()) {
        (_, Some(BaseClass::Real(real))) => all.push((base, real)),
        (_, Some(BaseClass::Complex(real))) => {
            all.extend([(base, real), (base.checked_add(real.size())?, real)])
        }
        (TypeKind::Dynamic(_, element), _) => has_no_floats(element, budget)?,
        (TypeKind::Record(record), _) if record.container.is_some_and(|c| c.is_string()) => {}
        // Which member of a union holds the value is not known.
        (TypeKind::Record(record), _) if record.die.tag == gimli::DW_TAG_union_type => {}
        (TypeKind::Record(record), _) if record.container.is_some() => {
            has_no_floats(&first_argument(record)?, budget)?;
        }
        (TypeKind::Record(record), _) if CollectionKind::of(record.die).is_some() => return None,
        (TypeKind::Record(record), _) => {
            for member in record.members() {
                match member.position {
                    MemberPosition::Bytes(at) => {
                        offsets(&member.ty, base.checked_add(at as u64)?, all, budget)?
                    }
                    MemberPosition::Computed => return None,
                    MemberPosition::Bits { .. } | MemberPosition::Static => {}
                }
            }
        }
        (TypeKind::Array(array), _) => {
            let before = all.len();
            for index in 0..array.count.unwrap_or(0) {
                let at = index.checked_mul(array.stride.try_into().ok()?)?;
                offsets(&array.element, base.checked_add(at)?, all, budget)?;
                if all.len() == before {
                    break;
                }
            }
        }
        _ => {}
    }
    Some(())
}

fn has_no_floats(ty: &Type, budget: &mut usize) -> Option<()> {
    let mut floats = Vec::new();
    // A type may hold a vector of itself. Halving the budget keeps that shallow.
    *budget /= 2;
    offsets(ty, 0, &mut floats, budget).filter(|()| floats.is_empty())
}

fn is_nan(bytes: &[u8], (offset, real): (u64, Real)) -> bool {
    let bytes = &bytes[offset as usize..][..real.size() as usize];
    match <[u8; 8]>::try_from(bytes) {
        Ok(double) => f64::from_le_bytes(double).is_nan(),
        Err(_) => floats::value(real, bytes).is_nan(),
    }
}

impl<'a> NanSearch<'a> {
    fn spend(&mut self, bytes: u64) -> Searched<()> {
        let left = self.summaries.budget.checked_sub(bytes);
        self.summaries.budget = left.ok_or(Interruption::OutOfBudget)?;
        Ok(())
    }

    /// The expression for the part that is being searched.
    fn place(&self) -> String {
        let (mut text, notation) = (self.name.to_owned(), self.objects.notation());
        let is_fortran = self.objects.state.is_fortran();
        let are_indices = |a: &Step, b: &Step| matches!((a, b), (Step::Index(_), Step::Index(_)));
        for steps in self.path.chunk_by(are_indices) {
            let mut indices = Vec::new();
            for step in steps {
                match step {
                    Step::Member("") => {}
                    Step::Member(name) => text.extend([if is_fortran { "%" } else { "." }, name]),
                    Step::Entry(suffix) => text += suffix,
                    Step::Index(index) => indices.push(index),
                }
            }
            if is_fortran {
                indices.reverse();
            }
            text += &notation.subscripts(indices);
        }
        printable(&text)
    }

    fn note(&mut self, count: u64, subscripts: impl Iterator<Item = String>) {
        let room = MAX_PLACES - self.found.first.len();
        let places = Vec::from_iter(subscripts.take(room).map(|it| self.place() + &it));
        self.found.first.extend(places);
        self.found.count += count;
    }

    /// A part that cannot be read has no NaN.
    fn part(&mut self, step: Step<'a>, part: Result<Object>) -> Searched<()> {
        self.spend(COST_OF_A_PART)?;
        self.path.push(step);
        let result = part.map(|part| self.within(&part));
        self.path.pop();
        match result {
            Ok(Err(Interruption::OutOfBudget)) => Err(Interruption::OutOfBudget),
            _ => Ok(()),
        }
    }

    fn within(&mut self, object: &Object) -> Searched<()> {
        let objects = self.objects;
        if self.path.len() > MAX_NESTING || object.present().is_err() {
            return Ok(());
        } else if object.ty.is_scalar() {
            let (re, im) = Scalar::of(objects, object)?.parts();
            if re.is_nan() || im.is_nan() {
                self.note(1, [String::new()].into_iter());
            }
            return Ok(());
        } else if objects.number_type(object).is_some() {
            return self.numbers(object, &objects.numbers(object)?);
        } else if let Some(all) = objects.collection(object)? {
            return self.collection(&all);
        }
        let elements = objects.contents(object)?.map(|it| it.elements);
        let object = elements.as_ref().unwrap_or(object);
        match object.ty.kind() {
            TypeKind::Record(record) if record.die.tag != gimli::DW_TAG_union_type => {
                let members = record.members().iter();
                (members.filter(|it| !matches!(it.position, MemberPosition::Static))).try_for_each(
                    |it| {
                        let step = Step::Member(it.name.unwrap_or_default());
                        self.part(step, objects.member(object, it))
                    },
                )
            }
            TypeKind::Array(array) => self.run(object, array).unwrap_or_else(|| {
                (0..array.count.unwrap_or(0)).try_for_each(|at| self.element(object, array, at))
            }),
            _ => Ok(()),
        }
    }

    fn numbers(&mut self, object: &Object, array: &Numbers) -> Searched<()> {
        if matches!(array.element(), Element::Real(_) | Element::Complex(_)) {
            let summary = self.summaries.of(self.objects, object, array);
            let nans = summary.ok_or(Interruption::OutOfBudget)??.nans;
            self.note(
                nans.count,
                nans.first.iter().map(|&it| array.shape().subscripts(it)),
            );
        }
        Ok(())
    }

    fn collection(&mut self, all: &Collection) -> Searched<()> {
        let objects = self.objects;
        for (index, entry) in (0..).zip(objects.entries(all)) {
            let entry = entry?;
            if has_no_floats(&entry.value.ty, &mut { MAX_OFFSETS }).is_some() {
                match all.kind {
                    CollectionKind::Tuple => continue,
                    _ => break,
                }
            }
            let key = entry.key.filter(|_| self.found.first.len() < MAX_PLACES);
            let suffix = entry_names(objects, all, index, key.as_ref()).1;
            self.part(Step::Entry(suffix), Ok(entry.value))?;
        }
        Ok(())
    }

    fn element(&mut self, whole: &Object, array: &Array, offset: u64) -> Searched<()> {
        let index = i128::from(array.lower) + i128::from(offset);
        self.part(Step::Index(index), self.objects.element(whole, index))
    }

    /// Reads many structures at once. None if they have to be looked at one by one.
    fn run(&mut self, whole: &Object, array: &Array) -> Option<Searched<()>> {
        let mut floats = Vec::new();
        offsets(&array.element, 0, &mut floats, &mut { MAX_OFFSETS })?;
        let ends = floats
            .iter()
            .map(|(at, real)| at.saturating_add(real.size()));
        let Some(span) = ends.max() else {
            return Some(Ok(()));
        };
        let (count, stride) = (array.count.unwrap_or(0), u64::try_from(array.stride).ok()?);
        (whole.location.address().is_ok() && (span..=CHUNK_BYTES).contains(&stride))
            .then_some(())?;
        let mut scan = || {
            for start in (0..count).step_by((CHUNK_BYTES / stride) as usize) {
                let length = ((count - start).min(CHUNK_BYTES / stride) - 1) * stride + span;
                self.spend(length)?;
                let at = whole.location.part((start * stride) as i64, length);
                let bytes = self.objects.read(&at, length)?;
                for (offset, bytes) in (start..).zip(bytes.chunks(stride as usize)) {
                    match floats.iter().filter(|&&it| is_nan(bytes, it)).count() {
                        0 => {}
                        _ if self.found.first.len() < MAX_PLACES => {
                            self.element(whole, array, offset)?
                        }
                        count => self.found.count += count as u64,
                    }
                }
            }
            Ok(())
        };
        Some(scan())
    }
}
