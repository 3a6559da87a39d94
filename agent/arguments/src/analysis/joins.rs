//! The state where several paths meet. Places that are equal on each path stay equal.

use super::state::{Cell, State};
use super::values::{Node, Root, Value, Values};
use crate::statements::Register;

/// The bits of an `int`. Compilers often keep only these of a register.
const INT_BITS: u8 = 32;

/// A register or cell whose value depends on the path.
struct Place {
    /// Where its value on each path begins in [`Join::whole`] and [`Join::low`].
    start: usize,
    is_wide: bool,
    result: Value,
}

struct Join<'a> {
    values: &'a mut Values,
    places: Vec<Place>,
    whole: Vec<Value>,
    low: Vec<Value>,
    /// A pointer into the frame moves down in a loop, so it may reach any variable.
    has_falling_pointer: bool,
}

pub fn join(block: u32, first: &State, others: &[&State], values: &mut Values) -> State {
    let mut state = first.clone();
    if others.is_empty() {
        return state;
    }
    let mut join = Join {
        values,
        places: Vec::new(),
        whole: Vec::new(),
        low: Vec::new(),
        has_falling_pointer: false,
    };
    let mut incoming = Vec::with_capacity(others.len() + 1);
    for index in 0..first.registers.len() {
        let own = first.registers[index];
        if others.iter().any(|other| other.registers[index] != own) {
            incoming.clear();
            incoming.push(own);
            incoming.extend(others.iter().map(|other| other.registers[index]));
            let name = Root::Joined(Register(index as u8), block);
            state.registers[index] = join.merge(&incoming, true, name);
        }
    }
    state.cells.retain_mut(|cell| {
        let bits = cell.bytes * 8;
        incoming.clear();
        incoming.push(cell.value);
        let twins = (others.iter()).map_while(|other| other.cell(cell.address, cell.bytes));
        incoming.extend(twins.map(|twin| join.values.low(twin.value, bits)));
        if incoming.len() <= others.len() {
            return false;
        }
        if incoming.iter().all(|&value| value == cell.value) {
            return true;
        }
        let Cell { address, bytes, .. } = *cell;
        let name = join.values.of(Node::JoinedCell(address, bytes, block)).root;
        cell.value = match bits {
            ..INT_BITS => name.into(),
            _ => join.merge(&incoming, bits > INT_BITS, name),
        };
        true
    });
    for other in others {
        state.exposure.unite(other.exposure);
        state.frame_record = state.frame_record.or(other.frame_record);
        state.has_written |= other.has_written;
    }
    let has_lost_frame = !state.stack_pointer().is_in_frame() && !state.has_frame_pointer();
    if join.has_falling_pointer || has_lost_frame {
        state.exposure.add_all_variables();
    }
    if has_lost_frame {
        state.exposure.add(Root::Frame.into());
    }
    state
}

impl Join<'_> {
    /// `name` is the result's root if it has nothing in common with an earlier place.
    fn merge(&mut self, incoming: &[Value], is_wide: bool, name: Root) -> Value {
        self.has_falling_pointer |= incoming.iter().any(|value| value.is_in_frame())
            && (incoming.iter()).any(|value| value.root == name && value.offset < 0);
        let (start, count) = (self.whole.len(), incoming.len());
        self.whole.extend(incoming);
        (self.low).extend(incoming.iter().map(|&it| self.values.low(it, INT_BITS)));
        let is_like = |all: &[Value], place: &Place| all[place.start..][..count] == all[start..];
        let twin = (self.places.iter()).find(|it| it.is_wide && is_like(&self.whole, it));
        let low = match self.low[start..].iter().all(|&it| it == self.low[start]) {
            true => Some(self.low[start]),
            false => (self.places.iter().find(|it| is_like(&self.low, it))).map(|it| it.result),
        };
        let result = match (twin, low) {
            (Some(twin), _) if is_wide => twin.result,
            (_, Some(low)) if is_wide => self.values.partial(low, INT_BITS, name),
            (_, Some(low)) => self.values.low(low, INT_BITS),
            _ => name.into(),
        };
        self.places.push(Place {
            start,
            is_wide,
            result,
        });
        result
    }
}
