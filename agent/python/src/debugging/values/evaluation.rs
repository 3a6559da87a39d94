//! The value of an expression's tree in a frame. Nothing runs in the rank.

use whyhang_arrays::{Element, Function};
use whyhang_debuginfo::binary::role;
use whyhang_model::ModuleRole;
use whyhang_model::debug::{EvalError, PythonError};

use super::arrays::function_named;
use super::data::{Datum, Heap, Items, Kind, Result, element_name, readable};
use super::repr;
use super::syntax::Node;
use super::views::{Span, Subscript};
use crate::threads::RawFrame;

/// Their functions are the built-in ones of the same names.
const MODULES: [&str; 4] = ["numpy", "numpy.linalg", "math", "builtins"];
/// They need not have been imported.
const MODULE_NAMES: [&str; 3] = ["np", "numpy", "math"];

pub struct Evaluator<'a> {
    pub heap: Heap<'a>,
    pub frame: &'a RawFrame,
    pub rank: u32,
    pub size: Option<u32>,
}

fn is_unknown_name<T>(result: &Result<T>) -> bool {
    matches!(result, Err(EvalError::Python(PythonError::UnknownName(_))))
}

fn constant(name: &str) -> Option<Datum> {
    Some(Datum::Float(match name {
        "nan" => f64::NAN,
        "inf" => f64::INFINITY,
        "pi" => std::f64::consts::PI,
        _ => return None,
    }))
}

