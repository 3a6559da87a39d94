//! The parts into which an editor expands a value.

use whyhang_model::debug::inspection::Children;

use super::data::{Datum, Heap, Kind, Result, element_name};
use super::repr::{self, shape_text};
use super::views::Subscript;

pub struct Child {
    pub name: String,
    /// Empty if nothing names it.
    pub expression: String,
    pub datum: Datum,
}

impl Heap<'_> {
    /// With the elements and the shape of an array.
    pub fn description(&self, datum: &Datum) -> String {
        let class = self.type_name(datum);
        match self
            .resolve(datum)
            .ok()
            .filter(Datum::is_array)
            .and_then(|it| self.shape(&it).zip(self.array(&it).ok()))
        {
            Some((shape, array)) => format!(
                "{class} of {}, shape {}",
                element_name(array.element()),
                shape_text(&shape)
            ),
            None => class,
        }
    }

    pub fn members(&self, datum: &Datum) -> Vec<(String, u64)> {
        match *datum {
            Datum::Object(object) if self.is_data(object) => {
                self.objects().own_attributes(object).unwrap_or_default()
            }
            _ => Vec::new(),
        }
    }

    pub fn count_children(&self, datum: &Datum) -> Children {
        match self.resolve(datum) {
            Ok(Datum::Text(..)) | Err(_) => Children::None,
            Ok(object @ Datum::Object(_)) => match self.members(&object).len() {
                0 => Children::None,
                count => Children::Members(count as u32),
            },
            Ok(other) => self
                .length(&other)
                .ok()
                .filter(|&it| it > 0)
                .map_or(Children::None, Children::Elements),
        }
    }

    /// Those from `start` up to `end`, of what `parent` names.
    pub fn children(
        &self,
        datum: &Datum,
        parent: &str,
        start: u64,
        end: u64,
    ) -> Result<Vec<Child>> {
        let (datum, skipped) = (self.resolve(datum)?, start as usize);
        let child = |name: String, step: &str, datum| Child {
            expression: format!("{parent}{step}{name}"),
            name,
            datum,
        };
        Ok(match &datum {
            Datum::Object(_) => {
                let members = self
                    .members(&datum)
                    .into_iter()
                    .take(end as usize)
                    .skip(skipped);
                members
                    .map(|(name, it)| child(name, ".", Datum::Object(it)))
                    .collect()
            }
            &Datum::Dict(object) => {
                let entry = |(key, value): (Datum, Datum)| {
                    let mut child = child(format!("[{}]", repr::brief(self, &key)), "", value);
                    if matches!(self.resolve(&key), Ok(Datum::Object(_))) {
                        child.expression.clear();
                    }
                    child
                };
                self.pairs(object, end)?
                    .into_iter()
                    .skip(skipped)
                    .map(entry)
                    .collect()
            }
            Datum::Sequence(Kind::Set, items) => {
                let listed = Datum::Sequence(Kind::List, items.clone());
                self.children(&listed, &format!("list({parent})"), start, end)?
            }
            _ => {
                let page = self.subscripted(
                    &datum,
                    &[Subscript::Slice([
                        Some(start.into()),
                        Some(end.into()),
                        None,
                    ])],
                )?;
                let elements = self.elements(&page)?.into_iter().zip(start..);
                elements
                    .map(|(it, index)| child(format!("[{index}]"), "", it))
                    .collect()
            }
        })
    }
}
