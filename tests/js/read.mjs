// Writes the items of the array at the given path to standard output.
import FileSystemStore from "@zarrita/storage/fs";
import * as zarr from "zarrita";

const array = await zarr.open(new FileSystemStore(process.argv[2]), { kind: "array" });
const { data } = await zarr.get(array);
process.stdout.write(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
