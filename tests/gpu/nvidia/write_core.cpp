// Plays the driver's part in writing a core: real cubins, and warps where the input puts them.
// usage: write_core FILE old|current|future <SCRIPT
//
//   device BASE                       a GPU, whose code is loaded from this address on
//   cubin PATH SKIPPED                loads it, but for the sections whose names hold SKIPPED
//   grid PLACE                        a launch of the kernel there
//   warps COUNT SCOPE ERROR_PLACE     that many warps of it, with a barrier scope
//   lanes MASK EXCEPTION PLACE...     some of their lanes: counter, then return addresses
//   exited EXCEPTION PLACE            a fault that only the first SM remembers
//
// A PLACE is SECTION+OFFSET in the last cubin, or - for none. Numbers are hexadecimal.
#include <elf.h>

#include <cstddef>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <vector>

#include "cudacoredump.h"
#include "cudadebugger.h"

using std::string;
using std::to_string;
using std::vector;

constexpr size_t WARPS_IN_BLOCK = 8, BLOCKS_IN_SM = 8, SMS = 132, LANES = 32, REGISTERS = 24;

struct Lanes {
  uint32_t mask, exception;
  vector<uint64_t> stack;
};
struct Warp {
  uint32_t scope;
  uint64_t error_pc;
  vector<Lanes> lanes;
};
struct Grid {
  uint64_t entry, module;
  vector<std::pair<size_t, Warp>> warps;
};
struct Device {
  uint64_t next_address;
  vector<string> cubins;
  vector<Grid> grids;
  CudbgSmTableEntry first_sm;
};

static vector<Elf64_Shdr> headers(1);
static string body(sizeof(Elf64_Ehdr), 0), names(1, 0), strings(1, 0), age;

static size_t intern(string &table, const string &text) {
  table += text + '\0';
  return table.size() - text.size() - 1;
}

static uint32_t section(const string &name, uint32_t type, const string &bytes, size_t row_size = 0,
                        uint32_t link = 0, uint32_t info = 0) {
  body.resize((body.size() + 7) / 8 * 8);
  uint32_t name_at = intern(names, name);
  headers.push_back({name_at, type, 0, 0, body.size(), bytes.size(), link, info, 0, row_size});
  body += bytes;
  return headers.size() - 1;
}

// `oldest` is the size of a row in the first driver.
template <class Row>
static uint32_t table(const string &name, uint32_t type, const vector<Row> &rows, uint32_t link,
                      uint32_t info, size_t oldest = 0) {
  size_t size = !oldest ? sizeof(Row) : age == "old" ? oldest : sizeof(Row) + (age == "future") * 40;
  string bytes(rows.size() * size, '\xa5');
  for (size_t i = 0; i < rows.size(); i++)
    memcpy(&bytes[i * size], &rows[i], std::min(size, sizeof(Row)));
  return section(name, type, bytes, size, link, info);
}

