"""What the tests, the chaos run and the benchmarks drive a local node with."""
