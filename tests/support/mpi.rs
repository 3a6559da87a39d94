use super::cache;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mpi {
    OpenMpi4,
    OpenMpi5,
    Mpich,
    /// Built from Debian's source with its queue library.
    MpichCh3,
}

impl Mpi {
    pub const ALL: [Self; 3] = [Self::OpenMpi4, Self::OpenMpi5, Self::Mpich];
    pub const WITH_QUEUES: [Self; 3] = [Self::OpenMpi4, Self::OpenMpi5, Self::MpichCh3];
    /// conda-forge's Fortran modules are for a newer compiler than Debian's.
    pub const DEBIAN: [Self; 2] = [Self::OpenMpi4, Self::Mpich];

    pub fn tool(self, name: &str) -> String {
        match self {
            Self::OpenMpi4 => format!("{name}.openmpi"),
            Self::Mpich => format!("{name}.mpich"),
            Self::MpichCh3 => cache("mpich-ch3/bin").join(name).display().to_string(),
            Self::OpenMpi5 => cache("openmpi5/bin").join(name).display().to_string(),
        }
    }

    /// Niced, since spinning ranks would leave whyhang and the compilers little processor time.
    pub fn job(self, size: usize, program: &str) -> String {
        format!("nice -n 10 {} -n {size} {program}", self.launcher())
    }

    /// The command line up to `-n`.
    pub fn launcher(self) -> String {
        let open_mpi = "--allow-run-as-root --oversubscribe --bind-to none \
                        --mca mpi_yield_when_idle 1";
        match self {
            Self::OpenMpi4 => format!("{} {open_mpi}", self.tool("mpirun")),
            Self::OpenMpi5 => {
                format!(
                    "{} {open_mpi} --mca pml ob1 --mca btl self,sm",
                    self.tool("mpirun")
                )
            }
            Self::Mpich | Self::MpichCh3 => self.tool("mpiexec"),
        }
    }
}