// Gives the address of each section of code.
static std::map<string, uint64_t> relocate(string &image, uint64_t &next, const string &skipped) {
  auto *file = (Elf64_Ehdr *)image.data();
  auto *sections = (Elf64_Shdr *)&image[file->e_shoff], *end = sections + file->e_shnum;
  std::map<string, uint64_t> addresses;
  Elf64_Sym *symbols = nullptr;
  for (auto *s = sections; s < end; s++) {
    string name = &image[sections[file->e_shstrndx].sh_offset + s->sh_name];
    if (s->sh_flags & SHF_EXECINSTR && name.find(skipped) == string::npos) {
      addresses[name] = s->sh_addr = next;
      next += s->sh_size;
    }
  }
  for (auto *s = sections; s < end; s++)
    if (s->sh_type == SHT_SYMTAB) {
      symbols = (Elf64_Sym *)&image[s->sh_offset];
      for (auto *symbol = symbols; symbol < symbols + s->sh_size / sizeof *symbol; symbol++)
        if (symbol->st_shndx < file->e_shnum)
          symbol->st_value += sections[symbol->st_shndx].sh_addr;
    }
  // cuda-gdb's own reader needs only the symbols, so no driver is bound to set these.
  for (auto *s = sections; s < end && age == "old"; s++)
    s->sh_addr = 0;
  for (auto *s = sections; s < end; s++)
    for (size_t at = 0; (s->sh_type == SHT_RELA || s->sh_type == SHT_REL) && at < s->sh_size;
         at += s->sh_entsize) {
      auto *row = (Elf64_Rela *)&image[s->sh_offset + at];
      char *place = &image[sections[s->sh_info].sh_offset + row->r_offset];
      uint64_t value = s->sh_type == SHT_RELA ? row->r_addend : *(uint64_t *)place;
      value += symbols[ELF64_R_SYM(row->r_info)].st_value;
      // An instruction has its operand in its second word.
      if (sections[s->sh_info].sh_flags & SHF_EXECINSTR)
        memcpy(place + 4, &value, 4);
      else if (ELF64_R_TYPE(row->r_info) == 2)
        memcpy(place, &value, 8);
    }
  return addresses;
}

static vector<Device> read_script() {
  vector<Device> devices;
  std::map<string, uint64_t> addresses;
  for (string line, verb, word; getline(std::cin, line);) {
    std::istringstream words(line);
    auto number = [&] { return words >> word, stoull(word, nullptr, 16); };
    auto place = [&]() -> uint64_t {
      if (!(words >> word) || word == "-")
        return 0;
      size_t plus = word.rfind('+');
      return addresses.at(word.substr(0, plus)) + stoull(word.substr(plus + 1), nullptr, 16);
    };
    words >> verb;
    if (verb == "device")
      devices.push_back({number()});
    Device &device = devices.back();
    if (verb == "cubin") {
      string path, skipped;
      words >> path >> skipped;
      std::ostringstream image;
      image << std::ifstream(path).rdbuf();
      addresses = relocate(device.cubins.emplace_back(image.str()), device.next_address, skipped);
    } else if (verb == "grid") {
      device.grids.push_back({place(), device.cubins.size()});
    } else if (verb == "warps") {
      size_t count = number();
      device.grids.back().warps.push_back({count, Warp{(uint32_t)number(), place()}});
    } else if (verb == "lanes") {
      Lanes lanes{(uint32_t)number(), (uint32_t)number()};
      while (uint64_t address = place())
        lanes.stack.push_back(address);
      device.grids.back().warps.back().second.lanes.push_back(lanes);
    } else if (verb == "exited") {
      device.first_sm.exception = number();
      device.first_sm.errorPC = place();
      device.first_sm.errorPCValid = device.first_sm.errorPC != 0;
    }
  }
  return devices;
}

static void write_lanes(const Warp &warp, const string &name, uint32_t warps, uint32_t index) {
  vector<CudbgThreadTableEntry> rows;
  vector<const Lanes *> groups;
  for (uint32_t lane = 0; lane < LANES; lane++)
    for (const Lanes &group : warp.lanes)
      if (group.mask >> lane & 1) {
        auto &row = rows.emplace_back();
        row.virtualPC = group.stack[0];
        row.ln = lane;
        row.threadIdxX = index * LANES + lane;
        row.exception = group.exception;
        row.callDepth = group.stack.size() - 1;
        row.cbuThreadState = CUDBG_CBU_THREAD_STATE_READY;
        groups.push_back(&group);
      }
  table(CUDBG_SHNAME_UREGS + name, CUDBG_SHT_DEV_UREGS, vector<uint32_t>(63), warps, index);
  table(CUDBG_SHNAME_UPRED + name, CUDBG_SHT_DEV_UPRED, vector<uint32_t>(8), warps, index);
  uint32_t lanes = table(CUDBG_SHNAME_LNTABLE + name, CUDBG_SHT_LN_TABLE, rows, warps, index,
                         offsetof(CudbgThreadTableEntry, cbuThreadState));
  for (uint32_t i = 0; i < rows.size(); i++) {
    string own = name + ".ln" + to_string(i);
    vector<CudbgBacktraceTableEntry> calls;
    for (uint32_t level = 0; level < rows[i].callDepth; level++)
      calls.push_back({0, groups[i]->stack[level + 1], level});
    table(CUDBG_SHNAME_REGS + own, CUDBG_SHT_DEV_REGS, vector<uint32_t>(REGISTERS), lanes, i);
    table(CUDBG_SHNAME_PRED + own, CUDBG_SHT_DEV_PRED, vector<uint32_t>(8), lanes, i);
    table(CUDBG_SHNAME_BT + own, CUDBG_SHT_BT, calls, lanes, i, sizeof calls[0]);
  }
}

