//! The calls that need no other rank, and make or free a handle. They are intercepted only in a
//! rank that is traced.

use whyhang_trace::ObjectKind;

/// Hands the table to another macro. It has the form of the one in `whyhang_recorder_abi::calls`.
macro_rules! with_local_calls {
    ($then:ident) => {
        $then! {
            Type_contiguous [c] = Makes(Datatype, 2); Type_vector [c] = Makes(Datatype, 4);
            Type_create_hvector [c] = Makes(Datatype, 4); Type_hvector = Makes(Datatype, 4);
            Type_indexed [c] = Makes(Datatype, 4);
            Type_create_hindexed [c] = Makes(Datatype, 4); Type_hindexed = Makes(Datatype, 4);
            Type_create_indexed_block [c] = Makes(Datatype, 4);
            Type_create_hindexed_block [c] = Makes(Datatype, 4);
            Type_create_struct [c] = Makes(Datatype, 4); Type_struct = Makes(Datatype, 4);
            Type_create_subarray [c] = Makes(Datatype, 6); Type_create_darray [c] = Makes(Datatype, 9);
            Type_create_resized [c] = Makes(Datatype, 3); Type_dup = Makes(Datatype, 1);
            Type_create_f90_real = LendsDatatype(2); Type_create_f90_complex = LendsDatatype(2);
            Type_create_f90_integer = LendsDatatype(1);
            Type_get_contents [c] = GetsContents; Type_free = Frees(Datatype);

            Comm_group = Makes(Group, 1); Comm_remote_group = Makes(Group, 1);
            Win_get_group = Makes(Group, 1); File_get_group = Makes(Group, 1);
            Group_incl = Makes(Group, 3); Group_excl = Makes(Group, 3);
            Group_range_incl = Makes(Group, 3); Group_range_excl = Makes(Group, 3);
            Group_union = Makes(Group, 2); Group_intersection = Makes(Group, 2);
            Group_difference = Makes(Group, 2); Group_from_session_pset = Makes(Group, 2);
            Group_free = Frees(Group); Op_free = Frees(Operation);

            File_iread [c] = MakesRequest(4); File_iwrite [c] = MakesRequest(4);
            File_iread_at [c] = MakesRequest(5); File_iwrite_at [c] = MakesRequest(5);
            File_iread_shared [c] = MakesRequest(4); File_iwrite_shared [c] = MakesRequest(4);
        }
    };
}

pub(crate) use with_local_calls;

/// A `usize` is the position of the argument that gets the handle.
#[derive(Clone, Copy)]
pub enum LocalKind {
    Makes(ObjectKind, usize),
    /// It is not the program's to free.
    LendsDatatype(usize),
    GetsContents,
    MakesRequest(usize),
    Frees(ObjectKind),
}

macro_rules! define_table {
    ($($name:ident $([$large:ident])? = $kind:expr;)*) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy)]
        pub enum LocalCallId { $($name),* }

        pub const LOCAL_CALL_COUNT: usize = [$(LocalCallId::$name),*].len();

        /// Names without their `MPI_`.
        pub static LOCAL_CALLS: [(&str, LocalKind); LOCAL_CALL_COUNT] = {
            use {LocalKind::*, ObjectKind::*};
            [$((stringify!($name), $kind)),*]
        };
    };
}

with_local_calls!(define_table);
