# Sourced by the scripts that build or pack for either processor.

# choose_processor x86_64|aarch64: sets its names, and what is needed to work on its programs here.
choose_processor() {
  processor=$1
  case $processor in
  x86_64) debian_name=amd64 conda_name=linux-64 largest_page=4096 ;;
  aarch64) debian_name=arm64 conda_name=linux-aarch64 largest_page=65536 ;;
  *) echo "${0##*/}: whyhang runs on x86_64 and aarch64, not on $processor" >&2 && exit 1 ;;
  esac
  rust_target=$processor-unknown-linux-gnu
  linker_variable=CARGO_TARGET_${processor^^}_UNKNOWN_LINUX_GNU_LINKER
  tool_prefix= emulator=() debian_tools=(gcc binutils)
  if [ "$processor" != "$(uname -m)" ]; then
    tool_prefix=$processor-linux-gnu- emulator=("qemu-$processor" -L "/usr/$processor-linux-gnu")
    debian_tools+=("gcc-${processor/_/-}-linux-gnu" "libc6-dev-$debian_name-cross" qemu-user)
  fi
}

# choose_processor_of PROGRAM
choose_processor_of() {
  choose_processor "$(LC_ALL=C readelf --file-header "$1" |
    sed -n 's/Advanced Micro Devices X86-64/x86_64/; s/AArch64/aarch64/; s/^ *Machine: *//p')"
}
