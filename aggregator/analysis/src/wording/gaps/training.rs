//! Why PyTorch's flight recorder or NCCL's counts were not read.

use whyhang_model::gap::{FlightRecorderReason, NcclError};

use super::Explanation;

pub fn explain(reason: &FlightRecorderReason) -> Explanation {
    match reason {
        FlightRecorderReason::Off => Explanation::new(
            "PyTorch's flight recorder is off, or has recorded nothing",
            "Start the job under `whyhang run`, or with TORCH_FR_BUFFER_SIZE=2000.",
        ),
        FlightRecorderReason::UnknownLayout => Explanation::new(
            "this release of PyTorch keeps its flight recorder in a form that whyhang does not know",
            "Give its dump files to `whyhang report`.",
        ),
        FlightRecorderReason::NoDump => Explanation::new(
            "there is no flight-recorder dump of it",
            "Give the dumps of all hosts. A rank that has died, or is stuck, may have written none.",
        ),
        FlightRecorderReason::DamagedDump { path } => Explanation::new(
            format!("{path} is damaged, or holds more than a flight recorder's plain data"),
            "Check that the rank had finished writing it.",
        ),
        FlightRecorderReason::DumpTooLarge { path, max_bytes } => Explanation::new(
            format!("{path} is larger than {} MiB", max_bytes >> 20),
            "Run the job with a smaller TORCH_FR_BUFFER_SIZE.",
        ),
        FlightRecorderReason::SizeFromFileNames => Explanation::new(
            "the dumps do not list the job's ranks, so only the names of their files do",
            "Check that you have given the dump of the last rank.",
        ),
    }
}

pub fn explain_nccl(error: &NcclError) -> Explanation {
    const OWN_CLIENT: &str = "Try NCCL's own client, `ncclras -v`, on the rank's host.";
    match error {
        NcclError::NotListening => Explanation::new(
            "the rank has loaded NCCL, and does not listen at the address of its RAS service",
            "That needs a communicator, NCCL 2.24 or later, and no NCCL_RAS_ENABLE=0.",
        ),
        NcclError::OtherNetwork => Explanation::new(
            "NCCL's RAS service listens in a network namespace of the rank's own",
            "Run whyhang inside the rank's container.",
        ),
        NcclError::ConnectionFailed(error) => Explanation::new(
            format!("the connection to NCCL's RAS service failed: {error}"),
            OWN_CLIENT,
        ),
        NcclError::TimedOut => {
            Explanation::new("NCCL's RAS service did not answer in time", OWN_CLIENT)
        }
        NcclError::NotUnderstood => Explanation::new(
            "the answer at the address of NCCL's RAS service was not understood",
            OWN_CLIENT,
        ),
        NcclError::NoJson => Explanation::new(
            "NCCL's RAS service gives no JSON, which it does from release 2.28.7 on",
            OWN_CLIENT,
        ),
        NcclError::TooLarge { max_bytes } => Explanation::new(
            format!(
                "the answer of NCCL's RAS service is larger than {} MiB",
                max_bytes >> 20
            ),
            OWN_CLIENT,
        ),
        NcclError::OtherJob => Explanation::new(
            "the RAS service at the rank's address answered about another job's processes",
            "Give each job on a host a port of its own, as in NCCL_RAS_ADDR=localhost:28029.",
        ),
        NcclError::NotListed => Explanation::new(
            "NCCL's RAS service lists the rank in no communicator, or two ranks have its pid",
            OWN_CLIENT,
        ),
        NcclError::NotPlaced { max_ranks } => Explanation::new(
            format!(
                "above {max_ranks} ranks only the host of rank 0 asks NCCL, and it found no \
                 communicator that has all ranks in their order"
            ),
            "Try NCCL's own client, `ncclras -v`, on any host of the job.",
        ),
    }
}
