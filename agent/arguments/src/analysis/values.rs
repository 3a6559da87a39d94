//! Symbolic values. Two that are equal stand for the same number whenever the function runs.

use foldhash::HashMap;

use crate::statements::{Operator, Register, extend};

/// `root + offset`, in 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value {
    pub root: Root,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Root {
    Zero,
    /// What the process adds to the binary's link-time addresses.
    Bias,
    ThreadPointer,
    /// The stack pointer at the function's entry.
    Frame,
    /// The stack pointer as a statement has aligned it.
    AlignedFrame(u32),
    /// The function's own argument at this position.
    Argument(u8),
    /// One of the unknown results of a statement, when it last ran.
    Result(u8, u32),
    /// What a register held when a block was last entered.
    Joined(Register, u32),
    /// The index of a [`Node`].
    Derived(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// What the cell at this address, of so many bytes, held when a block was last entered.
    JoinedCell(Value, u8, u32),
    /// So many bytes at a link-time address, which never change.
    ReadOnly(u64, u8),
    Extended {
        low: Value,
        bits: u8,
        is_signed: bool,
    },
    /// `whole`, of which only the low bits are known.
    Partial {
        low: Value,
        bits: u8,
        whole: Root,
    },
    Computed(Operator, Value, Value),
    Chosen {
        condition: Value,
        if_true: Value,
        if_false: Value,
    },
}

impl From<Root> for Value {
    fn from(root: Root) -> Self {
        Self { root, offset: 0 }
    }
}

impl Value {
    pub fn constant(number: u64) -> Self {
        Self::from(Root::Zero).plus(number.cast_signed())
    }

    pub fn as_constant(self) -> Option<u64> {
        (self.root == Root::Zero).then_some(self.offset.cast_unsigned())
    }

    pub fn plus(self, offset: i64) -> Self {
        Self {
            root: self.root,
            offset: self.offset.wrapping_add(offset),
        }
    }

    /// Whether it is a known place in the function's frame, or among its arguments on the stack.
    pub fn is_in_frame(self) -> bool {
        matches!(self.root, Root::Frame | Root::AlignedFrame(_))
    }
}

/// The nodes of one function, each stored once.
#[derive(Default)]
pub struct Values {
    nodes: Vec<Node>,
    indexes: HashMap<Node, u32>,
}

impl Values {
    pub fn node(&self, root: Root) -> Option<Node> {
        match root {
            Root::Derived(index) => self.nodes.get(index as usize).copied(),
            _ => None,
        }
    }

    pub fn of(&mut self, node: Node) -> Value {
        let index = self.indexes.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() as u32 - 1
        });
        Root::Derived(*index).into()
    }

    /// The simplest value that has the same low `bits`.
    pub fn low(&self, mut value: Value, bits: u8) -> Value {
        while let Some(Node::Extended { low, bits: own, .. } | Node::Partial { low, bits: own, .. }) =
            self.node(value.root)
            && own >= bits
        {
            value = low.plus(value.offset);
        }
        value.offset = extend(value.offset.cast_unsigned(), bits, true).cast_signed();
        value
    }

    pub fn extended(&mut self, value: Value, bits: u8, is_signed: bool) -> Value {
        if bits == 64 {
            return value;
        }
        let low = self.low(value, bits);
        match low.as_constant() {
            Some(number) => Value::constant(extend(number, bits, is_signed)),
            None => self.of(Node::Extended {
                low,
                bits,
                is_signed,
            }),
        }
    }

    pub fn partial(&mut self, low: Value, bits: u8, whole: Root) -> Value {
        let low = self.low(low, bits);
        self.of(Node::Partial { low, bits, whole })
    }

    pub fn computed(&mut self, operator: Operator, left: Value, right: Value) -> Value {
        let known = match (operator, left.as_constant(), right.as_constant()) {
            (_, Some(left), Some(right)) => operator.apply(left, right).map(Value::constant),
            (Operator::Add, _, Some(_)) => Some(left.plus(right.offset)),
            (Operator::Add, Some(_), _) => Some(right.plus(left.offset)),
            (Operator::Subtract, _, Some(_)) => Some(left.plus(right.offset.wrapping_neg())),
            (Operator::Multiply, _, Some(1)) => Some(left),
            (Operator::And | Operator::Or, ..) if left == right => Some(left),
            _ => None,
        };
        known.unwrap_or_else(|| self.of(Node::Computed(operator, left, right)))
    }
}