static void write_warps(const vector<const Warp *> &block, const string &name, uint32_t blocks,
                        uint32_t index) {
  vector<CudbgWarpTableEntry> rows(block.size());
  for (size_t i = 0; i < block.size(); i++) {
    rows[i].errorPC = block[i]->error_pc;
    rows[i].errorPCValid = block[i]->error_pc != 0;
    rows[i].warpId = index * WARPS_IN_BLOCK + i;
    for (const Lanes &group : block[i]->lanes)
      rows[i].validLanesMask |= group.mask;
    rows[i].activeLanesMask = block[i]->lanes[0].mask;
    rows[i].numRegs = REGISTERS;
    rows[i].barrierScope = block[i]->scope;
  }
  uint32_t warps = table(CUDBG_SHNAME_WPTABLE + name, CUDBG_SHT_WP_TABLE, rows, blocks, index,
                         offsetof(CudbgWarpTableEntry, numRegs));
  for (size_t i = 0; i < block.size(); i++)
    write_lanes(*block[i], name + ".wp" + to_string(i), warps, i);
}

static void write_device(const Device &device, uint32_t devices, uint32_t index) {
  string name = ".dev" + to_string(index);
  CudbgContextTableEntry context{};
  context.contextId = 0x1000 + index;
  context.deviceIdx = index;
  uint32_t contexts =
      table(CUDBG_SHNAME_CTXTABLE + name, CUDBG_SHT_CTX_TABLE, vector{context}, devices, index);
  vector<CudbgModuleTableEntry> handles;
  while (handles.size() < device.cubins.size())
    handles.push_back({context.contextId << 16 | (handles.size() + 1)});
  uint32_t modules =
      table(CUDBG_SHNAME_MODTABLE + name + ".ctx0", CUDBG_SHT_MOD_TABLE, handles, contexts, 0);
  for (size_t i = 0; i < handles.size(); i++)
    section(CUDBG_SHNAME_RELFIMG + name + ".ctx0", CUDBG_SHT_RELF_IMG, device.cubins[i], 0, modules, i);

  vector<CudbgGridTableEntry> grids;
  vector<std::pair<CudbgCTATableEntry, vector<const Warp *>>> blocks;
  for (const Grid &grid : device.grids) {
    auto &row = grids.emplace_back();
    row.gridId64 = row.function = grids.size() + 6;
    row.contextId = context.contextId;
    row.functionEntry = grid.entry;
    row.moduleHandle = handles[grid.module - 1].moduleHandle;
    row.kernelType = CUDBG_KNL_TYPE_APPLICATION;
    row.gridStatus = CUDBG_GRID_STATUS_ACTIVE;
    row.numRegs = REGISTERS;
    row.gridDimY = row.gridDimZ = row.blockDimY = row.blockDimZ = 1;
    row.blockDimX = WARPS_IN_BLOCK * LANES;
    for (auto &[count, warp] : grid.warps)
      for (size_t i = 0; i < count; i++) {
        if (row.gridDimX == 0 || blocks.back().second.size() == WARPS_IN_BLOCK)
          blocks.push_back({{row.gridId64, row.gridDimX++}, {}});
        blocks.back().second.push_back(&warp);
      }
  }
  table(CUDBG_SHNAME_GRIDTABLE + name, CUDBG_SHT_GRID_TABLE, grids, devices, index,
        offsetof(CudbgGridTableEntry, clusterDimX));

  vector<CudbgSmTableEntry> sm_rows(SMS);
  sm_rows[0] = device.first_sm;
  for (size_t sm = 0; sm < SMS; sm++)
    sm_rows[sm].smId = sm;
  uint32_t sms = table(CUDBG_SHNAME_SMTABLE + name, CUDBG_SHT_SM_TABLE, sm_rows, devices, index,
                       offsetof(CudbgSmTableEntry, exception));
  for (size_t sm = 0; sm < SMS; sm++) {
    string own = name + ".sm" + to_string(sm);
    size_t first = sm * BLOCKS_IN_SM;
    vector<CudbgCTATableEntry> rows;
    for (size_t i = first; i < std::min(blocks.size(), first + BLOCKS_IN_SM); i++)
      rows.push_back(blocks[i].first);
    uint32_t parent = table(CUDBG_SHNAME_CTATABLE + own, CUDBG_SHT_CTA_TABLE, rows, sms, sm,
                            offsetof(CudbgCTATableEntry, clusterIdxX));
    for (size_t i = 0; i < rows.size(); i++)
      write_warps(blocks[first + i].second, own + ".cta" + to_string(i), parent, i);
  }
}

