use super::cache;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mpi {
    OpenMpi4,
    OpenMpi5,
    Mpich,
    /// Built from Debian's source with its queue library.
    MpichCh3,
    /// conda-forge's.
    Mpich5,
    /// The same with its `libmpi_abi`, which has no Fortran.
    Mpich5Abi,
    /// PyPI's, which is stripped.
    MpichWheel,
    Mvapich,
    /// From Intel's packages on PyPI.
    Intel,
    IntelAbi,
}

/// With any but the default, MPICH takes the even and the odd ranks to be on two nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Default,
    Ucx,
    /// Its tcp provider.
    Libfabric,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MpiStack {
    pub mpi: Mpi,
    pub transport: Transport,
}

impl Mpi {
    pub const ALL: [Self; 3] = [Self::OpenMpi4, Self::OpenMpi5, Self::Mpich];
    pub const WITH_QUEUES: [Self; 3] = [Self::OpenMpi4, Self::OpenMpi5, Self::MpichCh3];
    /// conda-forge's Fortran modules are for a newer compiler than Debian's.
    pub const DEBIAN: [Self; 2] = [Self::OpenMpi4, Self::Mpich];

    pub fn tool(self, name: &str) -> String {
        let folder = match self {
            Self::OpenMpi4 => return format!("{name}.openmpi"),
            Self::Mpich => return format!("{name}.mpich"),
            Self::OpenMpi5 => "openmpi5",
            Self::MpichCh3 => "mpich-ch3",
            Self::Mpich5 | Self::Mpich5Abi => "mpich5",
            Self::MpichWheel => "mpich-wheel",
            Self::Mvapich => "mvapich",
            Self::Intel | Self::IntelAbi => "intel-mpi",
        };
        let (root, tool) = (cache(folder), format!("bin/{name}"));
        let command = match self {
            Self::Intel | Self::IntelAbi => format!(
                "env I_MPI_ROOT={0} I_MPI_FABRICS=shm PATH={0}/bin:$PATH {0}/{tool}",
                root.display()
            ),
            // Its compiler wrappers count on conda's compilers for the run path.
            Self::Mpich5 | Self::Mpich5Abi if name != "mpiexec" => {
                format!("{0}/{tool} -Wl,-rpath,{0}/lib", root.display())
            }
            _ => root.join(tool).display().to_string(),
        };
        match self {
            Self::Mpich5Abi | Self::IntelAbi if name != "mpiexec" => command + " -mpi-abi",
            _ => command,
        }
    }

    pub fn is_open_mpi(self) -> bool {
        matches!(self, Self::OpenMpi4 | Self::OpenMpi5)
    }

    pub const fn over(self, transport: Transport) -> MpiStack {
        MpiStack {
            mpi: self,
            transport,
        }
    }

    pub fn job(self, size: usize, program: &str) -> String {
        MpiStack::from(self).job(size, program)
    }

    pub fn launcher(self) -> String {
        MpiStack::from(self).launcher()
    }
}

impl From<Mpi> for MpiStack {
    fn from(mpi: Mpi) -> Self {
        mpi.over(Transport::Default)
    }
}

impl MpiStack {
    /// Niced, since spinning ranks would leave whyhang and the compilers little processor time.
    pub fn job(self, size: usize, program: &str) -> String {
        format!("nice -n 10 {} -n {size} {program}", self.launcher())
    }

    /// The command line up to `-n`.
    pub fn launcher(self) -> String {
        let Self { mpi, transport } = self;
        if !mpi.is_open_mpi() {
            let two_nodes = " -genv MPIR_CVAR_ODD_EVEN_CLIQUES 1 -genv MPIR_CVAR_CH4_NETMOD";
            return mpi.tool("mpiexec")
                + &match transport {
                    Transport::Default => String::new(),
                    Transport::Ucx => format!("{two_nodes} ucx"),
                    // By default the provider saves messages of any size, so no long send waits.
                    Transport::Libfabric => format!(
                        "{two_nodes} ofi -genv FI_PROVIDER tcp -genv FI_TCP_IFACE lo \
                         -genv FI_TCP_MAX_SAVED_SIZE 65536"
                    ),
                };
        }
        let pml = match transport {
            Transport::Default if mpi == Mpi::OpenMpi4 => "",
            Transport::Default => " --mca pml ob1 --mca btl self,sm",
            Transport::Ucx => " --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any",
            Transport::Libfabric => {
                " --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include tcp\\;ofi_rxm \
                 -x FI_TCP_IFACE=lo"
            }
        };
        format!(
            "{} --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1{pml}",
            mpi.tool("mpirun")
        )
    }
}
