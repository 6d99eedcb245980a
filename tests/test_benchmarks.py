"""`make bench` takes too long for CI, which would otherwise not notice that it is broken."""

from benchmarks.programs import Bench
from benchmarks.workloads import Workload
from emutrace.arch import by_name


def test_a_load_runs_in_every_quick_mode(tmp_path):
    bench = Bench(Workload.find("gzip", by_name("x86_64")), tmp_path)
    assert float(bench.measure(0.01, rounds=1, slow_modes=False)["bits an instruction"]) > 0
