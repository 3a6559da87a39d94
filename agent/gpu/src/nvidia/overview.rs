//! The tables of cuda-gdb's `info cuda devices` and `info cuda kernels`. Its masks of SMs are left
//! out, since they would set apart ranks that are alike.

use whyhang_model::GpuTable;

use super::code::ResolvedCode;
use super::warps::Device;

const DEVICE_COLUMNS: &str =
    "Dev,PCI Bus/Dev ID,Name,Description,SM Type,SMs,Warps/SM,Lanes/Warp,Max Regs/Lane";
const KERNEL_COLUMNS: &str = "Kernel,Dev,Grid,Status,GridDim,BlockDim,Invocation";
const STATUSES: [&str; 5] = ["Invalid", "Pending", "Active", "Sleeping", "Terminated"];
const MAX_ROWS: usize = 1024;

pub fn tables(devices: &[Device], code: &ResolvedCode) -> Vec<GpuTable> {
    let device_rows = devices.iter().map(|device| {
        let words = [
            device.id.to_string(),
            format!("{:02x}:{:02x}.0", device.pci.0, device.pci.1),
            device.name.clone(),
            device.description.clone(),
            device.sm_type.clone(),
        ];
        [&words[..], &device.sizes.map(|size| size.to_string())].concat()
    });
    let grids = (devices.iter().zip(0..))
        .flat_map(|(device, row)| device.grids.iter().map(move |grid| (device, row, grid)));
    let kernel_rows = grids.take(MAX_ROWS).enumerate();
    let kernel_rows = kernel_rows.map(|(number, (device, row, grid))| {
        let triple = |[x, y, z]: [u32; 3]| format!("({x},{y},{z})");
        let status = STATUSES.get(grid.status as usize);
        vec![
            number.to_string(),
            device.id.to_string(),
            (grid.id as i64).to_string(),
            status.unwrap_or(&"Undetermined").to_string(),
            triple(grid.size),
            triple(grid.block_size),
            format!("{}()", code.function((row, grid.entry)).unwrap_or("??")),
        ]
    });
    let table = |order, title: &str, columns: &str, rows| GpuTable {
        order,
        title: title.to_owned(),
        columns: columns.split(',').map(str::to_owned).collect(),
        rows,
    };
    let mut tables = vec![
        table(0, "CUDA devices", DEVICE_COLUMNS, device_rows.collect()),
        table(1, "CUDA kernels", KERNEL_COLUMNS, kernel_rows.collect()),
    ];
    tables.retain(|table| !table.rows.is_empty());
    tables
}
