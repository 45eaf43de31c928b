"""A time-lapse of a plate, by either library. Run as a program, it prints its peak memory."""

import sys

import numpy as np

ROWS, COLUMNS, FIELDS = "ABCD", [str(number) for number in range(1, 7)], "01"
WELLS = [f"{row}/{column}" for row in ROWS for column in COLUMNS]
POSITIONS = [f"{well}/{field}" for well in WELLS for field in FIELDS]
TIMES, CHANNELS, SIDE = 4, 2, 1024
CHUNKS, SHARDS = (1, 1, 256, 256), (1, CHANNELS, SIDE, SIDE)


def visits(frames):
    """Yields each frame with its position, as the stage goes round the plate."""
    for time in range(TIMES):
        for number, position in enumerate(POSITIONS):
            for channel in range(CHANNELS):
                yield position, frames[(number + time * CHANNELS + channel) % len(frames)]


def by_acquire(path, frames):
    import acquire_zarr as acquire

    kinds = acquire.DimensionType

    def field(name):
        dimensions = [
            acquire.Dimension(
                name=axis,
                kind={"t": kinds.TIME, "c": kinds.CHANNEL}.get(axis, kinds.SPACE),
                array_size_px=length,
                chunk_size_px=chunk,
                shard_size_chunks=shard // chunk,
            )
            for axis, length, chunk, shard in zip(
                "tcyx", (0, CHANNELS, SIDE, SIDE), CHUNKS, SHARDS, strict=True
            )
        ]
        array = acquire.ArraySettings(dimensions=dimensions, data_type=np.uint16)
        array.compression = acquire.CompressionSettings(
            compressor=acquire.Compressor.BLOSC1,
            codec=acquire.CompressionCodec.BLOSC_ZSTD,
            level=1,
            shuffle=1,
        )
        return acquire.FieldOfView(path=name, acquisition_id=0, array_settings=array)

    wells = [
        acquire.Well(row_name=row, column_name=column, images=[field(name) for name in FIELDS])
        for row in ROWS
        for column in COLUMNS
    ]
    plate = acquire.Plate(
        path="plate",
        name="plate",
        row_names=list(ROWS),
        column_names=COLUMNS,
        wells=wells,
        acquisitions=[acquire.Acquisition(id=0)],
    )
    stream = acquire.ZarrStream(acquire.StreamSettings(store_path=str(path), hcs_plates=[plate]))
    for position, frame in visits(frames):
        stream.append(frame, key=f"plate/{position}")
    stream.close()


def by_pyshard(path, frames):
    import camera

    from pyshard import ome

    plate = ome.create_plate(f"{path}/plate", ROWS, COLUMNS, wells=WELLS, acquisitions=[{"id": 0}])
    layout = dict(axes="tcyx", levels=1, chunks=CHUNKS, shards=SHARDS, compressors=camera.CODEC)
    for well in plate.wells.values():
        for name in FIELDS:
            well.create_image(name, (0, CHANNELS, SIDE, SIDE), "uint16", **layout)
    with plate.stream() as stream:
        for position, frame in visits(frames):
            stream.write(frame, image=position)


WRITERS = {"acquire-zarr": by_acquire, "pyshard": by_pyshard}

if __name__ == "__main__":
    library, folder, saved_frames = sys.argv[1:]
    WRITERS[library](folder, np.load(saved_frames))
    with open("/proc/self/status") as status:
        print(next(line.split()[1] for line in status if "VmHWM" in line))
