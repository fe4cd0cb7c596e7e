"""A package that adds task families through the entry point, without pip."""

import uuid


def install_plugin(folder, monkeypatch, source, **families):
    """`families` maps each family's name to its class in `source`."""
    module = f"plugin_{uuid.uuid4().hex}"
    details = folder / "site" / f"{module}-1.dist-info"
    details.mkdir(parents=True)
    (folder / "site" / f"{module}.py").write_text(source)
    (details / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n")
    entries = "".join(f"{name} = {module}:{kind}\n" for name, kind in families.items())
    (details / "entry_points.txt").write_text(f"[ruler.families]\n{entries}")
    monkeypatch.syspath_prepend(folder / "site")
    return folder / "site" / f"{module}.py"
