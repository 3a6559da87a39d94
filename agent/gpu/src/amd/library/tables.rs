//! Agents, queues and dispatches, as ROCgdb's `info` commands show them.

use whyhang_model::{GpuTable, WaveId};

use super::dbgapi::{DbgapiResult, Library};
use super::queries::*;
use super::waves::StoppedWave;
use crate::amd::link::RawWaves;

/// One bad pointer can fault every wave of a GPU.
const MAX_FAULTED_WAVES: usize = 16;

type Cells = DbgapiResult<Vec<String>>;

pub fn describe(
    library: &Library,
    agents: &[u64],
    waves: &[StoppedWave],
    reading: &mut RawWaves,
) -> DbgapiResult<()> {
    let (queues, dispatches) = (
        library.list(HandleKind::Queue)?,
        library.list(HandleKind::Dispatch)?,
    );
    let rows = agents.iter().map(|&id| agent(library, id));
    let columns = "Id,State,Target Id,Architecture,Device Name,Cores,Threads,Location";
    reading.tables.extend(table(0, "Agents", columns, rows)?);

    let rows = queues.iter().map(|&id| queue(library, id));
    let columns = "Id,Target Id,Type,Read,Write,Size,Address";
    reading.tables.extend(table(1, "Queues", columns, rows)?);

    let rows = dispatches.iter().map(|&id| dispatch(library, id));
    let columns = "Id,Target Id,Grid,Workgroup,Fence,Kernel Function";
    let entries = dispatches.iter().map(|&id| library.get(id, DISPATCH_ENTRY));
    reading.dispatches =
        table(2, "Dispatches", columns, rows)?.zip(Some(entries.collect::<DbgapiResult<_>>()?));

    let faulted = waves
        .iter()
        .filter_map(|wave| Some((wave.handle, wave.fault()?)));
    let rows = faulted
        .take(MAX_FAULTED_WAVES)
        .map(|(id, fault)| Ok(vec![wave(library, id)?.to_string(), fault.to_owned()]));
    reading.tables.extend(table(
        3,
        "First faulted waves",
        "Target Id,Stop Reason",
        rows,
    )?);
    Ok(())
}

/// None if it has no rows.
fn table(
    order: u8,
    title: &str,
    columns: &str,
    rows: impl Iterator<Item = Cells>,
) -> DbgapiResult<Option<GpuTable>> {
    let rows = rows.collect::<DbgapiResult<Vec<_>>>()?;
    Ok((!rows.is_empty()).then(|| GpuTable {
        order,
        title: title.to_owned(),
        columns: columns.split(',').map(String::from).collect(),
        rows,
    }))
}

/// Such as `gfx90a`.
pub fn architecture(library: &Library, agent: u64) -> String {
    let architecture = library.get(agent, AGENT_ARCHITECTURE);
    let triple = architecture.and_then(|id| library.text(id, ARCHITECTURE_NAME));
    let triple = triple.unwrap_or("unknown".into());
    triple.rsplit("--").next().unwrap_or_default().to_owned()
}

fn agent(library: &Library, id: u64) -> Cells {
    let (cores, slot) = (
        library.get(id, AGENT_CORES)?,
        library.get(id, AGENT_PCI_SLOT)?,
    );
    let domain = library.get(id, AGENT_PCI_DOMAIN)?;
    Ok(vec![
        library.number(HandleKind::Agent, id).to_string(),
        if library.get(id, AGENT_STATE)? == AGENT_SUPPORTED {
            "A"
        } else {
            "U"
        }
        .into(),
        format!("AMDGPU Agent (GPUID {})", library.get(id, AGENT_OS_ID)?),
        architecture(library, id),
        library.text(id, AGENT_NAME)?,
        cores.to_string(),
        cores
            .saturating_mul(library.get(id, AGENT_WAVES_PER_CORE)?)
            .to_string(),
        format!(
            "{domain:04x}:{:02x}:{:02x}.{}",
            slot >> 8,
            slot >> 3 & 0x1f,
            slot & 7
        ),
    ])
}

fn queue(library: &Library, id: u64) -> Cells {
    let (agent, os_id) = (library.get(id, QUEUE_AGENT)?, library.get(id, QUEUE_OS_ID)?);
    let kind = match library.get(id, QUEUE_TYPE)? {
        1 => "HSA",
        257 => "PM4",
        513 => "DMA",
        514 => "XGMI",
        _ => "Unknown",
    };
    let packets = (kind == "HSA").then(|| library.packets(id).ok()).flatten();
    let [read, write] = packets.map_or_else(Default::default, |(read, write)| {
        [read, write].map(|n| n.to_string())
    });
    let (agent, own) = (
        library.number(HandleKind::Agent, agent),
        library.number(HandleKind::Queue, id),
    );
    Ok(vec![
        own.to_string(),
        format!("AMDGPU Queue {agent}:{own} (QID {os_id})"),
        kind.into(),
        read,
        write,
        library.get(id, QUEUE_SIZE)?.to_string(),
        format!("{:#018x}", library.get(id, QUEUE_ADDRESS)?),
    ])
}

fn dispatch(library: &Library, id: u64) -> Cells {
    let agent = library.number(HandleKind::Agent, library.get(id, DISPATCH_AGENT)?);
    let queue = library.number(HandleKind::Queue, library.get(id, DISPATCH_QUEUE)?);
    let own = library.number(HandleKind::Dispatch, id);
    let packet = library.get(id, DISPATCH_PACKET)?;
    let sizes = |[x, y, z]: [u32; 3]| format!("[{x},{y},{z}]");
    // The scopes are none, the agent and the system.
    let fence =
        |scope: u32, names: &[&'static str]| names.get(scope.wrapping_sub(1) as usize).copied();
    let fences = [
        fence(library.get(id, DISPATCH_BARRIER)?, &["B"]),
        fence(library.get(id, DISPATCH_ACQUIRE)?, &["Aa", "As"]),
        fence(library.get(id, DISPATCH_RELEASE)?, &["Ra", "Rs"]),
    ];
    Ok(vec![
        own.to_string(),
        format!("AMDGPU Dispatch {agent}:{queue}:{own} (PKID {packet})"),
        sizes(library.get(id, DISPATCH_GRID)?),
        sizes(library.get(id, DISPATCH_WORKGROUP)?.map(u32::from)),
        Vec::from_iter(fences.into_iter().flatten()).join("|"),
    ])
}

pub fn wave(library: &Library, id: u64) -> DbgapiResult<WaveId> {
    let number = |kind, query| library.get(id, query).map(|of| library.number(kind, of));
    Ok(WaveId {
        agent: number(HandleKind::Agent, WAVE_AGENT)?,
        queue: number(HandleKind::Queue, WAVE_QUEUE)?,
        dispatch: number(HandleKind::Dispatch, WAVE_DISPATCH).ok(),
        wave: library.number(HandleKind::Wave, id),
        workgroup: library.get(id, WAVE_WORKGROUP).ok(),
        in_workgroup: library.get(id, WAVE_NUMBER).ok(),
    })
}
