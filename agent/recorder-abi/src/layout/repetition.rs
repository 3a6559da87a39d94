//! From which places a rank's recent calls have come.

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CallActivity {
    pub address: u64,
}
