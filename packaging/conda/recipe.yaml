# Repacks the tarball, whose program is built against conda-forge's own sysroot.
# scripts/pack-conda sets the variables.

package:
  name: whyhang
  version: ${{ env.get("WHYHANG_VERSION") }}

source:
  path: ${{ env.get("WHYHANG_TREE") }}
  use_gitignore: false

build:
  number: 0
  script: cp -r bin share "$PREFIX"
  # The program is copied to other hosts, so it must stay independent of this prefix.
  dynamic_linking:
    binary_relocation: false

requirements:
  run:
    - __glibc >=${{ env.get("WHYHANG_GLIBC") }}

about:
  summary: Says which ranks of a hung MPI job are at fault, at which line, and why
  license: MIT
  license_file: share/doc/whyhang/LICENSE
