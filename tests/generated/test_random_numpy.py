"""Random programs with NumPy agree with eager. RUSH_PROGRAMS=n runs n."""

import os

import random_numpy

COUNT = int(os.environ.get("RUSH_PROGRAMS", 80))


def test_programs_agree_with_eager():
    differences, counts = zip(*map(random_numpy.run, range(COUNT)), strict=True)
    assert not any(differences), "\n\n".join(filter(None, differences))
    native = [each for each in counts if not (each.eager_calls or each.host_ops)]
    assert len(native) > 0.7 * COUNT  # or NumPy is compared with itself
