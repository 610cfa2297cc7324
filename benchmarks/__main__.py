"""Measures the local node with its real daemons and default settings, and prints the figures as Markdown tables."""

import argparse
import asyncio

from benchmarks import large_files, million, moves_and_imports, other_ways, quiet, s3_inbox, sftp, small_files
from benchmarks.figures import Bench

PARTS = {
    "posix": large_files.on_posix,
    "s3": large_files.on_s3,
    "sftp": sftp.upload,
    "upload": s3_inbox.upload,
    "upload-to-bucket": s3_inbox.onto_a_bucket,
    "small": small_files.rate_and_latency,
    "growth": small_files.growth,
    "other": other_ways.in_and_out,
    "move": moves_and_imports.move_and_export,
    "import": moves_and_imports.import_a_million,
    "million": million.with_a_million_files,
    "quiet": quiet.idle_and_scanning,
    "memory": large_files.memory,
}


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"of: {', '.join(PARTS)}")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    bench = Bench(options.runs)
    for part in options.parts:
        await PARTS[part](bench)
    bench.print()


if __name__ == "__main__":
    asyncio.run(main())
