//! Where an instruction leads, for stepping through a line.

use iced_x86::{Decoder, DecoderOptions, FlowControl};

use crate::arch::control_flow::ControlFlow;

const MAX_INSTRUCTION_BYTES: usize = 16;

pub fn control_flow(code: &[u8], address: u64) -> (ControlFlow, u64) {
    let code = &code[..code.len().min(MAX_INSTRUCTION_BYTES)];
    let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    let target = instruction.near_branch_target();
    let flow = match instruction.flow_control() {
        FlowControl::Return => ControlFlow::Return,
        _ if instruction.is_call_near() || instruction.is_call_near_indirect() => ControlFlow::Call,
        FlowControl::IndirectBranch | FlowControl::Exception => ControlFlow::Unknown,
        FlowControl::UnconditionalBranch => ControlFlow::Jump(target),
        FlowControl::ConditionalBranch => ControlFlow::Branch(target),
        _ => ControlFlow::Next,
    };
    (flow, instruction.next_ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_jumps_and_returns_are_told_apart() {
        for (code, flow) in [
            (&[0x0f, 0x05][..], ControlFlow::Next),
            (&[0xff, 0xd0], ControlFlow::Call),
            (&[0xf3, 0xc3], ControlFlow::Return),
            (&[0xeb, 0x10], ControlFlow::Jump(0x112)),
            (&[0x74, 0xfe], ControlFlow::Branch(0x100)),
            (&[0xff, 0xe0], ControlFlow::Unknown),
        ] {
            assert_eq!(control_flow(code, 0x100), (flow, 0x102));
        }
    }
}
