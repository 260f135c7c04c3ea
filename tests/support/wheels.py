"""A folder of small wheels that uv installs from, in place of an index."""

import zipfile


def offer_wheels(folder, monkeypatch, **versions):
    """Each package is one module, whose `VERSION` tells which was installed."""
    folder.mkdir()
    for name, offered in versions.items():
        for version in offered:
            info = f"{name}-{version}.dist-info"
            with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
                wheel.writestr(f"{name}.py", f"VERSION = {version!r}")
                wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
                wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
                wheel.writestr(f"{info}/RECORD", "")
    (folder / "uv.toml").write_text(f"no-index = true\nfind-links = ['{folder}']\n")
    monkeypatch.setenv("UV_CONFIG_FILE", str(folder / "uv.toml"))
    return folder
