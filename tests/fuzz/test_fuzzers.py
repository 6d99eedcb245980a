import platform

import pytest

from tests.fuzz import TARGETS, target_named
from tests.fuzz.campaign import Campaign

INPUTS = 30


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Atheris is built only for x86-64")
@pytest.mark.timeout(900)
def test_each_fuzzer_runs_for_a_moment(tmp_path):
    """One test, so that the C is compiled once."""
    campaign = Campaign(tmp_path)
    for name in TARGETS:
        inputs, findings = campaign.run(name, inputs=INPUTS)
        assert not findings, findings[0].with_suffix(".txt").read_text()
        assert inputs >= (INPUTS if hasattr(target_named(name), "seeds") else 1)
