"""OME-Zarr written as plain JSON, so that the reader is tested apart from the writer."""

import json

import numpy as np

import pyshard


def read_attributes(folder):
    if (folder / "zarr.json").exists():
        return json.loads((folder / "zarr.json").read_text())["attributes"]
    return json.loads((folder / ".zattrs").read_text())


def write_group(folder, ome, version="0.5"):
    folder.mkdir(parents=True, exist_ok=True)
    if version == "0.4":
        (folder / ".zgroup").write_text('{"zarr_format": 2}')
        (folder / ".zattrs").write_text(json.dumps(ome))
        return
    attributes = {"ome": {"version": version} | ome} if ome else {}
    document = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    (folder / "zarr.json").write_text(json.dumps(document))


def multiscales(paths, axes="yx", **more):
    datasets = [
        {
            "path": path,
            "coordinateTransformations": [{"type": "scale", "scale": [2**n] * len(axes)}],
        }
        for n, path in enumerate(paths)
    ]
    entry = {"axes": [{"name": name, "type": "space"} for name in axes], "datasets": datasets}
    return {"multiscales": [entry | more]}


def write_image(folder, shapes, version="0.5", value=None):
    """With no `value`, the levels have no chunks."""
    write_group(folder, multiscales([str(n) for n in range(len(shapes))]), version)
    for number, shape in enumerate(shapes):
        pyshard.create_array(
            folder / str(number),
            shape,
            "u2",
            data=None if value is None else np.full(shape, value),
            chunks=(8, 8),
            zarr_format=2 if version == "0.4" else 3,
        )


def write_plate(folder, rows, columns, fields=2, shapes=((32, 32), (16, 16)), version="0.5"):
    """Wells are listed backwards, so that neither sorting nor a listing gives their order."""
    rows, columns = [f"R{n}" for n in range(rows)], [str(n + 1) for n in range(columns)]
    wells = [
        {"path": f"{row}/{column}", "rowIndex": i, "columnIndex": j}
        for i, row in enumerate(rows)
        for j, column in enumerate(columns)
    ][::-1]
    names = {"rows": [{"name": n} for n in rows], "columns": [{"name": n} for n in columns]}
    write_group(folder, {"plate": names | {"wells": wells}}, version)
    for row in rows:
        write_group(folder / row, {}, version)
    first = folder / wells[0]["path"]
    write_group(first, {"well": {"images": [{"path": f"f{n}"} for n in range(fields)]}}, version)
    for field in range(fields):
        write_image(first / f"f{field}", shapes, version)
    files = {
        file.relative_to(first): file.read_bytes() for file in first.rglob("*") if file.is_file()
    }
    for well in wells[1:]:
        for name, content in files.items():
            (folder / well["path"] / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / well["path"] / name).write_bytes(content)
    return [well["path"] for well in wells]


def files_in(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file()
    }
