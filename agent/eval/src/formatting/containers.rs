//! The C++ library's containers, as libstdc++'s printers for gdb show them.

use super::Printer;
use crate::error::Result;
use crate::objects::collections::Collection;
use crate::objects::containers::Contents;
use crate::objects::{Object, ObjectReader};
use crate::types::TypeKind;
use crate::types::containers::{CollectionKind, Container, first_argument, template_name};
use crate::types::records::Record;

/// Whether its text says what it is.
pub fn is_container(objects: &ObjectReader, object: &Object) -> bool {
    let TypeKind::Record(record) = object.ty.kind() else {
        return false;
    };
    match record.container {
        Some(Container::Array | Container::UniquePointer | Container::SharedPointer) => false,
        Some(_) => true,
        None => matches!(objects.collection(object), Ok(Some(_))),
    }
}

impl Printer<'_> {
    /// False if it is to be shown member by member.
    pub(super) fn container(&mut self, whole: &Object, record: &Record) -> Result<bool> {
        let objects = self.objects;
        let template = template_name(record.die).unwrap_or_default();
        if let Some(pointer) = objects.held_pointer(whole)? {
            let held = first_argument(record).or(pointer.ty.pointee());
            let held = held.map(|ty| ty.name(objects.state.language));
            self.text += &format!("std::{template}<{}>", held.unwrap_or_default());
            self.text += &match (record.container, objects.owners(whole)) {
                (Some(Container::UniquePointer), _) | (_, None) => String::new(),
                (_, Some((0, _))) if template == "weak_ptr" => " (expired)".to_owned(),
                (_, Some((0, _))) => " (empty)".to_owned(),
                (_, Some((uses, weak))) => format!(" (use count {uses}, weak count {weak})"),
            };
            self.text += " = {get() = ";
            self.part(Ok(pointer));
            self.text += "}";
        } else if let Some(collection) = objects.collection(whole)? {
            self.collection(whole, &collection)?;
        } else if let Some(wrapped) = objects.adapted(whole) {
            self.text += &format!("std::{template} wrapping: ");
            self.part(Ok(wrapped));
        } else if let Some(contents) = objects.contents(whole)?
            && is_container(objects, whole)
        {
            match contents.container.is_string() {
                true => self.counted_string(&contents.elements.location, contents.length, 1)?,
                false => self.vector(whole, template, &contents)?,
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn vector(&mut self, whole: &Object, template: &str, contents: &Contents) -> Result<()> {
        let (objects, length, capacity) = (self.objects, contents.length, contents.capacity);
        if length > 0 {
            objects.read(&contents.elements.location, 1)?;
        }
        self.text += &match contents.container {
            Container::Bits => format!("std::vector<bool> of length {length}, capacity {capacity}"),
            Container::Vector => format!("std::vector of length {length}, capacity {capacity}"),
            _ => format!("std::{template} of length {length}"),
        };
        if length == 0 {
            return Ok(());
        }
        self.text += " = ";
        self.summarized(whole, |printer| {
            printer.braced(0..length, |printer, index| {
                printer.part(objects.item(contents, index.into()))
            });
            Ok(())
        })
    }

    fn braced<T>(&mut self, items: impl Iterator<Item = T>, mut each: impl FnMut(&mut Self, T)) {
        self.text.push('{');
        for (index, item) in (0..).zip(items) {
            if index == self.limits.elements || (index > 0 && self.is_full()) {
                self.cut();
                break;
            }
            self.text += if index == 0 { "" } else { ", " };
            each(self, item);
        }
        self.text.push('}');
    }

    fn collection(&mut self, whole: &Object, all: &Collection) -> Result<()> {
        let (objects, template, length) = (self.objects, all.template, all.length);
        // One that was never constructed is one error.
        objects.entries(all).next().transpose()?;
        let name = || whole.ty.resolved().name(objects.state.language);
        self.text += &match (all.kind, length) {
            (CollectionKind::Optional | CollectionKind::Variant, 0) => {
                format!("{} [no contained value]", name())
            }
            (CollectionKind::Optional | CollectionKind::Variant, _) => name(),
            (CollectionKind::Tuple, _) => "std::tuple containing".to_owned(),
            (_, 1) => format!("std::{template} with 1 element"),
            _ => format!("std::{template} with {length} elements"),
        };
        if length == 0 {
            return Ok(());
        }
        self.text += " = ";
        self.braced(
            objects.entries(all).enumerate(),
            |printer, (index, entry)| {
                match (entry.as_ref().ok().and_then(|it| it.key.clone()), all.kind) {
                    (Some(key), _) => {
                        printer.text.push('[');
                        printer.part(Ok(key));
                        printer.text += "] = ";
                    }
                    (_, CollectionKind::Deque | CollectionKind::Variant) => {}
                    (_, CollectionKind::Optional) => printer.text += "[contained value] = ",
                    _ => printer.text += &format!("[{index}] = "),
                }
                printer.part(entry.map(|it| it.value));
            },
        );
        Ok(())
    }
}
