//! The files that the loader has loaded.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;

const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const NT_GNU_BUILD_ID: usize = 3;
const PF_X: u32 = 1;
const PF_W: u32 = 2;

/// The start of a `dl_phdr_info`.
#[repr(C)]
pub struct LoadedModule {
    pub bias: usize,
    name: *const c_char,
    segments: *const Segment,
    count: u16,
    /// How many files this process has ever loaded.
    loads: u64,
}

/// An ELF program header.
#[repr(C)]
pub struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical: usize,
    file_size: usize,
    size: usize,
    alignment: usize,
}

unsafe extern "C" {
    fn dladdr(address: usize, found: &mut [usize; 4]) -> c_int;
    fn dl_iterate_phdr(
        visit: extern "C" fn(&LoadedModule, usize, &mut Visitor) -> c_int,
        data: &mut Visitor,
    ) -> c_int;
}

#[repr(C)]
struct Visitor(
    *mut c_void,
    extern "C" fn(*mut c_void, &LoadedModule) -> bool,
);

/// The path of a loaded file. It is valid as long as code of that file is running.
#[derive(Clone, Copy)]
pub struct ModuleName(&'static CStr);

impl ModuleName {
    pub fn is_program(self) -> bool {
        self.0.is_empty()
    }

    pub fn path(self) -> &'static [u8] {
        self.0.to_bytes()
    }

    /// Whether its file name begins with one of `names`.
    pub fn is(self, names: &[&str]) -> bool {
        let file = self.0.to_bytes().rsplit(|&byte| byte == b'/').next();
        names
            .iter()
            .any(|name| file.unwrap_or_default().starts_with(name.as_bytes()))
    }
}

/// The first loaded file that `wanted` accepts.
pub fn find_module<F: FnMut(ModuleName, &LoadedModule) -> bool>(wanted: F) -> Option<ModuleName> {
    extern "C" fn visit(module: &LoadedModule, _: usize, visitor: &mut Visitor) -> c_int {
        (visitor.1)(visitor.0, module).into()
    }
    extern "C" fn test<F: FnMut(ModuleName, &LoadedModule) -> bool>(
        search: *mut c_void,
        loaded: &LoadedModule,
    ) -> bool {
        // SAFETY: this is the pair that is made below, and the loader's names are C strings.
        let ((wanted, found), name) = unsafe {
            (
                &mut *search.cast::<(F, Option<ModuleName>)>(),
                CStr::from_ptr(loaded.name),
            )
        };
        *found = Some(ModuleName(name)).filter(|&module| wanted(module, loaded));
        found.is_some()
    }
    let mut search = (wanted, None::<ModuleName>);
    // SAFETY: the visitor outlives the call.
    unsafe { dl_iterate_phdr(visit, &mut Visitor((&raw mut search).cast(), test::<F>)) };
    search.1
}

/// How many files this process has ever loaded.
pub fn load_count() -> u64 {
    let mut loads = 0;
    find_module(|_, loaded| {
        loads = loaded.loads;
        true
    });
    loads
}

/// Returns once no other thread is loading a file.
pub fn await_loader() {
    // SAFETY: it takes the loader's lock, finds nothing, and sets no error.
    unsafe { dladdr(0, &mut [0; 4]) };
}

impl Segment {
    pub fn is_code(&self) -> bool {
        self.flags & PF_X != 0
    }

    pub fn is_writable(&self) -> bool {
        self.flags & PF_W != 0
    }
}

impl LoadedModule {
    pub fn segments(&self) -> &[Segment] {
        // SAFETY: the loader gives this many program headers.
        unsafe { core::slice::from_raw_parts(self.segments, self.count.into()) }
    }

    pub fn range(&self, segment: &Segment) -> Range<usize> {
        let start = self.bias.wrapping_add(segment.address);
        start..start.wrapping_add(segment.size)
    }

    pub fn range_of(&self, kind: u32) -> Option<Range<usize>> {
        let segment = self.segments().iter().find(|segment| segment.kind == kind);
        segment.map(|segment| self.range(segment))
    }

    /// From the start of its first loaded segment to the end of its last.
    pub fn span(&self) -> Range<usize> {
        let loaded = self.segments().iter().filter(|it| it.kind == PT_LOAD);
        let ranges = loaded.map(|segment| self.range(segment));
        (ranges.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)))
            .unwrap_or_default()
    }

    /// Fills `bytes` from `address`, if they lie in one loaded segment.
    pub fn read(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        let end = self.range(self.segment_with(address)?).end;
        // SAFETY: the bytes lie in one loaded segment.
        (end - address >= bytes.len()).then(|| unsafe {
            (bytes.as_mut_ptr()).copy_from_nonoverlapping(address as *const u8, bytes.len())
        })
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        let mut segments = self.segments().iter().filter(|it| it.kind == PT_NOTE);
        segments.find_map(|segment| {
            let range = self.range(segment);
            (range.end <= self.range(self.segment_with(range.start)?).end).then_some(())?;
            // SAFETY: the bytes lie in one loaded segment.
            let mut notes = unsafe { core::slice::from_raw_parts(range.start as _, range.len()) };
            let padded = |bytes: usize| bytes.next_multiple_of(segment.alignment.clamp(4, 8));
            loop {
                let fields = notes.first_chunk::<12>()?.as_chunks().0;
                let field = |index: usize| Some(u32::from_ne_bytes(*fields.get(index)?) as usize);
                let (start, length) = (padded(12 + field(0)?), field(1)?);
                if field(2)? == NT_GNU_BUILD_ID && notes.get(12..16)? == b"GNU\0" {
                    return notes.get(start..start + length);
                }
                notes = notes.get(padded(start + length)..)?;
            }
        })
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segment_with(address).is_some()
    }

    pub fn segment_with(&self, address: usize) -> Option<&Segment> {
        (self.segments().iter())
            .find(|segment| segment.kind == PT_LOAD && self.range(segment).contains(&address))
    }
}

/// The addresses of the first loaded file that `wanted` accepts. Empty if there is none.
pub fn span_of(wanted: impl Fn(ModuleName, &LoadedModule) -> bool) -> Range<usize> {
    let mut span = 0..0;
    find_module(|module, loaded| {
        wanted(module, loaded)
            .then(|| span = loaded.span())
            .is_some()
    });
    span
}

pub fn module_of(address: usize) -> Option<ModuleName> {
    find_module(|_, loaded| loaded.contains(address))
}