int main(int, char **arguments) {
  age = arguments[2];
  vector<Device> devices = read_script();
  vector<CudbgDeviceTableEntry> rows(devices.size());
  for (size_t i = 0; i < rows.size(); i++) {
    rows[i].devName = intern(strings, "Constructed H100");
    rows[i].devType = intern(strings, "GH100GL-A");
    rows[i].smType = intern(strings, "sm_90");
    rows[i].devId = i;
    rows[i].pciBusId = 0x1b + i;
    rows[i].numSMs = SMS;
    rows[i].numWarpsPerSM = WARPS_IN_BLOCK * BLOCKS_IN_SM;
    rows[i].numLanesPerWarp = LANES;
    rows[i].numRegsPerLane = 255;
    rows[i].numPredicatesPrLane = rows[i].numUniformPredicatesPrWarp = 8;
    rows[i].numUniformRegsPrWarp = 63;
    rows[i].smMajor = 9;
    rows[i].instructionSize = 16;
  }
  uint32_t parent = table(CUDBG_SHNAME_DEVTABLE, CUDBG_SHT_DEV_TABLE, rows, 0, 0,
                          offsetof(CudbgDeviceTableEntry, numUniformRegsPrWarp));
  for (size_t i = 0; i < devices.size(); i++)
    write_device(devices[i], parent, i);
  section(".strtab", SHT_STRTAB, strings);
  uint32_t names_index = section(".shstrtab", SHT_STRTAB, names + ".shstrtab" + '\0');
  body.resize((body.size() + 7) / 8 * 8);

  Elf64_Ehdr file{{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT, 0x33, 7}};
  file.e_type = ET_CORE;
  file.e_machine = EM_CUDA;
  file.e_version = EV_CURRENT;
  file.e_shoff = body.size();
  file.e_ehsize = sizeof file;
  file.e_shentsize = sizeof headers[0];
  if (headers.size() < SHN_LORESERVE) {
    file.e_shnum = headers.size();
    file.e_shstrndx = names_index;
  } else {
    headers[0].sh_size = headers.size();
    headers[0].sh_link = names_index;
    file.e_shstrndx = SHN_XINDEX;
  }
  memcpy(body.data(), &file, sizeof file);
  std::ofstream out(arguments[1]);
  out << body;
  return !out.write((char *)headers.data(), headers.size() * sizeof headers[0]);
}
