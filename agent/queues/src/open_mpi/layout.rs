//! Where the fields of Open MPI's communicators lie, from debug information.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use whyhang_debuginfo::dwarf::StructLayout;

#[derive(Clone, Serialize, Deserialize)]
pub struct CommunicatorLayout {
    pub(super) name: u64,
    pub(super) context: u64,
    /// From version 5 on. Before it, the context id is the index in the table.
    pub(super) index: Option<u64>,
    pub(super) fortran_index: u64,
    pub(super) flags: u64,
    pub(super) local_group: u64,
    pub(super) remote_group: u64,
    pub(super) local_communicator: u64,
    pub(super) collectives: u64,
    /// In the table of collectives, the module that supplies each.
    pub(super) modules: Vec<u64>,
    pub(super) table_size: u64,
    pub(super) table_free: u64,
    pub(super) table_slots: u64,
    pub(super) group_size: u64,
    pub(super) group_members: u64,
    /// Where a process's job id lies; its rank follows.
    pub(super) process_name: u64,
}

impl CommunicatorLayout {
    pub fn new(layout_of: impl Fn(&str) -> Option<Rc<StructLayout>>) -> Option<Self> {
        let communicator = layout_of("ompi_communicator_t")?;
        let table = layout_of("opal_pointer_array_t")?;
        let group = layout_of("ompi_group_t")?;
        let offset = |layout: &StructLayout, field: &str| layout.offsets.get(field).copied();
        let collectives = layout_of("mca_coll_base_comm_coll_t").unwrap_or_default();
        let modules = (collectives.offsets.iter()).filter(|(name, _)| name.ends_with("_module"));
        Some(Self {
            name: offset(&communicator, "c_name")?,
            context: offset(&communicator, "c_contextid")?,
            index: offset(&communicator, "c_index"),
            fortran_index: offset(&communicator, "c_f_to_c_index")?,
            flags: offset(&communicator, "c_flags")?,
            local_group: offset(&communicator, "c_local_group")?,
            remote_group: offset(&communicator, "c_remote_group")?,
            local_communicator: offset(&communicator, "c_local_comm")?,
            collectives: offset(&communicator, "c_coll")?,
            modules: modules.map(|(_, &offset)| offset).collect(),
            table_size: offset(&table, "size")?,
            table_free: offset(&table, "number_free")?,
            table_slots: offset(&table, "addr")?,
            group_size: offset(&group, "grp_proc_count")?,
            group_members: offset(&group, "grp_proc_pointers")?,
            process_name: offset(&*layout_of("opal_proc_t")?, "proc_name")?,
        })
    }
}
