"""Kills a writer many times on each kind of file system: python tests/soak.py [KILLS]."""

import sys

import filesystems
import writers

if __name__ == "__main__":
    kills = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for name in sys.argv[2:] or filesystems.PUBLISHERS:
        try:
            with filesystems.place(name) as place:
                in_flight = writers.kill_repeatedly(
                    place._replace(folder=place.folder / "a"), kills
                )
        except filesystems.UnavailableError as reason:
            print(f"{name}: NOT TESTED: {reason}")
        else:
            print(
                f"{name} ({place.publisher}): {kills} kills, every shard valid and no acknowledged "
                f"write lost; {in_flight} kills came between a commit and its acknowledgement",
                flush=True,
            )
