"""pack_extension.py FOLDER: packs editors/vscode as a .vsix in FOLDER, with whyhang's version."""

import json
import sys
import tomllib
from pathlib import Path
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "editors/vscode"

CONTENT_TYPES = """<?xml version="1.0" encoding="utf-8"?>
<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">
  <Default Extension=".js" ContentType="application/javascript"/>
  <Default Extension=".json" ContentType="application/json"/>
  <Default Extension=".md" ContentType="text/markdown"/>
  <Default Extension=".txt" ContentType="text/plain"/>
  <Default Extension=".vsixmanifest" ContentType="text/xml"/>
</Types>
"""

MANIFEST = """<?xml version="1.0" encoding="utf-8"?>
<PackageManifest Version="2.0.0" xmlns="http://schemas.microsoft.com/developer/vsx-schema/2011">
  <Metadata>
    <Identity Language="en-US" Id="{name}" Version="{version}" Publisher="{publisher}"/>
    <DisplayName>{displayName}</DisplayName>
    <Description>{description}</Description>
    <License>extension/LICENSE.txt</License>
  </Metadata>
  <Installation><InstallationTarget Id="Microsoft.VisualStudio.Code"/></Installation>
  <Dependencies/>
  <Assets>
    <Asset Type="Microsoft.VisualStudio.Code.Manifest" Path="extension/package.json"/>
  </Assets>
</PackageManifest>
"""


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    package = json.loads((SOURCE / "package.json").read_text())
    workspace = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]
    package["version"] = workspace["package"]["version"]
    fields = {name: escape(value) for name, value in package.items() if isinstance(value, str)}
    files = {
        "[Content_Types].xml": CONTENT_TYPES,
        "extension.vsixmanifest": MANIFEST.format(**fields),
        "extension/package.json": json.dumps(package, indent=2),
        "extension/extension.js": (SOURCE / "extension.js").read_text(),
        "extension/README.md": (SOURCE / "README.md").read_text(),
        "extension/LICENSE.txt": (ROOT / "LICENSE").read_text(),
    }
    path = Path(sys.argv[1]) / f"whyhang-{package['version']}.vsix"
    path.parent.mkdir(parents=True, exist_ok=True)
    with ZipFile(path, "w") as archive:
        for name, text in files.items():
            # Its date is a fixed one, so equal sources give equal packages.
            entry = ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, text, ZIP_DEFLATED)
    print(f"pack: {path.name} in {path.parent} is the extension for VS Code")
    return 0


if __name__ == "__main__":
    sys.exit(main())
