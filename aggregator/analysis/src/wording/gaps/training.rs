//! Why PyTorch's flight recorder was not read.

use whyhang_model::gap::FlightRecorderReason;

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
