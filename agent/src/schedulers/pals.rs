//! PALS, the launcher of HPE Cray systems under PBS. Its `mpiexec` asks a daemon on each host to
//! start the ranks. They may be told no size, but each host has a file that places all ranks.

use std::fs::OpenOptions;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use nix::fcntl::OFlag;
use whyhang_model::{MAX_RANKS, Rank, RankSet};

pub const DAEMON: &str = "palsd";
pub const RANK_VARIABLE: &str = "PALS_RANKID";
pub const LOCAL_SIZE_VARIABLE: &str = "PALS_LOCAL_SIZE";
pub const APPLICATION_VARIABLE: &str = "PALS_APID";
/// It holds the path of the `apinfo` file.
pub const PLACEMENT_VARIABLE: &str = "PALS_APINFO";
/// The variable of mpiexec that points to the application's id.
pub const APPLICATION_SYMBOL: &str = "totalview_jobid";

const MAX_ID_BYTES: usize = 64;

// The layout of `apinfo`, which is the same in these versions as far as it is read here.
const VERSIONS: std::ops::RangeInclusive<u32> = 1..=5;
const HEADER_BYTES: usize = 112;
/// Each table is described by its entries' size, its offset and its length.
const RANK_TABLE: usize = 64;
const NODE_TABLE: usize = 88;
const NODE_OF_RANK: usize = 8;
const NAME_OF_NODE: std::ops::Range<usize> = 4..68;
const MAX_TABLE_BYTES: u64 = 256 << 20;

pub fn parse_id(text: &str) -> Option<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
    let is_id = (1..=MAX_ID_BYTES).contains(&text.len()) && text.chars().all(is_allowed);
    is_id.then(|| text.to_ascii_lowercase())
}

/// PALS gives UUIDs. Slurm and Flux imitate its variables for Cray's MPI, with their own numbers.
pub fn is_own_id(text: &str) -> bool {
    (text.split('-').map(str::len)).eq([8, 4, 4, 4, 12])
}

pub struct Placement {
    pub size: u32,
    /// Each host, with its ranks.
    pub nodes: Vec<(String, RankSet)>,
}

/// None unless the file places every rank.
pub fn read_placement(path: &str) -> Option<Placement> {
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(OFlag::O_NONBLOCK.bits());
    std::fs::metadata(path).ok().filter(|it| it.is_file())?;
    let file = options.open(path).ok()?;
    let file_bytes = file.metadata().ok()?.len();
    let read = |offset: u64, length: u64| {
        (length <= MAX_TABLE_BYTES && offset.checked_add(length)? <= file_bytes).then_some(())?;
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    };
    let header = read(0, HEADER_BYTES as u64)?;
    VERSIONS.contains(&int(&header, 0)?).then_some(())?;
    let table = |at: usize| {
        let (entry_bytes, length) = (word(&header, at)?, int(&header, at + 16)?);
        (entry_bytes > 0 && (1..MAX_RANKS).contains(&length)).then_some(())?;
        let bytes = read(
            word(&header, at + 8)?,
            entry_bytes.checked_mul(length.into())?,
        )?;
        Some((bytes, entry_bytes as usize, length))
    };

    let (entries, entry_bytes, _) = table(NODE_TABLE)?;
    let nodes = entries.chunks(entry_bytes).map(|entry| {
        let name = entry.get(NAME_OF_NODE)?.split(|&byte| byte == 0).next()?;
        let name = str::from_utf8(name).ok().filter(|name| !name.is_empty())?;
        Some((name.to_owned(), RankSet::default()))
    });
    let mut nodes: Vec<_> = nodes.collect::<Option<_>>()?;
    let (entries, entry_bytes, size) = table(RANK_TABLE)?;
    for (entry, rank) in entries.chunks(entry_bytes).zip((0..).map(Rank)) {
        let (_, ranks) = nodes.get_mut(int(entry, NODE_OF_RANK)? as usize)?;
        ranks.insert(rank);
    }
    Some(Placement { size, nodes })
}

fn int(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three ranks, dealt out to two nodes in turn.
    fn apinfo() -> Vec<u8> {
        let mut words = [0_u64; 20];
        words[0] = 5;
        words[8..14].copy_from_slice(&[12, 160, 3, 68, 196, 2]);
        let mut bytes = Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes));
        let places = [0_u32, 0, 0, 0, 0, 1, 1, 0, 0];
        bytes.extend(places.into_iter().flat_map(u32::to_le_bytes));
        for name in ["n1", "n2"] {
            bytes.extend(format!("\0\0\0\0{name:\0<64}").bytes());
        }
        bytes
    }

    fn read(bytes: &[u8]) -> Option<Placement> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_placement(file.path().to_str().unwrap())
    }

    #[test]
    fn the_file_gives_the_size_and_each_hosts_ranks() {
        let Placement { size, nodes } = read(&apinfo()).unwrap();
        let nodes = Vec::from_iter(nodes.iter().map(|(name, ranks)| format!("{name}:{ranks}")));
        assert_eq!((size, &*nodes.join(" ")), (3, "n1:0,2 n2:1"));
    }

    #[test]
    fn a_damaged_or_newer_file_gives_no_size() {
        let whole = apinfo();
        assert!((0..whole.len()).all(|length| read(&whole[..length]).is_none()));
        let (version, node_of_first_rank) = (0, 160 + NODE_OF_RANK);
        // An offset that stays within the file cannot be told from a right one.
        let of_table = (RANK_TABLE..RANK_TABLE + 20).filter(|&at| at != RANK_TABLE + 8);
        for at in of_table.chain([version, node_of_first_rank]) {
            let mut bytes = whole.clone();
            bytes[at] = 0xff;
            assert!(read(&bytes).is_none(), "{at}");
        }
    }
}