impl Evaluator<'_> {
    pub fn evaluate(&self, node: &Node) -> Result<Datum> {
        let heap = &self.heap;
        Ok(match node {
            Node::None => Datum::None,
            &Node::Bool(value) => Datum::Bool(value),
            &Node::Int(value) => Datum::Int(value),
            &Node::Float(value) => Datum::Float(value),
            &Node::Imaginary(value) => Datum::Complex(0.0, value),
            Node::Text(text) => Datum::text(text),
            Node::Rank => Datum::Int(self.rank.into()),
            Node::Ellipsis | Node::Slice(_) => return Err(EvalError::UnexpectedRange),
            Node::Name(name) => heap.variable(self.frame, name)?,
            Node::Attribute(of, name) => {
                match constant(name).filter(|_| self.is_known_module(of)) {
                    Some(value) => value,
                    None => self.attribute(&self.evaluate(of)?, name)?,
                }
            }
            Node::Item(of, index) => self.item(&self.resolved(of)?, index)?,
            Node::Call(function, arguments) => self.call(function, arguments)?,
            Node::Tuple(items) => Datum::made(Kind::Tuple, self.all(items)?),
            Node::List(items) => Datum::made(Kind::List, self.all(items)?),
            Node::Unary(operator, operand) => heap.unary(operator, &self.evaluate(operand)?)?,
            Node::Binary(operator @ ("and" | "or"), left, right) => match self.evaluate(left)? {
                left if heap.truth(&left)? == (*operator == "or") => left,
                _ => self.evaluate(right)?,
            },
            Node::Binary(operator, left, right) => {
                heap.binary(operator, &self.evaluate(left)?, &self.evaluate(right)?)?
            }
            Node::Comparison(first, rest) => {
                let (mut left, mut result) = (self.evaluate(first)?, Datum::Bool(true));
                for (operator, right) in rest {
                    if !heap.truth(&result)? {
                        break;
                    }
                    let right = self.evaluate(right)?;
                    (result, left) = (heap.compare(operator, &left, &right)?, right);
                }
                result
            }
            Node::Choice(parts) => self.evaluate(
                &parts[if heap.truth(&self.evaluate(&parts[0])?)? {
                    1
                } else {
                    2
                }],
            )?,
        })
    }

    pub fn resolved(&self, node: &Node) -> Result<Datum> {
        self.heap.resolve(&self.evaluate(node)?)
    }

    fn all(&self, nodes: &[Node]) -> Result<Vec<Datum>> {
        nodes.iter().map(|it| self.evaluate(it)).collect()
    }

    fn integer(&self, node: &Node) -> Result<i128> {
        self.resolved(node)?
            .integer()
            .ok_or(EvalError::NotAnInteger)
    }

    pub fn subscripts(&self, index: &Node) -> Result<Vec<Subscript>> {
        let one = |node: &Node| {
            Ok(match node {
                Node::Ellipsis => vec![Subscript::Ellipsis],
                Node::Slice(parts) => {
                    let [start, end, step] = parts
                        .each_ref()
                        .map(|it| it.as_ref().map(|it| self.integer(it)).transpose());
                    vec![Subscript::Slice([start?, end?, step?])]
                }
                _ => match self.resolved(node)? {
                    // Such as the result of `maxloc`.
                    Datum::Sequence(Kind::Tuple, items) => {
                        let index = |it| {
                            Ok(Subscript::Index(
                                self.heap
                                    .resolve(it)?
                                    .integer()
                                    .ok_or(EvalError::NotAnInteger)?,
                            ))
                        };
                        self.heap
                            .items(&items)?
                            .iter()
                            .map(index)
                            .collect::<Result<_>>()?
                    }
                    other => vec![Subscript::Index(
                        other.integer().ok_or(EvalError::NotAnInteger)?,
                    )],
                },
            })
        };
        match index {
            Node::Tuple(parts) => Ok(parts.iter().map(one).collect::<Result<Vec<_>>>()?.concat()),
            _ => one(index),
        }
    }

    fn item(&self, of: &Datum, index: &Node) -> Result<Datum> {
        let heap = &self.heap;
        if let &Datum::Dict(object) = of {
            let key = self.evaluate(index)?;
            let unknown = || EvalError::Python(PythonError::UnknownKey(repr::brief(heap, &key)));
            return heap.get(object, &key)?.ok_or_else(unknown);
        } else if let Datum::Object(_) = of {
            return Err(heap.unfit("[]", &[of]));
        }
        match self.subscripts(index) {
            Err(EvalError::NotAnInteger) if of.is_array() => {
                let mask = self.resolved(index).and_then(|it| heap.array(&it)).ok();
                let mask = mask.filter(|it| it.element() == Element::TRUTH);
                heap.masked(&heap.view(of)?, &mask.ok_or(EvalError::NotAnInteger)?)
            }
            subscripts => heap.subscripted(of, &subscripts?),
        }
    }

    fn attribute(&self, of: &Datum, name: &str) -> Result<Datum> {
        let (heap, objects) = (&self.heap, self.heap.objects());
        let object = match *of {
            Datum::Object(object) => Some(object),
            _ => None,
        };
        if let Some(stored) = object.and_then(|it| objects.attribute(it, name)) {
            return Ok(Datum::Object(stored));
        }
        let resolved = heap.resolve(of)?;
        let integer = |value: u64| Datum::Int(value.into());
        let of_world =
            |value: Option<u32>| value.filter(|_| object.is_some_and(|it| self.is_world(it)));
        let known = match (name, heap.shape(&resolved)) {
            ("shape", Some(shape)) => {
                Some(Datum::made(Kind::Tuple, shape.into_iter().map(integer)))
            }
            ("size", Some(shape)) => Some(integer(shape.into_iter().fold(1, u64::saturating_mul))),
            ("ndim", Some(shape)) => Some(integer(shape.len() as u64)),
            ("dtype", _) if resolved.is_array() => {
                Some(Datum::text(&element_name(heap.array(&resolved)?.element())))
            }
            ("T", _) if resolved.is_array() => {
                let mut view = heap.view(&resolved)?;
                view.dimensions.reverse();
                Some(Datum::View(view))
            }
            ("real" | "imag", _) if resolved.is_array() || resolved.item().is_some() => {
                self.built_in(name, &[resolved]).transpose()?
            }
            ("rank", _) => of_world(self.size.and(Some(self.rank))).map(|it| integer(it.into())),
            ("size", _) => of_world(self.size).map(|it| integer(it.into())),
            _ => None,
        };
        known.ok_or_else(|| {
            let owner = object.and_then(|it| {
                if heap.is_class(it) {
                    Some(it)
                } else {
                    objects.type_of(it)
                }
            });
            let (class, name) = (heap.type_name(of), name.to_owned());
            EvalError::Python(
                match owner.and_then(|it| objects.class_member(it, &name, 0)) {
                    Some(_) => PythonError::ComputedAttribute { class, name },
                    None => PythonError::UnknownAttribute { class, name },
                },
            )
        })
    }

    /// Whether it is mpi4py's `COMM_WORLD`.
    fn is_world(&self, object: u64) -> bool {
        let objects = self.heap.objects();
        let module = objects
            .sys_variable("modules")
            .and_then(|it| objects.lookup(it, "mpi4py.MPI"));
        module.and_then(|it| objects.module_variable(it, "COMM_WORLD")) == Some(object)
    }

    fn is_known_module(&self, node: &Node) -> bool {
        let objects = self.heap.objects();
        match node {
            Node::Attribute(package, name) => name == "linalg" && self.is_known_module(package),
            Node::Name(name) => match self.evaluate(node) {
                Ok(Datum::Object(module))
                    if self.heap.class_name(module).as_deref() == Some("module") =>
                {
                    let own = objects.module_variable(module, "__name__");
                    own.is_some_and(|own| MODULES.iter().any(|it| objects.is_text(own, it)))
                }
                other => is_unknown_name(&other) && MODULE_NAMES.contains(&&**name),
            },
            _ => false,
        }
    }

    /// Such a function is not the built-in one of its name.
    fn is_users_function(&self, name: &str) -> bool {
        let (heap, objects) = (&self.heap, self.heap.objects());
        let path = || {
            let Datum::Object(function) = heap.variable(self.frame, name).ok()? else {
                return None;
            };
            (heap.class_name(function)? == "function").then_some(())?;
            let code = heap.field(function, if objects.layout.minor < 10 { 0 } else { 4 })?;
            objects.text(objects.code(code)?.path)
        };
        path().is_some_and(|it| role::of_script(&it) == ModuleRole::Program)
    }

    fn call(&self, function: &Node, arguments: &[Node]) -> Result<Datum> {
        let (name, result) = match function {
            Node::Name(name) if self.is_users_function(name) => (&**name, None),
            Node::Name(name) => (&**name, self.built_in(name, &self.all(arguments)?)),
            Node::Attribute(of, name) if self.is_known_module(of) => {
                (&**name, self.built_in(name, &self.all(arguments)?))
            }
            Node::Attribute(of, name) => (
                &**name,
                self.method(&self.evaluate(of)?, name, &self.all(arguments)?)?,
            ),
            _ => ("()", None),
        };
        result.unwrap_or_else(|| Err(EvalError::Python(PythonError::Call(name.to_owned()))))
    }

    /// None for one that is not built in.
    fn method(&self, of: &Datum, name: &str, arguments: &[Datum]) -> Result<Option<Result<Datum>>> {
        let heap = &self.heap;
        let listed = |object, pick: fn(Datum, Datum) -> Datum| {
            let pairs = heap.pairs(object, u64::MAX)?.into_iter();
            Ok(Datum::made(
                Kind::List,
                pairs.map(|(key, value)| pick(key, value)),
            ))
        };
        Ok(match (heap.resolve(of)?, name, arguments) {
            (_, "Get_rank" | "Get_size", []) => {
                self.attribute(of, &name["Get_".len()..]).ok().map(Ok)
            }
            (Datum::Dict(it), "keys", []) => Some(listed(it, |key, _| key)),
            (Datum::Dict(it), "values", []) => Some(listed(it, |_, value| value)),
            (Datum::Dict(it), "items", []) => Some(listed(it, |key, value| {
                Datum::made(Kind::Tuple, [key, value])
            })),
            (Datum::Dict(it), "get", [key, default @ ..]) => Some(Ok(heap
                .get(it, key)?
                .or(default.first().cloned())
                .unwrap_or(Datum::None))),
            (Datum::Text(text, _), "startswith", [part]) => match heap.resolve(part)? {
                Datum::Text(part, _) => Some(Ok(Datum::Bool(text.starts_with(&*part)))),
                _ => None,
            },
            (own, "dot", [other]) if own.is_array() => Some(heap.binary("@", &own, other)),
            (own, _, []) if own.is_array() || own.item().is_some() => heap.reduce(name, &own),
            _ => None,
        })
    }

    /// None for a name that is not built in.
    fn built_in(&self, name: &str, arguments: &[Datum]) -> Option<Result<Datum>> {
        let heap = &self.heap;
        let mapped =
            |function: Function, operand| heap.computed(heap.array(operand)?.map(function)?);
        let (first, second) = match arguments {
            [only] => (only, None),
            [_, _, ..] if matches!(name, "min" | "max") => {
                return heap.reduce(name, &Datum::made(Kind::Tuple, arguments.to_vec()));
            }
            [first, second] => (first, Some(second)),
            _ => return None,
        };
        let resolved = || heap.resolve(first);
        Some(match (name, second) {
            ("len", None) => resolved()
                .and_then(|it| heap.length(&it))
                .map(|it| Datum::Int(it.into())),
            ("bool", None) => heap.truth(first).map(Datum::Bool),
            ("float", None) => resolved().and_then(|it| match it {
                Datum::Text(ref text, _) => text
                    .trim()
                    .parse()
                    .map(Datum::Float)
                    .map_err(|_| heap.unfit(name, &[&it])),
                _ => mapped(Function::Convert(Element::DOUBLE), first),
            }),
            ("int", None) => resolved().and_then(|it| {
                let whole = it
                    .integer()
                    .or(it.real().filter(|it| it.abs() < 1e38).map(|it| it as i128));
                whole
                    .map(Datum::Int)
                    .ok_or_else(|| heap.unfit(name, &[&it]))
            }),
            ("type", None) => match *first {
                Datum::Object(object) => {
                    readable(heap.objects().type_of(object), object).map(Datum::Object)
                }
                _ => Ok(Datum::text(&heap.type_name(first))),
            },
            ("range", None) => resolved().and_then(|it| {
                let count = it.integer().and_then(|it| it.max(0).try_into().ok());
                Ok(Datum::Sequence(
                    Kind::Range,
                    Items::Integers(Span::up_to(count.ok_or(EvalError::NotAnInteger)?)),
                ))
            }),
            ("list", None) => {
                resolved().and_then(|it| Ok(Datum::made(Kind::List, heap.elements(&it)?)))
            }
            ("array" | "asarray", None) => heap.array(first).and_then(|it| heap.computed(it)),
            ("size" | "shape" | "ndim", None) => heap
                .array(first)
                .and_then(|it| self.attribute(&Datum::Computed(it), name)),
            ("minimum" | "maximum", Some(second)) => heap.elementwise(name, first, second),
            ("dot", Some(second)) => heap.elementwise("@", first, second),
            (_, None) => match function_named(name) {
                Some(function) => mapped(function, first),
                None => heap.reduce(name, first)?,
            },
            (_, Some(_)) => return None,
        })
    }
}
