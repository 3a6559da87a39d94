//! Running an entry's instructions up to an address.

use std::collections::BTreeMap;

use gimli::DwCfa;
use gimli::constants::*;
use serde::{Deserialize, Serialize};

use super::bytes::Bytes;

const DEF_ASPACE_CFA: DwCfa = DwCfa(0x30);
const DEF_ASPACE_CFA_SF: DwCfa = DwCfa(0x31);
/// A GPU has fewer than 700 registers.
const MAX_RULES: usize = 2048;
const MAX_REMEMBERED: usize = 16;

/// How to leave the frame at one address.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UnwindRow {
    pub cfa: Cfa,
    pub return_register: u64,
    /// The others keep their values.
    pub rules: BTreeMap<u64, Rule>,
}

/// The frame's base.
#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Cfa {
    #[default]
    Unknown,
    Register {
        register: u64,
        offset: i64,
        space: u64,
    },
    Expression(Vec<u8>),
}

/// Where the caller's value of a register is.
#[derive(Clone, Serialize, Deserialize)]
pub enum Rule {
    Undefined,
    Register(u64),
    AtOffset(i64),
    AtExpression(Vec<u8>),
    IsOffset(i64),
    IsExpression(Vec<u8>),
}

pub struct CfiProgram<'a> {
    pub start: u64,
    pub code_unit: u64,
    pub data_unit: i64,
    pub return_register: u64,
    pub common: Bytes<'a>,
    pub own: Bytes<'a>,
}

impl CfiProgram<'_> {
    /// None also for the empty entries of compilers that have no rules for GPUs.
    pub fn row(&self, address: u64) -> Option<UnwindRow> {
        let empty = UnwindRow {
            return_register: self.return_register,
            ..UnwindRow::default()
        };
        let initial = self.run(self.common, &empty, u64::MAX)?;
        let row = self.run(self.own, &initial, address)?;
        let has_rules =
            !matches!(row.cfa, Cfa::Unknown) && row.rules.contains_key(&row.return_register);
        has_rules.then_some(row)
    }

    fn run(&self, mut code: Bytes, initial: &UnwindRow, address: u64) -> Option<UnwindRow> {
        let (mut row, mut remembered, mut at) = (initial.clone(), Vec::new(), self.start);
        while at <= address
            && let Some(byte) = code.byte()
        {
            // The three commonest instructions hold an operand in their low bits.
            let (operation, low) = match byte & 0xc0 {
                0 => (DwCfa(byte), None),
                high => (DwCfa(high), Some(u64::from(byte & 0x3f))),
            };
            #[allow(non_upper_case_globals, reason = "DWARF's names")]
            match operation {
                DW_CFA_nop => {}
                DW_CFA_advance_loc | DW_CFA_advance_loc1 | DW_CFA_advance_loc2
                | DW_CFA_advance_loc4 => {
                    let units =
                        low.or_else(|| code.unsigned(1 << (byte - DW_CFA_advance_loc1.0)))?;
                    at = at.checked_add(units.checked_mul(self.code_unit)?)?;
                }
                DW_CFA_remember_state if remembered.len() < MAX_REMEMBERED => {
                    remembered.push(row.clone())
                }
                DW_CFA_restore_state => row = remembered.pop()?,
                DW_CFA_def_cfa_expression => row.cfa = Cfa::Expression(code.block()?.to_vec()),
                DW_CFA_def_cfa
                | DW_CFA_def_cfa_sf
                | DW_CFA_def_cfa_register
                | DW_CFA_def_cfa_offset
                | DW_CFA_def_cfa_offset_sf
                | DEF_ASPACE_CFA
                | DEF_ASPACE_CFA_SF => {
                    row.cfa = self.cfa(operation, &mut code, &row.cfa)?;
                }
                _ => {
                    let register = low.or_else(|| code.uleb())?;
                    match self.rule(operation, &mut code, initial.rules.get(&register))? {
                        Some(_) if row.rules.len() >= MAX_RULES => return None,
                        Some(rule) => row.rules.insert(register, rule),
                        None => row.rules.remove(&register),
                    };
                }
            }
        }
        Some(row)
    }

    #[allow(non_upper_case_globals, reason = "DWARF's names")]
    fn cfa(&self, operation: DwCfa, code: &mut Bytes, old: &Cfa) -> Option<Cfa> {
        let old = match *old {
            Cfa::Register {
                register,
                offset,
                space,
            } => Some((register, offset, space)),
            _ => None,
        };
        let scaled = |code: &mut Bytes| code.sleb()?.checked_mul(self.data_unit);
        let (register, offset, space) = match operation {
            DW_CFA_def_cfa => (code.uleb()?, code.uleb()? as i64, 0),
            DW_CFA_def_cfa_sf => (code.uleb()?, scaled(code)?, 0),
            DEF_ASPACE_CFA => (code.uleb()?, code.uleb()? as i64, code.uleb()?),
            DEF_ASPACE_CFA_SF => (code.uleb()?, scaled(code)?, code.uleb()?),
            DW_CFA_def_cfa_register => (code.uleb()?, old?.1, old?.2),
            DW_CFA_def_cfa_offset => (old?.0, code.uleb()? as i64, old?.2),
            _ => (old?.0, scaled(code)?, old?.2),
        };
        Some(Cfa::Register {
            register,
            offset,
            space,
        })
    }

    /// The inner `None` says that the register keeps its value.
    #[allow(non_upper_case_globals, reason = "DWARF's names")]
    fn rule(
        &self,
        operation: DwCfa,
        code: &mut Bytes,
        initial: Option<&Rule>,
    ) -> Option<Option<Rule>> {
        let scaled = |units: i64| units.checked_mul(self.data_unit);
        Some(Some(match operation {
            DW_CFA_same_value => return Some(None),
            DW_CFA_restore | DW_CFA_restore_extended => return Some(initial.cloned()),
            DW_CFA_undefined => Rule::Undefined,
            DW_CFA_register => Rule::Register(code.uleb()?),
            DW_CFA_offset | DW_CFA_offset_extended => Rule::AtOffset(scaled(code.uleb()? as i64)?),
            DW_CFA_offset_extended_sf => Rule::AtOffset(scaled(code.sleb()?)?),
            DW_CFA_val_offset => Rule::IsOffset(scaled(code.uleb()? as i64)?),
            DW_CFA_val_offset_sf => Rule::IsOffset(scaled(code.sleb()?)?),
            DW_CFA_expression => Rule::AtExpression(code.block()?.to_vec()),
            DW_CFA_val_expression => Rule::IsExpression(code.block()?.to_vec()),
            _ => return None,
        }))
    }
}
